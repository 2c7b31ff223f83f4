//! The maps. Their names are pinned, and so part of the interface.

#![allow(unsafe_code, non_upper_case_globals)]

use aya_ebpf::btf_maps::{Array, HashMap};
use aya_ebpf::macros::btf_map;
use dhcp_ebpf::maps::{Key, MAX_LINKS, MAX_OPTION_SETS, MAX_SUBNETS};
use dhcp_ebpf::v6::decide::Maps;
use dhcp_ebpf::v6::maps::*;

use crate::common::maps::{Sparse, copy_out};
pub use crate::common::maps::{control, lookup, scratch};

#[btf_map]
pub static identity: Array<Identity, 1> = Array::new();

// The config maps have room for two generations of all but the largest configs.
#[btf_map]
static settings: Array<Settings, 2> = Array::new();
#[btf_map]
static links: Sparse<LinkKey, Link, MAX_LINKS> = Sparse::new();
#[btf_map]
static subnets: Sparse<Key, Subnet, { 2 * MAX_SUBNETS }> = Sparse::new();
#[btf_map]
static options: Sparse<Key, OptionSet, MAX_OPTION_SETS> = Sparse::new();
#[btf_map]
static classes: Sparse<Key, Classes, { 2 << MAX_TESTS }> = Sparse::new();

#[btf_map]
static answers: Sparse<u64, Answer, MAX_ANSWERS> = Sparse::new();

// The loader sizes these two.
#[btf_map]
pub static leases: HashMap<Ipv6, Lease, 1> = HashMap::new();
#[btf_map]
static clients: HashMap<u64, Ipv6, 1> = HashMap::new();

pub struct Kernel;

impl Maps for Kernel {
    #[inline(always)]
    fn settings(&self, generation: u32) -> Option<&Settings> {
        settings.get(generation % 2)
    }

    #[inline(always)]
    fn link(&self, key: &LinkKey) -> Option<&Link> {
        lookup(&links, key)
    }

    #[inline(always)]
    fn subnet(&self, key: &Key) -> Option<&Subnet> {
        lookup(&subnets, key)
    }

    #[inline(always)]
    fn options(&self, key: &Key) -> Option<&OptionSet> {
        lookup(&options, key)
    }

    #[inline(always)]
    fn classes(&self, key: &Key) -> Option<&Classes> {
        lookup(&classes, key)
    }

    #[inline(always)]
    fn client(&self, ia_key: u64) -> Option<Ipv6> {
        lookup(&clients, &ia_key).copied()
    }

    #[inline(always)]
    fn read_lease(&self, address: Ipv6, lease: &mut Lease) -> bool {
        lookup(&leases, &address).map(|stored| copy_out(lease, stored)).is_some()
    }

    #[inline(always)]
    fn read_answer(&self, digest: u64, answer: &mut Answer) -> bool {
        lookup(&answers, &digest).map(|stored| copy_out(answer, stored)).is_some()
    }
}
