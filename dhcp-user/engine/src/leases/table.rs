//! Keeps the kernel's map in step with the records, and those with ACKs and evictions.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Result;
use dhcp_ebpf::maps::{ClientKey, Lease, Mac};

use super::answers::Answers;
use super::record::{Marks, mac_key, whole_seconds};
use super::records::Records;
use super::strays::Strays;
use super::withholding::Withholding;
use super::{KeaLease, Learnt, LeaseMap, Range, Record};
use crate::{Instant, Seconds, host};
use dhcp_config::site::{Site, Standing};

/// Kea does not answer a RELEASE or a DECLINE, so it gets this long to act on one.
const EVICTION_GRACE: Duration = Duration::from_secs(1);

pub struct Leases<M> {
    pub map: M,
    pub(super) records: Records,
    /// How many of them are marked as in the map.
    mapped: usize,
    pub(super) max_records: usize,
    pub(crate) strays: Strays,
    pub(super) withholding: Withholding,
    pub(super) answers: Answers,
    /// As [`Control::stale_ids`](dhcp_ebpf::maps::Control::stale_ids): by the last full sync, and by
    /// what has been read since the next began.
    pub(super) stale_ids: [bool; 2],
    /// What was learnt from Kea's answers before this was learnt under another config.
    pub(super) config_changed: Instant,
    /// The same, as of the last complete sync, which has dropped all that was older.
    pub(super) config_synced: Instant,
    /// A sync has completed, so there is a record of every lease.
    pub(super) complete: bool,
    /// How many leases found the map full since the running sync began.
    pub overflow: u64,
}

impl<M: LeaseMap> Leases<M> {
    pub fn new(map: M, max_records: usize) -> Self {
        Self {
            answers: Answers::adopt(&map),
            map,
            records: Records::from_iter([]),
            mapped: 0,
            stale_ids: [false; 2],
            strays: Strays::default(),
            withholding: Withholding::default(),
            max_records,
            config_changed: Instant::LONG_AGO,
            config_synced: Instant::LONG_AGO,
            complete: false,
            overflow: 0,
        }
    }

    /// Starts from the entries that an earlier daemon left in the map.
    pub fn adopt(&mut self, entries: impl Iterator<Item = Result<Lease>>) -> Result<()> {
        let record = |entry: Lease| (entry.address.into(), Record::of_entry(&entry));
        self.records = entries.map(|entry| entry.map(record)).collect::<Result<_>>()?;
        self.mapped = self.records.len();
        Ok(())
    }

    pub fn record(&self, address: Ipv4Addr) -> Option<&Record> {
        self.records.get(address)
    }

    /// An address that this MAC has on a link.
    pub fn address_of(&self, link: u32, mac: Mac) -> Option<Ipv4Addr> {
        self.records.under(mac_key(link, mac), None).next().map(|found| found.0)
    }

    pub fn within(&self, range: Range) -> impl Iterator<Item = (Ipv4Addr, &Record)> {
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
        site: &Site,
        lease: &KeaLease,
        told: Seconds,
        learnt: Option<Learnt>,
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
        self.store(lease.address, Some(record));
        let current = current.filter(|_| self.is_mapped(lease.address));
        self.update_entry(site, lease, current, learnt.unwrap_or(Learnt::NOTHING), now);
    }

    /// Hands on to `record` what was granted under the one that it will replace. Returns the entry.
    pub(super) fn succeed(
        &mut self,
        address: Ipv4Addr,
        record: &mut Record,
        now: Instant,
    ) -> Option<Lease> {
        let entry = self.read_entry(address, now);
        if let Some(before) = self.record(address).filter(|it| it.might_be_of(record.holder())) {
            record.granted_until = before.granted_until;
        }
        entry
    }

    pub(super) fn is_mapped(&self, address: Ipv4Addr) -> bool {
        self.record(address).is_some_and(|record| record.is(Marks::MAPPED))
    }

    pub(super) fn set_mapped(&mut self, address: Ipv4Addr, is_mapped: bool) {
        if let Some(record) = self.records.get_mut(address) {
            self.mapped =
                self.mapped + usize::from(is_mapped) - usize::from(record.is(Marks::MAPPED));
            record.marks.set(Marks::MAPPED, is_mapped);
        }
    }

    /// Stops answering for an address. The record stays, so that a hold is not shortened if Kea
    /// turns out to have kept it.
    pub fn evict(&mut self, address: Ipv4Addr, now: Instant) {
        if let Some(record) = self.records.get_mut(address) {
            record.marks.insert(Marks::EVICTED);
            record.touched = now + EVICTION_GRACE;
        }
        self.remove_entry(address);
    }

    /// The same for a lease that Kea has just changed, without saying how.
    pub fn doubt(&mut self, address: Ipv4Addr, now: Instant) {
        if let Some(record) = self.records.get_mut(address) {
            record.touched = record.touched.max(now);
        }
        self.remove_entry(address);
    }

    /// Kea has given `address` to a request without a client id, and so has deleted the lease that
    /// it found by `mac`, if that was another. One with a client id would otherwise still hit.
    pub fn moved(&mut self, link: u32, mac: Mac, address: Ipv4Addr, now: Instant) {
        let others = self.records.under(mac_key(link, mac), Some(address)).map(|other| other.0);
        others.collect::<Vec<_>>().into_iter().for_each(|other| self.doubt(other, now));
    }

    pub fn config_changed(&mut self, now: Instant) {
        self.config_changed = now;
        self.stop_offers();
    }

