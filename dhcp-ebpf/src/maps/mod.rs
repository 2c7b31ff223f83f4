//! The keys and values of the maps. Their field names are what `bpftool map dump` prints.
//!
//! Addresses are bytes in network order. Numbers are in host order. A field that ends in `_ms` is
//! an instant on the boot-time clock; other times are durations in seconds.

mod classes;
mod config;
mod control;
mod hosts;
mod leases;
mod plans;
mod queues;

pub use classes::*;
pub use config::*;
pub use control::*;
pub use hosts::*;
pub use leases::*;
pub use plans::*;
pub use queues::*;

pub type Ipv4 = [u8; 4];
pub type Mac = [u8; 6];

/// The version of everything in this module. Pinned maps of layout 1 are migrated, and those of any
/// other are rebuilt.
pub const LAYOUT_VERSION: u32 = 2;

/// Declares types that can cross into the kernel: C layout, no padding, any bit pattern valid.
macro_rules! plain {
    ($($item:item)*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
        #[repr(C)]
        $item
    )*};
}
pub(crate) use plain;
