//! Ethernet, IPv4, UDP and DHCP, as far as the decision needs them.

mod append;
pub mod checksum;
pub mod code;
mod frame;
mod recognise;
mod reply;
mod request;

pub use append::*;
pub use frame::*;
pub use recognise::*;
pub use reply::*;
pub use request::*;
