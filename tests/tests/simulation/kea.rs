//! The leases of a Kea with one subnet. It remembers how each ended, for the checks.

use std::{
    net::IpAddr,
    time::{Duration, UNIX_EPOCH},
};

use dhcp_engine::{
    Instant, Seconds,
    address::{bits, with_bits},
    kea::KeaClock,
    leases::KeaLease,
};

use crate::family::Family;

pub const MAX_LIFETIME: u32 = 86_400;

/// Addresses or prefixes that follow each other.
#[derive(Clone, Copy)]
pub struct Pool {
    pub first: IpAddr,
    pub size: usize,
    /// Of each prefix.
    pub host_bits: u32,
}

impl Pool {
    pub fn at(self, place: usize) -> IpAddr {
        with_bits(self.first, bits(self.first) + ((place as u128) << self.host_bits))
    }
}

#[derive(Clone, Debug)]
pub struct Lease {
    pub mac: [u8; 6],
    /// The client id, or the DUID.
    pub id: Vec<u8>,
    pub lifetime: u32,
    pub expires_ms: u64,
    /// When the address had last changed before this: by an ACK, an early end or an expiry.
    pub prior_change_ms: u64,
    /// The node that asked for it had not synced since that change.
    pub from_old_news: bool,
}

impl Lease {
    pub fn written_ms(&self) -> u64 {
        self.expires_ms - u64::from(self.lifetime) * 1000
    }

    /// Kea keeps an address through the second in which its lease ends.
    pub fn free_ms(&self) -> u64 {
        self.expires_ms + 1000
    }
}

/// What took a lease out of Kea before its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum End {
    Deleted,
    Released,
    /// Kea has restarted without it.
    Lost,
    /// Its client took another address.
    Moved,
    ShortenedWithoutSync,
    /// By a node that found the pool too full for the hold that another had just asked for.
    ShortenedAtPoolLimit,
    /// By a node that could not foresee the hold that another had just asked for from old news.
    ShortenedAfterOldNews,
    Renewed,
}

#[derive(Clone, Debug)]
pub struct Ended {
    pub lease: Lease,
    pub at_ms: u64,
    pub end: End,
}

#[derive(Clone, Default)]
pub struct Slot {
    /// It stays when it has expired, until it is flushed or the address is used again.
    pub lease: Option<Lease>,
    /// Earlier leases that would still run, oldest first.
    pub past: Vec<Ended>,
    changed_ms: u64,
}

impl Slot {
    fn is_free(&self, now_ms: u64) -> bool {
        self.lease.as_ref().is_none_or(|lease| lease.free_ms() <= now_ms)
    }
}

pub struct Kea {
    pub lifetime: u32,
    /// What Kea's clock shows, in milliseconds since 1970, when the nodes' shows 0.
    epoch_ms: u64,
    pub pools: Vec<Pool>,
    /// For each pool: its slots, and where the search for a free one goes on.
    slots: Vec<Vec<Slot>>,
    cursors: Vec<usize>,
    /// Since its start.
    pub acks: i64,
    pub gone: i64,
}

impl Kea {
    pub fn new(pools: Vec<Pool>, lifetime: u32, epoch_ms: u64) -> Self {
        let slots = pools.iter().map(|pool| vec![Slot::default(); pool.size]).collect();
        Self { lifetime, epoch_ms, slots, cursors: vec![0; pools.len()], pools, acks: 0, gone: 0 }
    }

    pub fn restart(&mut self, keeps_leases: bool, now_ms: u64) {
        self.addresses().filter(|_| !keeps_leases).for_each(|at| self.end(at, End::Lost, now_ms));
        self.cursors.fill(0);
        (self.acks, self.gone) = (0, 0);
    }

    /// Of all pools.
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> + use<> {
        self.pools.clone().into_iter().flat_map(|pool| (0..pool.size).map(move |at| pool.at(at)))
    }

    /// Its pool, and its place there.
    fn locate(&self, address: IpAddr) -> (usize, usize) {
        let pool = self.pools.iter().rposition(|pool| pool.first <= address).unwrap();
        let Pool { first, host_bits, .. } = self.pools[pool];
        (pool, ((bits(address) - bits(first)) >> host_bits) as usize)
    }

    pub fn slot(&self, address: IpAddr) -> &Slot {
        let (pool, place) = self.locate(address);
        &self.slots[pool][place]
    }

