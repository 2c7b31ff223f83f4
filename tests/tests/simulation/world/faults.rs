//! What breaks, and for how long.

use super::{Event, MINUTE_MS, NODES, World};
use crate::family::Family;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    Kea(Outage),
    /// A daemon is dead, and its program goes on.
    Crash(usize),
    /// A node is off, and comes back with empty maps.
    Reboot(usize),
    ApiDown(usize),
    /// A node reaches Kea's control API, and not its DHCP port.
    UdpCut(usize),
    /// A node cannot reach Kea.
    Partition(usize, Hears),
    /// What one node sends another is lost, without a sign.
    FeedLost {
        from: usize,
        to: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Outage {
    Down {
        loses_leases: bool,
    },
    /// Kubernetes goes on calling it ready.
    Hangs,
    /// Its control API goes on answering.
    NoDatabase,
    /// A peer has the leases and answers its control API, but does not serve yet.
    Failover,
}

/// Whom a node that is cut off from Kea still reaches.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Hears {
    Siblings,
    Kubernetes,
    Nobody,
}

impl<F: Family> World<'_, F> {
    pub(super) fn has(&self, fault: Fault) -> bool {
        self.faults.contains(&fault)
    }

    pub(super) fn outage(&self) -> Option<Outage> {
        self.faults
            .iter()
            .find_map(|fault| if let Fault::Kea(it) = *fault { Some(it) } else { None })
    }

    pub(super) fn partition(&self, node: usize) -> Option<Hears> {
        self.faults.iter().find_map(|fault| match *fault {
            Fault::Partition(cut, hears) if cut == node => Some(hears),
            _ => None,
        })
    }

    pub(super) fn has_udp_path(&self, node: usize) -> bool {
        self.partition(node).is_none() && !self.has(Fault::UdpCut(node))
    }

    /// Whether anything at all comes back from the control API's port.
    pub(super) fn reaches_api_port(&self, node: usize) -> bool {
        self.partition(node).is_none()
            && !matches!(self.outage(), Some(Outage::Down { .. } | Outage::Hangs))
    }

    pub(super) fn carries_feed(&self, from: usize, to: usize) -> bool {
        let is_cut = |node| self.partition(node).is_some_and(|hears| hears != Hears::Siblings);
        from == to || !(is_cut(from) || is_cut(to) || self.has(Fault::FeedLost { from, to }))
    }

    pub(super) fn break_something(&mut self) {
        let (node, step) = (self.plot.usize(..NODES), self.plot.usize(1..NODES));
        let hears = [Hears::Siblings, Hears::Kubernetes, Hears::Nobody][self.plot.usize(..3)];
        let (fault, longest_minutes) = match self.plot.u8(..24) {
            0..3 => (Fault::Kea(Outage::Down { loses_leases: false }), 90),
            3 => (Fault::Kea(Outage::Down { loses_leases: self.plot.u8(..4) == 0 }), 1),
            4 => (Fault::Kea(Outage::Hangs), 90),
            5 => (Fault::Kea(Outage::NoDatabase), 90),
            6..9 => (Fault::Kea(Outage::Failover), 2),
            9..12 => (Fault::Crash(node), 20),
            12 => (Fault::Reboot(node), 20),
            13..16 => (Fault::ApiDown(node), 60),
            16 => (Fault::UdpCut(node), 60),
            17..19 => (Fault::FeedLost { from: node, to: (node + step) % NODES }, 20),
            _ => (Fault::Partition(node, hears), 60),
        };
        let lasts_ms = self.plot.u64(1000..longest_minutes * MINUTE_MS);
        // A readiness probe fails within seconds. Other health checks take longer.
        let route_stays_ms = self.plot.u64(2000..MINUTE_MS);
        let clashes = match fault {
            Fault::Kea(_) => self.outage().is_some(),
            Fault::Partition(node, _) => self.partition(node).is_some(),
            _ => self.has(fault),
        };
        if !clashes {
            self.faults.push(fault);
            match fault {
                Fault::Crash(node) => self.crash(node, route_stays_ms),
                Fault::Reboot(node) => self.power_off(node),
                _ => {}
            }
            self.after(lasts_ms, Event::Repair(fault));
        }
        self.every(60 * MINUTE_MS, Event::Fault);
    }

    pub(super) fn repair(&mut self, fault: Fault) {
        self.faults.retain(|other| *other != fault);
        match fault {
            Fault::Crash(node) => self.start(node),
            Fault::Reboot(node) => {
                self.rebooted_ms = Some(self.now_ms);
                self.start(node);
            }
            Fault::Kea(Outage::Down { loses_leases }) => {
                self.api.started_ms = self.now_ms;
                self.kea.restart(!loses_leases, self.now_ms);
            }
            _ => {}
        }
    }
}
