//! The daemon and the command line of dhcp-fastpath.

pub mod site;
