//! The daemon and the command line of dhcp-fastpath.

pub mod capture;
pub mod cli;
pub mod daemon;
pub mod kea;
pub mod kubernetes;
mod manifests;
pub mod report;
mod text;
