//! Keeps the kernel's map in step with ACKs, evictions and syncs.

use std::net::Ipv4Addr;

use anyhow::{Result, ensure};
use dhcp_ebpf::maps::{ClientKey, Lease, Mac};

use super::record::{Marks, mac_key};
use super::records::Records;
use super::{KeaLease, Learnt, LeaseMap, Record};
use dhcp_config::site::{Client, Site, Standing};

/// Kea does not answer a RELEASE or a DECLINE, so it gets this long to act on one.
const EVICTION_GRACE_MS: u64 = 1000;
/// Two syncs place the same expiry this far apart, as Kea tells its time in whole seconds.
const SAME_EXPIRY_MS: u64 = 1500;

pub struct Leases<M> {
    pub map: M,
    records: Records,
    max_records: usize,
    /// What was learnt from Kea's answers before this was learnt under another config.
    config_changed_ms: u64,
    /// The same, as of the last complete sync, which has dropped all that was older.
    config_synced_ms: u64,
    /// A sync has completed, so there is a record of every lease.
    complete: bool,
    /// How many leases found the map full since the running sync began.
    pub overflow: u64,
}

impl<M: LeaseMap> Leases<M> {
    pub fn new(map: M, max_records: usize) -> Self {
        Self {
            map,
            records: Records::from_iter([]),
            max_records,
            config_changed_ms: 0,
            config_synced_ms: 0,
            complete: false,
            overflow: 0,
        }
    }

    /// Starts from the entries that an earlier daemon left in the map.
    pub fn adopt(&mut self, entries: impl Iterator<Item = Result<Lease>>) -> Result<()> {
        let record = |entry: Lease| (entry.address.into(), Record::of_entry(&entry));
        self.records = entries.map(|entry| entry.map(record)).collect::<Result<_>>()?;
        Ok(())
    }

    pub fn record(&self, address: Ipv4Addr) -> Option<&Record> {
        self.records.get(address)
    }

    /// An address that this MAC has on a link.
    pub fn address_of(&self, link: u32, mac: Mac) -> Option<Ipv4Addr> {
        self.records.under(mac_key(link, mac), None).next().map(|found| found.0)
    }

    /// How many addresses from `first` to `last` are taken.
    pub fn taken(&self, first: Ipv4Addr, last: Ipv4Addr, now_ms: u64) -> u64 {
        let pool = self.records.starting_at(first).take_while(|(address, _)| *address <= last);
        pool.filter(|(_, record)| record.expires_ms > now_ms).count() as u64
    }

    /// How many leases are in the map, and how many milliseconds the median one has left.
    pub fn outlook(&self, now_ms: u64) -> (usize, u64) {
        let mapped = self.records.all().filter(|record| record.is(Marks::MAPPED));
        let mut left: Vec<_> =
            mapped.map(|record| record.expires_ms.saturating_sub(now_ms)).collect();
        let count = left.len();
        (count, if count == 0 { 0 } else { *left.select_nth_unstable(count / 2).1 })
    }

    /// Takes in an ACK to a request sent at `sent_ms`. `learnt` is `None` if the witness found that
    /// the kernel would have answered differently.
    pub fn acked(
        &mut self,
        site: &Site,
        lease: &KeaLease,
        learnt: Option<Learnt>,
        sent_ms: u64,
        now_ms: u64,
    ) {
        if let Some(mac) = lease.mac.filter(|_| lease.client_id.is_empty()) {
            self.moved(record_of(site, lease).link, mac, lease.address, now_ms);
        }
        let before = self.records.get(lease.address);
        let released_since = before.is_some_and(|record| {
            record.is(Marks::EVICTED) && record.touched_ms >= sent_ms + EVICTION_GRACE_MS
        });
        if released_since || (before.is_none() && self.records.len() >= self.max_records) {
            return;
        }
        let mut record = Record { touched_ms: now_ms, ..record_of(site, lease) };
        record.marks.set(Marks::DIFFERS, learnt.is_none());
        self.store(lease.address, Some(record));
        let current = self.map.get(lease.address.octets());
        self.update_entry(site, lease, current, learnt.unwrap_or(Learnt::NOTHING), now_ms);
    }

    /// Stops answering for an address. The record stays, so that a hold is not shortened if Kea
    /// turns out to have kept it.
    pub fn evict(&mut self, address: Ipv4Addr, now_ms: u64) {
        if let Some(record) = self.records.get_mut(address) {
            record.marks.insert(Marks::EVICTED);
            record.touched_ms = now_ms + EVICTION_GRACE_MS;
        }
        self.remove_entry(address);
    }

    /// The same for a lease that Kea has just changed, without saying how.
    pub fn doubt(&mut self, address: Ipv4Addr, now_ms: u64) {
        if let Some(record) = self.records.get_mut(address) {
            record.touched_ms = record.touched_ms.max(now_ms);
        }
        self.remove_entry(address);
    }

    /// Kea has given `address` to a request without a client id, and so has deleted the lease that
    /// it found by `mac`, if that was another. One with a client id would otherwise still hit.
    pub fn moved(&mut self, link: u32, mac: Mac, address: Ipv4Addr, now_ms: u64) {
        let others = self.records.under(mac_key(link, mac), Some(address)).map(|other| other.0);
        others.collect::<Vec<_>>().into_iter().for_each(|other| self.doubt(other, now_ms));
    }

    pub fn config_changed(&mut self, now_ms: u64) {
        self.config_changed_ms = now_ms;
    }

    pub fn begin_sync(&mut self, now_ms: u64) {
        if self.records.len() >= self.max_records {
            // No sync can complete, and so make room, unless some records go first.
            self.forget(|record| record.expires_ms < now_ms);
        }
        self.records.all_mut().for_each(|record| record.marks.remove(Marks::SEEN));
        self.overflow = 0;
    }

