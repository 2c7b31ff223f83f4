//! A compiled config: what goes into the maps, and what only the daemon needs.

mod compile;
pub(crate) mod effects;
pub(crate) mod hooks;
mod hosts;
pub(crate) mod inherit;
mod links;
mod option_sets;
mod origins;
mod pool;
mod requesters;
mod reservations;
mod tables;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::net::Ipv4Addr;
use std::sync::Arc;

use dhcp_ebpf::maps::{Boot, Subnet};
use ipnet::Ipv4Net;

use crate::options::Definitions;
use crate::resources::Finding;
pub use compile::compile;
pub use hooks::can_change_unseen;
pub use hosts::Hosts;
pub use inherit::boot as boot_fields;
pub use links::RELAY_PREFIX;
pub use option_sets::why_forwarded;
pub use origins::{Origin, compile_together};
pub use pool::{PoolError, parse_pool};
pub use requesters::Requesters;
pub use reservations::Reservations;
pub use tables::{StoredSet, Tables};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Site {
    pub tables: Tables,
    /// By id: every subnet of Kea's, whether or not the kernel serves it.
    pub subnets: BTreeMap<u32, Arc<Facts>>,
    /// For each address in a `relay` list, the subnets that Kea tries for it, in order.
    pub relays: HashMap<Ipv4Addr, Vec<u32>>,
    /// The subnets with a `relay` list that Kea would not select by our sub-option 5, as their first
    /// address is in a subnet with a lower id.
    pub hidden_subnets: Vec<Ipv4Net>,
    /// Classes whose requests go to Kea, with the cause.
    pub doubtful_classes: BTreeMap<String, String>,
    /// What else keeps some requests from hitting, in whole sentences.
    pub exceptions: Vec<String>,
    /// Some scope has option 12, so the one in a reply may not be Kea's answer to the client's.
    pub configures_host_name: bool,
    /// Some class has a `valid-lifetime`.
    pub classes_set_lifetimes: bool,
    /// By name: every class that Kea defines.
    pub classes: BTreeMap<String, ClassFacts>,
    /// The standard options and the global `option-def`.
    pub definitions: Definitions,
    pub reservations: Arc<Reservations>,
    /// Kea has `ignore-rai-link-selection`.
    pub ignores_link_selection: bool,
    /// Kea has `stash-agent-options`.
    pub stashes_agent_options: bool,
    /// Kea has an `offer-lifetime` somewhere, to which an OFFER cuts a reserved client's lease.
    pub offers_shorten_leases: bool,
    /// As [`can_change_unseen`] says.
    pub can_change_unseen: bool,
    /// One for each config that [`compile_together`] was given.
    pub origins: Vec<Origin>,
    pub requesters: Requesters,
    /// What is [unknown](crate::unknown) about Kea.
    pub findings: Vec<Finding>,
}

/// What the daemon knows of a subnet beyond its entry in [`Tables::subnets`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Facts {
    pub prefix: Ipv4Net,
    /// First and last address of every pool.
    pub pools: Vec<(Ipv4Addr, Ipv4Addr)>,
    /// Why the subnet is forwarded whole, with the cure if there is one.
    pub forwarded: Option<String>,
    /// Why no lease here can be answered unless witnessed.
    pub witnessed_only: Option<String>,
    /// Kea returns a clean host name as it came: no qualifying suffix, no generated names, and
    /// the default character set.
    pub echoes_clean_names: bool,
    /// By code: the options that it has or inherits, but for those that are left to Kea.
    pub options: BTreeMap<u8, Configured>,
    /// The classes in its guard, and then those in its shared network's.
    pub guard_classes: Vec<String>,
    /// Kea is certain to refuse a request that matches no rule of the subnet's `guard`.
    pub guard_is_exact: bool,
    /// The classes that it, its shared network or its pools have evaluated late.
    pub required_classes: Vec<String>,
}

/// A class as Kea states it.
#[derive(Clone, Debug, PartialEq)]
pub struct ClassFacts {
    /// Empty if it has none.
    pub test: String,
    pub boot: Boot,
    /// By code: its options, but for those that are left to Kea.
    pub options: BTreeMap<u8, Configured>,
    /// [`Site::definitions`] with the class's own `option-def`.
    pub definitions: Definitions,
}

/// An option's data, and where the config sets it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Configured {
    pub level: Level,
    pub data: Vec<u8>,
}

/// The scopes that can set an option. A later one overrides an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Global,
    Class,
    Network,
    Subnet,
    Pool,
    Host,
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Global => "global",
            Self::Class => "class",
            Self::Network => "shared network",
            Self::Subnet => "subnet",
            Self::Pool => "pool",
            Self::Host => "reservation",
        })
    }
}

/// How far the config alone tells what Kea answers a lease's client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// Kea's answer follows from the tables.
    Ordinary,
    /// The same, but Kea renews the lease only for the client of the address's reservation.
    Reserved,
    /// The client may have options of its own, so only a witnessed request can be answered again.
    WitnessedOnly,
    /// Kea would not renew the lease, as it is outside the pools.
    Refused,
}

/// The ranges in which only a reserved address can hit, as no request is certain to pass the guards.
pub fn barred(subnet: &Subnet) -> impl Iterator<Item = (Ipv4Addr, Ipv4Addr)> {
    let pools = subnet.pools.iter().take(subnet.pool_count as usize);
    let pools = pools.filter(|pool| pool.guard.is_empty()).map(|pool| (pool.first, pool.last));
    let whole = subnet.guard.is_empty().then(|| subnet.range());
    pools.chain(whole).map(|(first, last)| (first.into(), last.into()))
}

impl Site {
    /// Sends all of a subnet's requests to Kea.
    pub fn forward_subnet(&mut self, id: u32, why: String) {
        self.tables.edit_subnet(id, |subnet| subnet.forwarded = 1);
        if let Some(facts) = self.subnets.get_mut(&id) {
            Arc::make_mut(facts).forwarded = Some(why);
        }
    }

    pub fn is_barred(&self, subnet: u32, address: Ipv4Addr) -> bool {
        let mut ranges = self.tables.subnets.get(&subnet).into_iter().flat_map(|it| barred(it));
        ranges.any(|(first, last)| (first..=last).contains(&address))
    }

    pub fn standing(&self, subnet: u32, address: Ipv4Addr) -> Standing {
        match self.subnets.get(&subnet).filter(|facts| facts.prefix.contains(&address)) {
            Some(facts) if facts.witnessed_only.is_some() => Standing::WitnessedOnly,
            Some(_) if self.reservations.contains(subnet, address) => Standing::Reserved,
            Some(facts) if reservations::is_in(&facts.pools, address) => Standing::Ordinary,
            _ => Standing::Refused,
        }
    }
}
