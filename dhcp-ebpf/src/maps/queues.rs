//! The queues through which the kernel's answers can be seen.

use super::{Ipv4, Mac, plain};

pub const TRACED_LEN: usize = 1536;
/// A power of two, and a per-CPU value may have 32 KiB.
pub const RECENT_HITS: usize = 512;

plain! {
    /// An item of `trace`.
    pub struct Traced {
        pub at_ms: u64,
        pub interface: u32,
        /// [`Traced::CLIENT`], [`Traced::KERNEL`] or [`Traced::KEA`].
        pub sender: u32,
        /// Of a request, as in [`index_of`](crate::reason::index_of).
        pub outcome: u32,
        pub len: u32,
        pub frame: [u8; TRACED_LEN],
    }

    /// An item of `audit`.
    pub struct Answered {
        pub at_ms: u64,
        pub address: Ipv4,
        pub relay: Ipv4,
        pub subnet: u32,
        /// 0 in an answer without a lease.
        pub lease_time: u32,
        pub mac: Mac,
        pub is_offer: u16,
    }

    /// Value of `recent_hits`, per CPU. The kernel overwrites the oldest, and never waits for a reader.
    pub struct RecentHits {
        /// How many there have been. The next goes to this place, modulo [`RECENT_HITS`].
        pub count: u64,
        pub hits: [Answered; RECENT_HITS],
    }

    /// Value of `queue_drops`, per CPU: the items that found a queue full.
    pub struct QueueDrops {
        pub trace: u64,
        pub audit: u64,
    }
}

impl Traced {
    pub const CLIENT: u32 = 0;
    pub const KERNEL: u32 = 1;
    pub const KEA: u32 = 2;
}
