//! A compiled config: what goes into the maps, and what only the daemon needs.

use std::collections::{BTreeMap, HashMap};
use std::net::Ipv6Addr;
use std::sync::Arc;

use dhcp_ebpf::maps::Mac;
use dhcp_ebpf::v6::maps::{Classes, Ipv6, Link, OptionSet, Settings, Subnet};
use ipnet::Ipv6Net;
use zerocopy::FromZeros;

use super::Reserved;
use crate::resources::Finding;
use crate::site::Standing;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Site {
    pub tables: Tables,
    /// By id: every subnet of Kea's, whether or not the kernel serves it.
    pub subnets: BTreeMap<u32, Arc<Facts>>,
    /// By first address: the last address and the subnet of each subnet's prefix, and of each prefix
    /// pool or reserved prefix that is outside it.
    pub ranges: Arc<BTreeMap<Ipv6Addr, (Ipv6Addr, u32)>>,
    /// What keeps some requests from hitting, in whole sentences.
    pub exceptions: Vec<String>,
    /// The classes that may send a request to Kea, with the cause. `exceptions` tells of them too.
    pub doubtful_classes: BTreeMap<String, String>,
    /// What is unknown about Kea.
    pub findings: Vec<Finding>,
    /// As [for DHCPv4](crate::site::can_change_unseen).
    pub can_change_unseen: bool,
}

/// The contents of the config maps. Forwarded subnets are here too, and stay out of the kernel.
#[derive(Clone, Debug, PartialEq)]
pub struct Tables {
    pub settings: Box<Settings>,
    /// By network and prefix length.
    pub links: HashMap<(Ipv6, u32), Link>,
    pub subnets: BTreeMap<u32, Arc<Subnet>>,
    pub options: BTreeMap<u32, Arc<OptionSet>>,
    pub classes: BTreeMap<u32, Classes>,
}

/// What the daemon knows of a subnet beyond its entry in [`Tables::subnets`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Facts {
    pub prefix: Ipv6Net,
    pub pools: Vec<PoolRange>,
    /// Why the subnet is forwarded whole, with the cure if there is one.
    pub forwarded: Option<String>,
    /// Why no lease here can be answered unless witnessed.
    pub witnessed_only: Option<String>,
    /// A link address and an interface id, perhaps empty, for which Kea selects this subnet's link.
    pub selected_by: (Ipv6, Vec<u8>),
    /// The reservations that Kea looks at for its clients.
    pub reserved: Vec<Arc<Reserved>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PoolRange {
    pub first: Ipv6Addr,
    pub last: Ipv6Addr,
    /// Of what it delegates, or 0 in a pool of addresses.
    pub prefix_len: u8,
}

/// What Kea can find a reservation by.
#[derive(Clone, Copy)]
pub struct Client<'a> {
    pub duid: &'a [u8],
    /// As Kea has stored it with the lease. `None` if that is not known.
    pub mac: Option<Mac>,
}

impl Default for Tables {
    fn default() -> Self {
        Self {
            settings: Box::new(Settings::new_zeroed()),
            links: HashMap::new(),
            subnets: BTreeMap::new(),
            options: BTreeMap::new(),
            classes: BTreeMap::new(),
        }
    }
}

impl Site {
    /// The subnet that an address or a delegated prefix belongs to.
    pub fn subnet_of(&self, address: Ipv6Addr) -> Option<u32> {
        let (_, &(last, subnet)) = self.ranges.range(..=address).next_back()?;
        (address <= last).then_some(subnet)
    }

    /// How far the config alone tells what Kea answers the client of this lease.
    pub fn standing(
        &self,
        subnet: u32,
        (address, prefix_len): (Ipv6Addr, u8),
        client: Client<'_>,
    ) -> Standing {
        let holds =
            |it: &PoolRange| it.prefix_len == prefix_len && (it.first..=it.last).contains(&address);
        let Some(facts) = self.subnets.get(&subnet) else { return Standing::Refused };
        let reserved = facts.reserved.iter().filter_map(|it| it.standing(address, client));
        match reserved.max_by_key(|standing| *standing == Standing::Refused) {
            Some(standing) => standing,
            None if facts.witnessed_only.is_some() => Standing::WitnessedOnly,
            None if facts.pools.iter().any(holds) => Standing::Ordinary,
            None => Standing::Refused,
        }
    }

    /// Sends all of a subnet's requests to Kea. The first cause is the one that is kept.
    pub fn forward_subnet(&mut self, id: u32, why: String) {
        if let Some(subnet) = self.tables.subnets.get_mut(&id).filter(|it| it.forwarded == 0) {
            Arc::make_mut(subnet).forwarded = 1;
        }
        if let Some(facts) = self.subnets.get_mut(&id).filter(|it| it.forwarded.is_none()) {
            Arc::make_mut(facts).forwarded = Some(why);
        }
    }

    pub(super) fn forward_all(&mut self, why: &str) {
        for id in Vec::from_iter(self.subnets.keys().copied()) {
            self.forward_subnet(id, why.into());
        }
    }
}
