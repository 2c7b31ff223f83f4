//! The site that a seed stands for.

use std::time::Duration;

use dhcp_engine::{Policy, Seconds};
use dhcp_lab::SERVED;

pub const MACHINES: usize = 200;

#[derive(Clone, Copy)]
pub struct Pool {
    pub size: usize,
    /// `--hold-pool-limit`.
    pub limit: f64,
}

pub const ROOMY: Pool = Pool { size: 1000, limit: 0.5 };
/// Nearly exhausted even without holds, of which the limit allows none.
pub const FULL: Pool = Pool { size: 210, limit: 0.5 };
const POOLS: [Pool; 5] = [
    ROOMY,
    // Two that keep crossing their limit.
    Pool { size: 420, limit: 0.5 },
    Pool { size: 260, limit: 0.8 },
    // Holds exhaust this one.
    Pool { size: 220, limit: 1.0 },
    FULL,
];
const LIFETIMES: [u32; 4] = [1200, 2400, 3600, 7200];

/// A safeguard that the simulation takes away, to show that its checks notice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Removed {
    NeverShorten,
    SyncDeadline,
    Margin,
    /// Each node takes itself for the only one.
    AfreshToKea,
    /// The kernel grants far past the end of Kea's lease.
    Expiry,
}

#[derive(Clone, Copy)]
pub struct Setup {
    pub seed: u64,
    pub hours: u64,
    pub pool: Pool,
    /// Kea's `valid-lifetime`.
    pub lifetime: u32,
    /// How long a `config-get` keeps Kea from answering anything.
    pub config_ms: u64,
    pub has_faults: bool,
    /// The nodes only forward, as with `--shadow`. Clients and faults follow the same plot.
    pub kea_alone: bool,
    pub removed: Option<Removed>,
}

impl Setup {
    /// A day. Any 20 seeds in a row have each pool with each lifetime.
    pub fn of(seed: u64) -> Self {
        let pool = POOLS[seed as usize % POOLS.len()];
        let lifetime = LIFETIMES[seed as usize % LIFETIMES.len()];
        Self {
            seed,
            hours: 24,
            pool,
            lifetime,
            config_ms: 20,
            has_faults: true,
            kea_alone: false,
            removed: None,
        }
    }

    pub fn policy(self) -> Policy {
        Policy {
            served: vec![SERVED],
            max_hold: Seconds(4 * 3600),
            hold_pool_limit: self.pool.limit,
            sync_interval: None,
            max_leases: 65_536,
            alone: self.removed == Some(Removed::AfreshToKea),
            shadow: self.kea_alone,
            audit: false,
            on_link: false,
            client_miss_limit: 20,
            miss_limit: 1000,
            drain: Duration::from_secs(5),
        }
    }
}
