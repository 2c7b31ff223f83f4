//! What this node has lately done for its clients: a ring of events, and who is getting no answer.

mod select;
mod unanswered;

use std::collections::HashMap;

use dhcp_ebpf::maps::{Answered, Ipv4, Mac};
use dhcp_ebpf::reason::Reason;
use dhcp_ebpf::wire::UNSET;

pub use select::{HostName, Selector};
use unanswered::Unanswered;
pub use unanswered::UnansweredClient;

use crate::Instant;
use crate::forward::{Dropped, Message};

/// How far back a silence looks for an answer to a repeat of its request.
const LOOK_BACK: usize = 16_384;

#[derive(Default)]
pub struct History {
    ring: Vec<Entry>,
    /// How many entries there have been. The next goes to this place, modulo the ring's length.
    count: usize,
    since: Instant,
    has_hits: bool,
    /// Hits that came faster than they were fetched from the kernel.
    lost_hits: u64,
    pub(crate) unanswered: Unanswered,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry {
    pub at: Instant,
    pub mac: Mac,
    pub address: Ipv4,
    pub relay: Ipv4,
    pub what: What,
}

const _: () = assert!(size_of::<Entry>() == 32);

/// A `kind` is a message type, or 0 for BOOTP. `seconds` is 0 in an answer without a lease.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum What {
    Hit { is_offer: bool, seconds: u32 },
    Miss { kind: u8, reason: Option<Reason>, name: HostName },
    Reply { kind: u8, seconds: u32 },
    Silence { kind: u8 },
    Dropped(Dropped),
}

/// Who has sent a request, and for what.
#[derive(Clone, Copy)]
pub(crate) struct Asking {
    mac: Mac,
    address: Ipv4,
    relay: Ipv4,
    kind: u8,
}

impl Asking {
    pub fn of(request: &Message) -> Self {
        Self {
            mac: request.header.chaddr,
            address: request.requested_address().unwrap_or(UNSET),
            relay: request.header.giaddr,
            kind: request.kind().unwrap_or(0),
        }
    }

    fn entry(self, what: What, at: Instant) -> Entry {
        Entry { at, mac: self.mac, address: self.address, relay: self.relay, what }
    }
}

impl History {
    pub(crate) fn new(capacity: usize, now: Instant) -> Self {
        let nobody = Asking { mac: [0; 6], address: UNSET, relay: UNSET, kind: 0 };
        let blank = nobody.entry(What::Silence { kind: 0 }, now);
        Self { ring: vec![blank; capacity], since: now, ..Self::default() }
    }

    /// From when on it has every event, but for [`History::lost_hits`].
    pub fn since(&self) -> Instant {
        self.since
    }

    pub fn lost_hits(&self) -> u64 {
        self.lost_hits
    }

    /// The latest first. Hits come in batches, so the order is only roughly that of time.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        let next = self.count.checked_rem(self.ring.len()).unwrap_or(0);
        let (newer, older) = self.ring.split_at(next);
        newer.iter().rev().chain(older.iter().rev()).take(self.count)
    }

    pub(crate) fn is_kept(&self) -> bool {
        !self.ring.is_empty()
    }

    pub(crate) fn has_hits(&self) -> bool {
        self.has_hits
    }

    fn push(&mut self, entry: Entry) {
        let Some(place) = self.count.checked_rem(self.ring.len()) else { return };
        let oldest = std::mem::replace(&mut self.ring[place], entry);
        (self.since, self.count) = (self.since.max(oldest.at), self.count.wrapping_add(1));
    }

    pub(crate) fn note_hits(&mut self, hits: &[Answered], lost: u64) {
        self.has_hits |= !hits.is_empty();
        self.lost_hits += lost;
        for &Answered { at_ms, address, relay, lease_time, mac, is_offer, .. } in hits {
            let at = Instant::from_millis(at_ms);
            let what = What::Hit { is_offer: is_offer != 0, seconds: lease_time };
            self.push(Entry { at, mac, address, relay, what });
            self.unanswered.forget(mac, at);
        }
    }

    pub(crate) fn note_miss(
        &mut self,
        asking: Asking,
        reason: Option<Reason>,
        request: &Message,
        now: Instant,
    ) {
        let name = HostName::in_options(request.options());
        self.push(asking.entry(What::Miss { kind: asking.kind, reason, name }, now));
    }

    pub(crate) fn note_reply(&mut self, asking: Asking, reply: &Message, now: Instant) {
        let address = Some(reply.header.yiaddr).filter(|&it| it != UNSET).unwrap_or(asking.address);
        let (kind, seconds) = (reply.kind().unwrap_or(0), reply.lease_time().unwrap_or(0));
        self.push(Asking { address, ..asking }.entry(What::Reply { kind, seconds }, now));
        self.unanswered.forget(asking.mac, now);
    }

    pub(crate) fn note_dropped(&mut self, asking: Asking, why: Dropped, now: Instant) {
        self.push(asking.entry(What::Dropped(why), now));
        self.unanswered.note(asking, Some(why), now);
    }

    /// `overdue` has each request with the time when it went to Kea.
    pub(crate) fn note_silences(&mut self, overdue: &[(Asking, Instant)], now: Instant) {
        if overdue.is_empty() {
            return;
        }
        let mut answered: HashMap<_, _> = overdue.iter().map(|(it, _)| (it.mac, None)).collect();
        for entry in self.entries().take(LOOK_BACK) {
            if matches!(entry.what, What::Hit { .. } | What::Reply { .. }) {
                answered.entry(entry.mac).and_modify(|at| *at = Some(entry.at).max(*at));
            }
        }
        for &(asking, asked) in overdue {
            self.push(asking.entry(What::Silence { kind: asking.kind }, now));
            if answered.get(&asking.mac).copied().flatten().is_none_or(|at| at <= asked) {
                self.unanswered.note(asking, None, asked);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;
    use crate::tests::at;

    fn hit(second: u64) -> Answered {
        Answered { at_ms: at(second).as_millis(), ..Answered::new_zeroed() }
    }

    #[test]
    fn a_full_ring_forgets_its_oldest_and_says_so() {
        let mut history = History::new(3, at(1));
        history.note_hits(&[hit(2), hit(3)], 0);
        assert_eq!((history.entries().count(), history.since()), (2, at(1)));

        history.note_hits(&[hit(4), hit(5), hit(6)], 0);

        assert!(history.entries().map(|entry| entry.at).eq([6, 5, 4].map(at)));
        assert_eq!(history.since(), at(3));
    }

    #[test]
    fn a_client_whose_repeat_was_answered_is_not_unanswered() {
        let mut history = History::new(8, at(1));
        let [lucky, other] = [[0; 6], [1; 6]].map(|mac| Asking::of(&Message::request(mac)));
        history.note_hits(&[hit(3)], 0);

        history.note_silences(&[(lucky, at(2)), (other, at(2))], at(5));

        assert!(history.unanswered.clients.keys().eq([&other.mac]));
    }
}
