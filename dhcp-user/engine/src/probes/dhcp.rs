//! Whether Kea answers DHCP, which its control API does not tell.
//!
//! Kea drops some requests on purpose, so only probes count against it.

use std::time::Duration;

use crate::Instant;

/// A node that has had no answer for this long begins to probe.
const QUIET: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(500);
/// So many in a row are no chance loss.
const FAILED_PROBES: u32 = 6;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Dhcp {
    Answers,
    #[default]
    Unsure,
    Silent,
}

#[derive(Default)]
pub struct DhcpProbes {
    answered: Option<Instant>,
    /// How many probes have been sent since then, and when the first was.
    sent: u32,
    first_sent: Instant,
    next: Instant,
    /// The last round has ended in the verdict that Kea is silent.
    was_silent: bool,
}

impl DhcpProbes {
    pub fn heard(&mut self, now: Instant) {
        (self.answered, self.sent, self.next) = (Some(now), 0, now + QUIET);
        self.was_silent = false;
    }

    /// The probes so far say nothing, as Kea was busy on our behalf. An earlier verdict stands.
    pub fn excuse(&mut self) {
        if !self.was_silent {
            self.sent = 0;
        }
    }

    pub fn end_round(&mut self) {
        self.was_silent = self.silent_since().is_some();
    }

    pub fn hurry(&mut self, now: Instant) {
        self.next = self.next.min(now);
    }

    pub fn wake_at(&self) -> Instant {
        self.next
    }

    /// If a probe is due: how many have failed before it.
    pub fn poll(&mut self, now: Instant) -> Option<u32> {
        (now >= self.next).then_some(())?;
        let failed = self.sent;
        if failed == 0 {
            self.first_sent = now;
        }
        (self.sent, self.next) = (failed.saturating_add(1), now + RETRY);
        Some(failed)
    }

    /// An answer from before `since` does not count.
    pub fn verdict(&self, since: Instant) -> Dhcp {
        match self.silent_since() {
            Some(_) => Dhcp::Silent,
            None if self.sent <= 1 && self.answered >= Some(since) => Dhcp::Answers,
            None => Dhcp::Unsure,
        }
    }

    pub fn silent_since(&self) -> Option<Instant> {
        (self.sent > FAILED_PROBES).then_some(self.first_sent)
    }

    pub fn answered(&self) -> Option<Instant> {
        self.answered
    }
}
