//! The boot-time clock. Reading it costs a tenth of a hit, so a CPU does that once a tick.

#![allow(unsafe_code)]

use aya_ebpf::helpers::{bpf_jiffies64, bpf_ktime_get_boot_ns};

use crate::family::Work;

/// The longest tick of any kernel.
pub const MAX_LAG_MS: u64 = 10;

#[inline(always)]
pub fn now_ns() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_ktime_get_boot_ns() }
}

/// Up to [`MAX_LAG_MS`] behind.
#[inline(always)]
pub fn lately_ms(work: &mut Work) -> u64 {
    // SAFETY: as above.
    let tick = unsafe { bpf_jiffies64() };
    if tick != work.tick {
        (work.tick, work.tick_ms) = (tick, now_ns() / 1_000_000);
    }
    work.tick_ms
}
