//! Ethernet, IPv4, UDP and DHCP, as far as the decision needs them.

pub mod code;
mod frame;
mod recognise;
mod reply;
mod request;

pub use frame::*;
pub use recognise::*;
pub use reply::*;
pub use request::*;
