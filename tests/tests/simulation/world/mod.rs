//! Clients, nodes and Kea on a virtual clock, and the network between them.

mod api;
mod faults;
mod feeds;
mod kernel;
mod machines;
mod nodes;
mod routes;

use std::collections::BTreeMap;

use dhcp_engine::{
    kea::{Answer, Question},
    publish::Job,
    siblings::Line,
};
use fastrand::Rng;

use crate::{
    checks::{Bases, Basis, Breach, Findings, Sender, Service},
    client::Machine,
    family::{Config, Family, Served},
    kea::{End, Kea},
    setup::{MACHINES, Setup},
};
use api::Api;
use faults::Fault;
use feeds::Connection;
use machines::Clash;
use nodes::{Daemon, Host};

const NODES: usize = 3;
const ROUND_MS: u64 = 2000;
const MINUTE_MS: u64 = 60_000;
/// The longest that one packet is on its way.
pub const MAX_DELAY_MS: u64 = 400;
/// Kea's default `hold-reclaimed-time`.
const KEEP_EXPIRED_MS: u64 = 60 * MINUTE_MS;
/// Kea's clock starts anywhere in the century from 1970.
const CENTURY_MS: u64 = 36_525 * 24 * 60 * MINUTE_MS;
const START_MS: u64 = 1_000_000;

enum Event<F: Family> {
    Wake(usize),
    Upset,
    Delete,
    Reroute,
    Fault,
    Repair(Fault),
    Start(usize),
    /// Kubernetes and the checks look at the nodes.
    Round,
    Packet(Packet<F::Message>),
    Timer(Daemon),
    Job(Daemon, Box<Job<Config<F>>>),
    AtApi(Daemon, Box<Question>),
    Answer(Daemon, Box<Answer>),
    /// With the node whose feed it is.
    Connect(usize, Daemon),
    Line(usize, Daemon, Box<Line>),
    Lost(usize, Daemon),
}

#[derive(Clone, Copy)]
enum Origin {
    Machine(usize),
    /// `is_own` if no client has sent it.
    Node {
        node: usize,
        sender: Sender,
        is_own: bool,
    },
}

#[derive(Clone)]
enum Packet<M> {
    AtNode { node: usize, machine: usize, frame: Vec<u8> },
    AtKea { origin: Origin, request: Box<M> },
    FromKea { node: usize, payload: Vec<u8> },
    AtMachine(usize, Box<M>, Bases),
}

pub struct World<'a, F: Family> {
    setup: Setup,
    /// Draws the faults and upsets, so that they do not depend on what the nodes do.
    plot: Rng,
    rng: Rng,
    now_ms: u64,
    events: BTreeMap<(u64, u64), Event<F>>,
    serial: u64,
    faults: Vec<Fault>,
    /// Changes the routers' choice of node for every flow.
    ecmp_salt: u64,
    kea: Kea,
    api: Api,
    hosts: Vec<Host<F>>,
    /// By sender and reader.
    feeds: [[Connection; NODES]; NODES],
    /// When some node last had a route.
    routed_ms: u64,
    /// When a node last came back from a reboot.
    rebooted_ms: Option<u64>,
    machines: Vec<Machine<F::Client>>,
    clashes: Vec<Clash>,
    work: Box<F::Work>,
    findings: &'a mut Findings,
}

impl<'a, F: Family> World<'a, F> {
    pub fn run(setup: Setup, findings: &'a mut Findings) {
        let mut rng = Rng::with_seed(setup.seed);
        let kea = Kea::new(F::pools(setup.pool), setup.lifetime, rng.u64(..CENTURY_MS));
        let machines = (0..MACHINES).map(|place| {
            let wakes_ms = START_MS + rng.u64(..20 * MINUTE_MS);
            Machine::new(place, &mut rng, wakes_ms)
        });
        let mut world = Self {
            machines: machines.collect(),
            setup,
            plot: rng.fork(),
            rng,
            now_ms: START_MS,
            events: BTreeMap::new(),
            serial: 0,
            faults: Vec::new(),
            ecmp_salt: 0,
            kea,
            api: Api::default(),
            hosts: (0..NODES).map(|_| Host::new(setup)).collect(),
            feeds: Default::default(),
            routed_ms: START_MS,
            rebooted_ms: None,
            clashes: Vec::new(),
            work: F::new_work(),
            findings,
        };
        (0..MACHINES).for_each(|machine| world.set_alarm(machine));
        for node in 0..NODES {
            let delay_ms = world.plot.u64(..MINUTE_MS);
            world.after(delay_ms, Event::Start(node));
        }
        let events = [Event::Round, Event::Upset, Event::Delete, Event::Reroute];
        for event in events.into_iter().chain(setup.has_faults.then_some(Event::Fault)) {
            world.after(0, event);
        }
        let end_ms = START_MS + setup.hours * 60 * MINUTE_MS;
        while let Some(((now_ms, _), event)) =
            world.events.pop_first().filter(|next| next.0.0 < end_ms)
        {
            world.now_ms = now_ms;
            world.handle(event);
            world.end_clashes(false);
        }
        world.end_clashes(true);
        (0..NODES).for_each(|node| world.crash(node, 0));
    }

    fn service(&mut self) -> &mut Service {
        self.findings.pools.entry(self.setup.pool).or_default()
    }

    fn after(&mut self, delay_ms: u64, event: Event<F>) {
        self.serial += 1;
        self.events.insert((self.now_ms + delay_ms, self.serial), event);
    }

    fn every(&mut self, mean_ms: u64, event: Event<F>) {
        let delay_ms = self.plot.u64(1..2 * mean_ms);
        self.after(delay_ms, event);
    }