    pub fn slot_mut(&mut self, address: IpAddr) -> &mut Slot {
        let (pool, place) = self.locate(address);
        &mut self.slots[pool][place]
    }

    fn leases(&self) -> impl Iterator<Item = (IpAddr, &Lease)> {
        self.pools.iter().zip(&self.slots).flat_map(|(pool, slots)| {
            let leases = slots.iter().enumerate();
            leases.filter_map(|(place, slot)| slot.lease.as_ref().map(|it| (pool.at(place), it)))
        })
    }

    /// The first in a pool, expired or not.
    pub fn find(&self, pool: usize, is_it: impl Fn(&Lease) -> bool) -> Option<IpAddr> {
        let place = self.slots[pool].iter().position(|it| it.lease.as_ref().is_some_and(&is_it));
        place.map(|place| self.pools[pool].at(place))
    }

    pub fn live(&self, address: IpAddr, now_ms: u64) -> Option<&Lease> {
        self.slot(address).lease.as_ref().filter(|lease| lease.free_ms() > now_ms)
    }

    /// How many of the first pool are.
    pub fn taken(&self, now_ms: u64) -> usize {
        self.slots[0].iter().filter(|slot| !slot.is_free(now_ms)).count()
    }

    pub fn commit(&mut self, at: IpAddr, mac: [u8; 6], id: Vec<u8>, lifetime: u32, now_ms: u64) {
        let Slot { lease, changed_ms, .. } = self.slot(at);
        let expiry_ms = lease.as_ref().map(|lease| lease.expires_ms);
        // A sync takes a lease in its last second for expired.
        let prior_change_ms = expiry_ms.filter(|&ms| ms <= now_ms + 1000).unwrap_or(*changed_ms);
        self.end(at, End::Renewed, now_ms);
        let second_ms = now_ms - (self.epoch_ms + now_ms) % 1000;
        let expires_ms = second_ms + u64::from(lifetime) * 1000;
        self.slot_mut(at).lease =
            Some(Lease { mac, id, lifetime, expires_ms, prior_change_ms, from_old_news: false });
    }

    pub fn end(&mut self, address: IpAddr, end: End, now_ms: u64) {
        // One that has expired counts as reclaimed.
        self.gone += i64::from(end != End::Renewed && self.live(address, now_ms).is_some());
        let Slot { lease, past, changed_ms } = self.slot_mut(address);
        *changed_ms = now_ms;
        past.extend(lease.take().map(|lease| Ended { lease, at_ms: now_ms, end }));
        past.retain(|ended| ended.lease.free_ms() > now_ms);
    }

    /// Forgets the leases that had expired by `by_ms`.
    pub fn flush(&mut self, by_ms: u64) {
        for slot in self.slots.iter_mut().flatten() {
            slot.lease.take_if(|lease| lease.free_ms() <= by_ms);
        }
    }

    /// A page of leases, as a node reads it that has asked at `asked`.
    pub fn page<F: Family>(
        &self,
        after: Option<IpAddr>,
        limit: usize,
        asked: Instant,
        now_ms: u64,
    ) -> Vec<KeaLease> {
        let seconds = |ms: u64| (self.epoch_ms + ms) / 1000;
        let date = UNIX_EPOCH + Duration::from_secs(seconds(now_ms));
        let clock = KeaClock::from_date(date, asked);
        let leases = self.leases().filter(|(address, _)| Some(*address) > after).take(limit);
        let mut page = Vec::with_capacity(limit);
        page.extend(leases.map(|(address, lease)| KeaLease {
            address,
            ia: F::ia(address),
            subnet: 1,
            mac: Some(lease.mac),
            client_id: lease.id.clone(),
            host_name: String::new(),
            expires: clock.expiry(seconds(lease.written_ms()) as i64, Seconds(lease.lifetime)),
            lifetime: Seconds(lease.lifetime),
            assigned: lease.free_ms() > now_ms,
        }));
        page
    }

    /// The next in turn that is free.
    pub fn pick(&mut self, pool: usize, now_ms: u64) -> Option<IpAddr> {
        let (slots, next) = (&self.slots[pool], self.cursors[pool]);
        let free = (next..slots.len()).chain(0..next).find(|&at| slots[at].is_free(now_ms))?;
        self.cursors[pool] = free + 1;
        Some(self.pools[pool].at(free))
    }
}
