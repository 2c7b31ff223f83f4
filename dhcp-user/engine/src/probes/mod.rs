//! Asks every two seconds whether Kea is there, and picks the peers to sync from.
//!
//! A round asks each peer's control API for its status, and ends in a verdict on that and on the
//! INFORMs of `dhcp.rs`.

mod dhcp;
mod health;

use std::time::Duration;

use dhcp_ebpf::maps::Control;
use serde::{Deserialize, Serialize};
use tracing::{info, warn};

use dhcp::{Dhcp, DhcpProbes};
pub use health::KeaState;
use health::{Found, Health};

use crate::kea::{Asker, Command, Endpoint, Failure, PeerStatus, Peers, Question};
use crate::{Action, Family, Instant};

const ROUND: Duration = Duration::from_secs(2);
const HURRIED_ROUND: Duration = Duration::from_millis(100);
const API_TIMEOUT: Duration = Duration::from_millis(1500);

#[derive(Default)]
pub struct Probes {
    peers: Option<Peers>,
    /// Something has changed since this round began, so the next follows at once.
    should_not_wait: bool,
    is_hurried: bool,
    is_asking: bool,
    began: Instant,
    /// The peers of this round, and their answers so far.
    asked: Vec<(Endpoint, Option<Result<PeerStatus, Failure>>)>,
    dhcp: DhcpProbes,
    /// The end of the first of the rounds in which no peer has said that it serves.
    none_serves_since: Option<Instant>,
    /// Kubernetes or a standby says that a peer serves.
    is_reported_up: bool,
    health: Health,
    sources: Vec<Endpoint>,
    /// Some peer has said that it is one of an HA pair.
    has_ha: bool,
    /// When the first of the rounds began that a source has let time out.
    source_silent_since: Option<Instant>,
    /// A `config-get` may account for that.
    source_is_busy: bool,
    reports: Vec<PeerReport>,
}

