//! The maps that hold this node's own state.

use super::Ipv6;
use crate::maps::{MAX_SERVED, plain};

/// RFC 8415 allows 130 bytes. The four kinds in use take at most 20, but for some enterprises' own.
pub const MAX_DUID: usize = 31;
pub const MAX_SERVERS: usize = 8;
/// A power of two, and a per-CPU value may have 32 KiB.
pub const RECENT_HITS: usize = 256;

plain! {
    /// The one value of `identity`: whom the node answers as.
    pub struct Identity {
        /// Padded by repeating the first.
        pub served: [Ipv6; MAX_SERVED],
        /// Kea's. A request may name any of them. One that names none is answered as the first.
        pub servers: [Duid; MAX_SERVERS],
    }

    /// All zeros is none.
    pub struct Duid {
        /// Padded with zeros.
        pub bytes: [u8; MAX_DUID],
        pub len: u8,
    }

    /// An item of `audit`, and of `recent_hits`. A reply with several leases makes one for each.
    pub struct Answered {
        pub at_ms: u64,
        /// All zeros in an answer without a lease.
        pub address: Ipv6,
        /// The link address by which the subnet was selected.
        pub relay: Ipv6,
        pub client: Duid,
        pub subnet: u32,
        /// The valid lifetime, or 0 in an answer without a lease.
        pub lease_time: u32,
        /// As in [`Lease`](super::Lease).
        pub prefix_len: u32,
        /// Not 0 for an Advertise.
        pub is_offer: u32,
    }

    /// As [for DHCPv4](crate::maps::RecentHits).
    pub struct RecentHits {
        pub count: u64,
        pub hits: [Answered; RECENT_HITS],
    }
}

impl Duid {
    pub const NONE: Self = Self { bytes: [0; MAX_DUID], len: 0 };

    /// `None` if it is empty or too long.
    pub fn new(duid: &[u8]) -> Option<Self> {
        let mut bytes = [0; MAX_DUID];
        bytes.get_mut(..duid.len())?.copy_from_slice(duid);
        (!duid.is_empty()).then_some(Self { bytes, len: duid.len() as u8 })
    }

    pub fn as_slice(&self) -> &[u8] {
        self.bytes.get(..self.len.into()).unwrap_or_default()
    }
}
