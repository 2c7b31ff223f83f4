//! The programs that are attached, at XDP and at tc. Everything that decides is in the library.

#![cfg_attr(target_arch = "bpf", no_std, no_main, feature(asm_experimental_arch))]

#[cfg(target_arch = "bpf")]
#[path = "../common/mod.rs"]
mod common;
#[cfg(target_arch = "bpf")]
mod copy_in;
#[cfg(target_arch = "bpf")]
mod entry;
#[cfg(target_arch = "bpf")]
mod keyed;
#[cfg(target_arch = "bpf")]
mod maps;
#[cfg(target_arch = "bpf")]
mod program;
#[cfg(target_arch = "bpf")]
mod remember;

#[cfg(target_arch = "bpf")]
mod family {
    pub use dhcp_ebpf::decide::Work;
    pub use dhcp_ebpf::maps::{Answered, RECENT_HITS, RecentHits};
    pub use dhcp_ebpf::wire::{Frame, IP_LEN, Reply, Request};

    /// Most frames have four to six times this many bytes.
    pub const PART: usize = 72;
}

#[cfg(not(target_arch = "bpf"))]
fn main() {}
