//! The maps that the engine writes as it goes.

use std::collections::HashMap;

use dhcp_ebpf::maps::{Answer, ClientKey, Ipv4, Lease};

/// The maps `leases`, `clients`, `withheld` and `answers`.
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
    fn answer(&self, digest: u64) -> Option<Answer>;
    /// If the map is full, the requests that need it miss.
    fn set_answer(&mut self, digest: u64, answer: Option<&Answer>);
    fn all_answers(&self) -> Vec<u64>;
}

/// The same maps without a kernel.
#[derive(Clone, Debug, Default)]
pub struct MemoryLeases {
    leases: HashMap<Ipv4, Lease>,
    clients: HashMap<ClientKey, Ipv4>,
    withheld: HashMap<Ipv4, u32>,
    answers: HashMap<u64, Answer>,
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
}
