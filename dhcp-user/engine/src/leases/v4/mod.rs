//! The entries of DHCPv4's maps.

mod entry;
mod maps;
mod withholding;

use std::net::IpAddr;

use dhcp_config::site::{Site, Standing};
use dhcp_ebpf::maps::{Answer, ClientKey, Control, Lease, MAX_ANSWERS};
use dhcp_ebpf::wire::code;

pub use entry::{Learnt, is_clean, names_field};
pub use maps::{LeaseMap, MemoryLeases};
use withholding::Withholding;

use super::answers::Answers;
use super::record::Marks;
use super::{KeaLease, Leases, Orphan, Store, Stored};
use crate::address::{Family, Range, v4};
use crate::siblings::Holder;
use crate::{Instant, Seconds};

/// DHCPv4, with these maps.
pub struct V4<M> {
    pub map: M,
    withholding: Withholding,
    answers: Answers,
    /// As [`Control::stale_ids`]: by the last full sync, and by what has been read since the next began.
    stale_ids: [bool; 2],
}

impl<M: LeaseMap> V4<M> {
    pub fn new(map: M) -> Self {
        let answers = Answers::adopt(map.all_answers(), MAX_ANSWERS);
        Self { map, withholding: Withholding::default(), answers, stale_ids: [false; 2] }
    }

    pub fn add_answer(&mut self, digest: u64, answer: &Answer) {
        if self.answers.add(digest) {
            self.map.set_answer(digest, Some(answer));
        }
    }
}

impl<M: LeaseMap> Store for V4<M> {
    const FAMILY: Family = Family::V4;
    type Config = Site;
    type Entry = Lease;
    type Learnt = Learnt;

    fn get(&self, address: IpAddr) -> Option<Lease> {
        self.map.get(v4(address))
    }

    fn describe(entry: &Lease) -> Stored {
        // A reservation's name needs no answer of Kea's.
        let is_named = entry.is(Lease::RESERVED) && entry.names[0] != code::CLIENT_FQDN;
        Stored {
            address: entry.address.into(),
            holder: Holder::new(Some(entry.mac), entry.client_id()),
            link: entry.link,
            expires: Instant::from_millis(entry.expires_ms),
            lifetime: Seconds(entry.lifetime),
            ordinary: Seconds(entry.ordinary),
            granted_until: entry.granted_until,
            answered_at: entry.answered_at,
            is_reserved: entry.is(Lease::RESERVED),
            learnt: entry.witnessed ^ if is_named { 0 } else { entry.names_digest },
        }
    }

    fn seconds_left(entry: &Lease, now: Instant) -> u64 {
        entry.seconds_left(now.as_millis())
    }

    fn listed(&mut self, site: &Site, lease: &KeaLease, entry: Option<&Lease>) -> Learnt {
        let subnet = site.tables.subnets.get(&lease.subnet);
        self.stale_ids[1] |=
            !lease.client_id.is_empty() && subnet.is_some_and(|it| it.match_client_id == 0);
        let echoes = site.subnets.get(&lease.subnet).is_some_and(|facts| facts.echoes_clean_names);
        entry.map_or(Learnt::NOTHING, Learnt::from_entry).with_stored_name(&lease.host_name, echoes)
    }

    fn update_entry(
        leases: &mut Leases<Self>,
        site: &Site,
        lease: &KeaLease,
        current: Option<Lease>,
        learnt: Learnt,
        now: Instant,
    ) {
        let Some(&record) = leases.records.get(lease.address) else { return };
        let served =
            site.tables.subnets.get(&lease.subnet).is_some_and(|subnet| subnet.forwarded == 0);
        let is_certain = match site.standing(lease.subnet, v4(lease.address).into()) {
            Standing::Ordinary | Standing::Reserved => true,
            Standing::WitnessedOnly => learnt.witnessed != 0,
            Standing::Refused => false,
        };
        let answerable =
            served && lease.assigned && lease.expires > now && !record.differs() && is_certain;
        leases.write_entry(
            lease.address,
            current,
            lease.entry(record.link, learnt).filter(|_| answerable),
        );
        if record.is(Marks::RESERVED) && record.is_taken(now) && !leases.is_mapped(lease.address) {
            leases.store.withhold(lease.address, Some(now));
        }
    }

    fn review_entry(leases: &mut Leases<Self>, address: IpAddr) {
        let current = leases.store.get(address);
        leases.write_entry(address, current, current);
    }

    fn remove_entry(leases: &mut Leases<Self>, address: IpAddr) -> Option<Lease> {
        let (entry, record) = (leases.store.get(address), leases.records.get(address));
        let store = &mut leases.store;
        if entry.is_some() {
            if let Some(record) = record.filter(|it| it.is(Marks::RESERVED)) {
                store.withhold(address, Some(record.touched));
            }
            store.map.remove(v4(address));
        }
        let key = record.and_then(|it| Some(ClientKey { link: it.link, mac: it.mac?, zero: 0 }));
        if let Some(key) = key.filter(|&key| store.map.client(key) == Some(v4(address))) {
            store.map.set_client(key, None);
        }
        entry
    }

    fn drop_orphan(&mut self, orphan: Orphan) {
        if let Orphan::Mac(key) = orphan
            && self.map.client(key).is_some_and(|address| self.map.get(address).is_none())
        {
            self.map.set_client(key, None);
        }
    }

    fn begin_full_sync(&mut self) {
        self.withholding.has_gap = false;
        self.stale_ids = [self.stale_ids.contains(&true), false];
    }

    fn end_full_sync(&mut self) {
        self.withholding.is_complete = Some(!self.withholding.has_gap);
        self.answers.drop_unused(|digest| self.map.set_answer(digest, None));
        self.stale_ids[0] = false;
    }

    fn swept(leases: &mut Leases<Self>, range: Range, began: Instant) {
        leases.lift_withholding(range, began);
    }

    fn withhold(&mut self, address: IpAddr, since: Option<Instant>) {
        if !self.map.set_withheld(v4(address), since.map(Instant::as_seconds)) {
            self.stop_offers();
        }
    }

    fn stop_offers(&mut self) {
        self.withholding = Withholding { is_complete: Some(false), has_gap: true };
    }

    /// Until this daemon has a view of its own, an earlier one's word stands.
    fn fill(leases: &Leases<Self>, control: &mut Control) {
        let has_stale_ids = leases.store.stale_ids.contains(&true);
        if has_stale_ids || leases.complete {
            control.stale_ids = has_stale_ids.into();
        }
        control.offers = leases.store.withholding.is_complete.map_or(control.offers, u8::from);
    }
}

impl<M: LeaseMap> Leases<V4<M>> {
    /// Makes the map's entry `wanted`, as far as Kea's other leases allow.
    fn write_entry(&mut self, address: IpAddr, current: Option<Lease>, wanted: Option<Lease>) {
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
        if entry.is(Lease::HAS_ANSWER) {
            self.store.answers.note_use(entry.names_digest);
        }
        if let Some(current) = current {
            (entry.answered_at, entry.memo) = (current.answered_at, current.memo);
        }
        let by_kernel = current.map_or(0, |current| current.granted_until);
        (entry.granted_until, entry.ordinary) =
            (by_kernel.max(record.granted_until), record.ordinary.0);
        let entry = entry.sealed();
        self.note_mapped(address, entry.expires_ms);
        if current == Some(entry) {
            return;
        }
        if self.store.map.put(&entry) {
            self.store
                .map
                .set_client(entry.client_key(), Some(entry.address).filter(|_| !shares_mac));
        } else {
            self.overflow += 1;
            self.remove_entry(address);
        }
    }
}
