//! The wire format, the map types and the decision of dhcp-fastpath.
//!
//! This library is compiled twice: into the XDP program, and into the daemon, where the witness
//! and `explain` call it. There is no second implementation.
//!
//! Follow a packet through [`wire::recognise`], [`wire::Request::parse`] and [`decide::decide`].
//! The XDP program may skip the decision's first half: see `bin/xdp/remember.rs`.

#![no_std]
#![cfg_attr(
    target_arch = "bpf",
    feature(asm_experimental_arch, core_intrinsics),
    allow(internal_features)
)]

pub mod bits;
pub mod decide;
pub mod digest;
pub mod flood;
pub mod grant;
pub mod limit;
pub mod maps;
pub mod reason;
pub mod v6;
pub mod verifier;
pub mod wire;

/// The packet mark of the copy of a miss that the tc program makes for the daemon. A daemon meets
/// the program of the release before it, so this never changes.
pub const COPY_MARK: u32 = 0xd4c9_fa57;
