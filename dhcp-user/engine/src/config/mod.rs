//! A compiled config, as the parts that serve both families see it.

mod v4;
mod v6;

use std::net::IpAddr;
use std::sync::Arc;

use dhcp_config::resources::Finding;
use dhcp_ebpf::bits::Bits;
use dhcp_ebpf::maps::Lifetime;
use ipnet::IpNet;

use crate::Seconds;
use crate::address::{Family, Range};
use crate::publish::{Compiled, Ingredients};

/// What is the same about a subnet in both families.
#[derive(Clone, Copy, Debug)]
pub struct Outline {
    pub id: u32,
    pub prefix: IpNet,
    /// In DHCPv4, Kea finds a client's lease among the subnets with the same. Else it is 0.
    pub link: u32,
    pub lifetime: Lifetime,
    /// When a client with the subnet's own lease time renews.
    pub t1: Seconds,
    pub is_forwarded: bool,
    /// A client that starts afresh goes to Kea, as a pool is crowded.
    pub is_crowded: bool,
    pub drift: Bits,
}

/// Why some of a subnet's requests go to Kea.
#[derive(Default)]
pub struct Limits {
    pub forwarded: Option<String>,
    pub witnessed_only: Option<String>,
    pub barred: Vec<Range>,
}

#[derive(Clone, Copy)]
pub struct PoolOutline {
    pub subnet: u32,
    pub range: Range,
    /// How many leases it holds.
    pub size: u64,
}

pub type Each<'a, T> = Box<dyn Iterator<Item = T> + 'a>;

/// The questions. Those with a default are about what only DHCPv4 has.
pub trait View: Send + Sync {
    fn family(&self) -> Family;
    /// Of the running config that it was compiled from.
    fn digest(&self) -> u64;
    /// False for one that was taken over from the maps, and so has no pools or causes.
    fn is_from_kea(&self) -> bool;
    fn subnet_count(&self) -> usize;
    /// In the order of their ids.
    fn subnets(&self) -> Each<'_, Outline>;
    fn subnet(&self, id: u32) -> Option<Outline>;
    /// The id of the subnet that a lease on `address` belongs to.
    fn subnet_id_at(&self, address: IpAddr) -> Option<u32>;
    /// Where a subnet's leases are, in order.
    fn ranges(&self, subnet: u32) -> Vec<Range>;
    fn pools(&self) -> Each<'_, PoolOutline>;
    fn limits(&self, subnet: u32) -> Limits;
    /// The `valid-lifetime` of each class, or 0.
    fn class_lifetimes(&self) -> Each<'_, u32>;
    /// The subnet that Kea tries first for a relay's address.
    fn subnet_id_for_relay(&self, relay: IpAddr) -> Option<u32>;
    fn findings(&self) -> &[Finding];
    /// What keeps requests from hitting, in whole sentences.
    fn advice(&self) -> Each<'_, String>;

    fn subnet_at(&self, address: IpAddr) -> Option<Outline> {
        self.subnet(self.subnet_id_at(address)?)
    }

    /// Whether the kernel may offer it without a lease.
    fn is_reserved(&self, _address: IpAddr) -> bool {
        false
    }

    fn reserved_within(&self, _subnet: u32, _range: Range) -> Each<'_, IpAddr> {
        Box::new(std::iter::empty())
    }

    /// Whether no request for it is certain to pass the class guards.
    fn is_barred(&self, _subnet: u32, _address: IpAddr) -> bool {
        false
    }
}

/// How one is made, and gets into the maps.
pub trait Config: View + Default + Sized + 'static {
    /// The contents of the config maps.
    type Tables: Default + PartialEq;

    fn tables(&self) -> &Self::Tables;
    /// As much as the maps of an earlier daemon tell.
    fn inherited(tables: Self::Tables) -> Self;
    /// `texts` are the answers of the peers, and `known` the last config that was compiled.
    fn compile(texts: Vec<Arc<String>>, known: Option<Arc<Self>>) -> Compiled<Self>;
    /// What should be in the maps, and where the resources disagree with Kea.
    fn draft(ingredients: Ingredients<Self>) -> (Self, Vec<Finding>);
}
