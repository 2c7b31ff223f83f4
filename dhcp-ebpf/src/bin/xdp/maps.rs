//! The maps. Their names are pinned, and so part of the interface.

#![allow(unsafe_code, non_upper_case_globals)]

use aya_ebpf::btf_maps::{Array, HashMap, ProgramArray};
use aya_ebpf::macros::btf_map;
use dhcp_ebpf::bits::Bits;
use dhcp_ebpf::decide::Maps;
use dhcp_ebpf::maps::*;

use crate::common::maps::{Sparse, copy_out};
pub use crate::common::maps::{control, lookup, scratch};

// The DHCPv6 program for each hook, if an IPv6 address is served.
#[btf_map]
pub static ipv6_xdp: ProgramArray<1> = ProgramArray::new();
#[btf_map]
pub static ipv6_tc: ProgramArray<1> = ProgramArray::new();

#[btf_map]
pub static on_link: Sparse<OnLinkKey, Ipv4, 4096> = Sparse::new();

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
static classes: Sparse<Key, Class, 512> = Sparse::new();
#[btf_map]
static matches: Sparse<MatchKey, Bits, MAX_MATCHES> = Sparse::new();
#[btf_map]
static keyed_classes: Sparse<ClassKey, Class, MAX_KEYED_CLASSES> = Sparse::new();
#[btf_map]
static lengths: Sparse<Key, [Lengths; 256], { 2 * (MAX_CONTAINERS + 1) }> = Sparse::new();
#[btf_map]
static hosts: Sparse<HostKey, Host, MAX_HOSTS> = Sparse::new();

#[btf_map]
static answers: Sparse<u64, Answer, MAX_ANSWERS> = Sparse::new();
/// The reserved addresses that may be taken though `leases` lacks them, and since when, in seconds.
#[btf_map]
pub static withheld: Sparse<Ipv4, u32, MAX_WITHHELD> = Sparse::new();

// The loader sizes these two by `--max-leases`. They take all their memory at once: a sparse map
// rounds each entry up, by a quarter here.
#[btf_map]
pub static leases: HashMap<Ipv4, Lease, 1> = HashMap::new();
#[btf_map]
static clients: HashMap<ClientKey, Ipv4, 1> = HashMap::new();

// And these two by `plans_for` that.
#[btf_map]
pub static plans: Array<Plan, 1> = Array::new();
#[btf_map]
pub static memos: Array<LooseMemo, 1> = Array::new();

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
    fn class(&self, key: &Key) -> Option<&Class> {
        lookup(&classes, key)
    }

    #[inline(always)]
    fn keyed_class(&self, key: &ClassKey) -> Option<&Class> {
        lookup(&keyed_classes, key)
    }

    #[inline(always)]
    fn lengths(&self, key: &Key) -> Option<&[Lengths; 256]> {
        lookup(&lengths, key)
    }

    #[inline(always)]
    fn rules_for(&self, key: &MatchKey) -> Option<&Bits> {
        lookup(&matches, key)
    }

    #[inline(always)]
    fn client(&self, key: &ClientKey) -> Option<Ipv4> {
        lookup(&clients, key).copied()
    }

    #[inline(always)]
    fn read_lease(&self, address: Ipv4, lease: &mut Lease) -> bool {
        lookup(&leases, &address).map(|stored| copy_out(lease, stored)).is_some()
    }

    #[inline(always)]
    fn read_host(&self, key: &HostKey, host: &mut Host) -> bool {
        lookup(&hosts, key).map(|stored| copy_out(host, stored)).is_some()
    }

    #[inline(always)]
    fn read_answer(&self, digest: u64, answer: &mut Answer) -> bool {
        lookup(&answers, &digest).map(|stored| copy_out(answer, stored)).is_some()
    }

    #[inline(always)]
    fn is_withheld(&self, address: Ipv4) -> bool {
        lookup(&withheld, &address).is_some()
    }
}
