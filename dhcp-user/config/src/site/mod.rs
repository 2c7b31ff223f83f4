//! A compiled config: what goes into the maps, and what only the daemon needs.

mod compile;
mod hooks;
mod inherit;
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

use dhcp_ebpf::maps::{Boot, Mac};
use ipnet::Ipv4Net;

use crate::options::Definitions;
use crate::resources::Finding;
pub use compile::compile;
pub use hooks::can_change_unseen;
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
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Global => "global",
            Self::Class => "class",
            Self::Network => "shared network",
            Self::Subnet => "subnet",
            Self::Pool => "pool",
        })
    }
}

/// A lease's client, as Kea records it.
#[derive(Clone, Copy, Debug)]
pub struct Client<'a> {
    pub mac: Mac,
    /// Empty if the client has no id.
    pub id: &'a [u8],
}

/// How far the config alone tells what Kea answers a lease's client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// Kea's answer follows from the tables, for any request with this MAC and with the lease's
    /// client id, no id, or the id made of type 1 and the MAC.
    Ordinary,
    /// The client may have options of its own, so only a witnessed request can be answered again.
    WitnessedOnly,
    /// Kea would not renew the lease: it is outside the pools, or reserved for another client, or
    /// the client has another address reserved. Or its reservation may change its lifetime.
    Refused,
}

impl Site {
    /// Sends all of a subnet's requests to Kea.
    pub fn forward_subnet(&mut self, id: u32, why: String) {
        self.tables.edit_subnet(id, |subnet| subnet.forwarded = 1);
        if let Some(facts) = self.subnets.get_mut(&id) {
            Arc::make_mut(facts).forwarded = Some(why);
        }
    }

    pub fn standing(&self, subnet: u32, address: Ipv4Addr, client: Client<'_>) -> Standing {
        let Some(facts) = self.subnets.get(&subnet) else { return Standing::Refused };
        if !facts.prefix.contains(&address) || self.reservations.hide_lifetime(subnet, client) {
            return Standing::Refused;
        }
        if facts.witnessed_only.is_some() {
            return Standing::WitnessedOnly;
        }
        let in_pool = facts.pools.iter().any(|pool| (pool.0..=pool.1).contains(&address));
        self.reservations.standing(subnet, address, in_pool, client)
    }
}
