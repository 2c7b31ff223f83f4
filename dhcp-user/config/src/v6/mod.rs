//! From kea-dhcp6's running config to the tables that the kernel reads.

mod site;

pub use site::{Client, Facts, PoolRange, Site, Tables};
