//! The programs for DHCPv6. They are not attached: those of `../xdp` hand over to them.

#![cfg_attr(target_arch = "bpf", no_std, no_main)]

#[cfg(target_arch = "bpf")]
#[path = "../common/mod.rs"]
mod common;
#[cfg(target_arch = "bpf")]
mod entry;
#[cfg(target_arch = "bpf")]
mod maps;
#[cfg(target_arch = "bpf")]
mod program;

#[cfg(target_arch = "bpf")]
mod family {
    pub use dhcp_ebpf::v6::decide::Work;
    pub use dhcp_ebpf::v6::maps::{Answered, RECENT_HITS, RecentHits};
    pub use dhcp_ebpf::v6::wire::{Frame, IP_LEN, Reply, Request};

    /// Most frames have four to six times this many bytes.
    pub const PART: usize = 48;
}

#[cfg(not(target_arch = "bpf"))]
fn main() {}
