//! Keeps the kernel's map in step with the records, and those with ACKs and evictions.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use dhcp_ebpf::maps::Mac;

use super::record::{Marks, mac_key, whole_seconds};
use super::records::Records;
use super::strays::Strays;
use super::{KeaLease, Record, Store};
use crate::address::Range;
use crate::config::View;
use crate::siblings::Holder;
use crate::{Instant, Seconds};

/// Kea does not answer a RELEASE or a DECLINE, so it gets this long to act on one.
const EVICTION_GRACE: Duration = Duration::from_secs(1);

pub struct Leases<S> {
    pub store: S,
    pub(super) records: Records,
    /// How many of them are marked as in the map.
    mapped: usize,
    pub(super) max_records: usize,
    pub(crate) strays: Strays,
    /// What was learnt from Kea's answers before this was learnt under another config.
    pub(super) config_changed: Instant,
    /// The same, as of the last complete sync, which has dropped all that was older.
    pub(super) config_synced: Instant,
    /// A sync has completed, so there is a record of every lease.
    pub(super) complete: bool,
    /// How many leases found the map full since the running sync began.
    pub overflow: u64,
}

impl<S: Store> Leases<S> {
    pub fn new(store: S, max_records: usize) -> Self {
        Self {
            store,
            records: Records::from_iter([]),
            mapped: 0,
            strays: Strays::default(),
            max_records,
            config_changed: Instant::LONG_AGO,
            config_synced: Instant::LONG_AGO,
            complete: false,
            overflow: 0,
        }
    }

    /// Starts from the entries that an earlier daemon left in the map.
    pub fn adopt(&mut self, entries: impl Iterator<Item = Result<S::Entry>>) -> Result<()> {
        let record = |entry| {
            let entry = S::describe(&entry);
            (entry.address, Record::of_entry(&entry))
        };
        self.records = entries.map(|entry| entry.map(record)).collect::<Result<_>>()?;
        self.mapped = self.records.len();
        Ok(())
    }

    pub fn record(&self, address: IpAddr) -> Option<&Record> {
        self.records.get(address)
    }

    /// An address that this MAC has on a link.
    pub fn address_of(&self, link: u32, mac: Mac) -> Option<IpAddr> {
        self.records.under(mac_key(link, mac), None).next().map(|found| found.0)
    }

    /// The leases of a DHCPv6 client's IA.
    pub fn held_by(&self, holder: Holder) -> impl Iterator<Item = (IpAddr, &Record)> {
        let [_, key] = Record { id: holder.id, ..Record::default() }.keys();
        key.into_iter().flat_map(|key| self.records.under(key, None))
    }

    pub fn within(&self, range: Range) -> impl Iterator<Item = (IpAddr, &Record)> {
        self.records.within(range)
    }

    /// A MAC that Kea has given a lease in `range`.
    pub fn some_mac(&self, range: Range) -> Option<Mac> {
        self.within(range).find_map(|(_, record)| record.mac)
    }

    pub fn mapped(&self) -> usize {
        self.mapped
    }

    /// How many leases are in the map, and how long the median one has left.
    pub fn outlook(&self, now: Instant) -> (usize, Duration) {
        let mapped = self.records.all().filter(|record| record.is(Marks::MAPPED));
        let mut ends: Vec<_> =
            mapped.map(|it| if it.is(Marks::BARRED) { 0 } else { it.mapped_until }).collect();
        match ends.len() {
            0 => (0, Duration::ZERO),
            count => (count, Instant::from_seconds(*ends.select_nth_unstable(count / 2).1) - now),
        }
    }

    /// Takes in an ACK to a request sent at `sent`, of which the client was `told` so much. `learnt`
    /// is `None` if the witness found that the kernel would have answered differently.
    pub fn acked(
        &mut self,
        site: &S::Config,
        lease: &KeaLease,
        told: Seconds,
        learnt: Option<S::Learnt>,
        sent: Instant,
        now: Instant,
    ) {
        if let Some(mac) = lease.mac.filter(|_| lease.client_id.is_empty()) {
            self.moved(record_of(site, lease).link, mac, lease.address, now);
        }
        let before = self.records.get(lease.address);
        let released_since = before.is_some_and(|record| {
            record.is(Marks::EVICTED) && record.touched >= sent + EVICTION_GRACE
        });
        if released_since || (before.is_none() && self.is_full()) {
            return self.granted(lease.address, now + told.duration());
        }
        let mut record = Record { touched: now, ..record_of(site, lease) };
        record.marks.set(Marks::DIFFERS, learnt.is_none());
        let current = self.succeed(lease.address, &mut record, now);
        record.tell(told, now);
        self.set_record(lease.address, Some(record));
        let current = current.filter(|_| self.is_mapped(lease.address));
        S::update_entry(self, site, lease, current, learnt.unwrap_or_default(), now);
    }

