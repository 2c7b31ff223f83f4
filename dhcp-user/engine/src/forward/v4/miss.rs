//! A frame that the kernel has passed on, and the one place where it is parsed.

use dhcp_config::site::Tables;
use dhcp_ebpf::decide::Work;
use dhcp_ebpf::maps::{Control, Ipv4, OnLinkKey};
use dhcp_ebpf::wire::{Arrival, BOOT_REQUEST, IP_LEN, Layers, UDP_LEN, layers, recognise};

use super::{Arrived, Dropped, Message, checksum};
use crate::forward::protocol::MAX_WAIT;

/// Where the parts of a request to this node are.
#[derive(Clone, Copy)]
pub struct Received {
    layers: Layers,
    arrival: Arrival,
}

/// A request. Its other form, for the kernel's decision, is [`Work::request`].
pub struct Miss {
    pub interface: u32,
    /// As Kea will read it.
    pub message: Message,
    /// The digest of the config under which the kernel's stricter parser took the options.
    parsed_under: Option<u64>,
}

impl Received {
    /// `None` if the frame is not ours, by the kernel's own test.
    pub fn recognise(
        Arrived { frame, interface, .. }: Arrived<'_>,
        control: &Control,
        on_link: &[(OnLinkKey, Ipv4)],
    ) -> Option<Self> {
        let layers = layers(frame)?;
        let on_link = |key| on_link.iter().find(|entry| entry.0 == key).map(|entry| entry.1);
        Some(Self { layers, arrival: recognise(frame, layers, control, interface, on_link)? })
    }

    /// Copies `frame` into `work`, where a decision can start from it.
    pub fn load(self, frame: &[u8], work: &mut Work) {
        let Layers { ip_at, udp_at, .. } = self.layers;
        match frame.split_at_checked(udp_at) {
            // IP options go, so that the headers are where `Frame` has them.
            Some((headers, udp)) if udp_at > ip_at + IP_LEN => {
                work.request.load(&[&headers[..ip_at + IP_LEN], udp].concat(), self.arrival)
            }
            _ => work.request.load(frame, self.arrival),
        }
    }

    /// The request, whatever else is wrong with its frame.
    pub(super) fn message(self, frame: &[u8]) -> Option<Message> {
        message_in(frame, self.layers.udp_at).filter(|message| message.header.op == BOOT_REQUEST)
    }

    /// Also leaves the request in `work`.
    pub(super) fn parse(
        self,
        arrived: Arrived<'_>,
        tables: &Tables,
        work: &mut Work,
    ) -> Result<Miss, Dropped> {
        if arrived.waited > MAX_WAIT {
            return Err(Dropped::StaleRequest);
        }
        if !checksum::is_intact(&arrived, self.layers) {
            return Err(Dropped::CorruptRequest);
        }
        let message = self.message(arrived.frame).ok_or(Dropped::MalformedRequest)?;
        self.load(arrived.frame, work);
        let parsed = work.request.parse(&tables.settings.lengths);
        let parsed_under = parsed.ok().map(|()| tables.settings.kea_config_digest);
        Ok(Miss { interface: arrived.interface, message, parsed_under })
    }
}

impl Miss {
    /// Whether the kernel's decision can go on from what was parsed.
    pub fn is_parsed_for(&self, tables: &Tables) -> bool {
        self.parsed_under == Some(tables.settings.kea_config_digest)
    }
}

/// The message in a reply that the decision built.
pub fn reply_of(work: &Work) -> Option<Message> {
    message_in(work.reply.bytes(), work.request.arrival.link_len as usize + IP_LEN)
}

/// The message in the UDP datagram that starts at `udp_at`.
pub fn message_in(frame: &[u8], udp_at: usize) -> Option<Message> {
    let udp = frame.get(udp_at..)?;
    let len = u16::from_be_bytes(*udp.get(4..)?.first_chunk()?);
    Message::parse(udp.get(UDP_LEN..len.into())?)
}
