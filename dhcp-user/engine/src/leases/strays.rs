//! Addresses whose lease Kea has lost or deleted, while the client may still be using them.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use dhcp_ebpf::maps::Mac;

use super::Record;
use super::record::Marks;
use crate::{Instant, Seconds};

const CAPACITY: usize = 65_536;

/// The client, and until when it may have been told.
#[derive(Default)]
pub struct Strays(BTreeMap<Ipv4Addr, (Mac, Instant)>);

impl Strays {
    /// For a record that a sync has not found in Kea.
    pub(super) fn note(&mut self, address: Ipv4Addr, record: &Record, now: Instant) {
        let told = if record.ordinary > Seconds(0) { record.ordinary } else { record.lifetime };
        let is_in_use = record.is_taken(now) && !record.is(Marks::EVICTED);
        if let Some(mac) = record.mac.filter(|_| is_in_use && self.0.len() < CAPACITY) {
            self.0.insert(address, (mac, record.expires.min(now + told.duration())));
        }
    }

    /// Kea has a lease on it again.
    pub(super) fn settle(&mut self, address: Ipv4Addr) {
        self.0.remove(&address);
    }

    pub(super) fn expire(&mut self, now: Instant) {
        self.0.retain(|_, (_, until)| now < *until);
    }

    pub fn is_anothers(&self, address: Ipv4Addr, mac: Option<Mac>, now: Instant) -> bool {
        self.0.get(&address).is_some_and(|&(user, until)| Some(user) != mac && now < until)
    }
}
