//! The nodes are the product's own. This stands in for their daemon's timers and sockets.

use dhcp_config::site::Site;
use dhcp_ebpf::{
    decide::{Kind, decide},
    maps::Control,
};
use dhcp_engine::{
    forward::{Received, message_in, reply_of},
    host::HostMaps,
    leases::{KeaLease, LeaseMap, Leases, MemoryLeases},
    node::{Node, PoolUse, Probes},
};
use dhcp_lab::SERVED;
use zerocopy::FromZeros;

use super::{Event, Fault, MINUTE_MS, ROUND_MS, World};
use crate::{
    checks::{Basis, Breach, Knowledge, Sender},
    kea::Kea,
    setup::{Removed, Setup},
};

const SYNC_RETRY_MS: u64 = 5000;
const UDP_AT: usize = 34;

pub(super) struct Host {
    pub node: Node<MemoryLeases>,
    knows: Knowledge,
    /// When the running sync began.
    syncing: Option<u64>,
    next_sync_ms: u64,
}

impl Host {
    pub(super) fn new(setup: Setup, site: &Site, kea: &Kea, next_sync_ms: u64) -> Self {
        let control =
            Control { generation: 1, served: [SERVED.octets(); _], ..Control::new_zeroed() };
        let node = daemon(setup, control, site, MemoryLeases::default(), kea);
        let knows =
            Knowledge { synced_ms: 0, excused_until_ms: 0, window_ms: node.sync_window_ms() };
        Self { node, knows, syncing: None, next_sync_ms }
    }
}

impl World<'_> {
    pub(super) fn restart(&mut self, node: usize) {
        self.check_witness(node);
        let host = &mut self.hosts[node];
        let pinned = host.node.leases.map.clone();
        host.node = daemon(self.setup, host.node.control, &self.site, pinned, &self.kea);
        (host.syncing, host.next_sync_ms) = (None, self.now_ms);
    }

    pub(super) fn check_witness(&mut self, node: usize) {
        let node = &self.hosts[node].node;
        if node.counts.witness_differed > 0 {
            self.findings.breach(Breach::Drift, || format!("{:?}", node.drifts.by_subnet));
        }
    }

    /// A daemon's heartbeat, its probes, and the start of a sync when one is due.
    pub(super) fn round(&mut self, node: usize) {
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

    pub(super) fn page(
        &mut self,
        node: usize,
        began_ms: u64,
        leases: Vec<KeaLease>,
        asked_ms: u64,
    ) {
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

    pub(super) fn at_node(&mut self, index: usize, machine: usize, frame: &[u8]) {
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

    pub(super) fn reply_at_node(&mut self, node: usize, payload: &[u8]) {
        if self.reaches_kea(node)
            && let Some((answer, _)) = self.hosts[node].node.on_reply(payload, self.now_ms)
            && let Some(reply) = message_in(&answer.frame, UDP_AT)
            && let Some(machine) = self.machine_with(reply.header.chaddr)
        {
            self.send(Event::AtMachine(machine, reply.into(), Basis::Current));
        }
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
