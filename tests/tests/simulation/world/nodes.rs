//! The simulation's driver of the engine. Like the daemon's it only carries events and actions.

use dhcp_ebpf::maps::Control;
use dhcp_engine::{
    Action, Engine, Inherited, Instant, KeaState, PoolUse,
    forward::{Arrived, Message, message_in},
    kea::{Endpoint, Peers, Server},
    leases::{LeaseMap, Leases},
    publish::Job,
};
use dhcp_lab::site::{FIRST_KEA, FIRST_NODE};
use zerocopy::FromZeros;

use super::{
    Event, Fault, Packet, ROUND_MS, World,
    kernel::{Maps, PinnedLeases},
};
use crate::{
    checks::{Basis, Breach, Knowledge, Sender},
    setup::{Removed, Setup},
};

const UDP_AT: usize = 34;
const LONGEST_JOB_MS: u64 = 100;

pub(super) struct Host {
    pub maps: Maps,
    engine: Option<Engine<PinnedLeases>>,
    starts: u32,
    timer: Instant,
    worker_free_ms: u64,
    synced_config: u64,
    /// As its daemon last said. A crash leaves the route in place.
    pub is_ready: bool,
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

impl Host {
    pub(super) fn new(setup: Setup) -> Self {
        let control = Control::new_zeroed();
        // As the manual has it: three quarters of T1.
        let window_ms = u64::from(setup.lifetime) * 1000 / 2 * 3 / 4;
        Self {
            maps: Maps { control, config: Default::default(), leases: Default::default() },
            engine: None,
            starts: 0,
            timer: Instant::NEVER,
            worker_free_ms: 0,
            synced_config: 0,
            is_ready: false,
            knows: Knowledge { synced_ms: 0, excused_until_ms: 0, window_ms },
            syncs: false,
        }
    }
}

impl World<'_> {
    fn now(&self) -> Instant {
        Instant::from_millis(self.now_ms)
    }

    fn daemon(&self, node: usize) -> Daemon {
        Daemon { node, start: self.hosts[node].starts }
    }

    /// Starts a daemon on the maps that an earlier one has left.
    pub(super) fn start(&mut self, node: usize) {
        if self.has(Fault::Crash(node)) {
            return;
        }
        self.crash(node);
        let (now, policy, host) = (self.now(), self.setup.policy(), &mut self.hosts[node]);
        let Maps { control, config, leases: pinned } = &host.maps;
        let mut leases = Leases::new(pinned.clone(), policy.max_records());
        leases
            .adopt(self.kea.addresses().filter_map(|at| pinned.get(at.octets())).map(Ok))
            .unwrap();
        let tables = config.get(&control.generation).cloned().unwrap_or_default();
        let inherited =
            Inherited { control: *control, tables, leases, synced_config: host.synced_config };
        host.engine = Some(Engine::new(policy, inherited, now));
        self.tell_peers(node);
    }

    pub(super) fn crash(&mut self, node: usize) {
        let (now, host) = (self.now(), &mut self.hosts[node]);
        (host.starts, host.timer, host.syncs) = (host.starts + 1, Instant::NEVER, false);
        let last = host.engine.take().map(|engine| engine.snapshot(now));
        if let Some(last) = last.filter(|last| last.counts.witness_differed > 0) {
            self.findings.breach(Breach::Drift, || format!("{:?}", last.findings(Vec::new(), &[])));
        }
    }

    pub(super) fn tell_peers(&mut self, node: usize) {
        let peers = Peers {
            servers: vec![Server { address: FIRST_KEA, own: Ok(FIRST_NODE) }],
            apis: vec![Endpoint::new("Kea", "Kea")],
            reported_ready: self.has(Fault::Partition { node, reported: true }),
        };
        self.tell(self.daemon(node), dhcp_engine::Event::Peers(peers));
    }

    pub(super) fn at_node(&mut self, node: usize, machine: usize, frame: &[u8]) {
        let arrived =
            Arrived { frame, interface: 1, udp_is_vouched_for: false, waited: Default::default() };
        if !self.in_kernel(node, machine, arrived) {
            self.tell(self.daemon(node), dhcp_engine::Event::Request(arrived));
        }
    }

