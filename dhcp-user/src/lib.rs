//! The daemon and the command line of dhcp-fastpath.

pub mod check;
pub mod classes;
pub mod kubernetes;
pub mod options;
pub mod resources;
pub mod site;
