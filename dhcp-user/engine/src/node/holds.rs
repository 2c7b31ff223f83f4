//! Where holds may be asked for.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use dhcp_ebpf::maps::{Ipv4, Lifetime, Subnet};
use dhcp_ebpf::wire::code;
use serde::{Deserialize, Serialize};

use super::Node;
use crate::forward::{Cut, Message};
use crate::host;
use crate::leases::{LeaseMap, hold};
use dhcp_config::site::{Client, Tables};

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

/// The subnets whose pools were over the limit at the last sync.
#[derive(Clone, Debug, PartialEq)]
pub struct Crowded(BTreeSet<u32>);

impl Crowded {
    pub fn adopted(tables: &Tables) -> Self {
        Self(
            tables
                .subnets
                .values()
                .filter(|subnet| subnet.is(Subnet::CROWDED))
                .map(|subnet| subnet.id)
                .collect(),
        )
    }

    pub fn apply(&self, tables: &mut Tables) {
        for id in Vec::from_iter(tables.subnets.keys().copied()) {
            let mark = if self.0.contains(&id) { Subnet::CROWDED } else { 0 };
            tables.edit_subnet(id, |subnet| {
                subnet.needs_lease = subnet.needs_lease & !Subnet::CROWDED | mark
            });
        }
    }
}

impl<M: LeaseMap> Node<M> {
    pub fn pool_use(&self, subnet: u32) -> PoolUse {
        self.pools.get(&subnet).copied().unwrap_or_default()
    }

    /// The longest hold that a lease with this lifetime may earn in `subnet`.
    pub fn longest_hold(
        &self,
        subnet: &Subnet,
        lifetime: Lifetime,
        now_ms: u64,
    ) -> Result<u32, NoHolds> {
        let obstacles = [
            (self.policy.max_hold <= lifetime.default, NoHolds::Off),
            (self.control.shadow != 0, NoHolds::Shadow),
            (subnet.forwarded != 0, NoHolds::Forwarded),
            (lifetime.max <= lifetime.default, NoHolds::NoRoom),
            (!self.health.sync_works || now_ms >= self.control.sync_deadline_ms, NoHolds::NoSync),
            (self.pool_use(subnet.id).is_over(self.policy.hold_pool_limit), NoHolds::PoolTooFull),
        ];
        match obstacles.into_iter().find(|obstacle| obstacle.0) {
            Some((_, why)) => Err(why),
            None => Ok(self.policy.max_hold.min(lifetime.max)),
        }
    }

    /// What to ask Kea for in place of the ordinary time, if anything. `classified` says that
    /// `self.work` holds the request's classes.
    pub(super) fn hold_for(
        &mut self,
        request: &Message,
        link: Ipv4,
        classified: bool,
        now_ms: u64,
    ) -> Option<Cut> {
        let tables = &self.site.tables;
        // Given no address, Kea renews whichever lease the client has.
        let by_mac = || self.leases.address_of(host::subnet_of(tables, link)?.link, request.mac()?);
        let address = request.requested_address().map(Ipv4Addr::from).or_else(by_mac)?;
        let record = self.leases.record(address)?;
        let id = &request.get(code::CLIENT_ID);
        record.might_be_of(request.mac(), id).then_some(())?;

        let subnet = host::subnet_of(tables, address)?;
        let is_hidden = |mac| self.site.reservations.hide_lifetime(subnet.id, Client { mac, id });
        let lifetime = (classified && !request.mac().is_some_and(is_hidden))
            .then(|| host::lifetime_of(&mut self.work, tables, subnet))
            .flatten();
        let ordinary = lifetime.unwrap_or(subnet.lifetime).ordinary(request.lease_time());
        // A hold is of no use to a client whose requests the kernel will not answer.
        let longest = lifetime
            .filter(|_| !record.differs())
            .and_then(|lifetime| self.longest_hold(subnet, lifetime, now_ms).ok());
        let asked =
            hold::ask(record, ordinary, longest.unwrap_or(0), self.health.slowest_page_ms, now_ms)?;
        self.counts.holds_asked += 1;
        Some(Cut { asked, ordinary, certain: lifetime.is_some(), timers: subnet.timers })
    }

    pub(super) fn count_pools(&mut self, now_ms: u64) {
        let pools = self.site.subnets.iter().map(|(&id, facts)| {
            let size = |&(first, last): &(Ipv4Addr, Ipv4Addr)| {
                u64::from(last.to_bits().saturating_sub(first.to_bits())) + 1
            };
            let taken =
                facts.pools.iter().map(|&(first, last)| self.leases.taken(first, last, now_ms));
            (id, PoolUse { size: facts.pools.iter().map(size).sum(), taken: taken.sum() })
        });
        self.pools = pools.collect();
        let crowded =
            self.pools.iter().filter(|(_, pools)| pools.is_over(self.policy.hold_pool_limit));
        self.crowded = Crowded(crowded.map(|(id, _)| *id).collect());
    }

    /// Counts an address that Kea has just assigned, if it was free.
    pub(super) fn count_assigned(&mut self, subnet: u32, address: Ipv4Addr, now_ms: u64) {
        let was_free = self.leases.record(address).is_none_or(|record| record.expires_ms <= now_ms);
        let mut pools = self.site.subnets.get(&subnet).into_iter().flat_map(|facts| &facts.pools);
        if was_free && pools.any(|pool| (pool.0..=pool.1).contains(&address)) {
            self.pools.entry(subnet).or_default().taken += 1;
        }
    }
}
