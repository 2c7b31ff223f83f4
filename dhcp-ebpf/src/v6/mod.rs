//! DHCPv6: its wire format, its maps and its decision.
//!
//! It is a program of its own, with maps of its own, which are pinned in the folder `ipv6`. So a
//! node that serves no IPv6 pays nothing for it. The maps that hold no address, such as `control`
//! and `counters`, have the same types as for DHCPv4.

pub mod decide;
pub mod maps;
mod steps;
pub mod wire;
