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
/// Excess ACKs that come closer together are a bypass.
const BYPASS_PAUSE: Duration = Duration::from_secs(120);

/// Since when a node has missed no line of a feed, and no reading of Kea's counters.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Accounts {
    pub in_touch: Option<Instant>,
    pub watched: Option<Instant>,
}

#[derive(Default)]
pub struct Schedule {
    accounts: Accounts,
    /// When the last complete full sync began to list the leases, and how long that took.
    last: Option<(Instant, Duration)>,
    leases: u64,
    /// When Kea last had sent ACKs that the fleet has not got, and whether that keeps happening.
    /// Once may be a lost packet.
    excess_acks: Option<Instant>,
    is_bypassed: bool,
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

    pub fn set_accounts(&mut self, accounts: Accounts, now: Instant) {
        self.accounts = accounts;
        self.is_bypassed &= self.excess_acks.is_some_and(|at| now < at + BYPASS_PAUSE);
    }

    pub fn note_excess_acks(&mut self, now: Instant) {
        self.is_bypassed = self.excess_acks.replace(now).is_some_and(|at| now < at + BYPASS_PAUSE);
    }

    pub fn is_bypassed(&self) -> bool {
        self.is_bypassed
    }

    /// Whether Kea may have ACKed a request that no node has seen, since the last full sync.
    pub fn may_miss_acks(&self) -> bool {
        self.is_bypassed || self.excess_acks > self.last.map(|(began, _)| began)
    }

    /// Whether the feeds have told of every lease since the last full sync.
    pub fn has_heard_all(&self) -> bool {
        let began = self.last.map_or(Instant::LONG_AGO, |(began, _)| began);
        self.accounts.in_touch.is_some_and(|since| since <= began)
    }

    /// Until the next full sync, if the watch vouches for the maps so long.
    pub fn rare_interval(&self, timing: Timing) -> Option<Duration> {
        let (began, took) = self.last?;
        let is_accounted = self.has_heard_all() && self.accounts.watched? <= began;
        timing.rare_interval(self.leases, took).filter(|_| is_accounted && !self.may_miss_acks())
    }

    pub fn rare_due(&self, timing: Timing) -> Option<Instant> {
        Some(self.last?.0 + self.rare_interval(timing)?)
    }

    /// When a gap in the accounts that has just closed may be made up for.
    pub fn catch_up_due(&self) -> Option<Instant> {
        let ((began, took), Accounts { in_touch, watched }) = (self.last?, self.accounts);
        let excess_acks = self.excess_acks.filter(|_| !self.is_bypassed);
        (in_touch.max(watched).max(excess_acks)? > began).then_some(began + took * DUTY)
    }

    pub fn synced_all(&mut self, began: Instant, leases: u64, now: Instant) {
        (self.last, self.leases) = (Some((began, now - began)), leases);
        self.suspects.retain(|_, suspect| suspect.last_seen > began);
    }

    /// For a sync of all that was suspect when it `began`.
    pub fn synced_suspects(&mut self, subnets: &[u32], began: Instant, now: Instant) {
        self.suspects.retain(|id, it| it.last_seen > began || subnets.binary_search(id).is_err());
        self.paid_at = self.paid_at.max(began) + (now - began) * DUTY;
    }
}
