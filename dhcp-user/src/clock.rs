//! The boot-time clock, which the kernel and the daemon share. It runs on through a suspend, and
//! nobody can set it.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

pub fn now_ms() -> u64 {
    let now = clock_gettime(ClockId::CLOCK_BOOTTIME).expect("Linux has CLOCK_BOOTTIME");
    Duration::from(now).as_millis() as u64
}
