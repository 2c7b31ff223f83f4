//! What breaks, and for how long.

use super::{Event, MINUTE_MS, NODES, World};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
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

impl World<'_> {
    pub(super) fn has(&self, fault: Fault) -> bool {
        self.faults.contains(&fault)
    }

    pub(super) fn reaches_kea(&self, node: usize) -> bool {
        let cut =
            [true, false].iter().any(|&reported| self.has(Fault::Partition { node, reported }));
        !cut && !self.has(Fault::KeaDown)
    }

    pub(super) fn reaches_api(&self, node: usize) -> bool {
        self.reaches_kea(node) && !self.has(Fault::ApiDown(node))
    }

    pub(super) fn break_something(&mut self) {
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
            match fault {
                Fault::Crash(node) => self.crash(node),
                Fault::Partition { node, .. } => self.tell_peers(node),
                _ => {}
            }
            let lasts_ms = self.plot.u64(1000..longest_minutes * MINUTE_MS);
            self.after(lasts_ms, Event::Repair(fault));
        }
        self.every(60 * MINUTE_MS, Event::Fault);
    }

    pub(super) fn repair(&mut self, fault: Fault) {
        self.faults.retain(|other| *other != fault);
        match fault {
            Fault::Crash(node) => self.start(node),
            Fault::KeaDown => self.api.started_ms = self.now_ms,
            Fault::Partition { node, .. } => self.tell_peers(node),
            Fault::Failover | Fault::ApiDown(_) => {}
        }
    }
}
