//! A node's maps, which outlive its daemon, and the program's decision on them.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

use dhcp_config::site::Tables;
use dhcp_ebpf::{
    decide::{Kind, decide},
    maps::{ClientKey, Control, Ipv4, Lease},
};
use dhcp_engine::{
    forward::{Arrived, Received, message_in, reply_of},
    host::HostMaps,
    leases::{LeaseMap, MemoryLeases},
};

use zerocopy::FromZeros;

use super::{MINUTE_MS, Packet, World, nodes::UDP_AT};
use crate::{checks::Basis, setup::Removed};

pub(super) struct Maps {
    pub control: Control,
    /// By generation.
    pub config: BTreeMap<u32, Tables>,
    pub leases: PinnedLeases,
}

/// The program and the daemon both write to these.
#[derive(Clone, Default)]
pub(super) struct PinnedLeases(Rc<RefCell<MemoryLeases>>);

impl Maps {
    pub(super) fn new() -> Self {
        Self {
            control: Control::new_zeroed(),
            config: BTreeMap::new(),
            leases: PinnedLeases::default(),
        }
    }
}

impl World<'_> {
    /// Returns whether the kernel has answered.
    pub(super) fn in_kernel(&mut self, node: usize, machine: usize, arrived: Arrived<'_>) -> bool {
        let (now_ms, host, work) = (self.now_ms, &mut self.hosts[node], &mut self.work);
        let (mut control, mut clock_ms) = (host.maps.control, now_ms);
        match self.setup.removed {
            Some(Removed::SyncDeadline) => control.sync_deadline_ms = u64::MAX,
            Some(Removed::Margin) => clock_ms -= 1000,
            Some(Removed::Expiry) => clock_ms -= 10 * MINUTE_MS,
            _ => {}
        }
        if control.retired >= control.generation {
            return false;
        }
        Received::recognise(arrived, &control, &[]).unwrap().load(arrived.frame, work);
        let (tables, leases) = (&host.maps.config[&control.generation], &mut host.maps.leases);
        let mut hit = |control| {
            decide(work, &HostMaps { tables, leases: Some(leases) }, control, clock_ms).is_ok()
        };
        // What would hit in an outage.
        let afresh = Control { ride_out: 1, ..control };
        let is_afresh = message_in(arrived.frame, UDP_AT).is_some_and(|it| it.has(50));
        let hit = hit(if is_afresh && self.setup.lacks(Removed::AfreshToKea) {
            &afresh
        } else {
            &control
        });

        let (mac, address) = (work.request.frame.dhcp.chaddr, work.state.address);
        if work.state.kind == Kind::RELEASE && leases.get(address).is_some_and(|it| it.mac == mac) {
            leases.remove(address);
        }
        if hit {
            let granted_until = work.granted_until(now_ms).max(work.lease.granted_until);
            leases.put(&Lease { answered_at: (now_ms / 1000) as u32, granted_until, ..work.lease });
            let basis = if work.state.kind == Kind::DISCOVER {
                Basis::Current
            } else {
                let (kea, time) = (&self.kea, work.granted);
                self.findings.kernel_acked(kea, host.knows, mac, address.into(), time, now_ms)
            };
            let reply = reply_of(work).unwrap().into();
            self.send(Packet::AtMachine(machine, reply, basis));
        }
        hit
    }
}

impl LeaseMap for PinnedLeases {
    fn get(&self, address: Ipv4) -> Option<Lease> {
        self.0.borrow().get(address)
    }

    fn put(&mut self, lease: &Lease) -> bool {
        self.0.borrow_mut().put(lease)
    }

    fn remove(&mut self, address: Ipv4) {
        self.0.borrow_mut().remove(address)
    }

    fn client(&self, key: ClientKey) -> Option<Ipv4> {
        self.0.borrow().client(key)
    }

    fn set_client(&mut self, key: ClientKey, address: Option<Ipv4>) {
        self.0.borrow_mut().set_client(key, address)
    }

    fn is_withheld(&self, address: Ipv4) -> bool {
        self.0.borrow().is_withheld(address)
    }

    fn set_withheld(&mut self, address: Ipv4, since: Option<u32>) -> bool {
        self.0.borrow_mut().set_withheld(address, since)
    }

    fn all_withheld(&self) -> Vec<(Ipv4, u32)> {
        self.0.borrow().all_withheld()
    }
}
