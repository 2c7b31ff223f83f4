//! The boot-time clock, which the kernel and the daemon share. It runs on through a suspend, and
//! nobody can set it.

use std::time::{Duration, SystemTime};

use dhcp_engine::Instant;
use nix::time::{ClockId, clock_gettime};

pub fn now() -> Instant {
    Instant::from_millis(since_boot().as_millis() as u64)
}

/// The same as the maps store it.
pub fn now_ms() -> u64 {
    now().as_millis()
}

/// The wall-clock time of an instant.
pub fn wall_time(at_ms: u64) -> SystemTime {
    SystemTime::now() - since_boot() + Duration::from_millis(at_ms)
}

fn since_boot() -> Duration {
    clock_gettime(ClockId::CLOCK_BOOTTIME).expect("Linux has CLOCK_BOOTTIME").into()
}
