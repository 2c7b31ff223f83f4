//! Kea's control API. Every command here only reads.

mod clock;
mod commands;
mod status;
mod transport;

pub use clock::KeaClock;
pub use commands::RunningConfig;
pub use status::PeerStatus;
pub use transport::{Api, Credentials, Endpoint};
