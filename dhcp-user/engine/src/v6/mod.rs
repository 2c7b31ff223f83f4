//! What is particular to DHCPv6.

pub mod maps;
