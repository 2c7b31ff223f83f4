//! Clients, nodes and Kea on a virtual clock. The nodes are the product's own, and this file stands
//! in for their daemon's timers and sockets.

use std::{collections::BTreeMap, net::Ipv4Addr};

use dhcp_ebpf::{
    decide::{Kind, Work, decide},
    maps::Control,
    wire::code::message,
};
use dhcp_fastpath::{
    forward::Message,
    forward::{Received, message_in, reply_of},
    host::{self, HostMaps},
    leases::{KeaLease, LeaseMap, Leases, MemoryLeases},
    node::{KeaState, Node, PoolUse, Probes},
    site::{self, Site},
};
use dhcp_lab::{Request, SERVED};
use fastrand::Rng;
use zerocopy::FromZeros;

use crate::{
    checks::{Basis, Breach, Findings, Knowledge, Limit, Sender, Service},
    client::Machine,
    kea::{End, Kea},
    setup::{MACHINES, Removed, Setup},
};

const NODES: usize = 3;
const PAGE: usize = 100;
const ROUND_MS: u64 = 2000;
const SYNC_RETRY_MS: u64 = 5000;
const MINUTE_MS: u64 = 60_000;
/// The longest that one packet is on its way.
pub const MAX_DELAY_MS: u64 = 400;
/// Kea's default `hold-reclaimed-time`.
const KEEP_EXPIRED_MS: u64 = 60 * MINUTE_MS;
/// Kea's clock starts anywhere in the century from 1970.
const CENTURY_MS: u64 = 36_525 * 24 * 60 * MINUTE_MS;
const START_MS: u64 = 1_000_000;
const UDP_AT: usize = 34;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    KeaDown,
    /// A peer has the leases and answers its control API, but does not serve yet.
    Failover,
    Crash(usize),
    ApiDown(usize),
    /// A node cannot reach Kea. Kubernetes may or may not tell it that Kea is there.
    Partition {
        node: usize,
        reported: bool,
    },
}

#[derive(Clone)]
enum Event {
    Wake(usize),
    Upset,
    Delete,
    Reroute,
    Fault,
    Repair(Fault),
    Round,
    AtNode { node: usize, machine: usize, frame: Vec<u8> },
    AtKea { node: usize, request: Box<Message>, sender: Sender },
    FromKea { node: usize, payload: Vec<u8> },
    AtMachine(usize, Box<Message>, Basis),
    PageAsked { node: usize, began_ms: u64, from: Option<Ipv4Addr>, asked_ms: u64 },
    Page { node: usize, began_ms: u64, leases: Vec<KeaLease>, asked_ms: u64 },
}

struct Host {
    node: Node<MemoryLeases>,
    knows: Knowledge,
    /// When the running sync began.
    syncing: Option<u64>,
    next_sync_ms: u64,
}

/// Two machines that use one address.
struct Clash {
    machines: [usize; 2],
    address: Ipv4Addr,
    limit: Limit,
    began_ms: u64,
}

pub struct World<'a> {
    setup: Setup,
    /// Draws the faults and upsets, so that they do not depend on what the nodes do.
    plot: Rng,
    rng: Rng,
    now_ms: u64,
    events: BTreeMap<(u64, u64), Event>,
    serial: u64,
    faults: Vec<Fault>,
    /// Changes the routers' choice of node for every flow.
    ecmp_salt: u64,
    kea: Kea,
    site: Site,
    hosts: Vec<Host>,
    machines: Vec<Machine>,
    clashes: Vec<Clash>,
    work: Box<Work>,
    findings: &'a mut Findings,
}

