//! When Kea's config has to be read again.
//!
//! `config-get` blocks Kea for seconds at a large site, while `status-get` is cheap and shows every
//! restart and reload. So most configs, the refused ones too, are read once.

use std::time::Duration;

use crate::Instant;
use crate::kea::{Endpoint, Life};

/// A config that can change unseen is read for at most one part in this many of Kea's time, beyond
/// once in each interval.
const DUTY: u32 = 50;
const LONGEST_REST: Duration = Duration::from_secs(15 * 60);
/// How far two readings of one uptime can be apart: Kea rounds both ends.
const UPTIME_SLACK: Duration = Duration::from_secs(2);

/// The last attempt to read the config.
pub struct Reading {
    peer: Endpoint,
    /// The peer's life, and by when it had last said so.
    life: Option<(Life, Instant)>,
    standing: Standing,
    /// Why it could not be had or used.
    refusal: Option<String>,
    /// Refusals in a row.
    refusals: u32,
    /// Until when a config that only may have changed is left alone.
    rests_until: Instant,
}

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Current,
    /// It can change without a sign, or the peer gives none.
    Unsure,
    /// It was read in the second of a reload, and another in that second would look the same.
    TooEarly,
    Outdated,
}

impl Reading {
    /// For a `config-get` that is about to be sent to a peer which has just told its `life`.
    pub fn begin(last: Option<&Self>, peer: Endpoint, life: Option<Life>, now: Instant) -> Self {
        let standing = match life {
            None => Standing::Unsure,
            Some(life) if life.since_reload.is_zero() => Standing::TooEarly,
            Some(_) => Standing::Current,
        };
        let same = last.filter(|last| last.peer == peer && last.standing != Standing::Outdated);
        let (life, refusals) = (life.map(|life| (life, now)), same.map_or(0, |last| last.refusals));
        Self { peer, life, standing, refusal: None, refusals, rests_until: now }
    }

    /// `began` is the start of the sync, and `took` the time that Kea needed.
    pub fn accepted(
        &mut self,
        can_change_unseen: bool,
        began: Instant,
        took: Duration,
        interval: Duration,
    ) {
        self.doubt_if(can_change_unseen);
        (self.refusals, self.rests_until) = (0, began + (took * DUTY).min(interval));
    }

    pub fn refused(
        &mut self,
        cause: String,
        can_change_unseen: bool,
        took: Duration,
        now: Instant,
    ) {
        self.doubt_if(can_change_unseen);
        let rest = took * 2_u32.saturating_pow(self.refusals).min(DUTY);
        (self.refusal, self.refusals) = (Some(cause), self.refusals.saturating_add(1));
        self.rests_until = now + rest.min(LONGEST_REST);
    }

    fn doubt_if(&mut self, can_change_unseen: bool) {
        if can_change_unseen && self.standing == Standing::Current {
            self.standing = Standing::Unsure;
        }
    }

    /// Takes in what a peer has said since `asked`. Returns whether that is the first to show the
    /// config outdated.
    pub fn observe(&mut self, peer: &Endpoint, life: Life, asked: Instant, now: Instant) -> bool {
        let Some((before, at)) = self.life.filter(|_| *peer == self.peer) else { return false };
        self.life = Some((life, now));
        let reloaded_at = |life: Life| life.uptime.saturating_sub(life.since_reload);
        // In a container every run has the same pid.
        let restarted = life.pid != before.pid
            || life.uptime.saturating_add(UPTIME_SLACK) < before.uptime.saturating_add(asked - at);
        let changed = restarted
            || reloaded_at(life) != reloaded_at(before)
            || (self.standing == Standing::TooEarly && !life.since_reload.is_zero());
        changed && std::mem::replace(&mut self.standing, Standing::Outdated) != Standing::Outdated
    }

    /// Whether a sync from `peer` that began at `began` must read the config.
    pub fn is_due(&self, peer: &Endpoint, began: Instant) -> bool {
        match self.standing {
            _ if *peer != self.peer => true,
            Standing::Current => false,
            Standing::Unsure => began >= self.rests_until,
            Standing::TooEarly | Standing::Outdated => true,
        }
    }

    /// When a config that may have changed without a sign can be read again.
    pub fn unsure_until(&self) -> Option<Instant> {
        (self.standing == Standing::Unsure).then_some(self.rests_until)
    }

    pub fn refusal(&self) -> Option<&str> {
        self.refusal.as_deref()
    }
}
