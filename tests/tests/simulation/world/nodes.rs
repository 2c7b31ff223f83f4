//! The simulation's driver of the engine. Like the daemon's it only carries events and actions.

use dhcp_engine::{
    Action, Engine, Inherited, Instant, KeaState, NoHolds, Policy, Snapshot, forward::Arrived,
    publish::Job,
};

use super::{Event, Fault, NODES, Origin, Packet, World, kernel::Maps};
use crate::{
    checks::{Basis, Breach, Knowledge, Sender},
    family::{Config, Family},
    setup::{Removed, Setup},
};

const LONGEST_JOB_MS: u64 = 100;

pub(super) struct Host<F: Family> {
    pub maps: Maps<F>,
    engine: Option<Engine<F::Protocol>>,
    starts: u32,
    timer: Instant,
    worker_free_ms: u64,
    /// What the map `report` would hold.
    synced_config: u64,
    grants_known_since: Option<Instant>,
    pub started_ms: u64,
    /// As its daemon last said, and as the routers have it.
    pub is_ready: bool,
    pub is_routed: bool,
    pub route_stays_until_ms: u64,
    /// When its being ready last did no harm.
    pub harmless_ms: u64,
    /// Whether it was last told that Kea is ready, and each node.
    pub inputs: Option<(bool, [bool; NODES])>,
    pub knows_itself: bool,
    is_bypassed: bool,
    pub knows: Knowledge,
    /// Its last sync completed.
    syncs: bool,
}

/// One run of a node's daemon. What was meant for an earlier one is lost.
#[derive(Clone, Copy)]
pub(super) struct Daemon {
    pub node: usize,
    start: u32,
}

impl<F: Family> Host<F> {
    pub(super) fn new(setup: Setup) -> Self {
        // As the manual has it: three quarters of T1.
        let window_ms = u64::from(setup.lifetime) * 1000 / 2 * 3 / 4;
        Self {
            maps: Maps::new(),
            engine: None,
            starts: 0,
            timer: Instant::NEVER,
            worker_free_ms: 0,
            synced_config: 0,
            grants_known_since: None,
            started_ms: 0,
            is_ready: false,
            is_routed: false,
            route_stays_until_ms: 0,
            harmless_ms: 0,
            inputs: None,
            knows_itself: false,
            is_bypassed: false,
            knows: Knowledge {
                synced_ms: 0,
                excused_until_ms: 0,
                window_ms,
                blindness: (Basis::Blind, 0),
                is_in_doubt: false,
            },
            syncs: false,
        }
    }

    pub(super) fn is_running(&self) -> bool {
        self.engine.is_some()
    }

    pub(super) fn has_leases(&self) -> bool {
        self.engine.as_ref().is_some_and(|engine| engine.leases().mapped() > 0)
    }
}

