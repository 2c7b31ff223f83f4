//! Reads Kea's counters every few seconds, to learn of changes that the fleet has not caused.
//!
//! That is far cheaper than a sync, which finds nothing most of the time.

mod ledger;

use std::collections::BTreeMap;
use std::time::Duration;

use dhcp_config::site::Origin;
use serde::{Deserialize, Serialize};

use crate::config::View;
use crate::kea::{Command, Counters, Endpoint, Failure, Question};
use crate::siblings::{End, Ended, Line};
use crate::{Action, Instant};
use ledger::{Acks, Ledger};

/// With more, printing the counters would keep Kea from its clients for a fifth of a second.
/// Only its ACKs are counted then.
const MAX_SUBNETS: usize = 1024;
const PERIOD: Duration = Duration::from_secs(3);
const TIMEOUT: Duration = Duration::from_secs(5);
/// All nodes together take at most one part in this many of Kea's time.
const DUTY: u32 = 50;
/// More than a counter costs, even through the control agent. Any longer wait is not Kea's work.
const DEAREST_COUNTER: Duration = Duration::from_micros(150);
/// How long a sibling's hint may trail the counter that it explains.
const HINT_LAG: Duration = Duration::from_millis(300);
/// After so many failures in a row the watch counts as broken, and tries only now and then.
const FAILURES: u32 = 3;
const BROKEN_PERIOD: Duration = Duration::from_secs(30);

/// What the rest of the engine must act on.
pub enum Seen {
    /// Kea may have lost a lease that the maps still have.
    Loss { subnet: u32 },
    /// Kea has a lease that the node does not expect.
    Gain { subnet: u32 },
    /// Kea has sent more ACKs than the fleet has got.
    ExcessAcks,
    /// All has been reported that a reading from this time shows.
    Done(Instant),
}

/// `status --json` shows these fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WatchReport {
    /// Between two readings of Kea's counters. `None` while there are none.
    pub period_seconds: Option<u64>,
    /// Why there are none.
    pub error: Option<String>,
}

#[derive(Default)]
pub struct Watch {
    peers: Vec<Watched>,
    /// Until one has been read, it may have any number of subnets.
    has_config: bool,
    is_too_large: bool,
    /// The peers copy each other's new leases, which looks like `lease4-add`, and can hide a deletion.
    are_replicas: bool,
    /// Only while the node is in touch, and since when.
    acks: Option<(Instant, Acks)>,
}

struct Watched {
    peer: Endpoint,
    id_offset: u32,
    asked: Instant,
    is_asking: bool,
    period: Duration,
    /// In a row, and the last one's cause.
    failures: u32,
    error: Option<String>,
    /// Since when the readings follow on each other. The first may be on its way.
    since: Option<Instant>,
    last: Option<Counters>,
    /// When that was asked for.
    last_read: Instant,
    settles_at: Instant,
    /// By subnet id.
    releases: BTreeMap<u32, Ledger>,
}

