//! CPU time in seconds, memory in bytes, and dropped packets.

use std::{collections::BTreeMap, fs, time::Duration};

use dhcp_lab::{Api, Kea, Process};
use nix::{time::clock_getcpuclockid, unistd::Pid};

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

/// The kernel's memory for the maps that a process has open.
pub fn map_memory(process: &Process) -> f64 {
    let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", process.id())).unwrap().flatten();
    let facts = descriptors.filter_map(|entry| fs::read_to_string(entry.path()).ok());
    let by_map: BTreeMap<u64, u64> =
        facts.filter_map(|text| field(&text, "map_id:").zip(field(&text, "memlock:"))).collect();
    by_map.values().sum::<u64>() as f64
}

/// How many datagrams the UDP sockets on a process's host have had no room for.
pub fn udp_drops(process: &Process) -> f64 {
    let sockets = fs::read_to_string(format!("/proc/{}/net/udp", process.id())).unwrap();
    sockets.lines().filter_map(|line| line.split_whitespace().last()?.parse::<f64>().ok()).sum()
}

fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}
