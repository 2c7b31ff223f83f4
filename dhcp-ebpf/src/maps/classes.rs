//! Client classes, compiled so that their cost does not grow with their number.
//!
//! A *probe* is a slice of one option that some test looks at. A *rule* is a conjunction of
//! conditions on probes, and a test is a disjunction of rules. Each outcome of a probe maps to the
//! rules that it leaves standing, so the rules that match a request are the intersection over all
//! probes. Rules are numbered in Kea's order of classes.
//!
//! Classes that differ only in the bytes that one probe must find, as when each machine has its own,
//! share their rules. Those bytes then tell which of them applies.

use super::{Boot, Lifetime, plain};
use crate::bits::Bits;
use crate::digest;

pub const MAX_MATCHES: usize = 16_384;
pub const MAX_PROBES: usize = 32;
pub const MAX_PROBE_BYTES: usize = 40;
pub const MAX_KEYED_CLASSES: usize = 65_536;
pub const MAX_CONTAINERS: usize = 2;

/// What a probe can look at besides the options.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fact {
    Mac,
    /// In four bytes, as Kea's `pkt4.msgtype`.
    MessageType,
    /// [`Host::classes`](super::Host::classes), if the client has a reservation.
    Host,
    /// [`Subnet::additional`](super::Subnet::additional) or the pool's, unless that is 0.
    Scope,
    /// 0 if load balancing gives the client to the primary, and 1 if to the secondary.
    Partner,
}

impl Fact {
    /// In [`Probe::code`].
    pub const CODE: u8 = 0;
}

/// Rule 0 matches every request, so this is the guard that lets all through.
pub const UNGUARDED: Bits = Bits::of(&[0]);

plain! {
    pub struct Classifier {
        /// Every rule in use, rule 0 included.
        pub rules: Bits,
        /// The rules that have an entry in `classes`.
        pub effective: Bits,
        /// A request that matches one of these misses: a class with some effect might apply, and
        /// only Kea can tell.
        pub doubt: Bits,
        /// The option codes that `probes` look at.
        pub probed: Bits,
        /// The rules that match a request with none of those options.
        pub bare: Bits,
        pub probe_count: u8,
        /// [`Classifier::IDENTIFIERS`] and [`Classifier::BALANCING`].
        pub uses: u8,
        /// The options that have an entry in `lengths`, besides 125. 0 is none.
        pub containers: [u8; MAX_CONTAINERS],
        /// Tells this config's entries in `hosts` from another's. 0 if it has none.
        pub hosts_version: u32,
        pub probes: [Probe; MAX_PROBES],
    }

    /// At most `len` bytes from `start` of an option, or of a part of it. Past the end, it is empty.
    pub struct Probe {
        pub code: u8,
        pub start: u8,
        /// 255 takes the rest of the option.
        pub len: u8,
        /// Not 0: Kea trims trailing NULs from this option, so a request that has one misses.
        pub text: u8,
        /// Not 0: `matches` has entries for this probe.
        pub has_values: u8,
        /// If not 0, only this sub-option. With [`Fact::CODE`], the fact.
        pub sub: u8,
        /// If `field` is not 0, only that one of the fields which this byte separates, from 1.
        pub split_at: u8,
        pub field: u8,
        /// The rules left standing when the request lacks the option.
        pub absent: Bits,
        /// The rules left standing by bytes that have no entry in `matches`.
        pub other: Bits,
    }

    /// Key of `matches`, whose value is the rules that these bytes leave standing.
    pub struct MatchKey {
        pub generation: u32,
        pub probe: u16,
        pub len: u16,
        /// Padded with zeros.
        pub bytes: [u8; MAX_PROBE_BYTES],
    }

    /// Key of `keyed_classes`.
    pub struct ClassKey {
        pub generation: u32,
        pub rule: u32,
        /// [`MatchKey::digest`] of the bytes that the probe has found.
        pub value: u64,
    }

    /// Value of `classes` or `keyed_classes`, stored under each of the class's rules.
    pub struct Class {
        /// Cut to fit and padded with zeros.
        pub name: [u8; 48],
        pub rules: Bits,
        pub lifetime: Lifetime,
        pub boot: Boot,
        /// Id of the class's [`OptionSet`](super::OptionSet).
        pub options: u32,
        /// If not 0, the class is in `keyed_classes`, and the probe that tells which is this less 1.
        pub keyed_by: u32,
    }
}

impl Classifier {
    /// One bit for each [`Identifier`](super::Identifier) that some reservation has.
    pub const IDENTIFIERS: u8 = 15;
    /// Some probe looks at [`Fact::Partner`].
    pub const BALANCING: u8 = 16;
}

impl MatchKey {
    #[inline(always)]
    pub fn digest(&self) -> u64 {
        let words = self.bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
        words.fold(self.len.into(), digest::mix)
    }
}
