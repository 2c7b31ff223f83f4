//! Where holds may be asked for.

pub mod giving_back;
mod pools;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use dhcp_ebpf::maps::Lifetime;
use serde::{Deserialize, Serialize};

pub use pools::PoolUse;
use pools::{Pool, Pools};

use crate::address::Range;
use crate::config::{Outline, View};
use crate::leases::{Leases, Store};
use crate::sync::Freshness;
use crate::{Instant, MaxHold, Policy, Seconds};

/// Where holds cannot be given back, a fuller pool earns none.
const CAUTIOUS_LIMIT: f64 = 0.5;
/// A pool that was short counts as crowded for this long, since each change rewrites the config maps.
const CROWDED_FOR: Duration = Duration::from_secs(600);

/// Why a subnet's leases earn no holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NoHolds {
    Off,
    Shadow,
    Forwarded,
    NoSync,
    NoRoom,
    PoolTooFull,
}

impl NoHolds {
    /// The cause and the cure.
    pub fn meaning(self) -> &'static str {
        match self {
            Self::Off => {
                "no holds, as --max-hold is not above the lease time; raise it, or renewals go to Kea"
            }
            Self::Shadow => "no holds are asked for with --shadow",
            Self::Forwarded => "no holds, as the subnet is forwarded whole",
            Self::NoSync => "no holds until a sync completes",
            Self::NoRoom => {
                "no holds, so renewals go to Kea: its max-valid-lifetime is not above valid-lifetime. Raise it to --max-hold, which by default is 4 h or four leases"
            }
            Self::PoolTooFull => {
                "no new holds in a pool that is fuller than --hold-pool-limit, or than half while holds cannot be given back. Enlarge the pool, raise the limit, or see to the siblings"
            }
        }
    }
}

#[derive(Clone)]
pub(crate) struct Holds {
    max_hold: MaxHold,
    given_limit: Option<f64>,
    shadow: bool,
    /// The fleet can give holds back, should a pool run short.
    pub can_give_back: bool,
    pools: Pools,
    /// By id: the subnets with a pool that is short or lately was, and until when that counts.
    crowded: BTreeMap<u32, Instant>,
    /// A pool may just have become short.
    is_alarmed: bool,
}

impl Holds {
    pub fn new(policy: &Policy, inherited: &impl View, now: Instant) -> Self {
        let crowded = inherited.subnets().filter(|subnet| subnet.is_crowded);
        Self {
            max_hold: policy.max_hold,
            given_limit: policy.hold_pool_limit,
            shadow: policy.shadow,
            can_give_back: false,
            pools: Pools::default(),
            crowded: crowded.map(|subnet| (subnet.id, now + CROWDED_FOR)).collect(),
            is_alarmed: false,
        }
    }

    /// Of a subnet's pools together.
    pub fn pool_use(&self, subnet: u32) -> PoolUse {
        self.pools.of(subnet).fold(PoolUse::default(), |sum, Pool { used, .. }| PoolUse {
            size: sum.size.saturating_add(used.size),
            taken: sum.taken + used.taken,
        })
    }

    /// Kea soon reuses an address here, so a client that starts afresh must get its lease from Kea.
    pub fn crowded(&self) -> BTreeSet<u32> {
        self.crowded.keys().copied().collect()
    }

    fn limit(&self) -> f64 {
        self.given_limit.unwrap_or(if self.can_give_back { 1.0 } else { CAUTIOUS_LIMIT })
    }

    /// The longest hold that a lease with this lifetime may earn at `address`, or else at every
    /// address of `subnet`.
    pub fn longest(
        &self,
        subnet: &Outline,
        address: Option<IpAddr>,
        lifetime: Lifetime,
        freshness: Freshness,
    ) -> Result<Seconds, NoHolds> {
        self.longest_if(self.shadow, subnet, address, lifetime, freshness)
    }

    /// The same for a node with or without `--shadow`.
    pub fn longest_if(
        &self,
        shadow: bool,
        subnet: &Outline,
        address: Option<IpAddr>,
        lifetime: Lifetime,
        freshness: Freshness,
    ) -> Result<Seconds, NoHolds> {
        let is_too_full = |pool: &Pool| self.limit() < 1.0 && pool.is_over(self.limit());
        let is_too_full = match address {
            Some(address) => self.pools.holding(address).is_some_and(is_too_full),
            None => self.pools.of(subnet.id).any(is_too_full),
        };
        // A lease that never ends needs none.
        if lifetime.default == Lifetime::INFINITE && !subnet.is_forwarded {
            return Ok(Seconds(0));
        }
        let max_hold = self.max_hold.of(Seconds(lifetime.default));
        let obstacles = [
            (max_hold <= Seconds(lifetime.default), NoHolds::Off),
            (shadow, NoHolds::Shadow),
            (subnet.is_forwarded, NoHolds::Forwarded),
            (lifetime.max <= lifetime.default, NoHolds::NoRoom),
            (!freshness.is_synced, NoHolds::NoSync),
            (is_too_full, NoHolds::PoolTooFull),
        ];
        match obstacles.into_iter().find(|obstacle| obstacle.0) {
            Some((_, why)) => Err(why),
            None => Ok(max_hold.min(Seconds(lifetime.max))),
        }
    }

    pub fn count_all<S: Store>(&mut self, site: &impl View, leases: &Leases<S>, now: Instant) {
        (self.pools, self.is_alarmed) = (Pools::new(site, leases, now), true);
    }

    /// Counts the pools that are due. Returns whether [`Holds::crowded`] has changed.
    pub fn count_some<S: Store>(
        &mut self,
        site: &impl View,
        leases: &Leases<S>,
        now: Instant,
    ) -> bool {
        self.is_alarmed = false;
        self.pools.step(site, leases, self.limit(), now);
        self.mark_crowded(now)
    }

    /// A sync has read the leases in `range`.
    pub fn outdate(&mut self, range: Range) {
        self.pools.outdate(range);
    }

    fn mark_crowded(&mut self, now: Instant) -> bool {
        let before = self.crowded.len();
        let short = self.pools.all().iter().filter(|pool| pool.is_short());
        self.crowded.extend(short.map(|pool| (pool.subnet, now + CROWDED_FOR)));
        let with_new = self.crowded.len();
        self.crowded.retain(|_, until| now < *until);
        with_new != before || with_new != self.crowded.len()
    }

    /// Counts an address that Kea has just assigned, and that `leases` has not been told of yet.
    pub fn count_assigned<S: Store>(&mut self, address: IpAddr, leases: &Leases<S>, now: Instant) {
        if leases.record(address).is_none_or(|record| !record.is_taken(now))
            && self.pools.add(address)
        {
            self.pools.outdate((address, address));
            self.is_alarmed = true;
        }
    }

    pub fn is_alarmed(&self) -> bool {
        self.is_alarmed
    }

    /// In the order of their addresses.
    fn short_pools(&self) -> impl Iterator<Item = Range> {
        self.pools.all().iter().filter(|pool| pool.is_short()).map(|pool| pool.range)
    }
}
