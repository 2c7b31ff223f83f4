//! The whole engine before a scripted Kea, on a virtual clock.

mod bursts;
mod misses;
mod rig;
mod siblings;
mod syncs;
mod watch;

pub use rig::at;