impl Watch {
    /// `sources` are the peers that the node syncs from, each with its [`Origin::id_offset`].
    pub fn follow<'a>(&mut self, sources: impl Iterator<Item = (&'a Endpoint, u32)>, has_ha: bool) {
        let mut before = std::mem::take(&mut self.peers);
        for (peer, id_offset) in sources {
            let known = before.iter().position(|watched| watched.peer == *peer);
            let watched = known.map_or_else(|| Watched::new(peer), |at| before.swap_remove(at));
            self.peers.push(Watched { id_offset, ..watched });
        }
        self.are_replicas = has_ha && self.peers.len() > 1;
    }

    /// Kea resets its counters at a start, and with a new config.
    pub fn begin_anew(&mut self) {
        for watched in &mut self.peers {
            *watched = Watched {
                is_asking: watched.is_asking,
                id_offset: watched.id_offset,
                ..Watched::new(&watched.peer)
            };
        }
    }

    /// Takes in a line of any node's feed, this one's too.
    pub fn note(&mut self, line: &Line, site: &impl View, origins: &[(Endpoint, Origin)]) {
        match (line, &mut self.acks) {
            (Line::Acked(ack), Some((_, acks))) if !ack.shares_reply => acks.ledger.explain(1),
            (&Line::OtherAcks(count), Some((_, acks))) => acks.ledger.explain(count.into()),
            (&Line::Ended(Ended { address, how: End::Released, .. }), _) if !self.is_too_large => {
                let Some(subnet) = site.subnet_id_at(address) else { return };
                // A release that cannot show would be taken for the cause of the next deletion.
                let hides = |peer: &Endpoint| {
                    origins.iter().any(|(known, origin)| known == peer && origin.hides_releases)
                };
                let shows =
                    |watched: &&mut Watched| watched.since.is_some() && !hides(&watched.peer);
                for watched in self.peers.iter_mut().filter(shows) {
                    watched.releases.entry(subnet).or_default().explain(1);
                }
            }
            _ => {}
        }
    }

    pub fn wake_at(&self) -> Instant {
        let each = self.peers.iter().map(|watched| watched.next().min(watched.settles_at));
        each.min().filter(|_| self.has_config).unwrap_or(Instant::NEVER)
    }

    pub fn poll<C>(
        &mut self,
        site: &impl View,
        in_touch_since: Option<Instant>,
        now: Instant,
        actions: &mut Vec<Action<C>>,
    ) -> Vec<Seen> {
        let is_too_large = site.subnet_count() > MAX_SUBNETS;
        self.has_config = site.subnet_count() > 0;
        if !self.has_config {
            return Vec::new();
        }
        if std::mem::replace(&mut self.is_too_large, is_too_large) != is_too_large {
            self.begin_anew();
        }
        if self.acks.as_ref().map(|(since, _)| *since) != in_touch_since {
            self.acks = in_touch_since.map(|since| (since, Acks::default()));
        }
        let mut seen = Vec::new();
        for watched in &mut self.peers {
            if now >= watched.settles_at {
                watched.settle(&mut seen);
            }
            if now >= watched.next() {
                (watched.asked, watched.is_asking) = (now, true);
                watched.since.get_or_insert(now);
                let command = Command::Counters { only_acks: is_too_large };
                let peer = watched.peer.clone();
                actions.push(Action::Ask(Question { peer, command, asked: now, timeout: TIMEOUT }));
            }
        }
        seen
    }

    /// `nodes` is how many watch this Kea.
    pub fn answered(
        &mut self,
        peer: &Endpoint,
        counters: Result<Counters, Failure>,
        nodes: u32,
        now: Instant,
    ) -> Vec<Seen> {
        let place = self.peers.iter().position(|it| it.peer == *peer && it.is_asking);
        let Some(place) = place else { return Vec::new() };
        let (watched, mut seen) = (&mut self.peers[place], Vec::new());
        watched.is_asking = false;
        match counters {
            Ok(counters) if watched.since.is_some() => {
                let last_read = std::mem::replace(&mut watched.last_read, watched.asked);
                let rise = watched.read(counters, nodes, now, &mut seen);
                seen.retain(|_| !self.are_replicas);
                if let Some((_, acks)) = self.acks.as_mut().filter(|(since, _)| *since <= last_read)
                {
                    acks.read(rise);
                    seen.extend((place == 0 && acks.turn()).then_some(Seen::ExcessAcks));
                }
            }
            Ok(_) => {}
            Err(failure) => {
                watched.failures = watched.failures.saturating_add(1);
                watched.error = Some(format!("{peer}: statistic-get-all: {failure}"));
                watched.since = watched.since.filter(|_| watched.last.is_some());
            }
        }
        seen
    }

    /// Since when every lease that Kea has lost has shown, if that can be said.
    pub fn since(&self) -> Option<Instant> {
        self.reads_since().filter(|_| !self.is_too_large && !self.are_replicas)
    }

    /// Whether DHCP that bypasses the nodes would show.
    pub fn counts_acks(&self) -> bool {
        self.reads_since().is_some()
    }

    pub fn is_broken(&self) -> bool {
        self.peers.iter().any(|watched| watched.failures >= FAILURES)
    }

    fn reads_since(&self) -> Option<Instant> {
        let works = |it: &Watched| it.last.is_some() && it.failures < FAILURES;
        let each = self.peers.iter().map(|watched| watched.since.filter(|_| works(watched)));
        each.reduce(|one, other| Some(one?.max(other?)))?
    }

    pub fn period(&self) -> Duration {
        self.peers.iter().map(|watched| watched.period).max().unwrap_or(PERIOD)
    }

    pub fn report(&self) -> WatchReport {
        let broken = self.peers.iter().find(|watched| watched.failures >= FAILURES);
        let too_large = || format!("Kea has more than {MAX_SUBNETS} subnets");
        WatchReport {
            period_seconds: (self.counts_acks() && !self.is_too_large)
                .then(|| self.period().as_secs()),
            error: self.is_too_large.then(too_large).or_else(|| broken?.error.clone()),
        }
    }
}

impl Watched {
    fn new(peer: &Endpoint) -> Self {
        Self {
            peer: peer.clone(),
            id_offset: 0,
            asked: Instant::LONG_AGO,
            is_asking: false,
            period: PERIOD,
            failures: 0,
            error: None,
            since: None,
            last: None,
            last_read: Instant::LONG_AGO,
            settles_at: Instant::NEVER,
            releases: BTreeMap::new(),
        }
    }

    fn next(&self) -> Instant {
        match self.failures {
            _ if self.is_asking || self.settles_at != Instant::NEVER => Instant::NEVER,
            0 if self.since.is_none() => Instant::LONG_AGO,
            ..FAILURES => self.asked + self.period,
            _ => self.asked + self.period.max(BROKEN_PERIOD),
        }
    }

    /// Returns how many ACKs Kea has sent since the last reading. It can only have `seen` gains.
    fn read(&mut self, counters: Counters, nodes: u32, now: Instant, seen: &mut Vec<Seen>) -> u64 {
        let cost = (now - self.asked).min(DEAREST_COUNTER.saturating_mul(counters.printed as u32));
        // One slow answer must not slow the watch much.
        self.period = (cost * DUTY * nodes).clamp(PERIOD, self.period * 3 / 2);
        (self.failures, self.error) = (0, None);
        let mut acks = 0;
        match self.last.take() {
            Some(last) if counters.acks >= last.acks => {
                acks = counters.acks.abs_diff(last.acks);
                for (&subnet, gone) in &counters.gone {
                    let rise = gone.wrapping_sub(last.gone.get(&subnet).copied().unwrap_or(0));
                    let subnet = subnet.wrapping_add(self.id_offset);
                    let ledger = self.releases.entry(subnet).or_default();
                    ledger.read(rise.try_into().unwrap_or(0));
                    if ledger.turn() || rise < 0 {
                        seen.push(Seen::Gain { subnet });
                    }
                }
                self.settles_at = now + HINT_LAG;
            }
            // Somebody has reset them.
            Some(_) => self.since = Some(self.asked),
            None => {}
        }
        self.last = Some(counters);
        acks
    }

    fn settle(&mut self, seen: &mut Vec<Seen>) {
        self.settles_at = Instant::NEVER;
        self.releases.retain(|&subnet, ledger| {
            if std::mem::take(&mut ledger.owed) > 0 {
                seen.push(Seen::Loss { subnet });
            }
            *ledger != Ledger::default()
        });
        seen.push(Seen::Done(self.asked));
    }
}
