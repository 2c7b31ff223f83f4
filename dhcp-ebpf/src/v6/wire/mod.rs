//! IPv6, UDP and DHCPv6, as far as the decision needs them.

mod address;
pub mod code;
mod frame;
mod ia;
pub mod message;
mod parse;
mod recognise;
mod reply;
mod request;

pub use address::*;
pub use frame::*;
pub use ia::*;
pub use recognise::*;
pub use reply::*;
pub use request::*;
