//! From Kea's config and the operator's resources to the tables that the kernel reads.
//!
//! ```text
//! Kea's `config-get` ── running ──┐
//!                                 ├─▶ model::Dhcp4 ── site::compile ──▶ site::Site, with its tables
//! the resources ─────── check ────┘                                        ▲
//!       └──────────────── Resources::apply: what may be served of it ──────┘
//! ```
//!
//! Nothing here does I/O.

pub mod check;
pub mod classes;
pub mod model;
pub mod options;
pub mod resources;
pub mod running;
pub mod site;
pub mod text;
pub mod unknown;
pub mod v6;
