//! The one way in, and how the parts act on each other. Each part owns its own state.

mod fleet;
mod outage;

use std::net::IpAddr;
use std::time::Duration;
use std::vec::Drain;

use dhcp_ebpf::maps::Control;
use tracing::{info, warn};

use crate::config::{Config, View};
use crate::forward::{Context, Forwarder, Owners};
use crate::history::History;
use crate::holds::Holds;
use crate::holds::giving_back::GivingBack;
use crate::kea::{Answer, Asker};
use crate::leases::Leases;
use crate::probes::{Probed, Probes};
use crate::publish::{Done, Published, Publisher, Ticket};
use crate::readiness::Readiness;
use crate::siblings::Siblings;
use crate::sync::{self, Accounts, Syncer};
use crate::watch::Watch;
use crate::witness::Drifts;
use crate::{Action, Event, Instant, KeaState, Policy, Protocol, Snapshot, Unready};

/// The kernel takes the daemon for gone after three of these.
const BEAT: Duration = Duration::from_secs(1);
const DELAYED_RETRY: Duration = Duration::from_millis(100);

pub struct Engine<P: Protocol> {
    policy: Policy,
    forwarder: Forwarder<P>,
    leases: Leases<P>,
    holds: Holds,
    giving_back: GivingBack,
    drifts: Drifts,
    siblings: Siblings,
    readiness: Readiness,
    watch: Watch,
    probes: Probes,
    syncer: Syncer,
    publisher: Publisher<P::Config>,
    history: History,
    is_bypass_on: bool,
    /// The subnets' marks for crowded pools are on their way into the maps.
    marking: Option<Ticket>,
    /// What the map `control` should hold, and what it was last given.
    control: Control,
    written: Option<Control>,
    /// Since when the kernel has gone by the same rules as now.
    steady_since: Instant,
    has_program: bool,
    other_family_is_ready: bool,
    /// What the last pulse said.
    was_ready: bool,
    next_beat: Instant,
    advanced: Instant,
    stops_at: Option<Instant>,
    actions: Vec<Action<P::Config>>,
}

/// What an earlier daemon has left in the maps. At a first start it is all empty.
pub struct Inherited<P: Protocol> {
    pub control: Control,
    pub tables: <P::Config as Config>::Tables,
    pub leases: Leases<P>,
    /// The digest of the config that its last complete sync had read.
    pub synced_config: u64,
    /// As its last [`Snapshot`] had it.
    pub grants_known_since: Option<Instant>,
}

impl<P: Protocol> Engine<P> {
    /// `id` must differ from that of every other run, on any node.
    pub fn new(policy: Policy, inherited: Inherited<P>, id: u64, now: Instant) -> Self {
        let Inherited { control, tables, mut leases, synced_config, grants_known_since } =
            inherited;
        let publisher = Publisher::<P::Config>::new(&control, tables);
        let site = &**publisher.site();
        if synced_config != site.digest() {
            // The last daemon died before a sync had dropped what it learnt under an older config.
            leases.config_changed(now);
        }
        let grants_known_since = grants_known_since.unwrap_or(now);
        Self {
            forwarder: Forwarder::default(),
            leases,
            holds: Holds::new(&policy, site, now),
            giving_back: GivingBack::default(),
            siblings: Siblings::new(id, policy.alone, grants_known_since),
            readiness: Readiness::default(),
            watch: Watch::default(),
            drifts: Drifts::inherited(site),
            probes: Probes::default(),
            syncer: Syncer::new(&policy, site, &control, synced_config),
            publisher,
            control: policy.control(control),
            history: History::default(),
            is_bypass_on: false,
            marking: None,
            written: None,
            steady_since: now,
            has_program: false,
            other_family_is_ready: true,
            was_ready: false,
            next_beat: now,
            advanced: now,
            stops_at: None,
            actions: Vec::new(),
            policy,
        }
    }

    /// From now on it remembers so many events for `history`. Their memory is taken at once.
    pub fn keep_history(&mut self, events: usize, now: Instant) {
        self.history = History::new(P::FAMILY, events, now);
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    pub fn handle(
        &mut self,
        event: Event<'_, P::Config>,
        now: Instant,
    ) -> Drain<'_, Action<P::Config>> {
        let is_packet = matches!(event, Event::Request(_) | Event::Reply { .. });
        self.take(event, now);
        let is_urgent = self.drifts.want_publishing(now) || self.forwarder.holds_naks();
        if !is_packet || is_urgent || self.holds.is_alarmed() {
            self.advance(now);
        }
        for action in &self.actions {
            if let Action::Feed(line) = action {
                self.watch.note(line, &**self.publisher.site(), self.syncer.origins());
            }
        }
        self.actions.drain(..)
    }

    /// When the next [`Event::Timer`] is due. Any event may change it.
    pub fn wake_at(&self) -> Instant {
        let parts = [
            self.probes.wake_at(),
            self.watch.wake_at(),
            self.syncer.wake_at(),
            self.publisher.wake_at(),
            self.giving_back.wake_at(),
            self.forwarder.wake_at(),
        ];
        let doubt = Some(self.syncer.schedule().doubt_at()).filter(|&at| at > self.advanced);
        let delayed = self.forwarder.has_delayed().then(|| self.advanced + DELAYED_RETRY);
        let rest = [self.stops_at, doubt, delayed].into_iter().flatten();
        parts.into_iter().chain(rest).fold(self.next_beat, Instant::min)
    }

