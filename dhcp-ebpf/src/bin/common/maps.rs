//! The maps that are alike for both families. Their names are pinned, and so part of the interface.

#![allow(non_upper_case_globals)]

use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::btf_maps::{Array, HashMap, PerCpuArray, PerCpuHashMap, Queue};
use aya_ebpf::macros::btf_map;
use dhcp_ebpf::limit::CLIENT_BUCKETS;
use dhcp_ebpf::maps::{
    Control, MAX_ORDERS, QueueDrops, ReportPage, SUBNET_HIT_PLACES, SubnetHits, SubnetOutcome,
    Traced,
};
use dhcp_ebpf::reason::Counters;
use dhcp_ebpf::verifier::{barrier, copy};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::family::{Answered, RecentHits, Work};

/// A hash map that takes memory only for the entries that it has.
pub type Sparse<K, V, const MAX: usize> = HashMap<K, V, MAX, { BPF_F_NO_PREALLOC as usize }>;

#[btf_map]
pub static control: Array<Control, 1> = Array::new();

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
pub fn copy_out<T: FromBytes + IntoBytes + Immutable>(to: &mut T, stored: &T) {
    copy(to, stored);
    barrier();
}
