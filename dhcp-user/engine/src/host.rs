//! Runs the kernel's decision on the host.

use std::net::Ipv4Addr;
use std::sync::Arc;

use dhcp_ebpf::bits::Bits;
use dhcp_ebpf::decide::{self, Kind, Maps, Work, apply_classes, classify, find_link};
use dhcp_ebpf::maps::*;
use dhcp_ebpf::reason::Outcome;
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

    fn keyed_class(&self, key: &ClassKey) -> Option<&Class> {
        self.tables.keyed_classes.get(&(key.rule, key.value))
    }

    fn lengths(&self, key: &Key) -> Option<&[Lengths; 256]> {
        self.tables.lengths.get(&key.id)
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

    fn read_host(&self, key: &HostKey, host: &mut Host) -> bool {
        self.tables.hosts.get((key.link, key.client)).map(|found| *host = found).is_some()
    }

    fn is_withheld(&self, address: Ipv4) -> bool {
        self.leases.is_some_and(|leases| leases.is_withheld(address))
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

/// The class rules that the parsed `work.request` matches when Kea selects a subnet, unless only
/// Kea can tell.
pub fn rules_of(work: &mut Work, tables: &Tables) -> Option<Bits> {
    work.reservation.clear();
    work.scope.additional = 0;
    classify(work, &HostMaps { tables, leases: None }, &tables.settings).ok()?;
    Some(work.classes.rules)
}

/// Finds the reservation that the parsed `work.request` has as a REQUEST for `address` in `subnet`.
pub fn find_reservation(
    work: &mut Work,
    tables: &Tables,
    subnet: &Subnet,
    address: Ipv4Addr,
) -> Outcome {
    (work.subnet, work.state.address, work.state.kind) =
        (subnet.id, address.octets(), Kind::CONFIRM);
    decide::find_reservation(work, &HostMaps { tables, leases: None }, &tables.settings);
    decide::settle_reservation(work)
}

/// The lifetime that Kea goes by for such a REQUEST, unless only Kea can tell, and whether the kernel
/// is certain that it passes the guards.
pub fn lifetime_of(
    work: &mut Work,
    tables: &Tables,
    subnet: &Subnet,
    address: Ipv4Addr,
) -> Option<(Lifetime, bool)> {
    let maps = &HostMaps { tables, leases: None };
    find_reservation(work, tables, subnet, address).ok()?;
    decide::enter_scope(work, subnet);
    classify(work, maps, &tables.settings).ok()?;
    apply_classes(work, maps, subnet).ok()?;
    Some((work.classes.lifetime, decide::check_guards(work, subnet).is_ok()))
}
