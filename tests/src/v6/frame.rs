//! DHCPv6 in an Ethernet frame.

use std::{
    fmt,
    net::{Ipv6Addr, SocketAddrV6},
    ops::Deref,
};

use super::Message;
use crate::{Captured, Mac, frame::checksum};

pub const SERVER_PORT: u16 = 547;

const ETHER_TYPE: [u8; 2] = [0x86, 0xdd];
const UDP: u8 = 17;

/// It derefs to its message.
#[derive(Clone)]
pub struct Frame {
    /// When it was captured, in seconds since 1970.
    pub at: f64,
    pub source_mac: Mac,
    pub destination_mac: Mac,
    pub source: SocketAddrV6,
    pub destination: SocketAddrV6,
    pub checksum_ok: bool,
    pub message: Message,
}

impl Frame {
    /// Where IPv6's header starts, and what it carries.
    pub const IP_AT: usize = 14;
    pub const UDP_AT: usize = Self::IP_AT + 40;

    /// A frame with `payload` in UDP. Each pair is the source, then the destination.
    pub fn encode(macs: [Mac; 2], ends: [SocketAddrV6; 2], payload: &[u8]) -> Vec<u8> {
        let length = (8 + payload.len() as u16).to_be_bytes();
        let addresses = ends.map(|end| end.ip().octets()).concat();
        let ports = ends.map(|end| end.port().to_be_bytes()).concat();
        let mut udp = [&ports[..], &length, &[0, 0], payload].concat();
        let sum = udp_checksum(&addresses, &udp);
        udp[6..8].copy_from_slice(&if sum == 0 { 0xffff } else { sum }.to_be_bytes());
        let ip = [&[0x60, 0, 0, 0][..], &length, &[UDP, 64], &addresses].concat();
        [&macs[1].0[..], &macs[0].0, &ETHER_TYPE, &ip, &udp].concat()
    }

    /// Decodes an untagged frame, if it carries well-formed DHCPv6 with no extension header.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (headers, rest) = bytes.split_at_checked(Self::UDP_AT)?;
        let ip = &headers[Self::IP_AT..];
        let word = |bytes: &[u8], at: usize| u16::from_be_bytes([bytes[at], bytes[at + 1]]);
        if headers[12..14] != ETHER_TYPE || ip[6] != UDP {
            return None;
        }
        let udp = rest.get(..word(ip, 4).into()).filter(|udp| udp.len() >= 8)?;
        let [source, destination] = [0, 1].map(|end| {
            let address = Ipv6Addr::from(*ip[8 + 16 * end..].first_chunk::<16>().unwrap());
            SocketAddrV6::new(address, word(udp, 2 * end), 0, 0)
        });
        let is_dhcp = source.port() == SERVER_PORT || destination.port() == SERVER_PORT;
        Some(Self {
            at: 0.0,
            destination_mac: Mac(*bytes.first_chunk()?),
            source_mac: Mac(*bytes[6..].first_chunk()?),
            source,
            destination,
            checksum_ok: word(udp, 6) != 0
                && word(udp, 4) == word(ip, 4)
                && udp_checksum(&ip[8..], udp) == 0,
            message: Message::decode(&udp[8..]).filter(|_| is_dhcp)?,
        })
    }
}

impl Captured for Frame {
    fn capture(bytes: &[u8], at: f64, _vlan: Option<u16>) -> Option<Self> {
        Self::decode(bytes).map(|frame| Self { at, ..frame })
    }
}

impl Deref for Frame {
    type Target = Message;

    fn deref(&self) -> &Message {
        &self.message
    }
}

impl fmt::Debug for Frame {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:.3} {} > {} {:?}", self.at, self.source, self.destination, self.message)
    }
}

fn udp_checksum(addresses: &[u8], udp: &[u8]) -> u16 {
    checksum(&[addresses, &[0, UDP], &udp[4..6], udp].concat())
}
