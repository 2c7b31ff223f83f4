//! Runs the kernel's decision on the host.

use std::net::Ipv4Addr;
use std::sync::Arc;

use dhcp_ebpf::bits::Bits;
use dhcp_ebpf::decide::{Maps, Work, apply_classes, classify, find_link};
use dhcp_ebpf::maps::*;
use zerocopy::FromZeros;

use crate::leases::LeaseMap;
use dhcp_config::site::Tables;

/// The maps as [`dhcp_ebpf::decide::decide`] reads them. There is one generation, whatever the key says.
pub struct HostMaps<'a> {
    pub tables: &'a Tables,
    pub leases: Option<&'a dyn LeaseMap>,
}

impl Maps for HostMaps<'_> {
    fn settings(&self, _generation: u32) -> Option<&Settings> {
        Some(&self.tables.settings)
    }

    fn link(&self, key: &LinkKey) -> Option<&Link> {
        self.tables.links.get(&(key.network, key.prefix))
    }

    fn subnet(&self, key: &Key) -> Option<&Subnet> {
        self.tables.subnets.get(&key.id).map(Arc::as_ref)
    }

    fn options(&self, key: &Key) -> Option<&OptionSet> {
        self.tables.options.get(&key.id).map(|set| set.get())
    }

    fn class(&self, key: &Key) -> Option<&Class> {
        self.tables.classes.get(&key.id)
    }

    fn rules_for(&self, key: &MatchKey) -> Option<&Bits> {
        self.tables.matches.get(&MatchKey { generation: 0, ..*key })
    }

    fn client(&self, key: &ClientKey) -> Option<Ipv4> {
        self.leases?.client(*key)
    }

    fn read_lease(&self, address: Ipv4, lease: &mut Lease) -> bool {
        self.leases.and_then(|leases| leases.get(address)).map(|found| *lease = found).is_some()
    }
}

pub fn new_work() -> Box<Work> {
    Box::new(Work::new_zeroed())
}

/// The subnet whose prefix holds `address`.
pub fn subnet_of(tables: &Tables, address: impl Into<Ipv4Addr>) -> Option<&Subnet> {
    tables.subnets.get(&link_of(tables, address)?.subnet).map(Arc::as_ref)
}

/// Its entry in `links`, which is in the maps even if the subnet is not.
pub fn link_of(tables: &Tables, address: impl Into<Ipv4Addr>) -> Option<Link> {
    find_link(
        &HostMaps { tables, leases: None },
        &tables.settings,
        0,
        address.into().octets(),
        false,
    )
    .copied()
}

/// The class rules that the parsed `work.request` matches, unless only Kea can tell.
pub fn rules_of(work: &mut Work, tables: &Tables) -> Option<Bits> {
    classify(work, &HostMaps { tables, leases: None }, &tables.settings).ok()?;
    Some(work.classes.rules)
}

/// The lifetime that the classes found by [`rules_of`] leave a request in `subnet`.
pub fn lifetime_of(work: &mut Work, tables: &Tables, subnet: &Subnet) -> Option<Lifetime> {
    apply_classes(work, &HostMaps { tables, leases: None }, subnet).ok()?;
    (!work.classes.rules.meets(&subnet.doubt)).then_some(work.classes.lifetime)
}
