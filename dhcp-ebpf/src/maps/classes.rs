//! Client classes, compiled so that their cost does not grow with their number.
//!
//! A *probe* is a slice of one option that some test looks at. A *rule* is a conjunction of
//! conditions on probes, and a test is a disjunction of rules. Each outcome of a probe maps to the
//! rules that it leaves standing, so the rules that match a request are the intersection over all
//! probes. Rules are numbered in Kea's order of classes.

use super::{Boot, Lifetime, plain};
use crate::bits::Bits;

pub const MAX_MATCHES: usize = 16_384;
pub const MAX_PROBES: usize = 32;
pub const MAX_PROBE_BYTES: usize = 40;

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
        pub probe_count: u64,
        pub probes: [Probe; MAX_PROBES],
    }

    /// At most `len` bytes of option `code`, from `start`. Past the option's end, it is empty.
    pub struct Probe {
        pub code: u8,
        pub start: u8,
        /// 255 takes the rest of the option.
        pub len: u8,
        /// Not 0: Kea trims trailing NULs from this option, so a request that has one misses.
        pub text: u8,
        /// Not 0: `matches` has entries for this probe.
        pub has_values: u32,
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

    /// Value of `classes`, stored under each of the class's rules.
    pub struct Class {
        /// Cut to fit and padded with zeros.
        pub name: [u8; 48],
        pub rules: Bits,
        pub lifetime: Lifetime,
        pub boot: Boot,
        /// Id of the class's [`OptionSet`](super::OptionSet).
        pub options: u64,
    }
}
