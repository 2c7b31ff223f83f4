//! Until when a client may be using its address. Kea's lease does not tell, once it is a hold.

use std::net::IpAddr;

use super::record::Marks;
use super::{Leases, Store};
use crate::Instant;

impl<S: Store> Leases<S> {
    /// Notes that some node has granted `address`, or may be about to.
    pub fn granted(&mut self, address: IpAddr, until: Instant) {
        if let Some(record) = self.records.get_mut(address) {
            record.granted_until = record.granted_until.max(until.as_seconds());
        }
    }

    /// The end of the longest grant that this node knows of, those of its kernel included.
    pub fn last_grant(&mut self, address: IpAddr, now: Instant) -> Instant {
        self.read_entry(address, now);
        self.record(address).map_or(Instant::LONG_AGO, |record| record.granted_until())
    }

    /// Also takes what the kernel has granted into the record, so that it outlives the entry.
    pub(super) fn read_entry(&mut self, address: IpAddr, now: Instant) -> Option<S::Entry> {
        let (entry, record) = (self.store.get(address), self.records.get_mut(address)?);
        let until = match entry.as_ref().map(S::describe) {
            Some(entry) if entry.holder.is_same(record.holder()) => entry.granted_until,
            // `flush` or the kernel has removed it, and with it what was granted.
            None if record.is(Marks::MAPPED) => (now + record.ordinary.duration()).as_seconds(),
            _ => 0,
        };
        record.granted_until = record.granted_until.max(until);
        if entry.is_none() {
            self.set_mapped(address, false);
        }
        entry
    }
}
