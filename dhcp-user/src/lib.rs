//! The daemon and the command line of dhcp-fastpath.

pub mod capture;
pub mod check;
pub mod classes;
pub mod cli;
pub mod clock;
pub mod daemon;
pub mod datapath;
pub mod forward;
pub mod host;
pub mod kea;
pub mod kubernetes;
pub mod leases;
pub mod node;
pub mod options;
pub mod report;
pub mod resources;
pub mod site;
mod text;
