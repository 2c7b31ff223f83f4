//! CPU time, in seconds.

use std::{fs, time::Duration};

use nix::{time::clock_getcpuclockid, unistd::Pid};

const TICKS_A_SECOND: f64 = 100.0;

/// How long all cores have been busy.
pub fn machine_cpu() -> f64 {
    let stat = fs::read_to_string("/proc/stat").unwrap();
    let ticks: Vec<f64> =
        stat.split_whitespace().skip(1).take(7).map(|field| field.parse().unwrap()).collect();
    let [user, nice, system, _idle, _iowait, irq, softirq] = ticks[..] else { unreachable!() };
    (user + nice + system + irq + softirq) / TICKS_A_SECOND
}

/// How long a process's threads have run.
pub fn process_cpu(id: u32) -> f64 {
    let clock = clock_getcpuclockid(Pid::from_raw(id as i32)).unwrap();
    Duration::from(clock.now().unwrap()).as_secs_f64()
}
