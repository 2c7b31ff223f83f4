//! How often a node syncs, and how long a sync is good for.

use std::time::Duration;

use crate::config::View;
use crate::{Policy, Seconds};

const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MIN_WINDOW: Duration = Duration::from_secs(30);
/// Stands in for T1 before there is a config.
const UNKNOWN_T1: Seconds = Seconds(40);
/// For leases that never end.
const MAX_T1: Seconds = Seconds(86_400);
const FIRST_RETRY: Duration = Duration::from_secs(5);
const LAST_RETRY: Duration = Duration::from_secs(300);
/// Rare syncs take one part in this many of a node's time, as far as the holds allow.
const RARE_DUTY: u32 = 1000;
/// What listing a lease costs Kea through the control agent. Any longer wait is not its work.
const DEAREST_LEASE: Duration = Duration::from_micros(200);

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// From the start of one sync to that of the next.
    pub interval: Duration,
    /// How long after the start of a sync the kernel may answer from it.
    pub window: Duration,
    /// How long the interval may become, unless it was given.
    longest_interval: Option<Duration>,
}

impl Timing {
    pub fn new(policy: &Policy, site: &impl View) -> Self {
        let (given, t1) = (policy.sync_interval, shortest_t1(site).duration());
        let lifetimes = site.subnets().map(|subnet| subnet.lifetime);
        let holds = lifetimes.map(|it| match policy.max_hold.of(Seconds(it.default)) {
            hold if it.max > it.default => hold.min(Seconds(it.max)),
            hold => hold,
        });
        let hold = holds.min().unwrap_or_default().min(MAX_T1).duration();
        Self {
            interval: given.unwrap_or((t1 / 4).max(MIN_INTERVAL)),
            window: (t1 * 3 / 4).max(MIN_WINDOW),
            // Only a sync shows this node another's refill. That comes at half of the hold, so here
            // a quarter of it is always left.
            longest_interval: given.is_none().then_some(hold / 5),
        }
    }

    /// In place of the interval, while the watch accounts for all and a sync of `leases` `takes` so long.
    pub fn rare_interval(self, leases: u64, takes: Duration) -> Option<Duration> {
        let cost = takes.min(DEAREST_LEASE.saturating_mul(leases.try_into().unwrap_or(u32::MAX)));
        Some(cost.saturating_mul(RARE_DUTY).min(self.longest_interval?).max(self.interval))
    }

    /// In place of the interval, after so many syncs in a row have failed.
    pub fn retry(self, failures: u32) -> Duration {
        let doubled = FIRST_RETRY.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1)));
        doubled.min(LAST_RETRY).min(self.interval)
    }
}

fn shortest_t1(site: &impl View) -> Seconds {
    let subnets = site.subnets().map(|subnet| subnet.t1.0);
    let classes = site.class_lifetimes().map(|lifetime| lifetime / 2);
    subnets.chain(classes).filter(|&t1| t1 > 0).min().map_or(UNKNOWN_T1, Seconds).min(MAX_T1)
}