    /// Hands on to `record` what was granted under the one that it will replace. Returns the entry.
    pub(super) fn succeed(
        &mut self,
        address: IpAddr,
        record: &mut Record,
        now: Instant,
    ) -> Option<S::Entry> {
        let entry = self.read_entry(address, now);
        if let Some(before) = self.record(address).filter(|it| it.might_be_of(record.holder())) {
            record.granted_until = before.granted_until;
        }
        entry
    }

    pub(crate) fn is_mapped(&self, address: IpAddr) -> bool {
        self.record(address).is_some_and(|record| record.is(Marks::MAPPED))
    }

    pub(super) fn set_mapped(&mut self, address: IpAddr, is_mapped: bool) {
        if let Some(record) = self.records.get_mut(address) {
            self.mapped =
                self.mapped + usize::from(is_mapped) - usize::from(record.is(Marks::MAPPED));
            record.marks.set(Marks::MAPPED, is_mapped);
        }
    }

    /// Stops answering for an address. The record stays, so that a hold is not shortened if Kea
    /// turns out to have kept it.
    pub fn evict(&mut self, address: IpAddr, now: Instant) {
        if let Some(record) = self.records.get_mut(address) {
            record.marks.insert(Marks::EVICTED);
            record.touched = now + EVICTION_GRACE;
        }
        self.remove_entry(address);
    }

    /// The same for a lease that Kea has just changed, without saying how.
    pub fn doubt(&mut self, address: IpAddr, now: Instant) {
        if let Some(record) = self.records.get_mut(address) {
            record.touched = record.touched.max(now);
        }
        self.remove_entry(address);
    }

    /// Kea has given `address` to a request without a client id, and so has deleted the lease that
    /// it found by `mac`, if that was another. One with a client id would otherwise still hit.
    pub fn moved(&mut self, link: u32, mac: Mac, address: IpAddr, now: Instant) {
        let others = self.records.under(mac_key(link, mac), Some(address)).map(|other| other.0);
        others.collect::<Vec<_>>().into_iter().for_each(|other| self.doubt(other, now));
    }

    pub fn config_changed(&mut self, now: Instant) {
        self.config_changed = now;
        self.store.stop_offers();
    }

    pub(super) fn awaits_sync_of_config(&self) -> bool {
        self.config_changed != self.config_synced
    }

    pub fn is_full(&self) -> bool {
        self.records.len() >= self.max_records
    }

    /// Sets a record, and tells the leases that have, or had, a key in common with it.
    pub(super) fn set_record(&mut self, address: IpAddr, mut record: Option<Record>) {
        let keys = |record: Option<&Record>| record.map_or([None; 2], Record::keys);
        let client_key = |[by_mac, by_id]: [Option<u64>; 2]| by_mac.or(by_id);
        let (old, new) = (keys(self.records.get(address)), keys(record.as_ref()));
        if client_key(old) != client_key(new) || record.is_none() {
            self.remove_entry(address);
            self.store.forget(address);
        }
        if let Some((record, before)) = record.as_mut().zip(self.records.get(address)) {
            record.marks.set(Marks::MAPPED, before.is(Marks::MAPPED));
            record.mapped_until = before.mapped_until;
        }
        self.strays.settle(address);
        self.records.set(address, record);
        if old == new {
            return;
        }
        // With three under one key, the older two are marked already.
        let keys = old.into_iter().chain(new).flatten();
        let others = keys.flat_map(|key| self.records.under(key, Some(address)).take(3));
        for other in others.map(|other| other.0).collect::<Vec<_>>() {
            S::review_entry(self, other);
        }
    }

    /// The map has an entry for it now, or is about to.
    pub(super) fn note_mapped(&mut self, address: IpAddr, expires_ms: u64) {
        self.set_mapped(address, true);
        if let Some(record) = self.records.get_mut(address) {
            record.mapped_until = whole_seconds(expires_ms);
        }
    }

    pub(super) fn remove_entry(&mut self, address: IpAddr) {
        if let Some(entry) = S::remove_entry(self, address) {
            self.granted(address, Instant::from_seconds(S::describe(&entry).granted_until));
        }
        self.set_mapped(address, false);
    }
}

pub(super) fn record_of(site: &impl View, lease: &KeaLease) -> Record {
    let unknown = site.family().pick(lease.subnet, 0);
    let link = site.subnet(lease.subnet).map_or(unknown, |subnet| subnet.link);
    let mut record = Record::of_lease(lease, link);
    let is_reserved = site.is_reserved(lease.address);
    record.marks |= Marks::reserved_if(is_reserved);
    record.marks.set(Marks::BARRED, !is_reserved && site.is_barred(lease.subnet, lease.address));
    record
}
