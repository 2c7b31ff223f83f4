//! What a sync does to the table.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::record::Marks;
use super::table::record_of;
use super::{KeaLease, Leases, Record, Store};
use crate::address::Range;
use crate::config::View;
use crate::{Instant, Seconds};

/// Two syncs place the same expiry this far apart, as Kea tells its time in whole seconds.
const SAME_EXPIRY: Duration = Duration::from_millis(1500);
/// A lease whose expiry has moved further was renewed by somebody who has not told us.
const SAME_HOLD: Duration = Duration::from_secs(4);
/// How many records one step of a sweep looks at. Dropping them all takes about 3 ms.
const SWEEP_STEP: usize = 1000;

impl<S: Store> Leases<S> {
    /// One step in dropping the leases that have expired or are hearsay. While the table is full, no sync can
    /// complete and do that. Returns where the next step starts, if one is needed.
    pub fn make_room(&mut self, from: IpAddr, now: Instant) -> Option<IpAddr> {
        let is_spare = |record: &Record| record.expires < now || record.is(Marks::HINTED);
        self.forget((from, S::FAMILY.all().1), is_spare).1
    }

    pub fn begin_sync(&mut self, range: Range) {
        if range == S::FAMILY.all() {
            self.store.begin_full_sync();
        }
        self.records.change_around(range, |record| record.marks.remove(Marks::SEEN));
    }

    /// Takes in a lease from a page that was asked for at `asked`.
    pub fn synced(&mut self, site: &S::Config, mut lease: KeaLease, asked: Instant) -> Result<()> {
        let mut record = record_of(site, &lease);
        let mut still_true = false;
        match self.records.get_mut(lease.address) {
            Some(before) if before.touched >= asked => {
                before.marks.insert(Marks::SEEN);
                self.store.listed(site, &lease, None);
                return Ok(());
            }
            Some(before) if (before.mac, before.id) == (record.mac, record.id) => {
                let apart = (before.expires - lease.expires).max(lease.expires - before.expires);
                let is_keas_word = !before.is(Marks::HINTED);
                if is_keas_word && before.lifetime == lease.lifetime && apart <= SAME_EXPIRY {
                    (record.expires, lease.expires) = (before.expires, before.expires);
                }
                if apart <= SAME_HOLD {
                    record.ordinary = before.ordinary;
                }
                still_true = self.config_changed == self.config_synced
                    || before.touched > self.config_changed;
                record.touched = before.touched;
                record.marks.set(Marks::DIFFERS, before.differs() && still_true);
            }
            Some(_) => {}
            None => ensure!(
                !self.is_full(),
                "Kea has more than the {} leases that this node can remember; raise --max-leases",
                self.max_records
            ),
        }
        if !self.complete && self.record(lease.address).is_none() {
            // An earlier daemon may have had a grant on record that was in no entry.
            let usual = site.subnet(lease.subnet).map_or(0, |it| it.lifetime.default);
            record.granted_until =
                lease.expires.min(asked + Seconds(usual).duration()).as_seconds();
        }
        let current = self.succeed(lease.address, &mut record, asked);
        self.set_record(lease.address, Some(record));

        let current = current.filter(|_| self.is_mapped(lease.address));
        let learnt = self.store.listed(site, &lease, current.as_ref().filter(|_| still_true));
        S::update_entry(self, site, &lease, current, learnt, asked);
        Ok(())
    }

    /// One step in ending a sync of `range` that began at `began`: what it did not list, Kea no
    /// longer has. Returns where the next step starts, if one is needed.
    pub fn sweep(&mut self, range: Range, began: Instant) -> Option<IpAddr> {
        let (gone, next) = self.forget(range, |it| !it.is(Marks::SEEN) && it.touched < began);
        gone.iter().for_each(|(address, record)| self.strays.note(*address, record, began));
        next
    }

    /// Every address has been synced and swept.
    pub fn end_full_sync(&mut self, now: Instant) {
        self.store.end_full_sync();
        self.strays.expire(now);
        (self.complete, self.config_synced) = (true, self.config_changed);
    }

    /// Looks at some records. Returns those that it has dropped, and the address of the next.
    fn forget(
        &mut self,
        range: Range,
        is_gone: impl Fn(&Record) -> bool,
    ) -> (Vec<(IpAddr, Record)>, Option<IpAddr>) {
        let mut records = self.records.within(range);
        let gone = records.by_ref().take(SWEEP_STEP).filter(|(_, record)| is_gone(record));
        let gone: Vec<_> = gone.map(|(address, record)| (address, *record)).collect();
        let next = records.next().map(|(address, _)| address);
        drop(records);
        gone.iter().for_each(|&(address, _)| self.set_record(address, None));
        (gone, next)
    }
}
