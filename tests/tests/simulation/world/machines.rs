//! The clients' end of the network, and the addresses that two of them use at once.

use std::net::Ipv4Addr;

use dhcp_engine::forward::Message;
use dhcp_lab::Request;
use fastrand::Rng;

use super::{Event, NODES, Origin, Packet, World};
use crate::{
    checks::{Basis, Limit},
    setup::MACHINES,
};

/// Two machines that use one address.
pub(super) struct Clash {
    machines: [usize; 2],
    address: Ipv4Addr,
    limit: Limit,
    began_ms: u64,
}

impl World<'_> {
    pub(super) fn set_alarm(&mut self, machine: usize) {
        self.after(self.machines[machine].wakes_ms - self.now_ms, Event::Wake(machine));
    }

    pub(super) fn machine_with(&self, mac: [u8; 6]) -> Option<usize> {
        self.machines.iter().position(|machine| machine.client.mac.0 == mac)
    }

    /// ECMP over the nodes that are ready. A client's relayed and unicast flows differ.
    pub(super) fn route(&mut self, machine: usize, request: &Request) {
        if self.setup.kea_alone {
            let request = Message::parse(&request.payload()).unwrap().into();
            return self.send(Packet::AtKea { origin: Origin::Machine(machine), request });
        }
        let is_ready = |&node: &usize| self.hosts[node].is_routed;
        let ready: Vec<_> = (0..NODES).filter(is_ready).collect();
        let flow = self.ecmp_salt ^ u64::from(request.source.ip().to_bits());
        if let Some(node) = Rng::with_seed(flow).choice(ready) {
            self.send(Packet::AtNode { node, machine, frame: request.arriving() });
        }
    }

    pub(super) fn at_machine(&mut self, index: usize, reply: &Message, basis: Basis) {
        let (now_ms, machine) = (self.now_ms, &mut self.machines[index]);
        let (had, wakes_ms) = (machine.address(now_ms), machine.wakes_ms);
        machine.receive(reply, basis, now_ms);
        let gained = machine.binding(now_ms).filter(|binding| had != Some(binding.address));
        if machine.wakes_ms != wakes_ms {
            self.set_alarm(index);
        }
        let Some(gained) = gained else { return };
        if let Some((since_ms, obstacle)) = self.machines[index].turned_away.take() {
            let service = self.service();
            let spells = match obstacle {
                Some(obstacle) => service.turned_away_apart.entry(obstacle).or_default(),
                None => &mut service.turned_away,
            };
            spells.add(now_ms - since_ms);
        }
        for other in (0..MACHINES).filter(|&other| other != index) {
            if let Some(theirs) = self.machines[other].binding(now_ms)
                && theirs.address == gained.address
                && let Some(limit) = self.findings.two_holders(&self.kea, [gained, theirs], now_ms)
            {
                let (machines, address) = ([index, other], gained.address);
                self.clashes.push(Clash { machines, address, limit, began_ms: now_ms });
                let service = self.service();
                match limit.1 {
                    Basis::DeadDaemon => service.two_holders_by_dead_daemon += 1,
                    Basis::Isolated => service.two_holders_by_isolated_node += 1,
                    _ => service.two_holders += 1,
                }
            }
        }
    }

    /// Records the clashes that are over, or `all`.
    pub(super) fn end_clashes(&mut self, all: bool) {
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
