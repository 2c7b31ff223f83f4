//! What the benchmark shares with `flood`, its load generator in the kernel. The product uses none
//! of this.

use crate::maps::{Ipv4, Mac, plain};

/// A frame with the 300 bytes of DHCP that most clients send.
pub const REQUEST_LEN: usize = 342;
/// The most requests that are under way at once.
pub const WINDOW: usize = 64;
/// A packet of this protocol, TCP, is a seed: it makes the program send one request.
pub const SEED_PROTOCOL: u8 = 6;

/// One right reply in so many is kept whole, and the last [`SAMPLES`] of those can be read.
pub const SAMPLE_ONE_IN: u64 = 256;
pub const SAMPLES: usize = 64;
pub const SAMPLE_LEN: usize = 512;

/// Offsets in a frame.
pub const IP_PROTOCOL: usize = 23;
pub const IP_DESTINATION: usize = 30;
pub const UDP_CHECKSUM: usize = 40;
pub const OP: usize = 42;
pub const XID: usize = OP + 4;
pub const SECS: usize = OP + 8;
pub const CIADDR: usize = OP + 12;
pub const YIADDR: usize = OP + 16;
pub const CHADDR: usize = OP + 28;
pub const OPTIONS: usize = OP + 240;
/// The last two bytes of an option of three, which follows the message type.
pub const VARIANT: usize = OPTIONS + 6;

/// The same for DHCPv6: a relayed Renew of one address, whose interface id has 5 bytes.
pub mod v6 {
    pub const REQUEST_LEN: usize = 199;
    /// With the address, one DNS server and a search list of `example.net`.
    pub const REPLY_LEN: usize = 222;

    pub const NEXT_HEADER: usize = 20;
    pub const UDP_CHECKSUM: usize = 60;
    pub const TYPE: usize = 109;
    /// Its three bytes are followed by a 0, the start of option 1.
    pub const XID: usize = TYPE + 1;
    /// The client's MAC, in its DUID.
    pub const MAC: usize = XID + 11;
}

plain! {
    /// One run. The benchmark writes it, sends the seeds, and reads it until the run is over.
    pub struct Run {
        /// How many more requests may be sent. It only falls, so a run always ends.
        pub budget: u64,
        /// The budget is also given up this long after `started_ns`.
        pub lasts_ns: u64,
        pub started_ns: u64,
        pub ended_ns: u64,
        pub sent: u64,
        pub right: u64,
        pub wrong: u64,
        /// Replies that no request was waiting for.
        pub strays: u64,
        pub seeds: u32,
        /// How many requests the script has, and which comes next.
        pub clients: u32,
        pub next: u32,
        /// How often the script has been gone through.
        pub lap: u32,
        /// How many transactions there have been, in all runs.
        pub transactions: u32,
        /// Not 0 if each lap has other bytes at [`VARIANT`].
        pub varies: u16,
        /// Not 0 if the other end is the reflector, so that a request that comes back is right.
        pub expects_echo: u8,
        /// Not 0 if the other end grows a packet at its head. That is undone, so that each request
        /// has the room of a fresh buffer.
        pub trims_head: u8,
        /// By the lowest bits of the transaction id.
        pub awaited: [Awaited; WINDOW],
    }

    pub struct Awaited {
        pub xid: u32,
        pub address: Ipv4,
        pub mac: Mac,
        pub is_under_way: u16,
    }

    pub struct Sample {
        pub at_ns: u64,
        pub frame: [u8; SAMPLE_LEN],
    }
}
