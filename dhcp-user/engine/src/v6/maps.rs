//! The maps that the engine writes as it goes.

use std::collections::HashMap;

use dhcp_ebpf::v6::maps::{Answer, Identity, Ipv6, Lease};
use zerocopy::FromZeros;

/// The maps `leases`, `clients`, `answers` and `identity`.
pub trait LeaseMap {
    fn get(&self, address: Ipv6) -> Option<Lease>;
    /// False if the map is full.
    fn put(&mut self, lease: &Lease) -> bool;
    fn remove(&mut self, address: Ipv6);
    fn client(&self, key: u64) -> Option<Ipv6>;
    fn set_client(&mut self, key: u64, address: Option<Ipv6>);
    fn answer(&self, digest: u64) -> Option<Answer>;
    /// If the map is full, the requests that need it miss.
    fn set_answer(&mut self, digest: u64, answer: Option<&Answer>);
    fn all_answers(&self) -> Vec<u64>;
    fn identity(&self) -> Identity;
    fn set_identity(&mut self, identity: &Identity);
}

/// The same maps without a kernel.
#[derive(Clone, Debug, Default)]
pub struct MemoryLeases {
    leases: HashMap<Ipv6, Lease>,
    clients: HashMap<u64, Ipv6>,
    answers: HashMap<u64, Answer>,
    identity: Option<Identity>,
}

impl MemoryLeases {
    pub fn all(&self) -> impl Iterator<Item = Lease> {
        self.leases.values().copied()
    }
}

impl LeaseMap for MemoryLeases {
    fn get(&self, address: Ipv6) -> Option<Lease> {
        self.leases.get(&address).copied()
    }

    fn put(&mut self, lease: &Lease) -> bool {
        self.leases.insert(lease.address, *lease);
        true
    }

    fn remove(&mut self, address: Ipv6) {
        self.leases.remove(&address);
    }

    fn client(&self, key: u64) -> Option<Ipv6> {
        self.clients.get(&key).copied()
    }

    fn set_client(&mut self, key: u64, address: Option<Ipv6>) {
        match address {
            Some(address) => self.clients.insert(key, address),
            None => self.clients.remove(&key),
        };
    }

    fn answer(&self, digest: u64) -> Option<Answer> {
        self.answers.get(&digest).copied()
    }

    fn set_answer(&mut self, digest: u64, answer: Option<&Answer>) {
        match answer {
            Some(answer) => self.answers.insert(digest, *answer),
            None => self.answers.remove(&digest),
        };
    }

    fn all_answers(&self) -> Vec<u64> {
        self.answers.keys().copied().collect()
    }

    fn identity(&self) -> Identity {
        self.identity.unwrap_or(Identity::new_zeroed())
    }

    fn set_identity(&mut self, identity: &Identity) {
        self.identity = Some(*identity);
    }
}
