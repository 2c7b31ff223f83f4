//! The kernel boundary: the program, its maps and attachments, netlink, the sockets and the clock.
//! All of the host's `unsafe` is here.

mod attach;
mod batch;
pub mod clock;
mod denied;
mod folder;
mod load;
mod maps;
pub mod memory;
mod migrate;
mod netdev;
pub mod netlink;
mod object;
mod orders;
mod publish;
mod queues;
mod recent;
pub mod sockets;
pub mod v6;

pub use attach::{Attachment, Drawback, Hooks, XdpMode};
pub use folder::DaemonRuns;
pub use load::{Datapath, detach};
pub use maps::{ConfigMaps, LeaseMaps, NodeMaps};
pub use orders::Orders;
pub use recent::{Hit, Hits};

pub const DEFAULT_PIN_PATH: &str = "/sys/fs/bpf/dhcp-fastpath";

/// The object that holds the programs `dhcp_fastpath` and `dhcp_fastpath_tc`.
pub static PROGRAM: &[u8] = aya::include_bytes_aligned!(concat!(env!("EBPF_DIR"), "/xdp"));

/// The object that holds `reflect` and `pass`, which the benchmark measures beside ours.
pub static REFERENCE_PROGRAMS: &[u8] =
    aya::include_bytes_aligned!(concat!(env!("EBPF_DIR"), "/reference"));
