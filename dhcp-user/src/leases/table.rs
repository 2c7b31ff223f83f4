//! The daemon's record of every lease, from which it keeps the kernel's map.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use anyhow::{Result, ensure};
use dhcp_ebpf::digest;
use dhcp_ebpf::maps::{ClientKey, Lease, Mac};
use dhcp_ebpf::wire::ETHERNET;

use super::{KeaLease, Learnt, LeaseMap};
use crate::site::{Client, Site, Standing};

/// Kea does not answer a RELEASE or a DECLINE, so it gets this long to act on one.
const EVICTION_GRACE_MS: u64 = 1000;
/// Two syncs place the same expiry this far apart, as Kea tells its time in whole seconds.
const SAME_EXPIRY_MS: u64 = 1500;

/// One of Kea's leases, whether or not it is in the map.
#[derive(Clone, Copy, Debug, Default)]
pub struct Record {
    pub expires_ms: u64,
    /// When an ACK or an eviction last told us of it. A page asked for earlier is out of date.
    touched_ms: u64,
    /// A digest of the client id, or 0.
    id: u64,
    pub lifetime: u32,
    link: u32,
    mac: Option<Mac>,
    /// `touched_ms` is that of an eviction.
    evicted: bool,
    /// Kea's last answer was not the one that the kernel would have given.
    pub differs: bool,
    /// The running sync has listed it.
    seen: bool,
    /// It is in the map, unless the kernel or `flush` has taken it out since.
    mapped: bool,
}

impl Record {
    /// Whether Kea could take a request from this MAC and client id for this lease's client.
    pub fn might_be_of(&self, mac: Option<Mac>, client_id: &[u8]) -> bool {
        self.mac == mac || (self.id != 0 && self.id == id_digest(client_id))
    }

    /// What Kea can find the lease by. The id made of a MAC has that MAC's key, because the kernel
    /// accepts it for a lease that has no id.
    fn keys(&self) -> [Option<u64>; 2] {
        let id = Some(self.id).filter(|&id| id != 0);
        [self.mac.map(mac_digest), id].map(|key| key.map(|key| digest::mix(key, self.link.into())))
    }

    #[cfg(test)]
    pub(super) fn lasting(lifetime: u32, expires_ms: u64) -> Self {
        Self { lifetime, expires_ms, ..Self::default() }
    }
}

fn id_digest(client_id: &[u8]) -> u64 {
    if client_id.is_empty() { 0 } else { digest::of(0, client_id) | 1 }
}

fn mac_digest([a, b, c, d, e, f]: Mac) -> u64 {
    id_digest(&[ETHERNET, a, b, c, d, e, f])
}

