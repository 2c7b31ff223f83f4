//! CPU time in seconds, memory in bytes, and dropped packets.

use std::{
    collections::BTreeMap,
    fs,
    os::fd::{AsFd, AsRawFd},
    path::Path,
    time::Duration,
};

use aya::maps::{MapData, MapType};
use dhcp_lab::{Api, Kea, Node, Process, bytecode::BatchMap};
use nix::{time::clock_getcpuclockid, unistd::Pid};

const BPF_F_NO_PREALLOC: u32 = 1;
const BUCKET_BYTES: u64 = 16;

/// How long a process's threads have run.
pub fn process_cpu(id: u32) -> f64 {
    let clock = clock_getcpuclockid(Pid::from_raw(id as i32)).unwrap();
    Duration::from(clock.now().unwrap()).as_secs_f64()
}

/// The same for these servers and their control agents together.
pub fn kea_cpu(keas: &[Kea]) -> f64 {
    let agents = keas.iter().filter(|kea| kea.setup.api == Api::Agent).map(Kea::agent);
    keas.iter().map(Kea::process).chain(agents).map(|process| process_cpu(process.id())).sum()
}

/// A process's resident memory.
pub fn process_memory(process: &Process) -> f64 {
    process.memory("VmRSS") as f64 * 1024.0
}

/// The kernel's own count for the maps that a process has open.
pub fn map_memory(process: &Process) -> f64 {
    let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", process.id())).unwrap().flatten();
    let facts = descriptors.filter_map(|entry| fs::read_to_string(entry.path()).ok());
    let by_map: BTreeMap<u64, u64> =
        facts.filter_map(|text| field(&text, "map_id:").zip(field(&text, "memlock:"))).collect();
    by_map.values().sum::<u64>() as f64
}

/// The memory of each of a node's pinned maps, by name.
pub fn pinned_memory(node: &Node) -> BTreeMap<String, f64> {
    let pins = [node.pin_path.clone(), dhcp_datapath::v6::folder(&node.pin_path)];
    let pins = pins.iter().flat_map(fs::read_dir).flatten().flatten().map(|pin| pin.path());
    let name = |pin: &Path| Some(pin.strip_prefix(&node.pin_path).ok()?.to_str()?.to_owned());
    pins.filter_map(|pin| Some((name(&pin)?, memory_of(&pin)?))).collect()
}

/// The kernel's own count, and what that leaves out: a map that takes memory for one entry at a
/// time gets it in the allocator's sizes. `None` if the pin is no map.
fn memory_of(pin: &Path) -> Option<f64> {
    let map = MapData::from_pin(pin).ok()?;
    let facts =
        fs::read_to_string(format!("/proc/self/fdinfo/{}", map.fd().as_fd().as_raw_fd())).unwrap();
    field(&facts, "map_id:")?;
    let (counted, info) = (field(&facts, "memlock:")?, map.info().unwrap());
    if info.map_type().ok() != Some(MapType::Hash) || info.map_flags() & BPF_F_NO_PREALLOC == 0 {
        return Some(counted as f64);
    }
    let buckets = u64::from(info.max_entries()).next_power_of_two() * BUCKET_BYTES;
    let count = BatchMap::open(pin).count() as u64;
    // The header of an entry differs between kernels.
    let entry = counted.saturating_sub(buckets) / count.max(1);
    let taken = match entry {
        65..=96 => 96,
        129..=192 => 192,
        _ => entry.next_power_of_two(),
    };
    Some((counted + (taken - entry) * count) as f64)
}

/// How many datagrams the UDP sockets on a process's host have had no room for.
pub fn udp_drops(process: &Process) -> f64 {
    let sockets = fs::read_to_string(format!("/proc/{}/net/udp", process.id())).unwrap();
    sockets.lines().filter_map(|line| line.split_whitespace().last()?.parse::<f64>().ok()).sum()
}

fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}
