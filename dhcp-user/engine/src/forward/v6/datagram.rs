//! IPv6 and UDP. A packet socket is below both, so what they would do for Kea is done here.

use dhcp_ebpf::v6::decide::Work;
use dhcp_ebpf::v6::wire::code::{self, port};
use dhcp_ebpf::v6::wire::{Arrival, IP_LEN, udp_at};
use dhcp_ebpf::wire::{PROTOCOL_UDP, UDP_LEN};

use super::{Message, Miss};
use crate::forward::{Arrived, Dropped, checksum};

const SOURCE_AT: usize = 8;
/// Each takes more memory than its bytes, while the request waits. No client sends a tenth as many.
const MAX_OPTIONS: usize = 256;
const HOP_LIMIT: u8 = 64;
const FRAGMENT: u8 = 44;
const FRAGMENT_LEN: usize = 8;
/// What every link carries (RFC 8200, section 5). Nobody would hear a router's "packet too big".
const SAFE_MTU: usize = 1280;

fn datagram_at(frame: &[u8], udp_at: usize) -> Option<&[u8]> {
    let udp = frame.get(udp_at..)?;
    udp.get(..u16::from_be_bytes(*udp.get(4..)?.first_chunk()?).into())
}

/// The message in a frame, whoever has sent it.
pub fn message_in(frame: &[u8]) -> Option<Message> {
    Message::parse(datagram_at(frame, udp_at(frame)?.1)?.get(UDP_LEN..)?)
}

/// The message in a reply that the decision built.
pub fn reply_of(work: &Work) -> Option<Message> {
    message_in(work.reply.bytes())
}

impl Miss {
    pub(super) fn read(arrived: Arrived<'_>, arrival: Arrival) -> Result<Self, Dropped> {
        let Arrived { frame, interface, udp_is_vouched_for, .. } = arrived;
        let udp = datagram_at(frame, arrival.udp_at as usize).filter(|_| arrival.is_fragment == 0);
        let udp = udp.filter(|udp| udp.len() >= UDP_LEN).ok_or(Dropped::MalformedRequest)?;
        let ends = frame.get(arrival.link_len as usize + SOURCE_AT..).and_then(|it| it.get(..32));
        let parts = [ends.unwrap_or_default(), &[0, PROTOCOL_UDP], &udp[4..6], udp];
        // Unlike IPv4's, the checksum is never optional.
        if !udp_is_vouched_for && (udp[6..8] == [0; 2] || !checksum::adds_up(&parts)) {
            return Err(Dropped::CorruptRequest);
        }
        let message = Message::parse(&udp[UDP_LEN..]).filter(|it| {
            it.relays.iter().fold(it.options.0.len(), |sum, it| sum + it.options.0.len())
                <= MAX_OPTIONS
        });
        let message = message.ok_or(Dropped::MalformedRequest)?;
        Ok(Self { frame: frame.into(), interface, arrival, message })
    }

    /// The relay's address.
    pub(super) fn source(&self) -> Option<[u8; 16]> {
        self.frame.get(self.arrival.link_len as usize + SOURCE_AT..)?.first_chunk().copied()
    }

    /// `reply` in a frame that is addressed as the kernel would address its own.
    pub(super) fn frame_for(&self, reply: &Message) -> Option<Vec<u8>> {
        let Arrival { served, link_len, udp_at, own_mac, .. } = self.arrival;
        let (source, payload) = (self.source()?, reply.to_bytes());
        let to_port = match self.message.relays.first()?.options.get(code::RELAY_PORT) {
            Some(_) => *self.frame.get(udp_at as usize..)?.first_chunk()?,
            None => port::SERVER.to_be_bytes(),
        };
        let len = u16::try_from(UDP_LEN + payload.len()).ok()?.to_be_bytes();
        let udp = [port::SERVER.to_be_bytes(), to_port, len].concat();
        let sum = checksum::of(&[&served, &source, &[0, PROTOCOL_UDP], &len, &udp, &payload]);
        let link = [self.frame.get(6..12)?, &own_mac, self.frame.get(12..link_len as usize)?];
        let ip = [&[0x60, 0, 0, 0][..], &len, &[PROTOCOL_UDP, HOP_LIMIT], &served, &source];
        Some([&link.concat()[..], &ip.concat(), &udp, &sum, &payload].concat())
    }
}

/// A reply's frame, whole if it fits `mtu`, and else in fragments that fit any link.
pub fn fragments(frame: &[u8], mtu: usize) -> Option<Vec<Vec<u8>>> {
    let (ip_at, udp_at) = udp_at(frame)?;
    let (link, mut ip) = (frame.get(..ip_at)?, *frame.get(ip_at..)?.first_chunk::<IP_LEN>()?);
    let udp = frame.get(udp_at..)?;
    if IP_LEN + udp.len() <= mtu {
        return Some(vec![frame.into()]);
    }
    // The length and the checksum make the id, so nodes that share an address need not agree on a counter.
    let (id, step) = (udp.get(4..UDP_LEN)?, SAFE_MTU - IP_LEN - FRAGMENT_LEN);
    let fragment = |(place, part): (usize, &[u8])| {
        let more = u16::from(place * step + part.len() < udp.len());
        let offset = ((place * step) as u16 | more).to_be_bytes();
        ip[4..6].copy_from_slice(&((FRAGMENT_LEN + part.len()) as u16).to_be_bytes());
        ip[6] = FRAGMENT;
        [link, &ip, &[PROTOCOL_UDP, 0], &offset, id, part].concat()
    };
    Some(udp.chunks(step).enumerate().map(fragment).collect())
}