pub struct Leases<M> {
    pub map: M,
    records: BTreeMap<Ipv4Addr, Record>,
    /// Every record under each of its keys.
    index: BTreeSet<(u64, Ipv4Addr)>,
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
            records: BTreeMap::new(),
            index: BTreeSet::new(),
            max_records,
            config_changed_ms: 0,
            config_synced_ms: 0,
            complete: false,
            overflow: 0,
        }
    }

    /// Remembers an entry that an earlier daemon left in the map.
    pub fn adopt(&mut self, entry: &Lease) {
        let record = Record {
            expires_ms: entry.expires_ms,
            lifetime: entry.lifetime,
            id: id_digest(entry.client_id()),
            link: entry.link,
            mac: Some(entry.mac),
            mapped: true,
            ..Record::default()
        };
        self.index
            .extend(record.keys().into_iter().flatten().map(|key| (key, entry.address.into())));
        self.records.insert(entry.address.into(), record);
    }

    pub fn record(&self, address: Ipv4Addr) -> Option<&Record> {
        self.records.get(&address)
    }

    /// An address that this MAC has on a link.
    pub fn address_of(&self, link: u32, mac: Mac) -> Option<Ipv4Addr> {
        self.listed_under(digest::mix(mac_digest(mac), link.into())).next()
    }

    /// How many addresses from `first` to `last` are taken.
    pub fn taken(&self, first: Ipv4Addr, last: Ipv4Addr, now_ms: u64) -> u64 {
        let pool = self.records.range(first..).take_while(|(address, _)| **address <= last);
        pool.filter(|(_, record)| record.expires_ms > now_ms).count() as u64
    }

    /// How many leases are in the map, and how many milliseconds the median one has left.
    pub fn outlook(&self, now_ms: u64) -> (usize, u64) {
        let mapped = self.records.values().filter(|record| record.mapped);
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
        let before = self.records.get(&lease.address);
        let released_since = before.is_some_and(|record| {
            record.evicted && record.touched_ms >= sent_ms + EVICTION_GRACE_MS
        });
        if released_since || (before.is_none() && self.records.len() >= self.max_records) {
            return;
        }
        let record =
            Record { touched_ms: now_ms, differs: learnt.is_none(), ..record_of(site, lease) };
        self.store(lease.address, Some(record));
        let current = self.map.get(lease.address.octets());
        self.update_entry(site, lease, current, learnt.unwrap_or(Learnt::NOTHING), now_ms);
    }

    /// Stops answering for an address. The record stays, so that a hold is not shortened if Kea
    /// turns out to have kept it.
    pub fn evict(&mut self, address: Ipv4Addr, now_ms: u64) {
        if let Some(record) = self.records.get_mut(&address) {
            (record.evicted, record.touched_ms) = (true, now_ms + EVICTION_GRACE_MS);
        }
        self.remove_entry(address);
    }

    pub fn config_changed(&mut self, now_ms: u64) {
        self.config_changed_ms = now_ms;
    }

    pub fn begin_sync(&mut self, now_ms: u64) {
        if self.records.len() >= self.max_records {
            // No sync can complete, and so make room, unless some records go first.
            self.forget(|record| record.expires_ms < now_ms);
        }
        self.records.values_mut().for_each(|record| record.seen = false);
        self.overflow = 0;
    }

    /// Takes in a lease from a page that was asked for at `asked_ms`.
    pub fn synced(&mut self, site: &Site, mut lease: KeaLease, asked_ms: u64) -> Result<()> {
        let mut record = record_of(site, &lease);
        let mut still_true = false;
        match self.records.get_mut(&lease.address) {
            Some(before) if before.touched_ms >= asked_ms => {
                before.seen = true;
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
                (record.touched_ms, record.differs) =
                    (before.touched_ms, before.differs && still_true);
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
        self.forget(|record| !record.seen && record.touched_ms < began_ms);
        self.complete = true;
        self.config_synced_ms = self.config_changed_ms;
    }

    fn forget(&mut self, is_gone: impl Fn(&Record) -> bool) {
        let gone = self.records.iter().filter(|(_, record)| is_gone(record));
        for address in gone.map(|(address, _)| *address).collect::<Vec<_>>() {
            self.store(address, None);
        }
    }

    /// Sets a record, and tells the leases that have, or had, a key in common with it.
    fn store(&mut self, address: Ipv4Addr, record: Option<Record>) {
        let keys = |record: Option<&Record>| record.map_or([None; 2], Record::keys);
        let (old, new) = (keys(self.records.get(&address)), keys(record.as_ref()));
        if old[0] != new[0] || record.is_none() {
            self.remove_entry(address);
        }
        match record {
            Some(record) => self.records.insert(address, record),
            None => self.records.remove(&address),
        };
        if old == new {
            return;
        }
        for key in old.into_iter().flatten() {
            self.index.remove(&(key, address));
        }
        self.index.extend(new.into_iter().flatten().map(|key| (key, address)));
        // With three under one key, the older two are marked already.
        let others =
            old.into_iter().chain(new).flatten().flat_map(|key| self.listed_under(key).take(3));
        for other in others.filter(|&other| other != address).collect::<Vec<_>>() {
            let current = self.map.get(other.octets());
            self.write_entry(other, current, current);
        }
    }

    fn listed_under(&self, key: u64) -> impl Iterator<Item = Ipv4Addr> {
        self.index
            .range((key, Ipv4Addr::UNSPECIFIED)..=(key, Ipv4Addr::BROADCAST))
            .map(|entry| entry.1)
    }

    fn update_entry(
        &mut self,
        site: &Site,
        lease: &KeaLease,
        current: Option<Lease>,
        learnt: Learnt,
        now_ms: u64,
    ) {
        let record = self.records[&lease.address];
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
            && !record.differs
            && lease.mac.is_some_and(certain);
        self.write_entry(
            lease.address,
            current,
            lease.entry(record.link, learnt).filter(|_| answerable),
        );
    }

    /// Makes the map's entry `wanted`, as far as Kea's other leases allow.
    fn write_entry(&mut self, address: Ipv4Addr, current: Option<Lease>, wanted: Option<Lease>) {
        let record = self.records[&address];
        let others = |key: Option<u64>| {
            key.into_iter().flat_map(|key| self.listed_under(key)).filter(|&other| other != address)
        };
        let [mac_key, id_key] = record.keys();
        let shares_id = others(id_key).any(|other| self.records[&other].id == record.id);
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
        entry.seal = entry.digest();
        self.records.insert(address, Record { mapped: true, ..record });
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
        let Some(record) = self.records.get_mut(&address) else { return };
        record.mapped = false;
        self.map.remove(address.octets());
        let key = record.mac.map(|mac| ClientKey { link: record.link, mac, zero: 0 });
        if let Some(key) = key.filter(|&key| self.map.client(key) == Some(address.octets())) {
            self.map.set_client(key, None);
        }
    }
}

fn record_of(site: &Site, lease: &KeaLease) -> Record {
    Record {
        expires_ms: lease.expires_ms,
        lifetime: lease.lifetime,
        id: id_digest(&lease.client_id),
        link: site.tables.subnets.get(&lease.subnet).map_or(lease.subnet, |subnet| subnet.link),
        mac: lease.mac,
        seen: true,
        ..Record::default()
    }
}
