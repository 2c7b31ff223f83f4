//! Messages in the frames that carry them.

use dhcp_ebpf::decide::Work;
use dhcp_ebpf::maps::{Control, Ipv4, OnLinkKey};
use dhcp_ebpf::wire::{Arrival, IP_LEN, UDP_LEN, layers, recognise};

use super::Message;

/// A request to this node, as it came off the wire.
#[derive(Clone, Debug)]
pub struct Received {
    pub frame: Vec<u8>,
    pub arrival: Arrival,
}

impl Received {
    /// `None` if the frame is not ours, by the kernel's own test.
    pub fn recognise(
        frame: &[u8],
        control: &Control,
        interface: u32,
        on_link: &[(OnLinkKey, Ipv4)],
    ) -> Option<Self> {
        let layers = layers(frame)?;
        let on_link = |key| on_link.iter().find(|entry| entry.0 == key).map(|entry| entry.1);
        let arrival = recognise(frame, layers, control, interface, on_link)?;
        // IP options go, so that the headers are where `Frame` has them.
        let frame = [frame.get(..layers.ip_at + IP_LEN)?, frame.get(layers.udp_at..)?].concat();
        Some(Self { frame, arrival })
    }

    pub fn message(&self) -> Option<Message> {
        message_in(&self.frame, self.arrival.link_len as usize + IP_LEN)
    }

    pub fn load_into(&self, work: &mut Work) {
        work.request.load(&self.frame, self.arrival);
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
