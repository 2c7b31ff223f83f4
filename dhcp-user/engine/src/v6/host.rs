//! Runs the kernel's decision on the host.

use std::sync::Arc;

use dhcp_config::v6::Tables;
use dhcp_ebpf::maps::Key;
use dhcp_ebpf::v6::decide::{Maps, Work};
use dhcp_ebpf::v6::maps::*;
use zerocopy::FromZeros;

use super::maps::LeaseMap;

/// The maps as [`dhcp_ebpf::v6::decide::decide`] reads them. There is one generation, whatever the key says.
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
        self.tables.options.get(&key.id).map(Arc::as_ref)
    }

    fn classes(&self, key: &Key) -> Option<&Classes> {
        self.tables.classes.get(&key.id)
    }

    fn read_client(&self, ia_key: u64, address: &mut Ipv6) -> bool {
        self.leases.and_then(|leases| leases.client(ia_key)).map(|found| *address = found).is_some()
    }

    fn read_lease(&self, address: &Ipv6, lease: &mut Lease) -> bool {
        self.leases.and_then(|leases| leases.get(*address)).map(|found| *lease = found).is_some()
    }

    fn read_answer(&self, digest: u64, answer: &mut Answer) -> bool {
        self.leases.and_then(|leases| leases.answer(digest)).map(|found| *answer = found).is_some()
    }
}

pub fn new_work() -> Box<Work> {
    Box::new(Work::new_zeroed())
}
