//! What the daemon needs of a family beyond what the engine does: its maps in the kernel.

use std::net::IpAddr;

use anyhow::Result;
use dhcp_config::site::Tables;
use dhcp_datapath::{ConfigMaps, Datapath, Hit, LeaseMaps, NodeMaps, v6};
use dhcp_engine::config::Config;
use dhcp_engine::history::Entry;
use dhcp_engine::leases::Orphan;
use dhcp_engine::publish::ConfigStore;
use dhcp_engine::{Protocol, V4, V6};

pub(super) type Ipv4 = V4<LeaseMaps>;
pub(super) type Ipv6 = V6<v6::LeaseMaps>;
pub(super) type TablesOf<P> = <<P as dhcp_engine::leases::Store>::Config as Config>::Tables;

pub(super) trait Served: Protocol<Work: Send, Request: Send> + Send + 'static {
    type ConfigMaps: ConfigStore<TablesOf<Self>> + Send;
    type LeaseMaps: Send;
    type Hit: Hit;

    fn node_maps(datapath: &Datapath) -> Result<NodeMaps>;
    fn config_maps(datapath: &Datapath) -> Result<Self::ConfigMaps>;
    fn lease_maps(datapath: &Datapath) -> Result<Self::LeaseMaps>;

    fn new(maps: Self::LeaseMaps, served: &[IpAddr]) -> Self;
    fn read_tables(maps: &Self::ConfigMaps, generation: u32) -> Result<TablesOf<Self>>;
    fn has_subnet(tables: &TablesOf<Self>, id: u32) -> bool;
    fn read_leases(maps: &Self::LeaseMaps) -> impl Iterator<Item = Result<Self::Entry>>;
    fn orphans(maps: &Self::LeaseMaps) -> Vec<Orphan>;
    fn event(hit: &Self::Hit) -> Entry;
    /// The id of its subnet, and the length of its prefix or 0.
    fn lease_of(hit: &Self::Hit) -> (u32, u32);
}

impl Served for Ipv4 {
    type ConfigMaps = ConfigMaps;
    type LeaseMaps = LeaseMaps;
    type Hit = dhcp_ebpf::maps::Answered;

    fn node_maps(datapath: &Datapath) -> Result<NodeMaps> {
        datapath.node_maps()
    }

    fn config_maps(datapath: &Datapath) -> Result<ConfigMaps> {
        datapath.config_maps()
    }

    fn lease_maps(datapath: &Datapath) -> Result<LeaseMaps> {
        datapath.lease_maps()
    }

    fn new(maps: LeaseMaps, _: &[IpAddr]) -> Self {
        V4::new(maps)
    }

    fn read_tables(maps: &ConfigMaps, generation: u32) -> Result<Tables> {
        maps.read(generation)
    }

    fn has_subnet(tables: &Tables, id: u32) -> bool {
        tables.subnets.contains_key(&id)
    }

    fn read_leases(maps: &LeaseMaps) -> impl Iterator<Item = Result<Self::Entry>> {
        maps.read()
    }

    fn orphans(maps: &LeaseMaps) -> Vec<Orphan> {
        maps.orphans().into_iter().map(Orphan::Mac).collect()
    }

    fn event(hit: &Self::Hit) -> Entry {
        hit.into()
    }

    fn lease_of(hit: &Self::Hit) -> (u32, u32) {
        (hit.subnet, 0)
    }
}

impl Served for Ipv6 {
    type ConfigMaps = v6::ConfigMaps;
    type LeaseMaps = v6::LeaseMaps;
    type Hit = dhcp_ebpf::v6::maps::Answered;

    fn node_maps(datapath: &Datapath) -> Result<NodeMaps> {
        datapath.node_maps6()
    }

    fn config_maps(datapath: &Datapath) -> Result<v6::ConfigMaps> {
        datapath.config_maps6()
    }

    fn lease_maps(datapath: &Datapath) -> Result<v6::LeaseMaps> {
        datapath.lease_maps6()
    }

    fn new(maps: v6::LeaseMaps, served: &[IpAddr]) -> Self {
        V6::new(maps, served)
    }

    fn read_tables(maps: &v6::ConfigMaps, generation: u32) -> Result<TablesOf<Self>> {
        maps.read(generation)
    }

    fn has_subnet(tables: &TablesOf<Self>, id: u32) -> bool {
        tables.subnets.contains_key(&id)
    }

    fn read_leases(maps: &v6::LeaseMaps) -> impl Iterator<Item = Result<Self::Entry>> {
        maps.read()
    }

    fn orphans(maps: &v6::LeaseMaps) -> Vec<Orphan> {
        maps.orphans().into_iter().map(Orphan::Ia).collect()
    }

    fn event(hit: &Self::Hit) -> Entry {
        hit.into()
    }

    fn lease_of(hit: &Self::Hit) -> (u32, u32) {
        (hit.subnet, hit.prefix_len)
    }
}
