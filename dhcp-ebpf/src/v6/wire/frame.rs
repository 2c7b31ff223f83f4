//! The layout of a frame in memory.

use crate::maps::plain;
use crate::v6::maps::Ipv6;
use crate::wire::{LINK_ROOM, OPTIONS_ROOM, UDP_LEN, Udp};

pub const IP_LEN: usize = size_of::<Ip>();
/// What fits a 1500-byte IP packet.
pub const MAX_MESSAGE_LEN: usize = 1500 - IP_LEN - UDP_LEN;
/// The type, the hop count, the link address and the peer address.
pub const RELAY_HEADER_LEN: usize = 34;
/// The type and the transaction id.
pub const HEADER_LEN: usize = 4;
/// The code and the length.
pub const OPTION_HEADER_LEN: usize = 4;

plain! {
    /// A frame without extension headers, placed as [for DHCPv4](crate::wire::Frame).
    pub struct Frame {
        pub link: [u8; LINK_ROOM],
        pub ip: Ip,
        pub udp: Udp,
        pub message: [u8; OPTIONS_ROOM],
        zero: [u8; 4],
    }

    /// RFC 8200.
    pub struct Ip {
        pub version_class_and_flow: [u8; 4],
        pub payload_len: [u8; 2],
        pub next_header: u8,
        pub hop_limit: u8,
        pub source: Ipv6,
        pub destination: Ipv6,
    }
}
