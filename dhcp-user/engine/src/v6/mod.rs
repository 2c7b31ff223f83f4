//! What is particular to DHCPv6.

pub mod host;
pub mod maps;
