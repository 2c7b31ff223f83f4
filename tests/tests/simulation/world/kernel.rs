//! A node's maps, which outlive its daemon, and the program's decision on them.

use std::collections::BTreeMap;

use dhcp_ebpf::maps::Control;
use dhcp_engine::forward::Arrived;
use zerocopy::FromZeros;

use super::{MINUTE_MS, Packet, World};
use crate::{
    checks::Basis,
    family::{Family, Hit, Run, Tables},
    setup::Removed,
};

pub(super) struct Maps<F: Family> {
    pub control: Control,
    /// By generation.
    pub config: BTreeMap<u32, Tables<F>>,
    pub leases: F::Pinned,
}

impl<F: Family> Maps<F> {
    pub(super) fn new() -> Self {
        Self { control: Control::new_zeroed(), config: BTreeMap::new(), leases: Default::default() }
    }
}

impl<F: Family> World<'_, F> {
    /// Returns whether the kernel has answered.
    pub(super) fn in_kernel(&mut self, node: usize, machine: usize, arrived: Arrived<'_>) -> bool {
        let (now_ms, host, work) = (self.now_ms, &mut self.hosts[node], &mut *self.work);
        let (mut control, mut clock_ms) = (host.maps.control, now_ms);
        match self.setup.removed {
            Some(Removed::SyncDeadline) => control.sync_deadline_ms = u64::MAX,
            Some(Removed::Margin) => clock_ms -= 1000,
            Some(Removed::Expiry) => clock_ms -= 10 * MINUTE_MS,
            // What would hit in an outage.
            Some(Removed::AfreshToKea) if F::gist(&F::in_frame(arrived.frame)).is_afresh => {
                control.ride_out = 1
            }
            _ => {}
        }
        if control.retired >= control.generation {
            return false;
        }
        let (tables, leases) = (&host.maps.config[&control.generation], &mut host.maps.leases);
        let run = Run { work, arrived, tables, leases, control: &control, clock_ms, now_ms };
        let Some(Hit { reply, mac, granted }) = F::in_kernel(run) else { return false };

        host.knows.is_in_doubt =
            control.shadow == Control::IN_DOUBT && !control.kea_answers(now_ms);
        let mut bases = [Basis::Current; _];
        for (basis, (address, time)) in bases.iter_mut().zip(granted) {
            *basis = self.findings.kernel_acked(&self.kea, host.knows, mac, address, time, now_ms);
        }
        self.send(Packet::AtMachine(machine, reply.into(), bases));
        true
    }
}
