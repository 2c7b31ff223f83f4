//! Three nodes behind ECMP, a Kea pair, and 200 clients that must never notice what goes away.

use std::time::Duration;

use dhcp_lab::*;
use serde_json::{Value, json};

use crate::hold_at;

struct Fleet {
    crowd: Crowd,
    nodes: [Node; 3],
    keas: [Kea; 2],
    _lab: Lab,
}

impl Fleet {
    fn start(lifetime: u32, ha_timers: Value) -> Self {
        let lab = Lab::new();
        let keas = KeaSetup::default().start_pair(&lab, site::config(lifetime), ha_timers);
        let flags = ["--manifests", &site::manifests()];
        let nodes = Node::start_fleet(&lab, &keas.each_ref(), &flags);
        let crowd = Crowd::new(&lab, &nodes);
        crowd.admit(200);
        Self { crowd, nodes, keas, _lab: lab }
    }

    /// Lets every client earn a hold of eight leases, which takes three and a half.
    fn settled() -> Self {
        let fleet = Self::start(
            20,
            json!({"heartbeat-delay": 1000, "max-response-delay": 10_000, "max-unacked-clients": 0}),
        );
        wait_within(Duration::from_secs(200), "the clients to settle", || {
            fleet.all_is_well();
            fleet.keas[0].leases().iter().all(|lease| lease.lifetime >= 160).then_some(())
        });
        assert!(fleet.nodes.iter().all(|node| node.hits() > 0.0), "ECMP left a node out");
        fleet
    }

    #[track_caller]
    fn all_is_well(&self) {
        self.crowd.all_renew();
        self.crowd.assert_backed_by(&self.keas[0]);
    }
}

#[test]
fn clients_renew_through_a_killed_daemon_a_rolling_restart_a_partition_and_a_lost_node() {
    let mut fleet = Fleet::settled();

    fleet.nodes[0].kill();
    fleet.all_is_well();
    fleet.nodes[0].restart();

    for node in &mut fleet.nodes {
        node.terminate();
        node.restart();
    }
    fleet.all_is_well();

    let cut_off = &fleet.nodes[1].host;
    cut_off.cut_off_from(&fleet.keas.each_ref().map(|kea| kea.host.address));
    fleet.all_is_well();
    fleet.all_is_well();
    cut_off.reconnect();

    fleet.nodes[2].kill();
    fleet.nodes[2].host.ip("link set eth0 down");
    fleet.crowd.admit(20);
    fleet.all_is_well();
}

#[test]
fn clients_renew_through_both_peers_down_and_back_with_an_empty_database() {
    let mut fleet = Fleet::settled();

    fleet.keas.iter_mut().for_each(Kea::kill);
    // Longer than the sync deadline of 30 s.
    (0..4).for_each(|_| fleet.crowd.all_renew());

    for kea in &mut fleet.keas {
        kea.forget_leases();
        kea.restart();
    }
    fleet.keas.iter().for_each(|kea| kea.wait_for_ha_state("hot-standby"));
    for node in &fleet.nodes {
        wait_until("the node to follow", || node.metric("state", "normal") == 1.0);
        node.wait_until_in_touch();
    }
    fleet.crowd.all_renew();
    fleet.all_is_well();

    fleet.crowd.admit(20);
    fleet.all_is_well();
}

/// By default the standby waits a minute, and then for ten clients that have been trying for ten
/// seconds. Were the kernel to answer every renewal, it would wait for ever.
#[test]
fn clients_renew_through_a_killed_primary_with_keas_default_timers() {
    let mut fleet = Fleet::start(40, Value::Null);
    let primary = &fleet.keas[0];
    // A renewal through a node that has not synced since shortens such a hold.
    wait_until("every client to have a long hold", || {
        let mut short = fleet.crowd.renewals();
        short.retain(|renewal| primary.lease_of(renewal.ciaddr).unwrap().lifetime < 600);
        short.iter().for_each(|renewal| hold_at(primary, renewal, 1200));
        if !short.is_empty() {
            // Which makes each sync at once.
            fleet.nodes.iter_mut().for_each(Node::restart);
        }
        short.is_empty()
    });

    fleet.keas[0].kill();

    wait_within(Duration::from_secs(240), "the standby to take over", || {
        fleet.crowd.all_renew();
        assert!(fleet.nodes.iter().all(Node::is_ready), "a node withdrew");
        (fleet.keas[1].ha_state() == "partner-down").then_some(())
    });
    fleet.crowd.admit(20);
    fleet.crowd.all_renew();
    fleet.crowd.assert_backed_by(&fleet.keas[1]);
}
