//! The entries of DHCPv6's maps.

use std::collections::BTreeMap;
use std::net::IpAddr;

use dhcp_config::site::Standing;
use dhcp_config::v6::{Client, Site};
use dhcp_ebpf::v6::maps::{Answer, Duid, Identity, Lease, MAX_ANSWERS};
use zerocopy::FromZeros;

use super::answers::Answers;
use super::record::Marks;
use super::{Ia, KeaLease, Leases, Orphan, Store, Stored};
use crate::address::{Family, v6};
use crate::config::View;
use crate::siblings::Holder;
use crate::v6::maps::LeaseMap;
use crate::{Instant, Seconds};

/// DHCPv6, with these maps.
pub struct V6<M> {
    pub map: M,
    answers: Answers,
    /// As in the map.
    identity: Identity,
    /// The clients of the holds that the map lacks, which may still have to be given back.
    unmapped: BTreeMap<IpAddr, (Duid, Ia)>,
}

/// As in [`Lease`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Learnt {
    pub witnessed: u64,
    pub answer: u64,
}

impl<M: LeaseMap> V6<M> {
    /// Kea's DUIDs stay as an earlier daemon has learnt them, since a peer may be down by now.
    pub fn new(mut map: M, served: &[IpAddr]) -> Self {
        let nth = |i| served.get(i).or(served.first()).copied().map(v6).unwrap_or_default();
        let identity = Identity { served: std::array::from_fn(nth), ..map.identity() };
        map.set_identity(&identity);
        let answers = Answers::adopt(map.all_answers(), MAX_ANSWERS);
        Self { map, answers, identity, unmapped: BTreeMap::new() }
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// Has the kernel accept `server`, and answer as it if it `leads`. The oldest makes room.
    pub(crate) fn add_server(&mut self, server: Duid, leads: bool) {
        let mut servers = self.identity.servers;
        let last = servers.len() - 1;
        let known = servers.iter().position(|it| *it == server);
        let place = usize::from(!leads && servers[0] != Duid::NONE);
        if known.is_none() || leads {
            servers[place..=known.unwrap_or(last)].rotate_right(1);
            servers[place] = server;
        }
        if std::mem::replace(&mut self.identity.servers, servers) != servers {
            self.map.set_identity(&self.identity);
        }
    }

    pub(crate) fn add_answer(&mut self, digest: u64, answer: &Answer) {
        if self.answers.add(digest) {
            self.map.set_answer(digest, Some(answer));
        }
    }

    pub(crate) fn client_of(&self, address: IpAddr) -> Option<(Duid, Ia)> {
        self.get(address).map(|it| client_of(&it)).or(self.unmapped.get(&address).copied())
    }
}

pub(crate) fn client_of(entry: &Lease) -> (Duid, Ia) {
    (entry.client, Ia { id: entry.iaid, prefix_len: entry.prefix_len as u8 })
}

impl KeaLease {
    /// The sealed entry of a DHCPv6 lease, unless the kernel cannot tell its client.
    pub fn entry6(&self, Learnt { witnessed, answer }: Learnt) -> Option<Lease> {
        let entry = Lease {
            address: v6(self.address),
            expires_ms: self.expires.as_millis(),
            subnet: self.subnet,
            lifetime: self.lifetime.0,
            witnessed,
            answer,
            client: Duid::new(&self.client_id)?,
            iaid: self.ia?.id,
            prefix_len: self.ia?.prefix_len.into(),
            ..Lease::new_zeroed()
        };
        Some(entry.sealed())
    }

    pub fn standing6(&self, site: &Site) -> Standing {
        let Some(Ia { prefix_len, .. }) = self.ia else { return Standing::Refused };
        let client = Client { duid: &self.client_id, mac: self.mac };
        site.standing(self.subnet, (v6(self.address).into(), prefix_len), client)
    }
}

impl<M: LeaseMap> Store for V6<M> {
    const FAMILY: Family = Family::V6;
    type Config = Site;
    type Entry = Lease;
    type Learnt = Learnt;

    fn get(&self, address: IpAddr) -> Option<Lease> {
        self.map.get(v6(address))
    }

    fn describe(entry: &Lease) -> Stored {
        Stored {
            address: entry.address.into(),
            holder: Holder::of_ia(entry.client.as_slice(), entry.iaid, entry.prefix_len != 0),
            link: 0,
            expires: Instant::from_millis(entry.expires_ms),
            lifetime: Seconds(entry.lifetime),
            ordinary: Seconds(entry.ordinary),
            granted_until: entry.granted_until,
            answered_at: entry.answered_at,
            is_reserved: false,
            learnt: entry.witnessed,
        }
    }

