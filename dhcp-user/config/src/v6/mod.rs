//! From kea-dhcp6's running config to the tables that the kernel reads.

mod classes;
mod compile;
mod inherit;
mod links;
pub mod model;
mod option_sets;
mod reservations;
mod site;
#[cfg(test)]
mod tests;

pub use compile::{compile, compile_model};
pub use reservations::Reserved;
pub use site::{Client, Facts, PoolRange, Site, Tables};
