//! How often a node syncs, and how long a sync is good for.

use std::time::Duration;

use dhcp_config::site::Tables;

use crate::Seconds;

const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MIN_WINDOW: Duration = Duration::from_secs(30);
/// Stands in for T1 before there is a config.
const UNKNOWN_T1: Seconds = Seconds(40);
/// For leases that never end.
const MAX_T1: Seconds = Seconds(86_400);
const FIRST_RETRY: Duration = Duration::from_secs(5);
const LAST_RETRY: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// From the start of one sync to that of the next.
    pub interval: Duration,
    /// How long after the start of a sync the kernel may answer from it.
    pub window: Duration,
}

impl Timing {
    /// `given` is `--sync-interval`.
    pub fn new(given: Option<Duration>, tables: &Tables) -> Self {
        let t1 = shortest_t1(tables).duration();
        Self {
            interval: given.unwrap_or((t1 / 4).max(MIN_INTERVAL)),
            window: (t1 * 3 / 4).max(MIN_WINDOW),
        }
    }

    /// In place of the interval, after so many syncs in a row have failed.
    pub fn retry(self, failures: u32) -> Duration {
        let doubled = FIRST_RETRY.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1)));
        doubled.min(LAST_RETRY).min(self.interval)
    }
}

fn shortest_t1(tables: &Tables) -> Seconds {
    let subnets = tables.subnets.values().map(|subnet| {
        let time = subnet.lifetime.default;
        subnet.timers.for_lease(time).0.unwrap_or(time / 2)
    });
    let classes = tables.classes.values().map(|class| class.lifetime.default / 2);
    subnets.chain(classes).filter(|&t1| t1 > 0).min().map_or(UNKNOWN_T1, Seconds).min(MAX_T1)
}
