//! What this node knows of Kea's leases, and which of them the kernel may answer from.

mod answers;
mod grants;
mod hints;
pub mod hold;
mod record;
mod records;
mod runs;
mod store;
mod strays;
mod syncing;
mod table;
#[cfg(test)]
mod tests;
mod v4;
pub(crate) mod v6;

use std::net::IpAddr;

use dhcp_ebpf::maps::Mac;

use crate::siblings::Holder;
use crate::{Instant, Seconds};
pub use record::Record;
pub use store::{Orphan, Store, Stored};
pub use table::Leases;
pub use v4::{Learnt, LeaseMap, MemoryLeases, V4, is_clean, names_field};
pub use v6::{Learnt as Learnt6, V6};

/// One of Kea's leases, from a page of a sync or from an ACK.
#[derive(Clone, Debug, PartialEq)]
pub struct KeaLease {
    pub address: IpAddr,
    pub subnet: u32,
    /// `None` unless it is six bytes long.
    pub mac: Option<Mac>,
    /// In DHCPv6, the DUID.
    pub client_id: Vec<u8>,
    pub ia: Option<Ia>,
    pub host_name: String,
    /// On this node's clock, and never later than the truth.
    pub expires: Instant,
    pub lifetime: Seconds,
    /// Neither declined, released nor reclaimed.
    pub assigned: bool,
}

/// A DHCPv6 lease's identity association.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ia {
    pub id: [u8; 4],
    /// Of a delegated prefix, or 0 for an address.
    pub prefix_len: u8,
}

impl KeaLease {
    pub fn holder(&self) -> Holder {
        match self.ia {
            Some(ia) => Holder::of_ia(&self.client_id, ia.id, ia.prefix_len != 0),
            None => Holder::new(self.mac, &self.client_id),
        }
    }
}
