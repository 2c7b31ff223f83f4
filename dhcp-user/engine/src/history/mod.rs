//! What this node has lately done for its clients: a ring of events, and who is getting no answer.

mod client;
mod ring;
mod select;
mod unanswered;

use std::collections::HashMap;
use std::net::IpAddr;

use dhcp_ebpf::maps::Answered;
use dhcp_ebpf::reason::Reason;
use dhcp_ebpf::v6;

pub use client::Client;
use ring::Ring;
pub use select::{HostName, Selector};
use unanswered::Unanswered;
pub use unanswered::UnansweredClient;

use crate::forward::Dropped;
use crate::{Family, Instant};

/// How far back a silence looks for an answer to a repeat of its request.
const LOOK_BACK: usize = 16_384;

#[derive(Default)]
pub struct History {
    ring: Ring,
    since: Instant,
    has_hits: bool,
    /// Hits that came faster than they were fetched from the kernel.
    lost_hits: u64,
    pub(crate) unanswered: Unanswered,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry {
    pub at: Instant,
    pub client: Client,
    pub address: Option<IpAddr>,
    pub relay: Option<IpAddr>,
    pub what: What,
}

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
pub struct Asking {
    pub client: Client,
    pub address: Option<IpAddr>,
    pub relay: Option<IpAddr>,
    pub kind: u8,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Seeks,
    Requests,
    /// Its client does not wait for an answer.
    Ends,
    Other,
}

/// All zeros is none.
pub(crate) fn if_set(address: impl Into<IpAddr>) -> Option<IpAddr> {
    Some(address.into()).filter(|address| !address.is_unspecified())
}

impl From<&Answered> for Entry {
    fn from(hit: &Answered) -> Self {
        Self {
            at: Instant::from_millis(hit.at_ms),
            client: Client::Mac(hit.mac),
            address: if_set(hit.address),
            relay: if_set(hit.relay),
            what: What::Hit { is_offer: hit.is_offer != 0, seconds: hit.lease_time },
        }
    }
}

impl From<&v6::maps::Answered> for Entry {
    fn from(hit: &v6::maps::Answered) -> Self {
        Self {
            at: Instant::from_millis(hit.at_ms),
            client: Client::of_duid(hit.client.as_slice()),
            address: if_set(hit.address),
            relay: if_set(hit.relay),
            what: What::Hit { is_offer: hit.is_offer != 0, seconds: hit.lease_time },
        }
    }
}

impl Asking {
    fn entry(self, what: What, at: Instant) -> Entry {
        Entry { at, client: self.client, address: self.address, relay: self.relay, what }
    }
}

impl History {
    pub(crate) fn new(family: Family, capacity: usize, now: Instant) -> Self {
        Self { ring: Ring::new(family, capacity, now), since: now, ..Self::default() }
    }

    /// From when on it has every event, but for [`History::lost_hits`].
    pub fn since(&self) -> Instant {
        self.since
    }

    pub fn lost_hits(&self) -> u64 {
        self.lost_hits
    }

    /// The latest first. Hits come in batches, so the order is only roughly that of time.
    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        self.ring.entries()
    }

    pub(crate) fn is_kept(&self) -> bool {
        self.ring.capacity() > 0
    }

    pub(crate) fn has_hits(&self) -> bool {
        self.has_hits
    }

    fn push(&mut self, entry: Entry) {
        self.since = self.since.max(self.ring.push(entry).unwrap_or_default());
    }

    pub(crate) fn note_hits(&mut self, hits: &[Entry], lost: u64) {
        self.has_hits |= !hits.is_empty();
        self.lost_hits += lost;
        for &hit in hits {
            self.push(hit);
            self.unanswered.forget(hit.client, hit.at);
        }
    }

    pub(crate) fn note_miss(
        &mut self,
        asking: Asking,
        reason: Option<Reason>,
        name: HostName,
        now: Instant,
    ) {
        self.push(asking.entry(What::Miss { kind: asking.kind, reason, name }, now));
    }

    /// Kea has answered with a message of this `kind`, and perhaps a lease.
    pub(crate) fn note_reply(
        &mut self,
        asking: Asking,
        kind: u8,
        (address, seconds): (Option<IpAddr>, u32),
        now: Instant,
    ) {
        let address = address.or(asking.address);
        self.push(Asking { address, ..asking }.entry(What::Reply { kind, seconds }, now));
        self.unanswered.forget(asking.client, now);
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
        let mut answered: HashMap<_, _> = overdue.iter().map(|(it, _)| (it.client, None)).collect();
        for entry in self.entries().take(LOOK_BACK) {
            if matches!(entry.what, What::Hit { .. } | What::Reply { .. }) {
                answered.entry(entry.client).and_modify(|at| *at = Some(entry.at).max(*at));
            }
        }
        for &(asking, asked) in overdue {
            self.push(asking.entry(What::Silence { kind: asking.kind }, now));
            if answered.get(&asking.client).copied().flatten().is_none_or(|at| at <= asked) {
                self.unanswered.note(asking, None, asked);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;
    use crate::forward::Message;
    use crate::tests::at;

    fn hit(second: u64) -> Entry {
        Entry::from(&Answered { at_ms: at(second).as_millis(), ..Answered::new_zeroed() })
    }

    #[test]
    fn a_full_ring_forgets_its_oldest_and_says_so() {
        let mut history = History::new(Family::V4, 3, at(1));
        history.note_hits(&[hit(2), hit(3)], 0);
        assert_eq!((history.entries().count(), history.since()), (2, at(1)));

        history.note_hits(&[hit(4), hit(5), hit(6)], 0);

        assert!(history.entries().map(|entry| entry.at).eq([6, 5, 4].map(at)));
        assert_eq!(history.since(), at(3));
    }

    #[test]
    fn a_client_whose_repeat_was_answered_is_not_unanswered() {
        let mut history = History::new(Family::V4, 8, at(1));
        let [lucky, other] = [[0; 6], [1; 6]].map(|mac| Asking::of(&Message::request(mac)));
        history.note_hits(&[hit(3)], 0);

        history.note_silences(&[(lucky, at(2)), (other, at(2))], at(5));

        assert!(history.unanswered.clients.keys().eq([&other.client]));
    }
}
