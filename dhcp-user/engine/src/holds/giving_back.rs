//! Releases abandoned holds in pools that are short, which leaves them as free as with Kea alone.
//!
//! A hold is abandoned once the last lease that any node told its client has run out. Only each
//! node knows what its own kernel has granted, so all are polled. A RELEASE has no reply, and could
//! cross a client that returns just then. So for the holds that no node objects to there is a second,
//! final poll, from which on every node keeps that client's REQUESTs waiting.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use super::Holds;
use crate::leases::{Leases, Record, Store};
use crate::siblings::{Line, Poll, Siblings, Vote};
use crate::{Action, Instant, Seconds};

/// Between two searches, and between the steps of one.
const PAUSE: Duration = Duration::from_millis(500);
const SHORT_PAUSE: Duration = Duration::from_millis(100);
/// One step looks at so many records, polls for so many, and releases so many. More RELEASEs at
/// once would crowd clients out of Kea's socket.
const MAX_SEARCHED: usize = 32_768;
const MAX_POLLED: usize = 512;
const MAX_RELEASED: usize = 64;
/// Votes that take longer are void.
const POLL_TIME: Duration = Duration::from_secs(1);
/// Time for Kea to act on a RELEASE.
const RELEASE_TIME: Duration = Duration::from_millis(500);
/// From a final poll, should no word of its RELEASE follow.
const LONGEST_LOCK: Duration = Duration::from_millis(2500);
const MAX_LOCKS: usize = 16_384;
/// As Kea keeps an address through the second in which its lease ends.
const MARGIN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct GivingBack {
    /// Where the search goes on, unless it starts anew, and when.
    cursor: Option<IpAddr>,
    next: Instant,
    polls: u32,
    open: Option<Open>,
    /// The addresses that may be released any moment, and until when.
    locks: BTreeMap<IpAddr, Instant>,
}

struct Open {
    poll: Poll,
    began: Instant,
    /// The nodes that have yet to vote.
    awaited: Vec<u64>,
}

/// What the rest of the engine lends for one step.
pub struct Context<'a, S: Store> {
    pub holds: &'a Holds,
    pub siblings: &'a Siblings,
    pub leases: &'a mut Leases<S>,
    pub actions: &'a mut Vec<Action<S::Config>>,
    pub now: Instant,
}

impl GivingBack {
    pub fn wake_at(&self) -> Instant {
        self.open.as_ref().map_or(self.next, |open| open.began + POLL_TIME)
    }

    pub fn hurry(&mut self, now: Instant) {
        self.next = self.next.min(now);
    }

    /// Gives the addresses to release now. `may` says that Kea answers and the records are sound.
    pub fn poll<S: Store>(&mut self, may: bool, mut cx: Context<'_, S>) -> Vec<IpAddr> {
        let (now, may) = (cx.now, may && cx.holds.can_give_back);
        self.locks.retain(|_, until| now < *until);
        self.open.take_if(|open| !may || now >= open.began + POLL_TIME);
        if !may || cx.holds.short_pools().next().is_none() {
            (self.next, self.open) = (Instant::NEVER, None);
        } else if self.open.is_none() && (now >= self.next || self.next == Instant::NEVER) {
            let found = self.search(&cx);
            self.begin(false, found, &mut cx);
        }
        while let Some(Open { poll, .. }) = self.open.take_if(|open| open.awaited.is_empty()) {
            let mut addresses = poll.addresses;
            if poll.is_final {
                addresses.retain(|&address| cx.is_abandoned(address));
                return addresses;
            }
            addresses.retain(|&address| !self.is_locked(address, now) && cx.is_abandoned(address));
            if let Some(rest) = addresses.get(MAX_RELEASED) {
                (self.cursor, self.next) = (Some(*rest), now + SHORT_PAUSE);
            }
            addresses.truncate(MAX_RELEASED);
            self.begin(true, addresses, &mut cx);
        }
        Vec::new()
    }

