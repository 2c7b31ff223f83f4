//! Kea's host reservations.
//!
//! They may be many, so their keys carry a digest of them all in place of the generation, and a new
//! generation with the same reservations leaves them where they are.

use super::{Ipv4, plain};

pub const MAX_HOSTS: usize = 262_144;
pub const MAX_WITHHELD: usize = 65_536;
/// With this much, an entry of `hosts` takes 256 bytes of the kernel's memory.
pub const MAX_HOST_TEXT: usize = 160;

/// What a reservation names its client by. It seeds [`HostKey::client`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Identifier {
    Mac,
    ClientId,
    /// A client id of type 255, without its first five bytes (RFC 4361).
    Duid,
    CircuitId,
}

plain! {
    pub struct HostKey {
        /// [`Classifier::hosts_version`](super::Classifier::hosts_version).
        pub version: u32,
        /// A [`Subnet::link`](super::Subnet::link), or [`HostKey::GLOBAL`].
        pub link: u32,
        /// The digest of the identifier.
        pub client: u64,
    }

    /// Value of `hosts`. A field of zeros is unset.
    pub struct Host {
        pub address: Ipv4,
        /// The only subnet in which the rest holds.
        pub subnet: u32,
        pub next_server: Ipv4,
        /// Id of its [`OptionSet`](super::OptionSet).
        pub options: u32,
        /// Stands for its list of classes, as the value of [`Fact::Host`](super::Fact::Host).
        pub classes: u32,
        pub marks: u8,
        /// The lengths of the three parts of `text`.
        pub name_len: u8,
        pub server_name_len: u8,
        pub file_len: u8,
        /// Option 12 as on the wire, `sname` and `file`, one after the other.
        pub text: [u8; MAX_HOST_TEXT],
    }
}

impl HostKey {
    /// Kea gives no subnet this id.
    pub const GLOBAL: u32 = 0;
}

impl Host {
    /// Only Kea knows what it does to an answer, so only a witnessed request hits.
    pub const UNCLEAR: u8 = 1;
    /// It may bring a class with a lifetime, which the witness would not notice.
    pub const MAY_SET_LIFETIME: u8 = 2;
    /// Kea offers `address` without a lease, unless `withheld` lists it.
    pub const OFFERED: u8 = 4;
}
