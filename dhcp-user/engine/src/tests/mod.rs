//! The whole engine before a scripted Kea, on a virtual clock.

mod misses;
mod rig;
mod syncs;

pub use rig::at;
