//! The clients' end of the network, and the addresses that two of them use at once.

use std::net::IpAddr;

use fastrand::Rng;

use super::{Event, NODES, Origin, Packet, World};
use crate::{
    checks::{Bases, Basis, Limit},
    client::{Binding, Client, Sent},
    family::Family,
    setup::MACHINES,
};

/// Two machines that use one address.
pub(super) struct Clash {
    machines: [usize; 2],
    address: IpAddr,
    limit: Limit,
    began_ms: u64,
}

impl<F: Family> World<'_, F> {
    pub(super) fn set_alarm(&mut self, machine: usize) {
        self.after(self.machines[machine].timers.wakes_ms - self.now_ms, Event::Wake(machine));
    }

    pub(super) fn machine_with(&self, mac: [u8; 6]) -> Option<usize> {
        self.machines.iter().position(|machine| machine.client.mac() == mac)
    }

    /// ECMP over the nodes that are ready.
    pub(super) fn route(&mut self, machine: usize, Sent { frame, flow }: Sent) {
        if self.setup.kea_alone {
            let request = F::in_frame(&frame).into();
            return self.send(Packet::AtKea { origin: Origin::Machine(machine), request });
        }
        let is_ready = |&node: &usize| self.hosts[node].is_routed;
        let ready: Vec<_> = (0..NODES).filter(is_ready).collect();
        if let Some(node) = Rng::with_seed(self.ecmp_salt ^ flow).choice(ready) {
            self.send(Packet::AtNode { node, machine, frame });
        }
    }

    pub(super) fn at_machine(&mut self, index: usize, reply: &F::Message, bases: Bases) {
        let (now_ms, machine) = (self.now_ms, &mut self.machines[index]);
        let had = Vec::from_iter(machine.bindings(now_ms).map(|binding| binding.address));
        let wakes_ms = machine.timers.wakes_ms;
        machine.receive(reply, bases, now_ms);
        let gained = machine.bindings(now_ms).filter(|binding| !had.contains(&binding.address));
        let gained = Vec::from_iter(gained);
        let is_served = !gained.is_empty() && !machine.client.lacks_a_lease(now_ms);
        if machine.timers.wakes_ms != wakes_ms {
            self.set_alarm(index);
        }
        if let Some((since_ms, obstacle)) = self.machines[index].turned_away.take_if(|_| is_served)
        {
            let service = self.service();
            let spells = match obstacle {
                Some(obstacle) => service.turned_away_apart.entry(obstacle).or_default(),
                None => &mut service.turned_away,
            };
            spells.add(now_ms - since_ms);
        }
        gained.into_iter().for_each(|gained| self.find_clashes(index, gained));
    }

    fn find_clashes(&mut self, index: usize, gained: Binding) {
        let now_ms = self.now_ms;
        for other in (0..MACHINES).filter(|&other| other != index) {
            if let Some(theirs) = self.machines[other].binding(gained.address, now_ms)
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
            let uses =
                |&at: &usize| self.machines[at].binding(clash.address, self.now_ms).is_some();
            let goes_on = !all && clash.machines.iter().all(uses);
            if !goes_on {
                let spells = self.findings.two_holders.entry(clash.limit).or_default();
                spells.add(self.now_ms - clash.began_ms);
            }
            goes_on
        });
    }
}