    fn seconds_left(entry: &Lease, now: Instant) -> u64 {
        entry.seconds_left(now.as_millis())
    }

    fn listed(&mut self, _: &Site, _: &KeaLease, entry: Option<&Lease>) -> Learnt {
        entry.map(|it| Learnt { witnessed: it.witnessed, answer: it.answer }).unwrap_or_default()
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
        let served = site.tables.subnets.get(&lease.subnet).is_some_and(|it| it.forwarded == 0);
        let is_certain = match lease.standing6(site) {
            Standing::Ordinary | Standing::Reserved => true,
            Standing::WitnessedOnly => learnt.witnessed != 0,
            Standing::Refused => false,
        };
        // Kea answers an IA with every lease that it has on the link.
        let link_at = |at| site.tables.subnets.get(&site.subnet_id_at(at)?).map(|it| it.link);
        let link = link_at(lease.address);
        let is_only = leases.others_of(lease.address).all(|other| link_at(other) != link);
        let answerable = served
            && lease.assigned
            && lease.expires > now
            && !record.differs()
            && is_certain
            && is_only;
        let entry = lease.entry6(learnt);
        match entry.filter(|_| answerable) {
            Some(entry) => leases.write_entry(current, entry),
            None => leases.remove_entry(lease.address),
        }
        let is_unmapped_hold = record.ordinary.0 != 0 && !leases.is_mapped(lease.address);
        match entry.filter(|_| is_unmapped_hold) {
            Some(entry) => leases.store.unmapped.insert(lease.address, client_of(&entry)),
            None => leases.store.unmapped.remove(&lease.address),
        };
    }

    /// If the other lease is on another link, the next answer or sync brings this one back.
    fn review_entry(leases: &mut Leases<Self>, address: IpAddr) {
        match leases.store.get(address) {
            Some(_) if leases.others_of(address).next().is_some() => leases.remove_entry(address),
            Some(current) => leases.store.map.set_client(current.ia_key(), Some(current.address)),
            None => {}
        }
    }

    fn remove_entry(leases: &mut Leases<Self>, address: IpAddr) -> Option<Lease> {
        let is_hold = leases.record(address).is_some_and(|record| record.ordinary.0 != 0);
        let (entry, store) = (leases.store.get(address)?, &mut leases.store);
        store.map.remove(entry.address);
        if store.map.client(entry.ia_key()) == Some(entry.address) {
            store.map.set_client(entry.ia_key(), None);
        }
        store.unmapped.extend(is_hold.then(|| (address, client_of(&entry))));
        Some(entry)
    }

    fn drop_orphan(&mut self, orphan: Orphan) {
        if let Orphan::Ia(key) = orphan
            && self.map.client(key).is_some_and(|address| self.map.get(address).is_none())
        {
            self.map.set_client(key, None);
        }
    }

    fn end_full_sync(&mut self) {
        self.answers.drop_unused(|digest| self.map.set_answer(digest, None));
    }

    fn can_release(&self, address: IpAddr) -> bool {
        self.client_of(address).is_some()
    }

    fn forget(&mut self, address: IpAddr) {
        self.unmapped.remove(&address);
    }
}

impl<M: LeaseMap> Leases<V6<M>> {
    /// The other leases of the same IA. The record of one that has ended stays until a sync.
    fn others_of(&self, address: IpAddr) -> impl Iterator<Item = IpAddr> {
        let held =
            self.record(address).into_iter().flat_map(|record| self.held_by(record.holder()));
        held.filter(move |(at, it)| *at != address && !it.is(Marks::EVICTED)).map(|it| it.0)
    }

    /// Keeps what the kernel has noted in `current`.
    fn write_entry(&mut self, current: Option<Lease>, mut entry: Lease) {
        let address = entry.address.into();
        let Some(&record) = self.records.get(address) else { return };
        let (answered_at, by_kernel) =
            current.map_or((0, 0), |it| (it.answered_at, it.granted_until));
        entry.answered_at = answered_at;
        (entry.granted_until, entry.ordinary) =
            (by_kernel.max(record.granted_until), record.ordinary.0);
        let entry = entry.sealed();
        self.store.answers.note_use(entry.answer);
        self.note_mapped(address, entry.expires_ms);
        if current == Some(entry) {
            return;
        }
        if self.store.map.put(&entry) {
            // A request that names no address could mean any of them.
            let is_only = self.others_of(address).next().is_none();
            self.store.map.set_client(entry.ia_key(), is_only.then_some(entry.address));
        } else {
            self.overflow += 1;
            self.remove_entry(address);
        }
    }
}
