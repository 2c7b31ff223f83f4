//! The keys and values of the maps in the folder `ipv6`. They follow the rules of [`crate::maps`].

mod config;
mod leases;
mod node;

pub use config::*;
pub use leases::*;
pub use node::*;

pub type Ipv6 = [u8; 16];
