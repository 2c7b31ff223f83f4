//! How a node stands with its syncs, by `status --json`.

use std::{thread, time::Duration};

use dhcp_lab::{Node, wait_within};
use serde_json::Value;

use crate::population::LIFETIME;

/// Between two full syncs while a node cannot account for all changes: a quarter of T1.
const SHORT_INTERVAL: f64 = LIFETIME as f64 / 8.0;

pub struct Standing(Value);

impl Standing {
    pub fn of(node: &Node) -> Self {
        Self(node.status())
    }

    /// Waits for the first full sync that follows on hearing all siblings and Kea's counters.
    pub fn wait_for_rare_syncs(node: &Node) {
        wait_within(Duration::from_secs_f64(3.0 * SHORT_INTERVAL), "rare syncs", || {
            // `status` reads every lease.
            thread::sleep(Duration::from_secs(2));
            Self::of(node).has_rare_syncs().then_some(())
        });
    }

    /// The shortest gap in a feed ends this, and so does a sign of DHCP that bypasses the nodes.
    pub fn has_rare_syncs(&self) -> bool {
        self.sync_interval() > SHORT_INTERVAL
    }

    /// Syncs of any kind since `earlier`, and one more if the node has gone back to frequent ones.
    pub fn alarms_since(&self, earlier: &Self) -> f64 {
        let counters = ["/sync/completed", "/sync/failed", "/sync/of_subnets"];
        let syncs: f64 = counters.iter().map(|it| self.number(it) - earlier.number(it)).sum();
        syncs + f64::from(self.0["bypassed"] == true || !self.has_rare_syncs())
    }

    pub fn sync_interval(&self) -> f64 {
        self.number("/sync_interval_seconds")
    }

    pub fn watch_period(&self) -> f64 {
        self.0["watch"]["period_seconds"].as_f64().unwrap_or(f64::INFINITY)
    }

    pub fn leases(&self) -> f64 {
        self.number("/leases")
    }

    /// How long the first lease would last without Kea at the worst time, which is just before the
    /// next full sync: only that shows a node the refills that went through its siblings.
    pub fn least_ride_out(&self) -> f64 {
        let subnets = self.0["subnets"].as_array().unwrap().iter();
        let each = subnets.map(|subnet| subnet["ride_out_min_seconds"].as_f64().unwrap_or(0.0));
        let sync_age = (self.number("/now_ms") - self.number("/sync/last_began_ms")) / 1000.0;
        each.fold(f64::INFINITY, f64::min) - (self.sync_interval() - sync_age)
    }

    fn number(&self, pointer: &str) -> f64 {
        let number = self.0.pointer(pointer).and_then(Value::as_f64);
        number.unwrap_or_else(|| panic!("the status has no {pointer}"))
    }
}
