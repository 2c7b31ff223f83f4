//! Asks every two seconds whether Kea is there, and picks the peer to sync from.
//!
//! A round asks each peer's control API for its status. If none says that it serves, an INFORM
//! follows, and the round listens for any DHCP answer until its time is up.

mod health;

use std::time::Duration;

use dhcp_ebpf::maps::Control;
use serde::{Deserialize, Serialize};
use tracing::{info, warn};

pub use health::KeaState;
use health::{Found, Health};

use crate::kea::{Asker, Command, Endpoint, Failure, PeerStatus, Peers, Question};
use crate::{Action, Instant};

const ROUND: Duration = Duration::from_secs(2);
const HURRIED_ROUND: Duration = Duration::from_millis(100);
const API_TIMEOUT: Duration = Duration::from_millis(1500);

#[derive(Default)]
pub struct Probes {
    peers: Option<Peers>,
    /// They have changed since this round began, so the next should not wait.
    peers_are_new: bool,
    is_hurried: bool,
    stage: Stage,
    /// Counted from 1.
    round: usize,
    began: Instant,
    /// The peers of this round, and their answers so far.
    asked: Vec<(Endpoint, Option<Result<PeerStatus, Failure>>)>,
    heard_dhcp: bool,
    health: Health,
    source: Option<Endpoint>,
    /// When the first of the rounds began that `source` has let time out.
    source_silent_since: Option<Instant>,
    /// A `config-get` may account for that.
    source_is_busy: bool,
    reports: Vec<PeerReport>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Resting,
    Asking,
    Listening,
}

/// What the rest of the engine must act on.
pub enum Probed {
    /// So an INFORM is due.
    NoneServes { round: usize },
    /// `frozen` is as in [`Health::judge`].
    Verdict { frozen: Duration },
}

/// A peer as of the last verdict. `status --json` shows these fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PeerReport {
    pub api: String,
    pub serving: bool,
    pub ha_state: Option<String>,
    pub error: Option<String>,
}

impl Probes {
    pub fn set_peers(&mut self, peers: Peers) {
        (self.peers, self.peers_are_new) = (Some(peers), true);
    }

    pub fn heard_dhcp(&mut self) {
        self.heard_dhcp = true;
    }

    pub fn answered(&mut self, peer: usize, status: Result<PeerStatus, Failure>) {
        if let Some((_, answer)) = self.asked.get_mut(peer) {
            *answer = Some(status);
        }
    }

    /// While something waits for a verdict, a round follows soon on one that has found Kea serving.
    pub fn hurry(&mut self, is_hurried: bool) {
        self.is_hurried = is_hurried;
    }

    pub fn wake_at(&self) -> Instant {
        let serves = || self.find(|status| status.serves).is_some();
        match self.stage {
            _ if self.peers.is_none() => Instant::NEVER,
            Stage::Asking => Instant::NEVER,
            Stage::Resting if self.is_hurried && serves() => self.began + HURRIED_ROUND,
            Stage::Resting | Stage::Listening => self.began + ROUND,
        }
    }

    /// To be called until it gives `None`. `patience` is how long a `config-get` of ours, or of
    /// another node's, may keep the source from answering anything.
    pub fn poll(
        &mut self,
        patience: Duration,
        now: Instant,
        actions: &mut Vec<Action>,
    ) -> Option<Probed> {
        let is_up = now >= self.wake_at();
        if self.stage == Stage::Resting && (is_up || self.peers_are_new) {
            self.begin_round(now, actions);
        }
        match self.stage {
            Stage::Asking if self.asked.iter().all(|(_, answer)| answer.is_some()) => {
                self.source_is_busy = self.excuses_source(patience, now);
                if self.find(|status| status.serves).is_some() {
                    // That needs no INFORM, which Kea would log.
                    Some(self.conclude(now))
                } else if self.source_is_busy {
                    // Our own load must never be taken for an outage, so this round says nothing.
                    self.stage = Stage::Resting;
                    None
                } else {
                    self.stage = Stage::Listening;
                    Some(Probed::NoneServes { round: self.round - 1 })
                }
            }
            Stage::Listening if is_up => Some(self.conclude(now)),
            _ => None,
        }
    }

    fn begin_round(&mut self, now: Instant, actions: &mut Vec<Action>) {
        (self.stage, self.round, self.began) = (Stage::Asking, self.round + 1, now);
        (self.heard_dhcp, self.peers_are_new) = (false, false);
        self.asked.clear();
        for (place, peer) in self.peers.iter().flat_map(|peers| &peers.apis).enumerate() {
            self.asked.push((peer.clone(), None));
            let command = Command::Status(Asker::Probe(place));
            let question =
                Question { peer: peer.clone(), command, asked: now, timeout: API_TIMEOUT };
            actions.push(Action::Ask(question));
        }
    }

