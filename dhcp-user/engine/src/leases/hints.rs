//! What a sibling's feed does to the table. It changes records and removes entries, and never
//! writes a lease into the map.

use super::record::Marks;
use super::{Leases, Record, Store};
use crate::Instant;
use crate::config::View;
use crate::siblings::{Acked, End, Ended};

impl<S: Store> Leases<S> {
    pub fn hinted(&mut self, site: &S::Config, ack: Acked, now: Instant) {
        let Acked { address, holder, lifetime, told, .. } = ack;
        let Some(subnet) = site.subnet_at(address) else { return };
        if let Some(mac) = holder.mac.filter(|_| holder.id == 0) {
            self.moved(subnet.link, mac, address, now);
        }
        let is_reserved = site.is_reserved(address);
        if is_reserved {
            self.store.withhold(address, Some(now));
        }
        let expires = now + lifetime.duration();
        let entry_stands = |before: &Record| {
            before.holder() == holder && Instant::from_seconds(before.mapped_until) <= expires
        };
        // The sync after a new config would pass over this record, and so not renew its entry.
        if !self.record(address).is_some_and(entry_stands) || self.awaits_sync_of_config() {
            self.remove_entry(address);
        }
        let before = match self.record(address) {
            None if self.is_full() => return,
            before => before.filter(|it| it.might_be_of(holder)).copied().unwrap_or_default(),
        };
        let mut record = Record {
            expires,
            touched: now,
            id: holder.id,
            lifetime,
            link: subnet.link,
            mac: holder.mac,
            marks: before.marks & Marks::DIFFERS
                | Marks::HINTED
                | Marks::SEEN
                | Marks::reserved_if(is_reserved),
            ..before
        };
        record.tell(told, now);
        self.set_record(address, Some(record));
    }

    /// Takes in the end of a lease, unless that is plainly another client's. Returns the entry that
    /// the map had.
    pub fn ended(&mut self, site: &S::Config, ended: Ended, now: Instant) -> Option<S::Entry> {
        let Ended { address, holder, how } = ended;
        let is_reserved = site.is_reserved(address);
        if is_reserved && how == End::Refused {
            self.store.withhold(address, Some(now));
        }
        let record = *self.record(address).filter(|record| record.might_be_of(holder))?;
        let entry = self.store.get(address);
        match how {
            End::Changed => self.doubt(address, now),
            End::Released | End::Refused => self.evict(address, now),
        }
        if how == End::Released {
            self.records.get_mut(address)?.marks.insert(Marks::RELEASED);
            // Kea ignores a RELEASE under another client id, or of an address that was declined.
            let is_own = record.id == 0 || holder.id == 0 || record.id == holder.id;
            if is_reserved && is_own && !record.is(Marks::EVICTED) {
                self.store.withhold(address, None);
            }
        }
        entry
    }
}
