//! The one way in, and how the parts act on each other. Each part owns its own state.

use std::fmt;
use std::time::Duration;
use std::vec::Drain;

use dhcp_config::site::Tables;
use dhcp_ebpf::maps::Control;
use tracing::info;

use crate::forward::{Context, Forwarder};
use crate::holds::Holds;
use crate::kea::{Answer, Asker};
use crate::leases::{LeaseMap, Leases};
use crate::probes::{Probed, Probes};
use crate::publish::{Done, Published, Publisher};
use crate::sync::{self, Syncer};
use crate::witness::Drifts;
use crate::{Action, Event, Instant, KeaState, Policy, Snapshot};

/// The kernel takes the daemon for gone after three of these.
const BEAT: Duration = Duration::from_secs(1);

pub struct Engine<M> {
    policy: Policy,
    forwarder: Forwarder,
    leases: Leases<M>,
    holds: Holds,
    drifts: Drifts,
    probes: Probes,
    syncer: Syncer,
    publisher: Publisher,
    /// What the map `control` should hold, and what it was last given.
    control: Control,
    written: Option<Control>,
    next_beat: Instant,
    stops_at: Option<Instant>,
    actions: Vec<Action>,
}

/// What an earlier daemon has left in the maps. At a first start it is all empty.
pub struct Inherited<M> {
    pub control: Control,
    pub tables: Tables,
    pub leases: Leases<M>,
    /// The digest of the config that its last complete sync had read.
    pub synced_config: u64,
}

/// Why a node should get no traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unready {
    Draining,
    Starting,
    CutOff,
}

impl<M: LeaseMap> Engine<M> {
    pub fn new(policy: Policy, inherited: Inherited<M>, now: Instant) -> Self {
        let Inherited { control, tables, mut leases, synced_config } = inherited;
        if synced_config != tables.settings.kea_config_digest {
            // The last daemon died before a sync had dropped what it learnt under an older config.
            leases.config_changed(now);
        }
        Self {
            forwarder: Forwarder::default(),
            leases,
            holds: Holds::new(&policy, &tables),
            drifts: Drifts::inherited(&tables),
            probes: Probes::default(),
            syncer: Syncer::new(policy.sync_interval, &tables, &control, synced_config),
            publisher: Publisher::new(&control, tables),
            control: policy.control(control),
            written: None,
            next_beat: now,
            stops_at: None,
            actions: Vec::new(),
            policy,
        }
    }