    /// The next holds that seem abandoned, by the records alone.
    fn search<S: Store>(&mut self, cx: &Context<'_, S>) -> Vec<IpAddr> {
        let from = self.cursor.unwrap_or(S::FAMILY.all().0);
        let pools = cx.holds.short_pools().filter(|pool| pool.1 >= from);
        let records = pools.flat_map(|(first, last)| cx.leases.within((first.max(from), last)));
        let mut found = Vec::new();
        for (searched, (address, record)) in records.enumerate() {
            if searched == MAX_SEARCHED || found.len() == MAX_POLLED {
                (self.cursor, self.next) = (Some(address), cx.now + SHORT_PAUSE);
                return found;
            }
            if cx.seems_abandoned(record) && !self.is_locked(address, cx.now) {
                found.push(address);
            }
        }
        (self.cursor, self.next) = (None, cx.now + PAUSE);
        found
    }

    fn begin<S: Store>(
        &mut self,
        is_final: bool,
        mut addresses: Vec<IpAddr>,
        cx: &mut Context<'_, S>,
    ) {
        addresses
            .retain(|&address| cx.is_abandoned(address) && (!is_final || self.lock(address, cx)));
        if addresses.is_empty() {
            return;
        }
        self.polls = self.polls.wrapping_add(1);
        let poll = Poll { number: self.polls, is_final, addresses };
        let awaited = cx.siblings.pulses(cx.now).map(|(pulse, _)| pulse.node).collect();
        cx.actions.push(Action::Feed(Line::Poll(poll.clone())));
        self.open = Some(Open { poll, began: cx.now, awaited });
    }

    /// Answers the poll of the sibling `node`.
    pub fn vote<S: Store>(&mut self, node: u64, poll: Poll, mut cx: Context<'_, S>) {
        if poll.addresses.len() > MAX_POLLED {
            return;
        }
        let mut granted = Vec::new();
        for address in poll.addresses {
            let is_unused =
                |cx: &mut Context<'_, S>| cx.leases.last_grant(address, cx.now) <= cx.now;
            let is_refused = poll.is_final && is_unused(&mut cx) && !self.lock(address, &mut cx);
            // Once more, as the kernel may have answered until the entry was gone.
            let left = cx.leases.last_grant(address, cx.now) - cx.now;
            let left = if is_refused { LONGEST_LOCK } else { left };
            granted.extend((!left.is_zero()).then(|| (address, Seconds::rounded_up(left))));
        }
        cx.actions.push(Action::Feed(Line::Vote(Vote { node, number: poll.number, granted })));
    }

    /// Takes in a vote of the sibling `voter`, on any node's poll.
    pub fn voted<S: Store>(&mut self, voter: u64, vote: Vote, cx: Context<'_, S>) {
        for (address, left) in vote.granted {
            let expires = cx.leases.record(address).map_or(cx.now, |record| record.expires);
            cx.leases.granted(address, (cx.now + left.duration()).min(expires));
        }
        let is_ours =
            |open: &&mut Open| (vote.node, vote.number) == (cx.siblings.own_id(), open.poll.number);
        if let Some(open) = self.open.as_mut().filter(is_ours) {
            open.awaited.retain(|&node| node != voter);
        }
    }

    /// False if there is no room for it.
    fn lock<S: Store>(&mut self, address: IpAddr, cx: &mut Context<'_, S>) -> bool {
        let has_room = self.locks.len() < MAX_LOCKS;
        if has_room {
            self.locks.insert(address, cx.now + LONGEST_LOCK);
            cx.leases.doubt(address, cx.now);
        }
        has_room
    }

    pub fn is_locked(&self, address: IpAddr, now: Instant) -> bool {
        self.locks.get(&address).is_some_and(|until| now < *until)
    }

    /// Some node has sent the RELEASE.
    pub fn released(&mut self, address: IpAddr, now: Instant) {
        self.locks.entry(address).and_modify(|until| *until = now + RELEASE_TIME);
    }
}

impl<S: Store> Context<'_, S> {
    fn seems_abandoned(&self, record: &Record) -> bool {
        let forgotten = self.siblings.forgot_at() + record.ordinary.duration();
        record.ordinary > Seconds(0)
            && record.is_taken(self.now)
            && record.granted_until().max(forgotten) + MARGIN <= self.now
    }

    fn is_abandoned(&mut self, address: IpAddr) -> bool {
        self.leases.last_grant(address, self.now);
        self.leases.record(address).is_some_and(|record| self.seems_abandoned(record))
            && self.leases.store.can_release(address)
    }
}
