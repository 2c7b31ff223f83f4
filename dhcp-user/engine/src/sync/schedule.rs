//! When the next sync is due, and of how much. While the feeds and the watch account for every
//! change in Kea, full syncs are rare.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Timing;
use crate::Instant;

/// Syncs that something has called for take one part in this many of a node's time.
const DUTY: u32 = 50;
/// So much of that may be spent in advance, on subnets.
const ADVANCE: Duration = Duration::from_secs(60);
/// A lost lease may be answered for this much longer, while its subnet is being read.
const GRACE: Duration = Duration::from_secs(1);

/// Since when a node has missed no line of a feed, and no reading of Kea's counters.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Accounts {
    pub in_touch: Option<Instant>,
    pub watched: Option<Instant>,
}

#[derive(Default)]
pub struct Schedule {
    pub accounts: Accounts,
    /// When the last complete full sync began, and how long it took.
    last: Option<(Instant, Duration)>,
    bypassed: Option<Instant>,
    /// By subnet id.
    suspects: BTreeMap<u32, Suspect>,
    /// When the syncs of subnets so far will have been paid for.
    paid_at: Instant,
}

#[derive(Clone, Copy)]
struct Suspect {
    /// A sync that begins later clears it.
    last_seen: Instant,
    /// Since when the maps may have a lease that Kea has lost.
    loss_since: Option<Instant>,
}

impl Schedule {
    pub fn suspect(&mut self, subnet: u32, is_loss: bool, now: Instant) {
        let suspect =
            self.suspects.entry(subnet).or_insert(Suspect { last_seen: now, loss_since: None });
        suspect.last_seen = now;
        suspect.loss_since = suspect.loss_since.or(is_loss.then_some(now));
    }

    pub fn suspects(&self) -> impl Iterator<Item = u32> {
        self.suspects.keys().copied()
    }

    /// From when on the kernel must not answer, unless a sync comes first.
    pub fn doubt_at(&self) -> Instant {
        let first = self.suspects.values().filter_map(|suspect| suspect.loss_since).min();
        first.map_or(Instant::NEVER, |since| since + GRACE)
    }

    pub fn subnets_due(&self) -> Instant {
        if self.suspects.is_empty() { Instant::NEVER } else { self.paid_at - ADVANCE }
    }

    pub fn note_bypass(&mut self, now: Instant) {
        self.bypassed = Some(now);
    }

    pub fn is_bypassed(&self) -> bool {
        self.bypassed.is_some()
    }

    /// Whether the feeds have told of every lease since the last full sync.
    pub fn has_heard_all(&self) -> bool {
        let began = self.last.map_or(Instant::LONG_AGO, |(began, _)| began);
        self.accounts.in_touch.is_some_and(|since| since <= began)
    }

    /// When the next full sync is due, if the watch vouches for the maps until then.
    pub fn rare_due(&self, timing: Timing) -> Option<Instant> {
        let (began, took) = self.last?;
        let is_accounted = self.has_heard_all() && self.accounts.watched? <= began;
        (is_accounted && !self.is_bypassed()).then_some(began + timing.rare_interval(took)?)
    }

    /// When a gap in the accounts that has just closed may be made up for.
    pub fn catch_up_due(&self) -> Option<Instant> {
        let ((began, took), Accounts { in_touch, watched }) = (self.last?, self.accounts);
        (in_touch.max(watched)? > began).then_some(began + took * DUTY)
    }

    pub fn synced_all(&mut self, began: Instant, timing: Timing, now: Instant) {
        self.last = Some((began, now - began));
        self.suspects.retain(|_, suspect| suspect.last_seen > began);
        // Half an interval without a sign of it, so that a steady trickle does not seem to end.
        self.bypassed.take_if(|at| *at + timing.interval / 2 <= began);
    }

    /// For a sync of all that was suspect when it `began`.
    pub fn synced_suspects(&mut self, subnets: &[u32], began: Instant, now: Instant) {
        self.suspects.retain(|id, it| it.last_seen > began || subnets.binary_search(id).is_err());
        self.paid_at = self.paid_at.max(began) + (now - began) * DUTY;
    }
}
