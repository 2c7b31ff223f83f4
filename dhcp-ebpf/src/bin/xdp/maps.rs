//! The maps. Their names are pinned, and so part of the interface.

#![allow(unsafe_code, non_upper_case_globals)]

use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::btf_maps::{Array, HashMap, PerCpuArray, PerCpuHashMap, Queue};
use aya_ebpf::macros::btf_map;
use dhcp_ebpf::bits::Bits;
use dhcp_ebpf::decide::{Maps, Work};
use dhcp_ebpf::limit::CLIENT_BUCKETS;
use dhcp_ebpf::maps::*;
use dhcp_ebpf::reason::Counters;
use dhcp_ebpf::verifier::{barrier, copy};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A hash map that takes memory only for the entries that it has.
type Sparse<K, V, const MAX: usize> = HashMap<K, V, MAX, { BPF_F_NO_PREALLOC as usize }>;

#[btf_map]
pub static control: Array<Control, 1> = Array::new();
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

#[btf_map]
pub static counters: PerCpuArray<Counters, 1> = PerCpuArray::new();
#[btf_map]
pub static subnet_counters: PerCpuHashMap<
    SubnetOutcome,
    u64,
    65_536,
    { BPF_F_NO_PREALLOC as usize },
> = PerCpuHashMap::new();
#[btf_map]
pub static subnet_hits: PerCpuArray<SubnetHits, { SUBNET_HIT_PLACES as usize }> =
    PerCpuArray::new();
#[btf_map]
pub static miss_buckets: Array<u64, { CLIENT_BUCKETS as usize + 1 }> = Array::new();
/// The program does not use this. It lets `status` work while the daemon is down.
#[btf_map]
static report: Sparse<u32, ReportPage, 4096> = Sparse::new();
/// Nor this. It is how commands reach the daemon.
#[btf_map]
static orders: Array<u64, MAX_ORDERS> = Array::new();
#[btf_map]
pub static recent_hits: PerCpuArray<RecentHits, 1> = PerCpuArray::new();

/// Until this instant, in milliseconds, a `trace` is listening.
#[btf_map]
pub static trace_until: Array<u64, 1> = Array::new();
#[btf_map]
pub static trace: Queue<Traced, 1024> = Queue::new();
#[btf_map]
pub static audit: Queue<Answered, 65_536> = Queue::new();
/// The kernel's drops, and then the daemon's.
#[btf_map]
pub static queue_drops: PerCpuArray<QueueDrops, 2> = PerCpuArray::new();

#[btf_map]
pub static trace_scratch: PerCpuArray<Traced, 1> = PerCpuArray::new();
#[btf_map]
pub static scratch: PerCpuArray<Work, 1> = PerCpuArray::new();

#[inline(always)]
pub fn lookup<'m, K, V, const MAX: usize, const FLAGS: usize>(
    map: &'m HashMap<K, V, MAX, FLAGS>,
    key: &K,
) -> Option<&'m V> {
    // SAFETY: the memory stays valid while the program runs. It may be reused for another entry
    // meanwhile, which a lease's seal and the check of `Control::retired` detect.
    unsafe { map.get(key) }
}

/// Afterwards only the copy is read, which is what a lease's seal is checked on.
#[inline(always)]
fn copy_out<T: FromBytes + IntoBytes + Immutable>(to: &mut T, stored: &T) {
    copy(to, stored);
    barrier();
}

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
