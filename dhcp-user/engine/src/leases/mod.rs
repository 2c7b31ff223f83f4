//! What this node knows of Kea's leases, and which of them the kernel may answer from.

mod entry;
mod grants;
mod hints;
pub mod hold;
mod record;
mod records;
mod strays;
mod syncing;
mod table;
#[cfg(test)]
mod tests;
mod withholding;

use std::collections::HashMap;
use std::net::Ipv4Addr;

use dhcp_ebpf::maps::{ClientKey, Ipv4, Lease, Mac};

use crate::{Instant, Seconds};
pub use entry::{Learnt, is_clean, names_field};
pub use record::Record;
pub use table::Leases;

/// The first and the last address.
pub type Range = (Ipv4Addr, Ipv4Addr);

pub const ALL_ADDRESSES: Range = (Ipv4Addr::UNSPECIFIED, Ipv4Addr::BROADCAST);

/// One of Kea's leases, from a page of a sync or from an ACK.
#[derive(Clone, Debug, PartialEq)]
pub struct KeaLease {
    pub address: Ipv4Addr,
    pub subnet: u32,
    /// `None` unless it is six bytes long.
    pub mac: Option<Mac>,
    pub client_id: Vec<u8>,
    pub host_name: String,
    /// On this node's clock, and never later than the truth.
    pub expires: Instant,
    pub lifetime: Seconds,
    /// Neither declined, released nor reclaimed.
    pub assigned: bool,
}

/// The maps `leases`, `clients` and `withheld`.
pub trait LeaseMap {
    fn get(&self, address: Ipv4) -> Option<Lease>;
    /// False if the map is full.
    fn put(&mut self, lease: &Lease) -> bool;
    fn remove(&mut self, address: Ipv4);
    fn client(&self, key: ClientKey) -> Option<Ipv4>;
    fn set_client(&mut self, key: ClientKey, address: Option<Ipv4>);
    fn is_withheld(&self, address: Ipv4) -> bool;
    /// With the second since which it is. False if the map is full.
    fn set_withheld(&mut self, address: Ipv4, since: Option<u32>) -> bool;
    fn all_withheld(&self) -> Vec<(Ipv4, u32)>;
}

/// The same maps without a kernel.
#[derive(Clone, Debug, Default)]
pub struct MemoryLeases {
    leases: HashMap<Ipv4, Lease>,
    clients: HashMap<ClientKey, Ipv4>,
    withheld: HashMap<Ipv4, u32>,
}

impl LeaseMap for MemoryLeases {
    fn get(&self, address: Ipv4) -> Option<Lease> {
        self.leases.get(&address).copied()
    }

    fn put(&mut self, lease: &Lease) -> bool {
        self.leases.insert(lease.address, *lease);
        true
    }

    fn remove(&mut self, address: Ipv4) {
        self.leases.remove(&address);
    }

    fn client(&self, key: ClientKey) -> Option<Ipv4> {
        self.clients.get(&key).copied()
    }

    fn set_client(&mut self, key: ClientKey, address: Option<Ipv4>) {
        match address {
            Some(address) => self.clients.insert(key, address),
            None => self.clients.remove(&key),
        };
    }

    fn is_withheld(&self, address: Ipv4) -> bool {
        self.withheld.contains_key(&address)
    }

    fn set_withheld(&mut self, address: Ipv4, since: Option<u32>) -> bool {
        match since {
            Some(since) => self.withheld.insert(address, since),
            None => self.withheld.remove(&address),
        };
        true
    }

    fn all_withheld(&self) -> Vec<(Ipv4, u32)> {
        self.withheld.iter().map(|(address, since)| (*address, *since)).collect()
    }
}
