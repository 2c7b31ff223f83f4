//! Addresses whose lease Kea has lost or deleted, while the client may still be using them.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::Record;
use super::record::Marks;
use crate::siblings::Holder;
use crate::{Instant, Seconds};

const CAPACITY: usize = 65_536;

/// The client, and until when it may have been told.
#[derive(Default)]
pub struct Strays(BTreeMap<IpAddr, (Holder, Instant)>);

impl Strays {
    /// For a record that a sync has not found in Kea.
    pub(super) fn note(&mut self, address: IpAddr, record: &Record, now: Instant) {
        let told = if record.ordinary > Seconds(0) { record.ordinary } else { record.lifetime };
        let is_in_use = record.is_taken(now) && !record.is(Marks::EVICTED);
        let has_client = record.mac.is_some() || (address.is_ipv6() && record.id != 0);
        if has_client && is_in_use && self.0.len() < CAPACITY {
            self.0.insert(address, (record.holder(), record.expires.min(now + told.duration())));
        }
    }

    /// Kea has a lease on it again.
    pub(super) fn settle(&mut self, address: IpAddr) {
        self.0.remove(&address);
    }

    pub(super) fn expire(&mut self, now: Instant) {
        self.0.retain(|_, (_, until)| now < *until);
    }

    pub fn is_anothers(&self, address: IpAddr, holder: Holder, now: Instant) -> bool {
        self.0.get(&address).is_some_and(|&(user, until)| !user.is_same(holder) && now < until)
    }
}
