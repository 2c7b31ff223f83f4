//! Kea's control API. Every command here only reads.

mod commands;
mod transport;

pub use commands::{PeerStatus, RunningConfig};
pub use transport::{Api, Credentials, Endpoint};