    pub(super) fn awaits_sync_of_config(&self) -> bool {
        self.config_changed != self.config_synced
    }

    pub fn is_full(&self) -> bool {
        self.records.len() >= self.max_records
    }

    /// Drops the index entries whose lease the kernel evicted while no daemon ran.
    pub fn drop_orphans(&mut self, suspects: Vec<ClientKey>) {
        for key in suspects {
            if self.map.client(key).is_some_and(|address| self.map.get(address).is_none()) {
                self.map.set_client(key, None);
            }
        }
    }

    /// Sets a record, and tells the leases that have, or had, a key in common with it.
    pub(super) fn store(&mut self, address: Ipv4Addr, mut record: Option<Record>) {
        let keys = |record: Option<&Record>| record.map_or([None; 2], Record::keys);
        let (old, new) = (keys(self.records.get(address)), keys(record.as_ref()));
        if old[0] != new[0] || record.is_none() {
            self.remove_entry(address);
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
            let current = self.map.get(other.octets());
            self.write_entry(other, current, current);
        }
    }

    pub(super) fn update_entry(
        &mut self,
        site: &Site,
        lease: &KeaLease,
        current: Option<Lease>,
        learnt: Learnt,
        now: Instant,
    ) {
        let Some(&record) = self.records.get(lease.address) else { return };
        let served =
            site.tables.subnets.get(&lease.subnet).is_some_and(|subnet| subnet.forwarded == 0);
        let is_certain = match site.standing(lease.subnet, lease.address) {
            Standing::Ordinary | Standing::Reserved => true,
            Standing::WitnessedOnly => learnt.witnessed != 0,
            Standing::Refused => false,
        };
        let answerable =
            served && lease.assigned && lease.expires > now && !record.differs() && is_certain;
        self.write_entry(
            lease.address,
            current,
            lease.entry(record.link, learnt).filter(|_| answerable),
        );
        if record.is(Marks::RESERVED) && record.is_taken(now) && !self.is_mapped(lease.address) {
            self.withhold(lease.address, now);
        }
    }

    /// Makes the map's entry `wanted`, as far as Kea's other leases allow.
    fn write_entry(&mut self, address: Ipv4Addr, current: Option<Lease>, wanted: Option<Lease>) {
        let Some(&record) = self.records.get(address) else { return };
        let others = |key: Option<u64>| {
            key.into_iter().flat_map(|key| self.records.under(key, Some(address)))
        };
        let [mac_key, id_key] = record.keys();
        let shares_id = others(id_key).any(|(_, other)| other.id == record.id);
        let shared_before =
            !self.complete && current.is_some_and(|entry| entry.is(Lease::SHARES_MAC));
        let shares_mac = others(mac_key).next().is_some() || shared_before;

        let Some(mut entry) = wanted.filter(|_| !shares_id) else {
            if current.is_some() {
                self.remove_entry(address);
            }
            return;
        };
        let reserved = if record.is(Marks::RESERVED) { Lease::RESERVED } else { 0 };
        entry.shares_mac = entry.shares_mac & Lease::HAS_ANSWER | u8::from(shares_mac) | reserved;
        self.answers.note_use(&entry);
        if let Some(current) = current {
            (entry.answered_at, entry.memo) = (current.answered_at, current.memo);
        }
        let by_kernel = current.map_or(0, |current| current.granted_until);
        (entry.granted_until, entry.ordinary) =
            (by_kernel.max(record.granted_until), record.ordinary.0);
        let entry = entry.sealed();
        self.set_mapped(address, true);
        if let Some(record) = self.records.get_mut(address) {
            record.mapped_until = whole_seconds(entry.expires_ms);
        }
        if current == Some(entry) {
            return;
        }
        if self.map.put(&entry) {
            self.map.set_client(entry.client_key(), Some(entry.address).filter(|_| !shares_mac));
        } else {
            self.overflow += 1;
            self.remove_entry(address);
        }
    }

    pub(super) fn remove_entry(&mut self, address: Ipv4Addr) {
        if let Some(entry) = self.map.get(address.octets()) {
            if let Some(record) = self.record(address).filter(|it| it.is(Marks::RESERVED)) {
                self.withhold(address, record.touched);
            }
            self.map.remove(address.octets());
            self.granted(address, Instant::from_seconds(entry.granted_until));
        }
        self.set_mapped(address, false);
        let Some(record) = self.records.get(address) else { return };
        let key = record.mac.map(|mac| ClientKey { link: record.link, mac, zero: 0 });
        if let Some(key) = key.filter(|&key| self.map.client(key) == Some(address.octets())) {
            self.map.set_client(key, None);
        }
    }
}

pub(super) fn record_of(site: &Site, lease: &KeaLease) -> Record {
    let subnet = site.tables.subnets.get(&lease.subnet);
    let mut record = Record::of_lease(lease, subnet.map_or(lease.subnet, |subnet| subnet.link));
    let is_reserved = is_reserved(site, lease.address);
    record.marks |= Marks::reserved_if(is_reserved);
    record.marks.set(Marks::BARRED, !is_reserved && site.is_barred(lease.subnet, lease.address));
    record
}

/// By the address alone, as Kea finds a conflict: the lease may have the id of a subnet that is gone.
pub(super) fn is_reserved(site: &Site, address: Ipv4Addr) -> bool {
    !site.reservations.is_empty()
        && host::link_of(&site.tables, address)
            .is_some_and(|link| site.reservations.contains(link.subnet, address))
}
