//! A sync's timing, and what its end sets off.

use std::time::Duration;

use super::Node;
use crate::leases::LeaseMap;

const MIN_WINDOW_MS: u64 = 30_000;
/// Stands in for T1 before there is a config, and bounds it for leases that never end.
const T1_BOUNDS: (u32, u32) = (40, 86_400);

impl<M: LeaseMap> Node<M> {
    /// The shortest T1 of any subnet or class.
    fn t1_ms(&self) -> u64 {
        let tables = &self.site.tables;
        let subnets = tables.subnets.values().map(|subnet| {
            let time = subnet.lifetime.default;
            subnet.timers.for_lease(time).0.unwrap_or(time / 2)
        });
        let classes = tables.classes.values().map(|class| class.lifetime.default / 2);
        let t1 = subnets.chain(classes).filter(|&t1| t1 > 0).min().unwrap_or(T1_BOUNDS.0);
        u64::from(t1.min(T1_BOUNDS.1)) * 1000
    }

    pub fn sync_interval(&self) -> Duration {
        self.policy
            .sync_interval
            .unwrap_or_else(|| Duration::from_millis((self.t1_ms() / 4).max(1000)))
    }

    /// How long after the start of a sync the kernel may answer from it.
    pub fn sync_window_ms(&self) -> u64 {
        (self.t1_ms() * 3 / 4).max(MIN_WINDOW_MS)
    }

    /// Ends a sync that began at `began_ms` and has seen every lease.
    pub fn sync_completed(&mut self, began_ms: u64, now_ms: u64) {
        self.leases.end_sync(began_ms);
        self.count_pools(now_ms);
        self.control.sync_deadline_ms = began_ms + self.sync_window_ms();
        self.health.sync_works = true;
    }
}
