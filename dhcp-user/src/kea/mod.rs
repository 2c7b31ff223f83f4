//! Kea's control API. Every command here only reads.

mod commands;
mod transport;

pub use commands::RunningConfig;
pub use dhcp_engine::kea::{KeaClock, PeerStatus};
pub use transport::{Api, Credentials, Endpoint};
