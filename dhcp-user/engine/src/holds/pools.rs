//! How full each pool is. Between two counts only new leases are added, so it errs towards full.

use std::net::Ipv4Addr;
use std::time::Duration;

use dhcp_config::site::Site;
use serde::{Deserialize, Serialize};

use crate::Instant;
use crate::leases::{LeaseMap, Leases, Range};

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

/// In the order of their addresses.
#[derive(Clone, Default)]
pub struct Pools(Vec<Pool>);

impl Pool {
    pub fn is_over(&self, limit: f64) -> bool {
        self.used.taken as f64 > self.used.size as f64 * limit
    }

    /// Under a tenth of what is there for all clients is free.
    pub fn is_short(&self) -> bool {
        let free = self.used.size.saturating_sub(self.used.taken + self.reserved);
        self.used.taken > 0 && free * 10 < self.used.size.saturating_sub(self.reserved).max(1)
    }

    fn count<M: LeaseMap>(&mut self, site: &Site, leases: &Leases<M>, now: Instant) {
        let taken = leases.within(self.range).filter(|(_, record)| record.is_taken(now));
        let reserved = site.reservations.within(self.subnet, self.range);
        let unused = reserved.filter(|&at| leases.record(at).is_none_or(|it| !it.is_taken(now)));
        (self.used.taken, self.reserved) = (taken.count() as u64, unused.count() as u64);
        self.counted = now;
    }
}

impl Pools {
    pub fn new<M: LeaseMap>(site: &Site, leases: &Leases<M>, now: Instant) -> Self {
        let ranges =
            site.subnets.iter().flat_map(|(id, it)| it.pools.iter().map(|range| (*id, *range)));
        let mut all = Vec::from_iter(ranges.map(|(subnet, range)| {
            let size = u64::from(range.1.to_bits().saturating_sub(range.0.to_bits())) + 1;
            let used = PoolUse { size, taken: 0 };
            let mut pool = Pool { range, subnet, used, reserved: 0, counted: now };
            pool.count(site, leases, now);
            pool
        }));
        all.sort_unstable_by_key(|pool| pool.range);
        Self(all)
    }

    pub fn all(&self) -> &[Pool] {
        &self.0
    }

    pub fn within(&self, (first, last): Range) -> &[Pool] {
        let from = self.0.partition_point(|pool| pool.range.0 < first);
        &self.0[from..self.0.partition_point(|pool| pool.range.0 <= last).max(from)]
    }

    fn place(&self, address: Ipv4Addr) -> Option<usize> {
        let place = self.0.partition_point(|pool| pool.range.0 <= address).checked_sub(1)?;
        (address <= self.0[place].range.1).then_some(place)
    }

    pub fn holding(&self, address: Ipv4Addr) -> Option<&Pool> {
        self.place(address).map(|place| &self.0[place])
    }

    /// Counts an address that was free. Returns whether that has made its pool short.
    pub fn add(&mut self, address: Ipv4Addr) -> bool {
        self.place(address).is_some_and(|place| {
            let pool = &mut self.0[place];
            let was_short = pool.is_short();
            pool.used.taken += 1;
            pool.is_short() && !was_short
        })
    }

    /// Has the pools in `range` counted at the next step.
    pub fn outdate(&mut self, range: Range) {
        let from = self.0.partition_point(|pool| pool.range.1 < range.0);
        let pools = self.0[from..].iter_mut().take_while(|pool| pool.range.0 <= range.1);
        pools.for_each(|pool| pool.counted = Instant::LONG_AGO);
    }

    /// Counts some of those that are due. `limit` is the share above which a pool earns no holds.
    pub fn step<M: LeaseMap>(&mut self, site: &Site, leases: &Leases<M>, limit: f64, now: Instant) {
        let mut due = Vec::from_iter(self.0.iter_mut().filter(|pool| {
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