/// What the rest of the engine must act on.
pub enum Probed {
    /// So many have failed in a row.
    InformIsDue { failed: u32 },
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
        (self.peers, self.should_not_wait) = (Some(peers), true);
    }

    pub fn heard_dhcp(&mut self, now: Instant) {
        self.dhcp.heard(now);
        // An outage ends at once, and so does the doubt of a start.
        self.should_not_wait |= !matches!(self.state(), KeaState::Normal | KeaState::ApiDown);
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
        if self.peers.is_none() {
            Instant::NEVER
        } else {
            self.next_round().min(self.dhcp.wake_at())
        }
    }

    fn next_round(&self) -> Instant {
        let serves = || self.find(|status| status.serves).is_some();
        match () {
            () if self.is_asking => Instant::NEVER,
            () if self.should_not_wait => self.began,
            () if self.is_hurried && serves() => self.began + HURRIED_ROUND,
            () => self.began + ROUND,
        }
    }

    /// To be called until it gives `None`. `patience` is how long a `config-get` of ours, or of
    /// another node's, may keep the source from answering anything.
    pub fn poll<C>(
        &mut self,
        patience: Duration,
        is_cut_off: bool,
        now: Instant,
        actions: &mut Vec<Action<C>>,
    ) -> Option<Probed> {
        self.peers.as_ref()?;
        if let Some(failed) = self.dhcp.poll(now) {
            return Some(Probed::InformIsDue { failed });
        }
        if now >= self.next_round() {
            self.begin_round(now, actions);
        }
        if !self.is_asking || self.asked.iter().any(|(_, answer)| answer.is_none()) {
            return None;
        }
        self.is_asking = false;
        self.source_is_busy = self.excuses_source(patience, now);
        if self.source_is_busy && self.find(|status| status.serves).is_none() {
            // Our own load must never be taken for an outage, so this round says nothing.
            self.dhcp.excuse();
            return None;
        }
        self.dhcp.end_round();
        Some(self.conclude(is_cut_off, now))
    }

    fn begin_round<C>(&mut self, now: Instant, actions: &mut Vec<Action<C>>) {
        (self.is_asking, self.should_not_wait, self.began) = (true, false, now);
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
        let is_silent = |peer| matches!(self.answer_of(peer), Some(Err(Failure::Silence(_))));
        let is_silent = self.sources.iter().any(is_silent);
        let since = self.source_silent_since.unwrap_or(self.began);
        self.source_silent_since = is_silent.then_some(since);
        is_silent && now - since < patience
    }

    fn conclude(&mut self, is_cut_off: bool, now: Instant) -> Probed {
        if self.find(|status| status.serves).is_some() {
            self.none_serves_since = None;
        } else if self.none_serves_since.is_none() {
            self.none_serves_since = Some(now);
            self.dhcp.hurry(now);
        }
        let statuses =
            || self.asked.iter().filter_map(|(_, answer)| answer.as_ref()?.as_ref().ok());
        let (serving, with_leases) =
            (self.find(|status| status.serves), self.find(PeerStatus::has_leases));
        let found = Found {
            any_answers: statuses().any(|status| !status.is_backup()),
            any_serves: serving.is_some(),
            any_has_leases: with_leases.is_some(),
            partner_served: statuses().filter_map(|status| status.partner_served).min(),
            dhcp: self.dhcp.verdict(self.none_serves_since.unwrap_or_default()),
            is_cut_off,
        };
        // A backup's pod is ready in any outage of the others, and so is a standby's.
        let is_reported_up = self.peers.as_ref().is_some_and(|peers| peers.reported_ready)
            && statuses().all(|status| status.serves);
        let has_ha = statuses().map(|status| status.ha_state.is_some()).max();
        if !self.source_is_busy {
            let peers = self.asked.iter().map(|(peer, _)| peer);
            let sources = Vec::from_iter(
                peers.filter(|peer| self.is_source(peer, found.any_serves)).cloned(),
            );
            self.sources =
                if sources.is_empty() { Vec::from_iter(with_leases.cloned()) } else { sources };
        }
        self.has_ha = has_ha.unwrap_or(self.has_ha);
        self.reports = self.asked.iter().filter_map(PeerReport::of).collect();

        let before = self.health.state;
        let frozen = self.health.judge(found, now);
        self.is_reported_up = is_reported_up || self.health.is_contradicted(found, now);
        match self.health.state {
            state if state == before => {}
            state @ KeaState::Normal => info!("{}", state.meaning()),
            state => warn!("{}", state.meaning()),
        }
        Probed::Verdict { frozen }
    }

    /// One that serves, or a source that has missed just this round and has not been replaced. One
    /// slow answer should not fail a sync, which stops the holds. A sync checks its peers anyway.
    fn is_source(&self, peer: &Endpoint, any_serves: bool) -> bool {
        if let Some(Ok(status)) = self.answer_of(peer) {
            return status.serves;
        }
        let name = peer.to_string();
        self.sources.contains(peer)
            && !(any_serves && (self.has_ha || self.sources.len() == 1))
            && self.reports.iter().any(|peer| peer.api == name && peer.error.is_none())
    }

    fn find(&self, wanted: fn(&PeerStatus) -> bool) -> Option<&Endpoint> {
        let found = self
            .asked
            .iter()
            .find(|(_, answer)| matches!(answer, Some(Ok(status)) if wanted(status)));
        found.map(|(peer, _)| peer)
    }

    fn answer_of(&self, peer: &Endpoint) -> Option<&Result<PeerStatus, Failure>> {
        self.asked.iter().find(|(asked, _)| asked == peer)?.1.as_ref()
    }

    /// The peers to sync from, and what each has said in this round.
    pub fn sources(&self) -> impl Iterator<Item = (&Endpoint, Option<&PeerStatus>)> {
        self.sources.iter().map(|peer| (peer, self.answer_of(peer).and_then(|it| it.as_ref().ok())))
    }

    pub fn lists(&self, peer: &Endpoint) -> bool {
        self.peers.as_ref().is_some_and(|peers| peers.apis.contains(peer))
    }

    /// Whether a peer has last said that it does not serve.
    pub fn is_idle(&self, peer: &Endpoint) -> bool {
        let is_it = |report: &&PeerReport| report.api == peer.shown();
        self.reports.iter().find(is_it).is_some_and(|it| it.error.is_none() && !it.serving)
    }

    pub fn has_ha(&self) -> bool {
        self.has_ha
    }

    /// When this round's questions were sent.
    pub fn began(&self) -> Instant {
        self.began
    }

    pub fn why_no_source(&self, family: Family) -> String {
        let cause = |peer: &PeerReport| {
            format!("{}: {}", peer.api, peer.error.as_deref().unwrap_or("not serving"))
        };
        match Vec::from_iter(self.reports.iter().map(cause)).join("; ") {
            causes if causes.is_empty() => {
                format!(
                    "no Kea peer is known; check {}",
                    family.pick("--kea or --kea-service", "--kea6")
                )
            }
            causes => causes,
        }
    }

    pub fn state(&self) -> KeaState {
        self.health.state
    }

    /// Since when Kea has answered no DHCP, and whether others say that it serves.
    pub fn silence(&self) -> Option<(Instant, bool)> {
        self.dhcp.silent_since().map(|since| (since, self.is_reported_up))
    }

    pub fn last_dhcp_answer(&self) -> Option<Instant> {
        self.dhcp.answered()
    }

    /// Whether a peer says that it serves, and yet no DHCP comes back.
    pub fn only_dhcp_fails(&self) -> bool {
        self.dhcp.verdict(Instant::LONG_AGO) == Dhcp::Silent && self.none_serves_since.is_none()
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