    /// Takes in a lease from a page that was asked for at `asked_ms`.
    pub fn synced(&mut self, site: &Site, mut lease: KeaLease, asked_ms: u64) -> Result<()> {
        let mut record = record_of(site, &lease);
        let mut still_true = false;
        match self.records.get_mut(lease.address) {
            Some(before) if before.touched_ms >= asked_ms => {
                before.marks.insert(Marks::SEEN);
                return Ok(());
            }
            Some(before) if (before.mac, before.id) == (record.mac, record.id) => {
                if before.lifetime == lease.lifetime
                    && before.expires_ms.abs_diff(lease.expires_ms) <= SAME_EXPIRY_MS
                {
                    (record.expires_ms, lease.expires_ms) = (before.expires_ms, before.expires_ms);
                }
                still_true = self.config_changed_ms == self.config_synced_ms
                    || before.touched_ms > self.config_changed_ms;
                record.touched_ms = before.touched_ms;
                record.marks.set(Marks::DIFFERS, before.differs() && still_true);
            }
            Some(_) => {}
            None => ensure!(
                self.records.len() < self.max_records,
                "Kea has more than the {} leases that this node can remember; raise --max-leases",
                self.max_records
            ),
        }
        self.store(lease.address, Some(record));

        let current = self.map.get(lease.address.octets());
        let learnt =
            current.as_ref().filter(|_| still_true).map_or(Learnt::NOTHING, Learnt::from_entry);
        let echoes = site.subnets.get(&lease.subnet).is_some_and(|facts| facts.echoes_clean_names);
        self.update_entry(
            site,
            &lease,
            current,
            learnt.with_stored_name(&lease.host_name, echoes),
            asked_ms,
        );
        Ok(())
    }

    /// Ends a complete sync that began at `began_ms`: what it did not list, Kea no longer has.
    pub fn end_sync(&mut self, began_ms: u64) {
        self.forget(|record| !record.is(Marks::SEEN) && record.touched_ms < began_ms);
        self.complete = true;
        self.config_synced_ms = self.config_changed_ms;
    }

    fn forget(&mut self, is_gone: impl Fn(&Record) -> bool) {
        let gone =
            self.records.starting_at(Ipv4Addr::UNSPECIFIED).filter(|(_, record)| is_gone(record));
        for address in gone.map(|(address, _)| address).collect::<Vec<_>>() {
            self.store(address, None);
        }
    }

    /// Sets a record, and tells the leases that have, or had, a key in common with it.
    fn store(&mut self, address: Ipv4Addr, record: Option<Record>) {
        let keys = |record: Option<&Record>| record.map_or([None; 2], Record::keys);
        let (old, new) = (keys(self.records.get(address)), keys(record.as_ref()));
        if old[0] != new[0] || record.is_none() {
            self.remove_entry(address);
        }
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

    fn update_entry(
        &mut self,
        site: &Site,
        lease: &KeaLease,
        current: Option<Lease>,
        learnt: Learnt,
        now_ms: u64,
    ) {
        let Some(&record) = self.records.get(lease.address) else { return };
        let served =
            site.tables.subnets.get(&lease.subnet).is_some_and(|subnet| subnet.forwarded == 0);
        let certain = |mac| match site.standing(
            lease.subnet,
            lease.address,
            Client { mac, id: &lease.client_id },
        ) {
            Standing::Ordinary => true,
            Standing::WitnessedOnly => learnt.witnessed != 0,
            Standing::Refused => false,
        };
        let answerable = served
            && lease.assigned
            && lease.expires_ms > now_ms
            && !record.differs()
            && lease.mac.is_some_and(certain);
        self.write_entry(
            lease.address,
            current,
            lease.entry(record.link, learnt).filter(|_| answerable),
        );
    }

    /// Makes the map's entry `wanted`, as far as Kea's other leases allow.
    fn write_entry(&mut self, address: Ipv4Addr, current: Option<Lease>, wanted: Option<Lease>) {
        let Some(&record) = self.records.get(address) else { return };
        let others = |key: Option<u64>| {
            key.into_iter().flat_map(|key| self.records.under(key, Some(address)))
        };
        let [mac_key, id_key] = record.keys();
        let shares_id = others(id_key).any(|(_, other)| other.id == record.id);
        let shared_before = !self.complete && current.is_some_and(|entry| entry.shares_mac != 0);
        let shares_mac = others(mac_key).next().is_some() || shared_before;

        let Some(mut entry) = wanted.filter(|_| !shares_id) else {
            if current.is_some() {
                self.remove_entry(address);
            }
            return;
        };
        entry.shares_mac = shares_mac.into();
        entry.answered_at = current.map_or(0, |current| current.answered_at);
        let entry = entry.sealed();
        self.records
            .get_mut(address)
            .into_iter()
            .for_each(|record| record.marks.insert(Marks::MAPPED));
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

    fn remove_entry(&mut self, address: Ipv4Addr) {
        let Some(record) = self.records.get_mut(address) else { return };
        record.marks.remove(Marks::MAPPED);
        self.map.remove(address.octets());
        let key = record.mac.map(|mac| ClientKey { link: record.link, mac, zero: 0 });
        if let Some(key) = key.filter(|&key| self.map.client(key) == Some(address.octets())) {
            self.map.set_client(key, None);
        }
    }
}

fn record_of(site: &Site, lease: &KeaLease) -> Record {
    let subnet = site.tables.subnets.get(&lease.subnet);
    Record::of_lease(lease, subnet.map_or(lease.subnet, |subnet| subnet.link))
}