    fn take(&mut self, event: Event<'_, P::Config>, now: Instant) {
        match event {
            Event::Request(arrived) => {
                let (forwarder, mut context) = self.forwarding(now);
                forwarder.request(arrived, &mut context);
            }
            Event::Reply { from, payload } => {
                let (forwarder, context) = self.forwarding(now);
                if P::reply(forwarder, from, payload, context) {
                    self.probes.heard_dhcp(now);
                }
            }
            Event::Timer => {
                let (forwarder, mut context) = self.forwarding(now);
                forwarder.send_waiting(&mut context);
            }
            Event::Answer(Answer::Status(Asker::Probe(peer), status)) => {
                self.probes.answered(peer, status)
            }
            Event::Answer(Answer::Counters(peer, counters)) => {
                let nodes = self.siblings.count() + 1;
                let seen = self.watch.answered(&peer, counters, nodes, now);
                seen.into_iter().for_each(|seen| self.syncer.note(seen, now));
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
                self.forwarder.set_servers(&peers.servers, &self.policy);
                self.probes.set_peers(peers);
            }
            Event::Siblings(list) => self.siblings.set_list(list, self.syncer.timing().window, now),
            Event::Heard(from, lines) => {
                lines.into_iter().for_each(|line| self.hear(&from, line, now))
            }
            Event::Lost(from, why) => self.siblings.lost(&from, why, now),
            Event::Attached(has_program) => self.has_program = has_program,
            Event::Resources(coverage) => {
                self.publisher.set_coverage(coverage);
                // A subnet that is now served needs its leases.
                self.syncer.want();
            }
            Event::Interfaces { served_on, on_link } => {
                self.control.interfaces = served_on;
                self.forwarder.set_on_link(on_link);
            }
            Event::Orphans(keys) => {
                keys.into_iter().for_each(|key| self.leases.store.drop_orphan(key))
            }
            Event::Hits(hits, lost) => self.history.note_hits(&hits, lost),
            Event::Bypass(is_on) => match (std::mem::replace(&mut self.is_bypass_on, is_on), is_on)
            {
                (false, true) => warn!("bypass is on: everything goes to Kea until `bypass off`"),
                (true, false) => info!("bypass is off"),
                _ => {}
            },
            Event::OtherFamily { is_ready } => self.other_family_is_ready = is_ready,
            Event::Sync => self.syncer.order(now),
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
        self.advanced = now;
        let is_beat = now >= self.next_beat;
        if is_beat {
            self.next_beat = now + BEAT;
            self.control.heartbeat_ms = now.as_millis();
            self.forwarder.note_silences(&mut self.history, self.probes.last_dhcp_answer(), now);
            let (forwarder, mut context) = self.forwarding(now);
            forwarder.beat(&mut context);
            self.siblings.review(now);
        }
        self.probe(now);
        self.watch(now);
        if self.drifts.want_publishing(now) {
            if self.drifts.published(now) {
                self.syncer.suspect_config(now);
            }
            self.publisher.want();
        }
        let (syncer, context) = self.syncing(now);
        syncer.poll(context);
        if self.forwarder.holds_naks() {
            let digest = self.publisher.site().digest();
            self.forwarder.settle_naks(
                self.syncer.check_config(digest, now),
                now,
                &mut self.actions,
            );
        }
        self.probes.hurry(self.forwarder.holds_naks());
        self.tend_pools(is_beat, now);
        self.pulse(is_beat, now);
        let marks = || (self.drifts.keys(), self.holds.crowded());
        self.actions.extend(self.publisher.poll(marks, now).into_iter().map(Action::Work));

        if self.stops_at.is_some_and(|at| now >= at) {
            // Nobody will refill now, so the kernel should not wait for the heartbeat to go stale.
            self.control.heartbeat_ms = 0;
            self.actions.push(Action::Exit);
        }
        self.write_control(now);
    }

    fn probe(&mut self, now: Instant) {
        let (patience, is_cut_off) = (self.syncer.patience(now), self.readiness.is_cut_off);
        let was_normal = self.probes.state() == KeaState::Normal;
        while let Some(probed) = self.probes.poll(patience, is_cut_off, now, &mut self.actions) {
            match probed {
                Probed::InformIsDue { failed } => {
                    let (forwarder, mut context) = self.forwarding(now);
                    forwarder.probe(failed, &mut context);
                }
                Probed::Verdict { frozen } => {
                    self.syncer.ride_out(frozen, now);
                    self.syncer.follow(&self.probes, now);
                    let sources =
                        self.probes.sources().map(|(it, _)| (it, self.syncer.id_offset(it)));
                    self.watch.follow(sources, self.probes.has_ha());
                }
            }
        }
        if !was_normal && self.probes.state() == KeaState::Normal {
            self.syncer.retry();
        }
    }

    /// Before the syncer's turn, so that a sync does not begin earlier than the watch.
    fn watch(&mut self, now: Instant) {
        if std::mem::take(&mut self.syncer.counters_were_reset) {
            self.watch.begin_anew();
        }
        let in_touch = self.siblings.in_touch_since();
        let seen = self.watch.poll(&**self.publisher.site(), in_touch, now, &mut self.actions);
        let watched = self.watch.since().filter(|_| self.syncer.reads_every_origin());
        self.syncer.set_accounts(Accounts { in_touch, watched }, now);
        seen.into_iter().for_each(|seen| self.syncer.note(seen, now));
    }

    /// The write goes first, as the kernel must let go of a generation before a job deletes it.
    fn write_control(&mut self, now: Instant) {
        self.control.sync_deadline_ms = self.syncer.deadline().as_millis();
        self.marking.take_if(|ticket| self.publisher.outcome(*ticket).is_some());
        if !self.policy.shadow {
            self.control.shadow = match () {
                () if self.is_bypass_on => Control::SHADOW,
                () if self.syncer.is_in_doubt(now) => Control::IN_DOUBT,
                () if self.syncer.schedule().has_heard_all() && self.marking.is_none() => 0,
                () => Control::AFRESH_TO_KEA,
            };
        }
        (self.control.client_miss_limit, self.control.miss_limit) = match self.is_bypass_on {
            true => (0, 0),
            false => self.policy.miss_limits(self.forwarder.miss_limit()),
        };
        P::fill(&self.leases, &mut self.control);
        self.probes.fill(&mut self.control);
        self.publisher.fill(&mut self.control);
        let rules = |it: Control| (it.generation, it.shadow, it.kea_answers(now.as_millis()));
        if self.written.map(rules) != Some(rules(self.control)) {
            self.steady_since = now;
        }
        if self.written.replace(self.control) != Some(self.control) {
            self.actions.insert(0, Action::WriteControl(self.control));
        }
    }

    fn forwarding(&mut self, now: Instant) -> (&mut Forwarder<P>, Context<'_, P>) {
        let context = Context {
            site: &**self.publisher.site(),
            control: &self.control,
            freshness: self.syncer.freshness(now),
            owners: Owners { origins: self.syncer.origins(), has_ha: self.probes.has_ha() },
            adapts_limit: self.policy.adapts_miss_limit(),
            giving_back: &self.giving_back,
            probes: &self.probes,
            can_check_config: self.probes.state() == KeaState::Normal
                && self.syncer.can_check_config(),
            leases: &mut self.leases,
            holds: &mut self.holds,
            drifts: &mut self.drifts,
            history: &mut self.history,
            actions: &mut self.actions,
            now,
        };
        (&mut self.forwarder, context)
    }

    fn syncing(&mut self, now: Instant) -> (&mut Syncer, sync::Context<'_, P>) {
        let context = sync::Context {
            policy: &self.policy,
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
        let is_starting = !self.syncer.has_tried() || self.probes.state() == KeaState::Starting;
        match () {
            () if self.stops_at.is_some() => Some(Unready::Draining),
            () if is_starting => Some(Unready::Starting),
            () => self.readiness.unready,
        }
    }

    pub fn state(&self) -> KeaState {
        self.probes.state()
    }

    /// How many requests Kea has yet to answer.
    pub fn awaited(&self) -> usize {
        self.forwarder.awaited()
    }

    pub fn leases(&self) -> &Leases<P> {
        &self.leases
    }

    #[cfg(test)]
    pub(crate) fn store(&mut self) -> &mut P {
        &mut self.leases.store
    }

    /// The served addresses that no request is known to have come to. A hit does not say which.
    fn unreached(&self) -> Vec<IpAddr> {
        let served = &self.policy.served;
        let is_reached = |address: &IpAddr| {
            self.forwarder.was_reached_at(*address)
                || (served.len() == 1 && self.history.has_hits())
        };
        served.iter().copied().filter(|address| !is_reached(address)).collect()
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
            is_in_doubt: self.syncer.is_in_doubt(now),
            grants_known_since: self.siblings.own_forgot_at(),
            in_touch: self.siblings.in_touch_since().is_some(),
            siblings: self.siblings.reports(now),
            knows_siblings: self.siblings.are_known(),
            watch: self.watch.report(),
            sync_interval: self.syncer.interval(),
            is_bypassed: self.syncer.schedule().is_bypassed(),
            miss_limit: self.control.miss_limit,
            silent_paths: self.probes.only_dhcp_fails().then(|| self.forwarder.paths()),
            timing: self.syncer.timing(),
            own_name: self.siblings.own_name(),
            is_shadow: self.policy.shadow,
            unanswered: self.history.unanswered.explained(
                &**self.publisher.site(),
                &self.holds,
                now,
            ),
            unreached: self.unreached(),
            unusable_peers: self.forwarder.unusable_peers().to_vec(),
            local_faults: self
                .forwarder
                .local_faults(self.syncer.origins(), self.probes.only_dhcp_fails()),
        }
    }
}