    fn delay_ms(&mut self) -> u64 {
        let longest = if self.rng.u8(..20) == 0 { MAX_DELAY_MS } else { 10 };
        self.rng.u64(1..=longest)
    }

    fn delayed(&mut self, event: Event<F>) {
        let delay_ms = self.delay_ms();
        self.after(delay_ms, event);
    }

    /// One datagram in a hundred is lost, and one arrives twice.
    fn send(&mut self, packet: Packet<F::Message>) {
        let copies = match self.rng.u8(..100) {
            0 => 0,
            1 => 2,
            _ => 1,
        };
        std::iter::repeat_n(packet, copies).for_each(|copy| self.delayed(Event::Packet(copy)));
    }

    fn handle(&mut self, event: Event<F>) {
        let now_ms = self.now_ms;
        match event {
            Event::Wake(machine) if self.machines[machine].timers.wakes_ms == now_ms => {
                if self.machines[machine].has_lost_its_lease(now_ms) {
                    self.service().lost_leases += 1;
                }
                let request = self.machines[machine].wake(&mut self.rng, now_ms);
                self.route(machine, request);
                self.set_alarm(machine);
            }
            Event::Wake(_) => {}
            Event::Upset => {
                let (machine, mut rng) = (self.plot.usize(..MACHINES), self.plot.fork());
                if let Some(release) = self.machines[machine].upset(&mut rng, now_ms) {
                    self.route(machine, release);
                }
                self.set_alarm(machine);
                self.kea.flush(now_ms.saturating_sub(KEEP_EXPIRED_MS));
                self.service().taken += self.kea.taken(now_ms) as u64;
                self.service().samples += 1;
                self.every(MINUTE_MS, Event::Upset);
            }
            Event::Delete => {
                let machine = &self.machines[self.plot.usize(..MACHINES)];
                // Now the one lease of a client that has two, and now the other.
                let leases = machine.bindings(now_ms).take(1 + now_ms as usize % 2);
                if let Some(lease) = leases.last().filter(|_| self.outage().is_none()) {
                    self.kea.end(lease.address, End::Deleted, now_ms);
                }
                self.every(60 * MINUTE_MS, Event::Delete);
            }
            Event::Reroute => {
                self.ecmp_salt = self.plot.u64(..);
                self.every(30 * MINUTE_MS, Event::Reroute);
            }
            Event::Fault => self.break_something(),
            Event::Repair(fault) => self.repair(fault),
            Event::Start(node) => self.start(node),
            Event::Round => {
                self.round();
                self.after(ROUND_MS, Event::Round);
            }
            Event::Packet(packet) => self.deliver(packet),
            Event::Timer(daemon) => self.ring(daemon),
            Event::Job(daemon, job) => self.work(daemon, *job),
            Event::AtApi(daemon, question) => self.at_api(daemon, &question),
            Event::Answer(daemon, answer) => self.tell(daemon, dhcp_engine::Event::Answer(*answer)),
            Event::Connect(from, to) => self.connect(from, to),
            Event::Line(from, to, line) => {
                self.tell(to, dhcp_engine::Event::Heard(feeds::name_of(from), vec![*line]))
            }
            Event::Lost(from, to) => self.lose(from, to),
        }
    }

    fn deliver(&mut self, packet: Packet<F::Message>) {
        match packet {
            Packet::AtNode { node, machine, frame } => self.at_node(node, machine, &frame),
            Packet::AtKea { origin, request } => self.at_kea(origin, &request),
            Packet::FromKea { node, payload } => self.reply_at_node(node, &payload),
            Packet::AtMachine(machine, reply, bases) => self.at_machine(machine, &reply, bases),
        }
    }

    fn at_kea(&mut self, origin: Origin, request: &F::Message) {
        let now_ms = self.now_ms;
        let is_cut = matches!(origin, Origin::Node { node, .. } if !self.has_udp_path(node));
        if is_cut || self.outage().is_some() || now_ms < self.api.busy_until_ms {
            return;
        }
        let Served { reply, committed, is_exhausted } = F::answer(&mut self.kea, request, now_ms);
        if committed.is_empty() || is_exhausted {
            self.note_harm(origin, request, is_exhausted);
        }
        let Some(reply) = reply else { return };
        match origin {
            Origin::Machine(machine) => {
                self.findings.kea_acks += committed.len() as u64;
                self.send(Packet::AtMachine(machine, reply.into(), [Basis::Current; _]));
            }
            Origin::Node { node, sender, .. } => {
                for address in committed {
                    self.findings.kea_acked(&mut self.kea, sender, address, now_ms);
                }
                self.send(Packet::FromKea { node, payload: F::payload(&reply) });
            }
        }
    }

    /// Whether Kea has turned a client away, or a node has released what is in use.
    fn note_harm(&mut self, origin: Origin, request: &F::Message, is_exhausted: bool) {
        let (now_ms, mut gist) = (self.now_ms, F::gist(request));
        gist.released.retain(|_| matches!(origin, Origin::Node { is_own: true, .. }));
        if !is_exhausted && gist.released.is_empty() {
            return;
        }
        let obstacle = self.obstacle();
        let Some(machine) = self.machine_with(gist.mac) else { return };
        let machine = &mut self.machines[machine];
        if is_exhausted {
            machine.turned_away.get_or_insert((now_ms, obstacle));
        }
        if let Some(used) = gist.released.iter().find(|&&at| machine.binding(at, now_ms).is_some())
        {
            self.findings.breach(Breach::GaveBackInUse, || format!("{used} at {now_ms} ms"));
        }
    }
}
