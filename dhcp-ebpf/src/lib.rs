//! The wire format, the map types and the decision of dhcp-fastpath.
//!
//! This library is compiled twice: into the XDP program, and into the daemon, where the witness
//! and `explain` call it. There is no second implementation.

#![no_std]

pub mod bits;
pub mod digest;
pub mod maps;
