//! What Kubernetes tells the nodes and the routers, and the checks on who is ready.

use dhcp_engine::{
    kea::{Endpoint, Peers, Server},
    siblings::Listed,
};

use super::{
    Fault, MINUTE_MS, NODES, ROUND_MS, World,
    faults::{Hears, Outage},
    feeds::name_of,
};
use crate::{
    checks::{Basis, Breach, Obstacle},
    family::Family,
    setup::Removed,
};

/// How long a node may stay ready while a sibling can do better.
const WITHDRAWS_WITHIN_MS: u64 = 15_000;
/// How long after a fault a node may need to find out what it has missed.
const RECOVERY_MS: u64 = 10_000;

impl<F: Family> World<'_, F> {
    pub(super) fn round(&mut self) {
        for host in &mut self.hosts {
            host.is_routed =
                host.is_ready && (host.is_running() || self.now_ms < host.route_stays_until_ms);
        }
        for node in 0..NODES {
            self.tell_inputs(node);
            self.excuse(node);
            self.check_readiness(node);
        }
        let has_long_run = |node: &usize| {
            self.hosts[*node].is_running() && self.now_ms > self.hosts[*node].started_ms + MINUTE_MS
        };
        if self.hosts.iter().any(|host| host.is_routed)
            || !(0..NODES).any(|node| has_long_run(&node))
        {
            self.routed_ms = self.now_ms;
        } else if self.now_ms > self.routed_ms + 2 * ROUND_MS {
            self.findings.breach(Breach::AllWithdrew, || {
                format!("at {} ms, with {:?}", self.now_ms, self.faults)
            });
        }
    }

    /// Tells a daemon what has changed.
    pub(super) fn tell_inputs(&mut self, node: usize) {
        let is_told = self.partition(node) != Some(Hears::Nobody);
        let kea_is_ready = is_told && !matches!(self.outage(), Some(Outage::Down { .. }));
        let is_ready = |other: usize| {
            is_told && (self.hosts[other].is_routed || self.setup.lacks(Removed::TakingTurns))
        };
        let (ready, daemon) = (std::array::from_fn(is_ready), self.daemon(node));
        let before = self.hosts[node].inputs.replace((kea_is_ready, ready));
        if before.is_none_or(|before| before.0 != kea_is_ready) {
            let peers = Peers {
                servers: vec![Server { address: F::KEA, own: Ok(F::NODE), api: None }],
                apis: vec![Endpoint::new("Kea", "Kea")],
                reported_ready: kea_is_ready,
            };
            self.tell(daemon, dhcp_engine::Event::Peers(peers));
        }
        if before.is_none_or(|before| before.1 != ready) && self.setup.knows_siblings {
            let listed = |other| Listed { name: name_of(other), reported_ready: ready[other] };
            self.tell(daemon, dhcp_engine::Event::Siblings((0..NODES).map(listed).collect()));
        }
    }

    /// Notes why a node may not know what Kea does.
    fn excuse(&mut self, node: usize) {
        let reads = self.reaches_api_port(node)
            && !self.has(Fault::ApiDown(node))
            && self.outage() != Some(Outage::NoDatabase);
        let is_silent = self.outage().is_some() || !self.has_udp_path(node);
        let hears_any = (0..NODES).any(|other| other != node && self.hears(node, other));
        let blindness = match () {
            () if !self.hosts[node].is_running() => Some(Basis::DeadDaemon),
            () if self.partition(node).is_some() && !hears_any => Some(Basis::Isolated),
            () => (!reads).then_some(Basis::Blind),
        };
        let host = &mut self.hosts[node];
        if host.is_running() && (reads || (is_silent && self.now_ms <= host.knows.excused_until_ms))
        {
            host.knows.excused_until_ms = self.now_ms + host.knows.window_ms + 2 * ROUND_MS;
        }
        if let Some(why) = blindness {
            host.knows.blindness = (why, self.now_ms + RECOVERY_MS);
        }
    }

    pub(super) fn hears(&self, node: usize, other: usize) -> bool {
        self.setup.knows_siblings
            && self.hosts[other].is_running()
            && self.carries_feed(other, node)
    }

    pub(super) fn obstacle(&self) -> Option<Obstacle> {
        let hears_all = |node| (0..NODES).all(|other| self.hears(node, other));
        let forgotten_until_ms =
            self.rebooted_ms.map(|ms| ms + u64::from(self.setup.lifetime) * 1000);
        match () {
            // Strangers earn no holds in a full pool, so they have no excuse.
            () if self.setup.kea_alone || !self.setup.knows_siblings => None,
            () if !(0..NODES).all(hears_all) => Some(Obstacle::SiblingUnheard),
            () => (Some(self.now_ms) < forgotten_until_ms).then_some(Obstacle::GrantsForgotten),
        }
    }

    fn check_readiness(&mut self, node: usize) {
        let can_do_better = |other: usize| match self.outage() {
            _ if other == node || !self.hears(node, other) || !self.hosts[other].is_ready => false,
            None => !self.has_udp_path(node) && self.has_udp_path(other),
            Some(_) => !self.can_ride_out(node) && self.can_ride_out(other),
        };
        let swallows = self.hosts[node].is_running()
            && self.hosts[node].is_ready
            && (0..NODES).any(can_do_better);
        if !swallows {
            self.hosts[node].harmless_ms = self.now_ms;
        } else if self.now_ms > self.hosts[node].harmless_ms + WITHDRAWS_WITHIN_MS {
            self.findings.breach(Breach::Swallows, || {
                format!("node {node} at {} ms, with {:?}", self.now_ms, self.faults)
            });
        }
    }

    pub(super) fn can_ride_out(&self, node: usize) -> bool {
        self.now_ms < self.hosts[node].maps.control.sync_deadline_ms
            && self.hosts[node].has_leases()
    }
}
