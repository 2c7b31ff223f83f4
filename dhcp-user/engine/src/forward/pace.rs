//! Keeps a burst from overflowing Kea's socket, or the queue of its threads.
//!
//! Kea reads its socket in order, so an answer shows that all earlier requests have left it, also
//! those that Kea ignores on purpose. While too many may still be in there, misses wait here.
//! None is dropped: one that has waited long enough, or has to make room, goes on regardless.

use std::collections::VecDeque;
use std::time::Duration;

use super::{Arrived, Context, Errand, Forwarder, Protocol};
use crate::Instant;

/// Kea's default `packet-queue-size`. Its socket takes about 165 requests, and fewer while it is read.
pub const WINDOW: u64 = 64;
/// Half of what the most impatient clients wait before they ask again.
pub const LONGEST_WAIT: Duration = Duration::from_millis(500);
/// About 2,000 requests.
const MAX_BYTES: usize = 768 << 10;

#[derive(Default)]
pub struct Pace {
    queue: VecDeque<Waiting>,
    bytes: usize,
    /// How many requests had been sent with the last INFORM that asked how far Kea has read.
    asked_after: u64,
    asked_at: Instant,
}

struct Waiting {
    frame: Box<[u8]>,
    interface: u32,
    udp_is_vouched_for: bool,
    since: Instant,
}

impl Waiting {
    fn size(&self) -> usize {
        size_of::<Self>() + self.frame.len()
    }
}

impl<P: Protocol> Forwarder<P> {
    pub fn request(&mut self, arrived: Arrived<'_>, cx: &mut Context<'_, P>) {
        // If a release waited, the client's next request could overtake it through another node.
        if (self.pace.queue.is_empty() && self.may_send(cx.now)) || P::ends_a_lease(arrived.frame) {
            return P::take_request(self, arrived, cx);
        }
        let Arrived { frame, interface, udp_is_vouched_for, waited } = arrived;
        let since = cx.now - waited;
        let waiting = Waiting { frame: frame.into(), interface, udp_is_vouched_for, since };
        self.pace.bytes += waiting.size();
        self.pace.queue.push_back(waiting);
        self.send_waiting(cx);
    }

    /// A Kea that has left the INFORM unanswered may be down, and waiting would gain nothing.
    fn may_send(&self, now: Instant) -> bool {
        let Pace { asked_after, asked_at, .. } = self.pace;
        let is_silent = asked_after > self.pending.read() && now >= asked_at + LONGEST_WAIT;
        self.pending.unread() < WINDOW || is_silent
    }

    pub(super) fn has_backlog(&self) -> bool {
        !self.pace.queue.is_empty()
    }

    /// When the first of the waiting misses must go on.
    pub fn wake_at(&self) -> Instant {
        self.pace.queue.front().map_or(Instant::NEVER, |first| first.since + LONGEST_WAIT)
    }

    pub fn send_waiting(&mut self, cx: &mut Context<'_, P>) {
        while (self.may_send(cx.now) || self.pace.bytes > MAX_BYTES || cx.now >= self.wake_at())
            && let Some(first) = self.pace.queue.pop_front()
        {
            self.pace.bytes -= first.size();
            let Waiting { ref frame, interface, udp_is_vouched_for, since } = first;
            let waited = cx.now - since;
            P::take_request(self, Arrived { frame, interface, udp_is_vouched_for, waited }, cx);
        }
        if self.pace.queue.is_empty() {
            self.pace.queue.shrink_to(WINDOW as usize);
        } else if self.pace.asked_after <= self.pending.read() {
            // Kea may be ignoring all that it has, as when a pool is full. It does answer this.
            P::inform(self, false, Errand::Probe, cx);
            self.pace.asked_after = self.pending.read() + self.pending.unread();
            self.pace.asked_at = cx.now;
        }
    }
}
