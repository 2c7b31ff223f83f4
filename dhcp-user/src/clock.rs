//! The boot-time clock, which the kernel and the daemon share. It runs on through a suspend, and
//! nobody can set it.

use std::time::{Duration, SystemTime};

use nix::time::{ClockId, clock_gettime};

/// The wall-clock time of an instant in the past.
pub fn wall_time(at_ms: u64) -> SystemTime {
    SystemTime::now() - Duration::from_millis(now_ms().saturating_sub(at_ms))
}

pub fn now_ms() -> u64 {
    let now = clock_gettime(ClockId::CLOCK_BOOTTIME).expect("Linux has CLOCK_BOOTTIME");
    Duration::from(now).as_millis() as u64
}
