//! The layout of a frame in memory.

use crate::maps::{Boot, Ipv4, Mac, plain};
use crate::verifier::copy;

/// Room for an Ethernet header with two VLAN tags.
pub const LINK_ROOM: usize = 24;
pub const IP_LEN: usize = size_of::<Ip>();
pub const UDP_LEN: usize = size_of::<Udp>();
pub const HEADER_LEN: usize = size_of::<Header>();
/// The options that fit a 1500-byte IP packet.
pub const MAX_OPTIONS_LEN: usize = 1500 - IP_LEN - UDP_LEN - HEADER_LEN;
/// Offsets into the options wrap at 2048. The rest lets a read or write start at any of them.
pub const OPTIONS_ROOM: usize = 2048 + 68;

pub const BOOT_REQUEST: u8 = 1;
pub const BOOT_REPLY: u8 = 2;
pub const COOKIE: [u8; 4] = [99, 130, 83, 99];
pub const ETHERNET: u8 = 1;
pub const PROTOCOL_UDP: u8 = 17;
/// In the first byte of [`Header::flags`].
pub const BROADCAST_FLAG: u8 = 0x80;
pub const UNSET: Ipv4 = [0; 4];
pub const BROADCAST: Ipv4 = [255; 4];

plain! {
    /// A frame, placed so that everything from the IP header on is at a fixed offset.
    pub struct Frame {
        /// The Ethernet header ends where this does.
        pub link: [u8; LINK_ROOM],
        pub ip: Ip,
        pub udp: Udp,
        pub dhcp: Header,
        pub options: [u8; OPTIONS_ROOM],
    }

    /// RFC 791, without options.
    pub struct Ip {
        pub version_and_len: u8,
        pub tos: u8,
        pub total_len: [u8; 2],
        pub id: [u8; 2],
        pub fragment: [u8; 2],
        pub ttl: u8,
        pub protocol: u8,
        pub checksum: [u8; 2],
        pub source: Ipv4,
        pub destination: Ipv4,
    }

    /// RFC 768.
    pub struct Udp {
        pub source: [u8; 2],
        pub destination: [u8; 2],
        pub len: [u8; 2],
        pub checksum: [u8; 2],
    }

    /// RFC 2131, section 2, with the magic cookie.
    pub struct Header {
        pub op: u8,
        pub htype: u8,
        pub hlen: u8,
        pub hops: u8,
        pub xid: [u8; 4],
        pub secs: [u8; 2],
        pub flags: [u8; 2],
        pub ciaddr: Ipv4,
        pub yiaddr: Ipv4,
        pub siaddr: Ipv4,
        pub giaddr: Ipv4,
        pub chaddr: Mac,
        pub chaddr_rest: [u8; 10],
        pub sname: [u8; 64],
        pub file: [u8; 128],
        pub cookie: [u8; 4],
    }
}

impl Header {
    #[inline(always)]
    pub fn is_ethernet(&self) -> bool {
        self.htype == ETHERNET && self.hlen == 6
    }

    #[inline(always)]
    pub fn set_boot(&mut self, boot: &Boot) {
        self.siaddr = boot.next_server;
        copy(&mut self.sname, &boot.server_name);
        copy(&mut self.file, &boot.file);
    }
}

/// Compares MACs as numbers: `==` on six bytes would call `bcmp`, a loop.
#[inline(always)]
pub fn same_mac(a: Mac, b: Mac) -> bool {
    let numbers =
        |[a, b, c, d, e, f]: Mac| (u32::from_ne_bytes([a, b, c, d]), u16::from_ne_bytes([e, f]));
    numbers(a) == numbers(b)
}
