//! Carries the engine's questions to Kea's control API, and reads the answers.

mod commands;
mod transport;

pub use transport::{Address, Api, Credentials};