    pub(super) fn reply_at_node(&mut self, node: usize, payload: &[u8]) {
        if self.reaches_kea(node) {
            self.tell(self.daemon(node), dhcp_engine::Event::Reply { from: FIRST_KEA, payload });
        }
    }

    pub(super) fn ring(&mut self, daemon: Daemon) {
        let (now, host) = (self.now(), &mut self.hosts[daemon.node]);
        if host.starts == daemon.start && host.timer <= now {
            host.timer = Instant::NEVER;
            self.tell(daemon, dhcp_engine::Event::Timer);
        }
    }

    pub(super) fn work(&mut self, daemon: Daemon, job: Job) {
        let host = &mut self.hosts[daemon.node];
        if host.starts == daemon.start
            && let Some(done) = job.run(&mut host.maps.config)
        {
            self.tell(daemon, dhcp_engine::Event::Done(done));
        }
    }

    pub(super) fn tell(&mut self, daemon: Daemon, event: dhcp_engine::Event<'_>) {
        let (now, host) = (self.now(), &mut self.hosts[daemon.node]);
        let Some(engine) = host.engine.as_mut().filter(|_| host.starts == daemon.start) else {
            return;
        };
        let was_normal = engine.state() == KeaState::Normal;
        let actions = Vec::from_iter(engine.handle(event, now));
        self.findings.alarms +=
            u64::from(host.syncs && was_normal && engine.state() != KeaState::Normal);
        host.is_ready = engine.unready().is_none();
        let wake_at = engine.wake_at().max(now);
        if wake_at < host.timer {
            host.timer = wake_at;
            self.after(wake_at.as_millis() - self.now_ms, Event::Timer(daemon));
        }
        actions.into_iter().for_each(|action| self.perform(daemon, action));
    }

    fn perform(&mut self, daemon: Daemon, action: Action) {
        let (now, node) = (self.now(), daemon.node);
        let host = &mut self.hosts[node];
        match action {
            Action::ToKea { payload, .. } => {
                let mut request = Box::new(Message::parse(&payload).unwrap());
                if self.setup.removed == Some(Removed::NeverShorten)
                    && request.header.ciaddr == [0; 4]
                {
                    request.remove(51);
                }
                self.send(Packet::AtKea { node, request, sender: self.sender(node) });
            }
            Action::ToClient { frame, .. } => {
                let reply = message_in(&frame, UDP_AT).unwrap();
                if let Some(machine) = self.machine_with(reply.header.chaddr) {
                    self.send(Packet::AtMachine(machine, reply.into(), Basis::Current));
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
                let sync = host.engine.as_ref().unwrap().snapshot(now).sync;
                (host.syncs, host.synced_config) = (completed, sync.kea_config_digest);
                if let Some(began_ms) =
                    sync.last_began.filter(|_| completed).map(Instant::as_millis)
                {
                    (host.knows.synced_ms, host.knows.excused_until_ms) =
                        (began_ms, began_ms + host.knows.window_ms);
                    self.findings.syncs += 1;
                }
            }
            Action::Exit => unreachable!("nobody asks a daemon to stop"),
        }
    }

    fn sender(&self, node: usize) -> Sender {
        let Host { engine, knows, syncs, .. } = &self.hosts[node];
        let subnets = engine.as_ref().unwrap().snapshot(self.now()).subnets();
        let PoolUse { size, taken } =
            subnets.first().map(|subnet| subnet.pools).unwrap_or_default();
        Sender {
            synced_ms: Some(knows.synced_ms)
                .filter(|&ms| *syncs && self.now_ms - ms < knows.window_ms),
            pool_too_full: taken as f64 > size as f64 * self.setup.pool.limit,
        }
    }

    /// A running daemon that cannot hear Kea may ride out what it takes for an outage.
    pub(super) fn excuse(&mut self, node: usize) {
        // A standby whose control API is down is as silent as no Kea at all.
        let silent =
            !self.reaches_kea(node) || (!self.reaches_api(node) && self.has(Fault::Failover));
        let Host { engine, knows, .. } = &mut self.hosts[node];
        if silent && engine.is_some() && self.now_ms <= knows.excused_until_ms {
            knows.excused_until_ms = self.now_ms + knows.window_ms + 2 * ROUND_MS;
        }
    }
}
