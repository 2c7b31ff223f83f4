//! A network lab with real parts: a router and relay, clients, nodes and Kea, each in a network
//! namespace of its own.
//!
//! ```text
//! clients ── lan13 … lan17 ── router, relay ── core ──┬── nodes   198.18.19.21 …, and SERVED
//!            198.18.13.0/24 …                         └── Kea     198.18.19.11 …
//! ```
//!
//! [`Lab::dual_stack`] adds IPv6, and [`v6`] speaks DHCPv6.
//!
//! The namespaces have no names and the mounts are private to the thread that made the [`Lab`], so
//! labs run side by side and leave nothing behind, even when killed. The lab is test code: it panics
//! when something fails, and then prints the logs of all that it started.

pub mod bytecode;
pub mod bytecode6;
pub mod cli;
mod clients;
mod comparison;
mod crowd;
mod daemon;
mod frame;
pub mod guest;
mod host;
mod kea;
pub mod kubernetes;
mod lab;
pub mod matrix;
mod node;
mod postgres;
mod process;
pub mod properties;
pub mod reference;
mod request;
mod server;
pub mod site;
mod sys;
pub mod tools;
pub mod v6;
mod wait;
mod wire;

pub use clients::{Program, RealClient};
pub use comparison::{Comparison, Tally, Verdict};
pub use crowd::{Crowd, Service};
pub use daemon::Daemon;
pub use dhcproto::v4::MessageType;
pub use frame::{Frame, Mac};
pub use host::Host;
pub use kea::{Api, Family, Kea, KeaLease, KeaSetup, Version};
pub use lab::Lab;
pub use node::Node;
pub use postgres::Postgres;
pub use process::{Process, output, run};
pub use request::{Client, Request};
pub use server::{Endpoint, Server};
pub use site::{SERVED, Site};
pub use sys::enable_packet_option;
pub use tools::setting;
pub use wait::{PATIENCE, now, sleep_until, wait_for, wait_until, wait_within};
pub use wire::{Captured, Wire};
