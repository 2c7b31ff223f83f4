//! Reads Kea's counters every few seconds, to learn of changes that the fleet has not caused.
//!
//! That is far cheaper than a sync, which finds nothing most of the time.

mod ledger;

use std::collections::BTreeMap;
use std::time::Duration;

use dhcp_config::site::Site;
use serde::{Deserialize, Serialize};

use crate::kea::{Command, Counters, Endpoint, Failure, Question};
use crate::siblings::{End, Ended, Line};
use crate::{Action, Instant, host};
use ledger::Ledger;

/// With more, printing the counters would keep Kea from its clients for a fifth of a second.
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
/// So many readings in a row must show ACKs that the fleet has not got.
const EXCESSES: u32 = 3;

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
    is_too_large: bool,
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
    settles_at: Instant,
    acks: Ledger,
    /// How many readings in a row have shown too many.
    excesses: u32,
    /// By subnet id.
    releases: BTreeMap<u32, Ledger>,
}

impl Watch {
    /// `sources` are the peers that the node syncs from, each with its [`Origin::id_offset`].
    ///
    /// [`Origin::id_offset`]: dhcp_config::site::Origin::id_offset
    pub fn follow<'a>(&mut self, sources: impl Iterator<Item = (&'a Endpoint, u32)>) {
        let mut before = std::mem::take(&mut self.peers);
        for (peer, id_offset) in sources {
            let known = before.iter().position(|watched| watched.peer == *peer);
            let watched = known.map_or_else(|| Watched::new(peer), |at| before.swap_remove(at));
            self.peers.push(Watched { id_offset, ..watched });
        }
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
    pub fn note(&mut self, line: &Line, site: &Site) {
        for watched in self.peers.iter_mut().filter(|watched| watched.since.is_some()) {
            match *line {
                Line::Acked(_) => watched.acks.explain(1),
                Line::OtherAcks(count) => watched.acks.explain(count.into()),
                Line::Ended(Ended { address, how: End::Released, .. }) => {
                    if let Some(link) = host::link_of(&site.tables, address) {
                        watched.releases.entry(link.subnet).or_default().explain(1);
                    }
                }
                _ => {}
            }
        }
    }

    pub fn wake_at(&self) -> Instant {
        let each = self.peers.iter().map(|watched| watched.next().min(watched.settles_at));
        each.filter(|_| !self.is_too_large).min().unwrap_or(Instant::NEVER)
    }

    pub fn poll(&mut self, site: &Site, now: Instant, actions: &mut Vec<Action>) -> Vec<Seen> {
        self.is_too_large = site.tables.subnets.len() > MAX_SUBNETS;
        let mut seen = Vec::new();
        if self.is_too_large {
            self.begin_anew();
            return seen;
        }
        for watched in &mut self.peers {
            if now >= watched.settles_at {
                watched.settle(&mut seen);
            }
            if now >= watched.next() {
                (watched.asked, watched.is_asking) = (now, true);
                watched.since.get_or_insert(now);
                let (peer, command) = (watched.peer.clone(), Command::Counters);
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
        let watched = self.peers.iter_mut().find(|it| it.peer == *peer && it.is_asking);
        let Some(watched) = watched else { return Vec::new() };
        watched.is_asking = false;
        match counters {
            Ok(counters) if watched.since.is_some() => return watched.read(counters, nodes, now),
            Ok(_) => {}
            Err(failure) => {
                watched.failures = watched.failures.saturating_add(1);
                watched.error = Some(format!("{peer}: statistic-get-all: {failure}"));
                watched.since = watched.since.filter(|_| watched.last.is_some());
            }
        }
        Vec::new()
    }

    /// Since when every change in the counters has been seen, if they are being read.
    pub fn since(&self) -> Option<Instant> {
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
            period_seconds: self.since().map(|_| self.period().as_secs()),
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
            settles_at: Instant::NEVER,
            acks: Ledger::default(),
            excesses: 0,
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

    fn read(&mut self, counters: Counters, nodes: u32, now: Instant) -> Vec<Seen> {
        let cost = (now - self.asked).min(DEAREST_COUNTER.saturating_mul(counters.printed as u32));
        // One slow answer must not slow the watch much.
        self.period = (cost * DUTY * nodes).clamp(PERIOD, self.period * 3 / 2);
        (self.failures, self.error) = (0, None);
        let mut seen = Vec::new();
        match self.last.take() {
            Some(last) if counters.acks >= last.acks => {
                let acks = counters.acks.abs_diff(last.acks);
                self.acks.read(acks);
                // In a storm some hints are always on their way.
                self.excesses = if self.acks.owed > acks / 20 { self.excesses + 1 } else { 0 };
                for (&subnet, gone) in &counters.gone {
                    let rise = gone.wrapping_sub(last.gone.get(&subnet).copied().unwrap_or(0));
                    let subnet = subnet.wrapping_add(self.id_offset);
                    let ledger = self.releases.entry(subnet).or_default();
                    if ledger.read(rise.try_into().unwrap_or(0)) || rise < 0 {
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
        seen
    }

    fn settle(&mut self, seen: &mut Vec<Seen>) {
        self.settles_at = Instant::NEVER;
        self.releases.retain(|&subnet, ledger| {
            if std::mem::take(&mut ledger.owed) > 0 {
                seen.push(Seen::Loss { subnet });
            }
            *ledger != Ledger::default()
        });
        if self.excesses >= EXCESSES {
            (self.excesses, self.acks.owed) = (0, 0);
            seen.push(Seen::ExcessAcks);
        }
        seen.push(Seen::Done(self.asked));
    }
}
