//! How full each pool is. Between two counts only new leases are added, so it errs towards full.

use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Instant;
use crate::address::Range;
use crate::config::{PoolOutline, View};
use crate::leases::{Leases, Store};

/// How often a pool is counted: one in which it matters, and any other.
const OFTEN: Duration = Duration::from_millis(500);
const SELDOM: Duration = Duration::from_secs(60);
/// A large pool waits this much longer for each lease, which keeps counting to 0.1% of a core.
const REST_A_LEASE: Duration = Duration::from_micros(10);
/// About as many leases are counted in one step.
const STEP: u64 = 50_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PoolUse {
    pub size: u64,
    pub taken: u64,
}

#[derive(Clone, Copy)]
pub struct Pool {
    pub range: Range,
    pub subnet: u32,
    pub used: PoolUse,
    /// Addresses without a lease that Kea keeps for a client.
    reserved: u64,
    counted: Instant,
}

#[derive(Clone, Default)]
pub struct Pools {
    /// In the order of their addresses.
    all: Vec<Pool>,
    /// The subnet and the place of each, in order.
    by_subnet: Vec<(u32, usize)>,
}

impl Pool {
    pub fn is_over(&self, limit: f64) -> bool {
        self.used.taken as f64 > self.used.size as f64 * limit
    }

    /// Under a tenth of what is there for all clients is free.
    pub fn is_short(&self) -> bool {
        let free = self.used.size.saturating_sub(self.used.taken + self.reserved);
        self.used.taken > 0
            && free.saturating_mul(10) < self.used.size.saturating_sub(self.reserved).max(1)
    }

    fn count<S: Store>(&mut self, site: &impl View, leases: &Leases<S>, now: Instant) {
        let taken = leases.within(self.range).filter(|(_, record)| record.is_taken(now));
        let reserved = site.reserved_within(self.subnet, self.range);
        let unused = reserved.filter(|&at| leases.record(at).is_none_or(|it| !it.is_taken(now)));
        (self.used.taken, self.reserved) = (taken.count() as u64, unused.count() as u64);
        self.counted = now;
    }
}

impl Pools {
    pub fn new<S: Store>(site: &impl View, leases: &Leases<S>, now: Instant) -> Self {
        let mut all = Vec::from_iter(site.pools().map(|PoolOutline { subnet, range, size }| {
            let used = PoolUse { size, taken: 0 };
            let mut pool = Pool { range, subnet, used, reserved: 0, counted: now };
            pool.count(site, leases, now);
            pool
        }));
        all.sort_unstable_by_key(|pool| pool.range);
        let mut by_subnet = Vec::from_iter(all.iter().enumerate().map(|(at, it)| (it.subnet, at)));
        by_subnet.sort_unstable();
        Self { all, by_subnet }
    }

    pub fn all(&self) -> &[Pool] {
        &self.all
    }

    pub fn of(&self, subnet: u32) -> impl Iterator<Item = &Pool> {
        let from = &self.by_subnet[self.by_subnet.partition_point(|it| it.0 < subnet)..];
        from.iter().take_while(move |it| it.0 == subnet).map(|it| &self.all[it.1])
    }

    fn place(&self, address: IpAddr) -> Option<usize> {
        let place = self.all.partition_point(|pool| pool.range.0 <= address).checked_sub(1)?;
        (address <= self.all[place].range.1).then_some(place)
    }

    pub fn holding(&self, address: IpAddr) -> Option<&Pool> {
        self.place(address).map(|place| &self.all[place])
    }

    /// Counts an address that was free. Returns whether that has made its pool short.
    pub fn add(&mut self, address: IpAddr) -> bool {
        self.place(address).is_some_and(|place| {
            let pool = &mut self.all[place];
            let was_short = pool.is_short();
            pool.used.taken += 1;
            pool.is_short() && !was_short
        })
    }

    /// Has the pools in `range` counted at the next step.
    pub fn outdate(&mut self, range: Range) {
        let from = self.all.partition_point(|pool| pool.range.1 < range.0);
        let pools = self.all[from..].iter_mut().take_while(|pool| pool.range.0 <= range.1);
        pools.for_each(|pool| pool.counted = Instant::LONG_AGO);
    }

    /// Counts some of those that are due. `limit` is the share above which a pool earns no holds.
    pub fn step<S: Store>(
        &mut self,
        site: &impl View,
        leases: &Leases<S>,
        limit: f64,
        now: Instant,
    ) {
        let mut due = Vec::from_iter(self.all.iter_mut().filter(|pool| {
            let pause = if pool.is_short() || pool.is_over(limit) { OFTEN } else { SELDOM };
            pool.counted == Instant::LONG_AGO
                || now >= pool.counted + pause + REST_A_LEASE * pool.used.taken as u32
        }));
        due.sort_by_key(|pool| (!pool.is_short(), pool.counted));
        let mut done = 0;
        for pool in due {
            pool.count(site, leases, now);
            done += pool.used.taken + 1;
            if done >= STEP {
                break;
            }
        }
    }
}
