//! The daemon and the command line of dhcp-fastpath.

pub mod classes;
pub mod options;
pub mod resources;
pub mod site;