impl<'a> World<'a> {
    pub fn run(setup: Setup, findings: &'a mut Findings) {
        let mut rng = Rng::with_seed(setup.seed);
        let kea = Kea::new(setup.pool.size, setup.lifetime, rng.u64(..CENTURY_MS));
        let site = site::compile(&kea.config()).unwrap();
        let control =
            Control { generation: 1, served: [SERVED.octets(); _], ..Control::new_zeroed() };
        let hosts = (0..NODES).map(|_| {
            let node = daemon(setup, control, &site, MemoryLeases::default(), &kea);
            let knows =
                Knowledge { synced_ms: 0, excused_until_ms: 0, window_ms: node.sync_window_ms() };
            Host { node, knows, syncing: None, next_sync_ms: START_MS + rng.u64(..MINUTE_MS) }
        });
        let hosts = hosts.collect();
        let machines = (0..MACHINES).map(|_| {
            let wakes_ms = START_MS + rng.u64(..20 * MINUTE_MS);
            Machine::new(&mut rng, wakes_ms)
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
            site,
            hosts,
            clashes: Vec::new(),
            work: host::new_work(),
            findings,
        };
        (0..MACHINES).for_each(|machine| world.set_alarm(machine));
        for event in [Event::Round, Event::Upset, Event::Delete, Event::Reroute, Event::Fault] {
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
        (0..NODES).for_each(|node| world.check_witness(node));
    }

    fn service(&mut self) -> &mut Service {
        self.findings.pools.entry(self.setup.pool.size).or_default()
    }

    fn after(&mut self, delay_ms: u64, event: Event) {
        self.serial += 1;
        self.events.insert((self.now_ms + delay_ms, self.serial), event);
    }

    fn every(&mut self, mean_ms: u64, event: Event) {
        let delay_ms = self.plot.u64(1..2 * mean_ms);
        self.after(delay_ms, event);
    }

    fn delayed(&mut self, event: Event) {
        let longest = if self.rng.u8(..20) == 0 { MAX_DELAY_MS } else { 10 };
        let delay_ms = self.rng.u64(1..=longest);
        self.after(delay_ms, event);
    }

    /// One datagram in a hundred is lost, and one arrives twice.
    fn send(&mut self, event: Event) {
        match self.rng.u8(..100) {
            0 => {}
            1 => [event.clone(), event].into_iter().for_each(|copy| self.delayed(copy)),
            _ => self.delayed(event),
        }
    }

    fn set_alarm(&mut self, machine: usize) {
        self.after(self.machines[machine].wakes_ms - self.now_ms, Event::Wake(machine));
    }

    fn has(&self, fault: Fault) -> bool {
        self.faults.contains(&fault)
    }

    fn reaches_kea(&self, node: usize) -> bool {
        let cut =
            [true, false].iter().any(|&reported| self.has(Fault::Partition { node, reported }));
        !cut && !self.has(Fault::KeaDown) && !self.has(Fault::Crash(node))
    }

    fn reaches_api(&self, node: usize) -> bool {
        self.reaches_kea(node) && !self.has(Fault::ApiDown(node))
    }

    fn handle(&mut self, event: Event) {
        let now_ms = self.now_ms;
        match event {
            Event::Wake(machine) if self.machines[machine].wakes_ms == now_ms => {
                if self.machines[machine].has_lost_its_lease(now_ms) {
                    self.service().lost_leases += 1;
                }
                let request = self.machines[machine].wake(&mut self.rng, now_ms);
                self.route(machine, &request);
                self.set_alarm(machine);
            }
            Event::Wake(_) => {}
            Event::Upset => {
                let (machine, mut rng) = (self.plot.usize(..MACHINES), self.plot.fork());
                if let Some(release) = self.machines[machine].upset(&mut rng, now_ms) {
                    self.route(machine, &release);
                }
                self.set_alarm(machine);
                self.kea.flush(now_ms.saturating_sub(KEEP_EXPIRED_MS));
                self.service().taken += self.kea.taken(now_ms).count() as u64;
                self.service().samples += 1;
                self.every(MINUTE_MS, Event::Upset);
            }
            Event::Delete => {
                let taken: Vec<_> = self.kea.taken(now_ms).collect();
                if let Some(address) = self.rng.choice(taken)
                    && !self.has(Fault::KeaDown)
                {
                    self.kea.end(address, End::Deleted, now_ms);
                }
                self.every(60 * MINUTE_MS, Event::Delete);
            }
            Event::Reroute => {
                self.ecmp_salt = self.plot.u64(..);
                self.every(30 * MINUTE_MS, Event::Reroute);
            }
            Event::Fault => self.break_something(),
            Event::Repair(fault) => self.repair(fault),
            Event::Round => {
                (0..NODES).for_each(|node| self.round(node));
                self.after(ROUND_MS, Event::Round);
            }
            Event::AtNode { node, machine, frame } => self.at_node(node, machine, &frame),
            Event::AtKea { node, request, sender } => self.at_kea(node, &request, sender),
            Event::FromKea { node, payload } => self.reply_at_node(node, &payload),
            Event::AtMachine(machine, reply, basis) => self.at_machine(machine, &reply, basis),
            Event::PageAsked { node, began_ms, from, asked_ms } => {
                let leases = self.kea.page(from, PAGE, asked_ms, now_ms);
                self.delayed(Event::Page { node, began_ms, leases, asked_ms });
            }
            Event::Page { node, began_ms, leases, asked_ms } => {
                self.page(node, began_ms, leases, asked_ms)
            }
        }
    }

    fn break_something(&mut self) {
        let node = self.plot.usize(..NODES);
        let (fault, longest_minutes) = match self.plot.u8(..6) {
            0 => (Fault::KeaDown, 90),
            1 => (Fault::Failover, 2),
            2 => (Fault::Crash(node), 20),
            3 => (Fault::ApiDown(node), 60),
            _ => (Fault::Partition { node, reported: self.plot.bool() }, 60),
        };
        if !self.has(fault) {
            self.faults.push(fault);
            let lasts_ms = self.plot.u64(1000..longest_minutes * MINUTE_MS);
            self.after(lasts_ms, Event::Repair(fault));
        }
        self.every(60 * MINUTE_MS, Event::Fault);
    }

    fn repair(&mut self, fault: Fault) {
        self.faults.retain(|other| *other != fault);
        if let Fault::Crash(node) = fault {
            self.check_witness(node);
            let host = &mut self.hosts[node];
            let pinned = host.node.leases.map.clone();
            host.node = daemon(self.setup, host.node.control, &self.site, pinned, &self.kea);
            (host.syncing, host.next_sync_ms) = (None, self.now_ms);
        }
    }

    fn check_witness(&mut self, node: usize) {
        let node = &self.hosts[node].node;
        if node.counts.witness_differed > 0 {
            self.findings.breach(Breach::Drift, || format!("{:?}", node.drifts.by_subnet));
        }
    }

    /// A daemon's heartbeat, its probes, and the start of a sync when one is due.
    fn round(&mut self, node: usize) {
        if self.has(Fault::Crash(node)) {
            return;
        }
        let (now_ms, answers, silent) =
            (self.now_ms, self.reaches_api(node), !self.reaches_kea(node));
        let probes = Probes {
            partner_served: None,
            any_answers: answers,
            any_serves: answers && !self.has(Fault::Failover),
            any_has_leases: answers,
            reported_ready: self.has(Fault::Partition { node, reported: true }),
        };
        // A standby whose control API is down is as silent as no Kea at all.
        let silent = silent || (!answers && self.has(Fault::Failover));
        let host = &mut self.hosts[node];
        if silent && now_ms <= host.knows.excused_until_ms {
            host.knows.excused_until_ms = now_ms + host.knows.window_ms + 2 * ROUND_MS;
        }
        host.node.beat(now_ms);
        host.node.probed(probes, now_ms);
        host.node.health.begin_round();
        if host.syncing.is_none() && now_ms >= host.next_sync_ms && !self.setup.kea_alone {
            host.syncing = Some(now_ms);
            host.node.leases.begin_sync(now_ms);
            self.delayed(Event::PageAsked { node, began_ms: now_ms, from: None, asked_ms: now_ms });
        }
        if !probes.any_serves {
            let request = self.hosts[node].node.probe(0, now_ms).into();
            self.send(Event::AtKea { node, request, sender: Sender::default() });
        }
    }

    fn page(&mut self, node: usize, began_ms: u64, leases: Vec<KeaLease>, asked_ms: u64) {
        let (now_ms, answers) = (self.now_ms, self.reaches_api(node));
        let host = &mut self.hosts[node];
        if host.syncing != Some(began_ms) {
            return;
        }
        if !answers {
            host.node.health.sync_works = false;
            (host.syncing, host.next_sync_ms) = (None, began_ms + SYNC_RETRY_MS);
        } else if let Some(from) = leases.last().map(|lease| lease.address) {
            for lease in leases {
                host.node.leases.synced(&self.site, lease, asked_ms).unwrap();
            }
            self.delayed(Event::PageAsked { node, began_ms, from: Some(from), asked_ms: now_ms });
        } else {
            host.node.sync_completed(began_ms, now_ms);
            host.node.crowded.apply(&mut host.node.site.tables);
            (host.syncing, host.next_sync_ms) =
                (None, began_ms + host.node.sync_interval().as_millis() as u64);
            (host.knows.synced_ms, host.knows.excused_until_ms) =
                (began_ms, began_ms + host.knows.window_ms);
        }
    }

    /// ECMP over the nodes that are not cut off. A client's relayed and unicast flows differ.
    fn route(&mut self, machine: usize, request: &Request) {
        let is_ready = |&node: &usize| self.hosts[node].node.health.state != KeaState::CutOff;
        let ready: Vec<_> = (0..NODES).filter(is_ready).collect();
        let flow = self.ecmp_salt ^ u64::from(request.source.ip().to_bits());
        if let Some(node) = Rng::with_seed(flow).choice(ready) {
            self.send(Event::AtNode { node, machine, frame: request.arriving() });
        }
    }

    fn at_node(&mut self, index: usize, machine: usize, frame: &[u8]) {
        let (now_ms, removed, crashed) =
            (self.now_ms, self.setup.removed, self.has(Fault::Crash(index)));
        let Host { node, knows, .. } = &mut self.hosts[index];
        let (mut control, mut clock_ms) = (node.control, now_ms);
        match removed {
            Some(Removed::SyncDeadline) => control.sync_deadline_ms = u64::MAX,
            Some(Removed::Margin) => clock_ms -= 1000,
            Some(Removed::Expiry) => clock_ms -= 10 * MINUTE_MS,
            _ => {}
        }
        let (received, work) =
            (Received::recognise(frame, &control, 1, &[]).unwrap(), &mut self.work);
        received.load_into(work);
        let maps = HostMaps { tables: &node.site.tables, leases: Some(&node.leases.map) };
        let hit = decide(work, &maps, &control, clock_ms).is_ok();
        let (mac, address) = (work.request.frame.dhcp.chaddr, work.state.address);
        if hit {
            let basis = if work.state.kind == Kind::DISCOVER {
                Basis::Current
            } else {
                let (kea, time) = (&self.kea, work.granted);
                self.findings.kernel_acked(kea, *knows, mac, address.into(), time, now_ms)
            };
            let reply = reply_of(work).unwrap().into();
            return self.send(Event::AtMachine(machine, reply, basis));
        }
        if work.state.kind == Kind::RELEASE
            && node.leases.map.get(address).is_some_and(|lease| lease.mac == mac)
        {
            node.leases.map.remove(address);
        }
        if !crashed && let Some(mut request) = node.on_request(frame, 1, &[], now_ms) {
            if removed == Some(Removed::NeverShorten) && request.header.ciaddr == [0; 4] {
                request.remove(51);
            }
            let is_current = |&ms: &u64| node.health.sync_works && now_ms - ms < knows.window_ms;
            let PoolUse { size, taken } = node.pool_use(1);
            let sender = Sender {
                synced_ms: Some(knows.synced_ms).filter(is_current),
                pool_too_full: taken as f64 > size as f64 * self.setup.pool.limit,
            };
            self.send(Event::AtKea { node: index, request: request.into(), sender });
        }
    }

    fn machine_with(&self, mac: [u8; 6]) -> Option<usize> {
        self.machines.iter().position(|machine| machine.client.mac.0 == mac)
    }

    fn at_kea(&mut self, node: usize, request: &Message, sender: Sender) {
        if !self.reaches_kea(node) || self.has(Fault::Failover) {
            return;
        }
        let Some(reply) = self.kea.answer(request, self.now_ms) else {
            if request.kind() == Some(message::DISCOVER)
                && let Some(machine) = self.machine_with(request.header.chaddr)
            {
                self.machines[machine].turned_away_ms.get_or_insert(self.now_ms);
            }
            return;
        };
        if reply.kind() == Some(message::ACK) && reply.lease_time().is_some() {
            self.findings.kea_acked(&mut self.kea, sender, reply.header.yiaddr.into(), self.now_ms);
        }
        self.send(Event::FromKea { node, payload: reply.to_bytes() });
    }

    fn reply_at_node(&mut self, node: usize, payload: &[u8]) {
        if self.reaches_kea(node)
            && let Some((answer, _)) = self.hosts[node].node.on_reply(payload, self.now_ms)
            && let Some(reply) = message_in(&answer.frame, UDP_AT)
            && let Some(machine) = self.machine_with(reply.header.chaddr)
        {
            self.send(Event::AtMachine(machine, reply.into(), Basis::Current));
        }
    }

    fn at_machine(&mut self, index: usize, reply: &Message, basis: Basis) {
        let (now_ms, machine) = (self.now_ms, &mut self.machines[index]);
        let (had, wakes_ms) = (machine.address(now_ms), machine.wakes_ms);
        machine.receive(reply, basis, now_ms);
        let gained = machine.binding(now_ms).filter(|binding| had != Some(binding.address));
        if machine.wakes_ms != wakes_ms {
            self.set_alarm(index);
        }
        let Some(gained) = gained else { return };
        if let Some(since_ms) = self.machines[index].turned_away_ms.take() {
            self.service().turned_away.add(now_ms - since_ms);
        }
        for other in (0..MACHINES).filter(|&other| other != index) {
            if let Some(theirs) = self.machines[other].binding(now_ms)
                && theirs.address == gained.address
                && let Some(limit) = self.findings.two_holders(&self.kea, [gained, theirs], now_ms)
            {
                let (machines, address) = ([index, other], gained.address);
                self.clashes.push(Clash { machines, address, limit, began_ms: now_ms });
                self.service().two_holders += 1;
            }
        }
    }

    /// Records the clashes that are over, or `all`.
    fn end_clashes(&mut self, all: bool) {
        self.clashes.retain(|clash| {
            let uses = |&at: &usize| self.machines[at].address(self.now_ms) == Some(clash.address);
            let goes_on = !all && clash.machines.iter().all(uses);
            if !goes_on {
                let spells = self.findings.two_holders.entry(clash.limit).or_default();
                spells.add(self.now_ms - clash.began_ms);
            }
            goes_on
        });
    }
}

/// A daemon that has just started, on the maps that an earlier one has left.
fn daemon(
    setup: Setup,
    control: Control,
    site: &Site,
    pinned: MemoryLeases,
    kea: &Kea,
) -> Node<MemoryLeases> {
    let entries: Vec<_> =
        kea.addresses().filter_map(|address| pinned.get(address.octets())).collect();
    let mut leases = Leases::new(pinned, usize::MAX);
    leases.adopt(entries.into_iter().map(Ok)).unwrap();
    Node::new(setup.policy(), control, site.clone(), leases)
}