    fn excuses_source(&mut self, patience: Duration, now: Instant) -> bool {
        let is_silent = matches!(self.answer_of_source(), Some(Err(Failure::Silence(_))));
        let since = self.source_silent_since.unwrap_or(self.began);
        self.source_silent_since = is_silent.then_some(since);
        is_silent && now - since < patience
    }

    fn conclude(&mut self, now: Instant) -> Probed {
        let statuses =
            || self.asked.iter().filter_map(|(_, answer)| answer.as_ref()?.as_ref().ok());
        let (serving, with_leases) =
            (self.find(|status| status.serves), self.find(PeerStatus::has_leases));
        let found = Found {
            any_answers: statuses().any(|status| !status.is_backup()),
            any_serves: serving.is_some(),
            any_has_leases: with_leases.is_some(),
            partner_served: statuses().filter_map(|status| status.partner_served).min(),
            // A backup's pod is ready in any outage of the others.
            reported_ready: self.peers.as_ref().is_some_and(|peers| peers.reported_ready)
                && !statuses().any(PeerStatus::is_backup),
            heard_dhcp: self.heard_dhcp,
        };
        if !self.source_is_busy {
            self.source = serving.or_else(|| self.lapsed_source()).or(with_leases).cloned();
        }
        self.reports = self.asked.iter().filter_map(PeerReport::of).collect();
        self.stage = Stage::Resting;

        let before = self.health.state;
        let frozen = self.health.judge(found, now);
        match self.health.state {
            state if state == before => {}
            state @ KeaState::Normal => info!("{}", state.meaning()),
            state => warn!("{}", state.meaning()),
        }
        Probed::Verdict { frozen }
    }

    /// The source, if it has missed just this round. One slow answer should not fail a sync, which
    /// stops the holds. A sync checks its peer anyway.
    fn lapsed_source(&self) -> Option<&Endpoint> {
        let source =
            self.source.as_ref().filter(|_| matches!(self.answer_of_source(), Some(Err(_))))?;
        let name = source.to_string();
        self.reports.iter().any(|peer| peer.api == name && peer.error.is_none()).then_some(source)
    }

    fn find(&self, wanted: fn(&PeerStatus) -> bool) -> Option<&Endpoint> {
        let found = self
            .asked
            .iter()
            .find(|(_, answer)| matches!(answer, Some(Ok(status)) if wanted(status)));
        found.map(|(peer, _)| peer)
    }

    fn answer_of_source(&self) -> Option<&Result<PeerStatus, Failure>> {
        self.asked.iter().find(|(peer, _)| Some(peer) == self.source.as_ref())?.1.as_ref()
    }

    /// The peer to sync from, and what it has said in this round.
    pub fn source(&self) -> Option<(&Endpoint, Option<&PeerStatus>)> {
        let status = self.answer_of_source().and_then(|answer| answer.as_ref().ok());
        self.source.as_ref().map(|source| (source, status))
    }

    /// When this round's questions were sent.
    pub fn began(&self) -> Instant {
        self.began
    }

    pub fn why_no_source(&self) -> String {
        let cause = |peer: &PeerReport| {
            format!("{}: {}", peer.api, peer.error.as_deref().unwrap_or("not serving"))
        };
        match Vec::from_iter(self.reports.iter().map(cause)).join("; ") {
            causes if causes.is_empty() => {
                "no Kea peer is known; check --kea or --kea-service".into()
            }
            causes => causes,
        }
    }

    pub fn state(&self) -> KeaState {
        self.health.state
    }

    pub fn reports(&self) -> &[PeerReport] {
        &self.reports
    }

    /// Until the first verdict, the kernel goes on as the last daemon left it.
    pub fn fill(&self, control: &mut Control) {
        if self.state() != KeaState::Starting {
            control.ride_out = (self.state() == KeaState::RideOut).into();
            control.failover = (self.state() == KeaState::Failover).into();
        }
    }
}

impl PeerReport {
    fn of((api, answer): &(Endpoint, Option<Result<PeerStatus, Failure>>)) -> Option<Self> {
        let answer = answer.as_ref()?.as_ref();
        Some(Self {
            api: api.to_string(),
            serving: answer.is_ok_and(|status| status.serves),
            ha_state: answer.ok().and_then(|status| status.ha_state.clone()),
            error: answer.err().map(Failure::to_string),
        })
    }
}