impl<F: Family> World<'_, F> {
    fn now(&self) -> Instant {
        Instant::from_millis(self.now_ms)
    }

    pub(super) fn is_running(&self, daemon: Daemon) -> bool {
        let host = &self.hosts[daemon.node];
        host.is_running() && host.starts == daemon.start
    }

    pub(super) fn daemon(&self, node: usize) -> Daemon {
        Daemon { node, start: self.hosts[node].starts }
    }

    /// Starts a daemon on the maps that an earlier one has left.
    pub(super) fn start(&mut self, node: usize) {
        if self.has(Fault::Crash(node)) || self.has(Fault::Reboot(node)) || self.setup.kea_alone {
            return;
        }
        self.crash(node, 0);
        let policy = Policy { served: vec![F::SERVED], ..Policy::default() };
        let (now, host) = (self.now(), &mut self.hosts[node]);
        let Maps { control, config, leases: pinned } = &host.maps;
        let leases = F::adopt(pinned, &self.kea, &policy);
        let tables = config.get(&control.generation).cloned().unwrap_or_default();
        let inherited = Inherited {
            control: *control,
            tables,
            leases,
            synced_config: host.synced_config,
            grants_known_since: host.grants_known_since,
        };
        host.engine = Some(Engine::new(policy, inherited, self.serial, now));
        (host.started_ms, host.inputs, host.knows_itself) = (self.now_ms, None, false);
        let daemon = self.daemon(node);
        self.tell(daemon, dhcp_engine::Event::Attached(true));
        self.tell_inputs(node);
        for from in (0..NODES).filter(|_| self.setup.knows_siblings).collect::<Vec<_>>() {
            self.connect(from, daemon);
        }
    }

    pub(super) fn power_off(&mut self, node: usize) {
        self.crash(node, 0);
        let host = &mut self.hosts[node];
        (host.maps, host.synced_config, host.grants_known_since) = (Maps::new(), 0, None);
    }

    pub(super) fn crash(&mut self, node: usize, route_stays_ms: u64) {
        for other in 0..NODES {
            self.disconnect(node, other, 1);
            self.disconnect(other, node, 1);
        }
        if self.hosts[node].is_running() {
            self.hosts[node].route_stays_until_ms = self.now_ms + route_stays_ms;
        }
        let (now, host) = (self.now(), &mut self.hosts[node]);
        (host.starts, host.timer, host.syncs) = (host.starts + 1, Instant::NEVER, false);
        let last = host.engine.take().map(|engine| engine.snapshot(now));
        host.grants_known_since =
            last.as_ref().map(|it| it.grants_known_since).or(host.grants_known_since);
        self.findings.subnet_syncs += last.as_ref().map_or(0, |last| last.sync.of_subnets);
        if let Some(last) = last.filter(|last| last.counts.witness_differed > 0) {
            self.findings.breach(Breach::Drift, || format!("{:?}", last.findings(Vec::new(), &[])));
        }
    }

    pub(super) fn at_node(&mut self, node: usize, machine: usize, frame: &[u8]) {
        let arrived =
            Arrived { frame, interface: 1, udp_is_vouched_for: false, waited: Default::default() };
        if !self.in_kernel(node, machine, arrived) {
            self.tell(self.daemon(node), dhcp_engine::Event::Request(arrived));
        }
    }

    pub(super) fn reply_at_node(&mut self, node: usize, payload: &[u8]) {
        if self.has_udp_path(node) {
            self.tell(self.daemon(node), dhcp_engine::Event::Reply { from: F::KEA, payload });
        }
    }

    pub(super) fn ring(&mut self, daemon: Daemon) {
        let (now, host) = (self.now(), &mut self.hosts[daemon.node]);
        if host.starts == daemon.start && host.timer <= now {
            host.timer = Instant::NEVER;
            self.tell(daemon, dhcp_engine::Event::Timer);
        }
    }

    pub(super) fn work(&mut self, daemon: Daemon, job: Job<Config<F>>) {
        let host = &mut self.hosts[daemon.node];
        if host.starts == daemon.start
            && let Some(done) = job.run(&mut host.maps.config)
        {
            self.tell(daemon, dhcp_engine::Event::Done(done));
        }
    }

    pub(super) fn tell(&mut self, daemon: Daemon, event: dhcp_engine::Event<'_, Config<F>>) {
        let (now, host) = (self.now(), &mut self.hosts[daemon.node]);
        let Some(engine) = host.engine.as_mut().filter(|_| host.starts == daemon.start) else {
            return;
        };
        let was_normal = engine.state() == KeaState::Normal;
        let is_own = !matches!(event, dhcp_engine::Event::Request(_));
        let actions = Vec::from_iter(engine.handle(event, now));
        self.findings.alarms +=
            u64::from(host.syncs && was_normal && engine.state() != KeaState::Normal);
        let was_ready = std::mem::replace(&mut host.is_ready, engine.unready().is_none());
        let (has_withdrawn, wake_at) = (was_ready && !host.is_ready, engine.wake_at().max(now));
        let is_settled = self.now_ms > host.started_ms;
        if wake_at < host.timer {
            host.timer = wake_at;
            self.after(wake_at.as_millis() - self.now_ms, Event::Timer(daemon));
        }
        let is_well =
            is_settled && self.has_udp_path(daemon.node) && self.can_ride_out(daemon.node);
        self.findings.needless_withdrawals +=
            u64::from(has_withdrawn && is_well && self.outage().is_none());
        actions.into_iter().for_each(|action| self.perform(daemon, action, is_own));
    }

    fn perform(&mut self, daemon: Daemon, action: Action<Config<F>>, is_own: bool) {
        let (now, node) = (self.now(), daemon.node);
        let host = &mut self.hosts[node];
        match action {
            Action::ToKea { payload, .. } => {
                let mut request = Box::new(F::parse(&payload));
                if self.setup.lacks(Removed::NeverShorten) {
                    F::drop_hold(&mut request);
                }
                let gist = F::gist(&request);
                let gives_back = is_own && !gist.released.is_empty();
                self.findings.given_back += u64::from(gives_back);
                let sender = if gist.may_commit { self.sender(node) } else { Sender::default() };
                if !(gives_back && self.setup.lacks(Removed::GivingBack)) {
                    self.send(Packet::AtKea {
                        origin: Origin::Node { node, sender, is_own },
                        request,
                    });
                }
            }
            Action::Feed(line) => self.publish(node, line),
            Action::ToClient { frame, .. } => {
                let reply = F::in_frame(&frame);
                if let Some(machine) = self.machine_with(F::gist(&reply).mac) {
                    self.send(Packet::AtMachine(machine, reply.into(), [Basis::Current; _]));
                }
            }
            Action::WriteControl(control) => host.maps.control = control,
            Action::Ask(question) => self.delayed(Event::AtApi(daemon, question.into())),
            Action::Work(job) => {
                host.worker_free_ms =
                    host.worker_free_ms.max(self.now_ms) + self.rng.u64(..LONGEST_JOB_MS);
                let delay_ms = host.worker_free_ms - self.now_ms;
                self.after(delay_ms, Event::Job(daemon, job.into()));
            }
            Action::SyncEnded { completed } => {
                let Snapshot { sync, is_bypassed, .. } =
                    host.engine.as_ref().unwrap().snapshot(now);
                let was_bypassed = std::mem::replace(&mut host.is_bypassed, is_bypassed);
                self.findings.bypass_alarms += u64::from(is_bypassed && !was_bypassed);
                (host.syncs, host.synced_config) = (completed, sync.kea_config_digest);
                if let Some(began_ms) =
                    sync.last_began.filter(|_| completed).map(Instant::as_millis)
                {
                    let knows = &mut host.knows;
                    knows.synced_ms = began_ms;
                    knows.excused_until_ms = knows.excused_until_ms.max(began_ms + knows.window_ms);
                    self.findings.syncs += 1;
                }
            }
            Action::Exit => unreachable!("nobody asks a daemon to stop"),
        }
    }

    fn sender(&self, node: usize) -> Sender {
        let Host { engine, knows, .. } = &self.hosts[node];
        let subnets = engine.as_ref().unwrap().snapshot(self.now()).subnets();
        let no_holds = subnets.first().map_or(Some(NoHolds::NoSync), |subnet| subnet.no_holds);
        Sender {
            synced_ms: (no_holds != Some(NoHolds::NoSync)).then_some(knows.synced_ms),
            pool_too_full: no_holds == Some(NoHolds::PoolTooFull),
        }
    }
}
