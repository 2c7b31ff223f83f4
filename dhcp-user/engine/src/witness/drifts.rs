//! The differences that have stopped some of a subnet's answers.
//!
//! Each change here rewrites the config maps. So a drift starts at once, and ends reluctantly: one
//! client that agrees must not keep undoing what another that differs has shown.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt;
use std::time::Duration;

use dhcp_ebpf::bits::Bits;
use dhcp_ebpf::maps::Subnet;

use crate::Instant;
use crate::config::View;

/// A drift can end once nothing has differed for this long.
const FIRST_QUIET: Duration = Duration::from_secs(60);
/// Each time that it comes back, it needs this many times longer, up to a day.
const RELAPSE_FACTOR: u32 = 8;
const LONGEST_QUIET: Duration = Duration::from_secs(86_400);
/// Drifts that end are published this far apart at the least.
const ENDING_PAUSE: Duration = Duration::from_secs(10);

/// A subnet's id, and a code in its [`Subnet::drift`].
pub type DriftKey = (u32, u8);

#[derive(Clone, Debug, PartialEq)]
pub struct Drift {
    /// A header field, or `option N`.
    what: String,
    /// The class rules of the request that showed it. Only a like request can show that it is over.
    /// `None` for a drift that an earlier daemon found.
    rules: Option<Bits>,
    last_seen: Instant,
    quiet: Duration,
}

/// All of it is forgotten when Kea's config changes.
#[derive(Default)]
pub struct Drifts {
    current: BTreeMap<DriftKey, Drift>,
    /// Those that have ended, with the quiet that they took.
    ended: BTreeMap<DriftKey, Duration>,
    unpublished: Option<Change>,
    next_publishing: Instant,
}

#[derive(Clone, Copy, PartialEq)]
enum Change {
    SomeEnded,
    SomeBegan,
}

impl Drifts {
    pub fn inherited(site: &impl View) -> Self {
        let stopped = site
            .subnets()
            .flat_map(|subnet| subnet.drift.iter().map(move |code| (subnet.id, code)));
        let drift = |code| Drift {
            what: match code {
                Subnet::EVERY_REPLY => "field".into(),
                _ => format!("option {code}"),
            },
            rules: None,
            last_seen: Instant::LONG_AGO,
            quiet: Duration::ZERO,
        };
        Self { current: stopped.map(|key| (key, drift(key.1))).collect(), ..Self::default() }
    }

    pub(crate) fn differed(&mut self, key: DriftKey, what: String, rules: Bits, now: Instant) {
        let drift = |quiet: Duration| {
            let quiet = quiet.clamp(FIRST_QUIET, LONGEST_QUIET);
            Drift { what, rules: Some(rules), last_seen: now, quiet }
        };
        match self.current.entry(key) {
            Entry::Occupied(mut known) => _ = known.insert(drift(known.get().quiet)),
            Entry::Vacant(place) => {
                place.insert(drift(self.ended.remove(&key).unwrap_or_default() * RELAPSE_FACTOR));
                self.unpublished = Some(Change::SomeBegan);
            }
        }
    }

    /// Takes in a reply that agreed in the options that it `involved`.
    pub(crate) fn agreed(&mut self, subnet: u32, rules: Bits, involved: Bits, now: Instant) {
        let is_over = |&(_, code): &DriftKey, drift: &mut Drift| {
            drift.rules.is_none_or(|theirs| theirs == rules)
                && involved.contains(code)
                && now >= drift.last_seen + drift.quiet
        };
        for (key, drift) in self.current.extract_if((subnet, 0)..=(subnet, u8::MAX), is_over) {
            self.ended.insert(key, drift.quiet);
            self.unpublished.get_or_insert(Change::SomeEnded);
        }
    }

    pub fn want_publishing(&self, now: Instant) -> bool {
        self.unpublished.is_some_and(|it| it == Change::SomeBegan || now >= self.next_publishing)
    }

    /// Returns whether a drift has begun since the last call.
    pub fn published(&mut self, now: Instant) -> bool {
        self.next_publishing = now + ENDING_PAUSE;
        self.unpublished.take() == Some(Change::SomeBegan)
    }

    pub fn keys(&self) -> Vec<DriftKey> {
        self.current.keys().copied().collect()
    }

    /// Each with its subnet's id.
    pub fn iter(&self) -> impl Iterator<Item = (u32, Drift)> {
        self.current.iter().map(|((subnet, _), drift)| (*subnet, drift.clone()))
    }
}

impl fmt::Display for Drift {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = &self.what;
        match self.rules {
            Some(_) => write!(f, "Kea's answer had another {what} than the kernel's would have"),
            // The maps do not tell whether an answer or a resource showed it.
            None => write!(f, "before the daemon's restart, Kea had another {what} than expected"),
        }?;
        write!(f, ", so the requests that depend on it go to Kea until the two agree")
    }
}
