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
    life: Option<Told>,
    standing: Standing,
    /// Why it could not be had or used.
    refusal: Option<String>,
    /// Refusals in a row.
    refusals: u32,
    /// Until when a config that only may have changed is left alone.
    rests_until: Instant,
    /// When such a config is read even if no full sync is due.
    check_at: Instant,
}

/// What a peer has said of its life, at some moment between two others.
#[derive(Clone, Copy)]
pub struct Told {
    pub life: Life,
    pub asked: Instant,
    pub heard: Instant,
}

/// What a peer's status shows of the config that was read.
#[derive(Clone, Copy, PartialEq)]
pub enum News {
    None,
    MayHaveChanged,
    /// The peer has restarted, or has reloaded.
    Changed,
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
    pub fn begin(last: Option<&Self>, peer: Endpoint, life: Option<Told>, now: Instant) -> Self {
        let standing = match life {
            None => Standing::Unsure,
            Some(told) if told.life.since_reload.is_zero() => Standing::TooEarly,
            Some(_) => Standing::Current,
        };
        let same = last.filter(|last| last.peer == peer && last.standing != Standing::Outdated);
        let refusals = same.map_or(0, |last| last.refusals);
        Self {
            peer,
            life,
            standing,
            refusal: None,
            refusals,
            rests_until: now,
            check_at: Instant::NEVER,
        }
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
        self.check_at = began + (took * DUTY).max(interval);
    }

    pub fn refused(
        &mut self,
        cause: String,
        can_change_unseen: bool,
        took: Duration,
        now: Instant,
    ) {
        self.doubt_if(can_change_unseen);
        // The first may be a lost packet.
        let rest = took * (2_u32.saturating_pow(self.refusals) - 1).min(DUTY);
        (self.refusal, self.refusals) = (Some(cause), self.refusals.saturating_add(1));
        self.rests_until = now + rest.min(LONGEST_REST);
    }

    pub fn read_again(&mut self) {
        self.doubt_if(true);
        self.rests_until = Instant::LONG_AGO;
    }

    pub fn doubt_if(&mut self, can_change_unseen: bool) {
        if can_change_unseen && self.standing == Standing::Current {
            self.standing = Standing::Unsure;
        }
    }

    pub fn observe(&mut self, peer: &Endpoint, told: Told) -> News {
        let before = self.life.filter(|before| *peer == self.peer && before.asked <= told.asked);
        let Some(before) = before else { return News::None };
        self.life = Some(told);
        let reloaded_at = |Told { life, .. }| life.uptime.saturating_sub(life.since_reload);
        // In a container every run has the same pid. And behind one address, a run that began
        // earlier can take over.
        let changed = told.life.pid != before.life.pid
            || told.began_after(before)
            || before.began_after(told)
            || reloaded_at(told) != reloaded_at(before);
        let news = match self.standing {
            _ if changed => News::Changed,
            Standing::TooEarly if !told.life.since_reload.is_zero() => News::MayHaveChanged,
            _ => return News::None,
        };
        self.standing = Standing::Outdated;
        news
    }

    /// When the peer was last asked for a status that would have shown a change.
    pub fn observed(&self) -> Option<Instant> {
        self.life.map(|told| told.asked)
    }

    pub fn is_outdated(&self) -> bool {
        self.standing == Standing::Outdated
    }

    pub fn peer(&self) -> &Endpoint {
        &self.peer
    }

    /// Whether a sync that began at `began` must read the config.
    pub fn is_due(&self, is_full: bool, began: Instant) -> bool {
        match self.standing {
            Standing::Current => false,
            Standing::Unsure if is_full => began >= self.rests_until,
            Standing::Unsure => began >= self.check_at,
            Standing::TooEarly | Standing::Outdated => true,
        }
    }

    /// When to look whether the config has changed without a sign.
    pub fn check_at(&self) -> Instant {
        if self.standing == Standing::Unsure { self.check_at } else { Instant::NEVER }
    }

    pub fn refusal(&self) -> Option<&str> {
        self.refusal.as_deref()
    }
}

impl Told {
    /// Whether this run of Kea is certain to have started later than the other.
    fn began_after(self, other: Self) -> bool {
        // The uptimes have changed sides, as a start may lie before this node's boot.
        self.asked + other.life.uptime > other.heard + self.life.uptime + UPTIME_SLACK
    }
}
