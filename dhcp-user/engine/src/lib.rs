//! What a node decides.

pub mod forward;
pub mod host;
pub mod kea;
pub mod leases;
pub mod node;
