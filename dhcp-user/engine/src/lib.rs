//! Everything that one node decides, as a state machine: [`Engine::handle`] takes an [`Event`] and
//! the time, and gives [`Action`]s. There is no I/O here, and no clock, lock or async. The daemon
//! and the simulation are its two drivers.
//!
//! | To follow | Read |
//! |---|---|
//! | A miss, to Kea and back | `engine/`, then `requests.rs` and `replies.rs` in `forward/v4/` or `forward/v6/` |
//! | Whether Kea is there | `probes/` |
//! | Kea's leases and config, on their way here | `sync/` |
//! | What has changed in Kea behind the fleet's back | `watch/` |
//! | The other nodes, and whether this one should get traffic | `siblings/`, `engine/fleet.rs` and `readiness.rs` |
//! | Which leases earn holds, and how they are given back | `holds/` |
//! | A config, on its way into the maps | `publish/` |
//! | What a node would do, for `advise` and `status --survive` | `outlook/` |
//! | What it has lately done for a client | `history/` |
//!
//! An engine serves one family, [`V4`] or [`V6`]. What differs between the two is behind three traits:
//! [`config::Config`], [`leases::Store`] and [`Protocol`].
//!
//! Two things do not go through actions. Logs go to `tracing`. And the maps of leases are reached
//! through [`leases::LeaseMap`], whose calls never wait: the kernel evicts from them too, so they
//! must be read, and a copy here would double a lease's memory.

pub mod address;
pub mod config;
mod engine;
mod event;
pub mod forward;
pub mod history;
mod holds;
pub mod host;
pub mod kea;
pub mod leases;
pub mod outlook;
mod policy;
mod probes;
pub mod publish;
mod readiness;
pub mod siblings;
mod snapshot;
mod sync;
#[cfg(test)]
mod tests;
mod time;
pub mod v6;
mod watch;
mod witness;

pub use address::Family;
pub use engine::{Engine, Inherited};
pub use event::{Action, Event};
pub use forward::Protocol;
pub use holds::{NoHolds, PoolUse};
pub use leases::{V4, V6};
pub use policy::{MaxHold, Policy};
pub use probes::{KeaState, PeerReport};
pub use readiness::Unready;
pub use snapshot::{Snapshot, SubnetReport};
pub use sync::SyncReport;
pub use time::{Instant, Seconds};
pub use watch::WatchReport;
