//! Kea's control API. Every command here only reads.

mod clock;
mod commands;
mod transport;

pub use clock::KeaClock;
pub use commands::{PeerStatus, RunningConfig};
pub use transport::{Api, Credentials, Endpoint};
