//! Where holds may be asked for.

use std::collections::{BTreeSet, HashMap};
use std::net::Ipv4Addr;

use dhcp_config::site::{Site, Tables};
use dhcp_ebpf::maps::{Lifetime, Subnet};
use serde::{Deserialize, Serialize};

use crate::leases::{KeaLease, LeaseMap, Leases};
use crate::publish::Subnets;
use crate::sync::Freshness;
use crate::{Instant, Policy, Seconds};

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
                "no holds, so renewals go to Kea: its max-valid-lifetime is not above valid-lifetime. Raise it to --max-hold"
            }
            Self::PoolTooFull => {
                "no new holds, as the pools are fuller than --hold-pool-limit. Enlarge the pools, or raise the limit"
            }
        }
    }

    /// Whether the cause is in the node, and not in the subnet.
    pub fn is_node_wide(self) -> bool {
        matches!(self, Self::Off | Self::Shadow | Self::NoSync)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PoolUse {
    pub size: u64,
    pub taken: u64,
}

impl PoolUse {
    fn is_over(self, limit: f64) -> bool {
        self.taken as f64 > self.size as f64 * limit
    }
}

#[derive(Clone)]
pub(crate) struct Holds {
    max_hold: Seconds,
    pool_limit: f64,
    shadow: bool,
    alone: bool,
    /// By subnet id.
    pools: HashMap<u32, PoolUse>,
    /// The subnets whose pools were over the limit at the last sync.
    crowded: BTreeSet<u32>,
}

impl Holds {
    pub fn new(policy: &Policy, inherited: &Tables) -> Self {
        let crowded = inherited.subnets.values().filter(|subnet| subnet.is(Subnet::AFRESH_TO_KEA));
        Self {
            max_hold: policy.max_hold,
            pool_limit: policy.hold_pool_limit,
            shadow: policy.shadow,
            alone: policy.alone,
            pools: HashMap::new(),
            crowded: crowded.map(|subnet| subnet.id).collect(),
        }
    }

    pub fn pool_use(&self, subnet: u32) -> PoolUse {
        self.pools.get(&subnet).copied().unwrap_or_default()
    }

    /// A node does not hear of a RELEASE through another, so only one that is alone can trust its
    /// map when a client starts afresh.
    pub fn afresh_to_kea(&self) -> Subnets {
        if self.alone { Subnets::Only(self.crowded.clone()) } else { Subnets::All }
    }

    /// The longest hold that a lease with this lifetime may earn in `subnet`.
    pub fn longest(
        &self,
        subnet: &Subnet,
        lifetime: Lifetime,
        freshness: Freshness,
    ) -> Result<Seconds, NoHolds> {
        let obstacles = [
            (self.max_hold <= Seconds(lifetime.default), NoHolds::Off),
            (self.shadow, NoHolds::Shadow),
            (subnet.forwarded != 0, NoHolds::Forwarded),
            (lifetime.max <= lifetime.default, NoHolds::NoRoom),
            (!freshness.is_synced, NoHolds::NoSync),
            (self.pool_use(subnet.id).is_over(self.pool_limit), NoHolds::PoolTooFull),
        ];
        match obstacles.into_iter().find(|obstacle| obstacle.0) {
            Some((_, why)) => Err(why),
            None => Ok(self.max_hold.min(Seconds(lifetime.max))),
        }
    }

    /// Counts every pool anew. Returns whether that changes [`Holds::afresh_to_kea`].
    pub fn count_pools<M: LeaseMap>(
        &mut self,
        site: &Site,
        leases: &Leases<M>,
        now: Instant,
    ) -> bool {
        let pools = site.subnets.iter().map(|(&id, facts)| {
            let size = |&(first, last): &(Ipv4Addr, Ipv4Addr)| {
                u64::from(last.to_bits().saturating_sub(first.to_bits())) + 1
            };
            let taken = facts.pools.iter().map(|&(first, last)| leases.taken(first, last, now));
            (id, PoolUse { size: facts.pools.iter().map(size).sum(), taken: taken.sum() })
        });
        self.pools = pools.collect();
        let crowded = self.pools.iter().filter(|(_, pools)| pools.is_over(self.pool_limit));
        let crowded = crowded.map(|(id, _)| *id).collect();
        std::mem::replace(&mut self.crowded, crowded) != self.crowded && self.alone
    }

    /// Counts a lease that Kea has just assigned, and that `leases` has not been told of yet.
    pub fn count_assigned<M: LeaseMap>(
        &mut self,
        lease: &KeaLease,
        site: &Site,
        leases: &Leases<M>,
        now: Instant,
    ) {
        let was_free = leases.record(lease.address).is_none_or(|record| record.expires <= now);
        let mut pools = site.subnets.get(&lease.subnet).into_iter().flat_map(|facts| &facts.pools);
        if was_free && pools.any(|pool| (pool.0..=pool.1).contains(&lease.address)) {
            self.pools.entry(lease.subnet).or_default().taken += 1;
        }
    }
}
