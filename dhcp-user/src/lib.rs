//! The daemon and the command line of dhcp-fastpath.

mod advise;
pub mod capture;
pub mod cli;
pub mod daemon;
mod history;
pub mod kea;
mod kea_file;
pub mod kubernetes;
mod manifests;
pub mod report;
mod status;
mod text;
mod tls;
