//! The daemon and the command line of dhcp-fastpath.

pub mod capture;
pub mod cli;
pub mod clock;
pub mod daemon;
pub mod datapath;
pub mod forward;
pub mod host;
pub mod kea;
pub mod kubernetes;
pub mod leases;
mod manifests;
pub mod node;
pub mod report;
mod text;