    pub fn handle(&mut self, event: Event<'_>, now: Instant) -> Drain<'_, Action> {
        let is_packet = matches!(event, Event::Request(_) | Event::Reply { .. });
        self.take(event, now);
        if !is_packet || self.drifts.want_publishing(now) || self.forwarder.holds_naks() {
            self.advance(now);
        }
        self.actions.drain(..)
    }

    /// When the next [`Event::Timer`] is due. Any event may change it.
    pub fn wake_at(&self) -> Instant {
        let parts = [self.probes.wake_at(), self.syncer.wake_at(), self.publisher.wake_at()];
        parts.into_iter().chain(self.stops_at).fold(self.next_beat, Instant::min)
    }

    fn take(&mut self, event: Event<'_>, now: Instant) {
        match event {
            Event::Request(arrived) => {
                let (forwarder, context) = self.forwarding(now);
                forwarder.request(arrived, context);
            }
            Event::Reply { from, payload } => {
                let (forwarder, context) = self.forwarding(now);
                if forwarder.reply(from, payload, context) {
                    self.probes.heard_dhcp();
                }
            }
            Event::Timer => {}
            Event::Answer(Answer::Status(Asker::Probe(peer), status)) => {
                self.probes.answered(peer, status)
            }
            Event::Answer(answer) => {
                let (syncer, context) = self.syncing(now);
                syncer.answered(answer, context);
            }
            Event::Done(Done::Compiled(compiled)) => {
                let (syncer, context) = self.syncing(now);
                syncer.compiled(compiled, context);
            }
            Event::Done(Done::Publishing(step)) => match self.publisher.done(step, now) {
                Some(Published::NewConfig) => {
                    self.leases.config_changed(now);
                    self.drifts = Drifts::default();
                }
                // The generation in force holds answers that are now in doubt.
                Some(Published::Failed) => self.syncer.stop_answers(),
                None => {}
            },
            Event::Peers(peers) => {
                self.forwarder.set_servers(&peers.servers, &self.policy.served);
                self.probes.set_peers(peers);
            }
            Event::Resources(coverage) => {
                self.publisher.set_coverage(coverage);
                // A subnet that is now served needs its leases.
                self.syncer.want();
            }
            Event::Interfaces { served_on, on_link } => {
                self.control.interfaces = served_on;
                self.forwarder.set_on_link(on_link);
            }
            Event::Orphans(keys) => self.leases.drop_orphans(keys),
            Event::Drain if self.stops_at.is_none() => {
                let drain = humantime::format_duration(self.policy.drain);
                info!("not ready; forwarding for {drain} while the route drains");
                self.stops_at = Some(now + self.policy.drain);
            }
            Event::Drain | Event::Stop => self.stops_at = Some(now),
        }
    }

    /// Lets each part do what is due, or what another part has made possible.
    fn advance(&mut self, now: Instant) {
        if now >= self.next_beat {
            self.next_beat = now + BEAT;
            self.control.heartbeat_ms = now.as_millis();
            self.forwarder.beat(now, &mut self.actions);
        }
        self.probe(now);
        if self.drifts.want_publishing(now) {
            if self.drifts.published(now) {
                self.syncer.suspect_config(now);
            }
            self.publisher.want();
        }
        let (syncer, context) = self.syncing(now);
        syncer.poll(context);
        if self.forwarder.holds_naks() {
            let digest = self.publisher.site().tables.settings.kea_config_digest;
            self.forwarder.settle_naks(
                self.syncer.check_config(digest, now),
                now,
                &mut self.actions,
            );
        }
        self.probes.hurry(self.forwarder.holds_naks());
        let marks = || (self.drifts.keys(), self.holds.afresh_to_kea());
        self.actions.extend(self.publisher.poll(marks, now).into_iter().map(Action::Work));

        if self.stops_at.is_some_and(|at| now >= at) {
            // Nobody will refill now, so the kernel should not wait for the heartbeat to go stale.
            self.control.heartbeat_ms = 0;
            self.actions.push(Action::Exit);
        }
        self.write_control();
    }

    fn probe(&mut self, now: Instant) {
        while let Some(probed) = self.probes.poll(self.syncer.patience(now), now, &mut self.actions)
        {
            match probed {
                Probed::NoneServes { round } => {
                    let (forwarder, context) = self.forwarding(now);
                    forwarder.probe(round, context);
                }
                Probed::Verdict { frozen } => {
                    self.syncer.ride_out(frozen, now);
                    self.syncer.follow(self.probes.source(), self.probes.began(), now);
                }
            }
        }
    }

    /// The write goes first, as the kernel must let go of a generation before a job deletes it.
    fn write_control(&mut self) {
        self.control.sync_deadline_ms = self.syncer.deadline().as_millis();
        if !self.policy.shadow {
            self.control.shadow = if self.syncer.is_in_doubt() { Control::IN_DOUBT } else { 0 };
        }
        self.probes.fill(&mut self.control);
        self.publisher.fill(&mut self.control);
        if self.written.replace(self.control) != Some(self.control) {
            self.actions.insert(0, Action::WriteControl(self.control));
        }
    }

    fn forwarding(&mut self, now: Instant) -> (&mut Forwarder, Context<'_, M>) {
        let context = Context {
            site: self.publisher.site(),
            control: &self.control,
            freshness: self.syncer.freshness(now),
            can_check_config: self.probes.state() == KeaState::Normal
                && self.syncer.can_check_config(),
            leases: &mut self.leases,
            holds: &mut self.holds,
            drifts: &mut self.drifts,
            actions: &mut self.actions,
            now,
        };
        (&mut self.forwarder, context)
    }

    fn syncing(&mut self, now: Instant) -> (&mut Syncer, sync::Context<'_, M>) {
        let context = sync::Context {
            probes: &self.probes,
            publisher: &mut self.publisher,
            leases: &mut self.leases,
            holds: &mut self.holds,
            actions: &mut self.actions,
            now,
        };
        (&mut self.syncer, context)
    }

    pub fn unready(&self) -> Option<Unready> {
        let causes = [
            (self.stops_at.is_some(), Unready::Draining),
            (!self.syncer.has_tried(), Unready::Starting),
            (self.probes.state() == KeaState::CutOff, Unready::CutOff),
        ];
        causes.into_iter().find_map(|(holds, cause)| holds.then_some(cause))
    }

    pub fn state(&self) -> KeaState {
        self.probes.state()
    }

    /// How many requests Kea has yet to answer.
    pub fn awaited(&self) -> usize {
        self.forwarder.awaited()
    }

    pub fn leases(&self) -> &Leases<M> {
        &self.leases
    }

    pub fn snapshot(&self, now: Instant) -> Snapshot {
        Snapshot {
            now,
            state: self.probes.state(),
            unready: self.unready(),
            peers: self.probes.reports().to_vec(),
            sync: self.syncer.report().clone(),
            deadline: self.syncer.deadline(),
            counts: self.forwarder.counts(),
            max_leases: self.policy.max_leases,
            site: self.publisher.site().clone(),
            coverage: self.publisher.coverage().clone(),
            disagreements: self.publisher.disagreements().clone(),
            drifts: self.drifts.iter().take(Snapshot::MAX_FINDINGS).collect(),
            holds: self.holds.clone(),
            freshness: self.syncer.freshness(now),
            is_in_doubt: self.syncer.is_in_doubt(),
            timing: self.syncer.timing(),
            unusable_peers: self.forwarder.unusable_peers().to_vec(),
        }
    }
}

impl fmt::Display for Unready {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Draining => "draining",
            Self::Starting => "the first sync has not been tried",
            Self::CutOff => "cut off from Kea",
        })
    }
}
