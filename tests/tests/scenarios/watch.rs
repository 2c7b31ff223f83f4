//! What changes in Kea behind the nodes' backs shows in its counters. With these leases the next
//! regular sync is further away than any test waits.

use dhcp_lab::*;
use serde_json::{Value, json};

use crate::LONG;

#[test]
fn a_deleted_lease_is_no_longer_answered_and_costs_a_sync_of_its_subnet_alone() {
    for version in Version::ALL {
        let lab = Lab::new();
        let kea = KeaSetup::version(version).start(&lab, site::config(LONG));
        let renewals =
            [(1, 13), (2, 13), (3, 14)].map(|(n, lan)| kea.settle(&Client::new(n).on_lan(lan)));
        let nodes: [Node; 2] = Node::start_fleet(&lab, &[&kea], &[]);

        kea.command("lease4-del", json!({"ip-address": renewals[0].ciaddr}));

        for node in &nodes {
            wait_until("the lease to go", || node.metric("leases", "") == 2.0);
        }
        for node in &nodes {
            let answers = renewals.each_ref().map(|renewal| node.kernel_answer(renewal).is_some());
            assert_eq!(answers, [false, true, true], "{version:?}");
        }
    }
}

/// Whether a release moves Kea's counters depends on its version, and on its keeping expired leases.
#[test]
fn a_release_does_not_hide_a_deletion_in_its_subnet() {
    let keas = Version::ALL.map(|version| (version, 3600)).into_iter().chain([(Version::V2_6, 0)]);
    for (version, kept_seconds) in keas {
        let (lab, mut config) = (Lab::new(), site::config(LONG));
        config["expired-leases-processing"] = json!({"hold-reclaimed-time": kept_seconds});
        let kea = KeaSetup::version(version).start(&lab, config);
        let (leaver, deleted) = (Client::new(1), kea.settle(&Client::new(2)));
        let ack = kea.lease(&leaver);
        let [node] = Node::start_fleet(&lab, &[&kea], &[]);
        wait_until("the watch", || node.metric("watch_period_seconds", "").is_finite());

        node.tell(&leaver.release(&ack));
        kea.command("lease4-del", json!({"ip-address": deleted.ciaddr}));

        wait_until("both leases to go", || node.metric("leases", "") == 0.0);
        assert!(node.kernel_answer(&deleted).is_none(), "{version:?}");
    }
}

#[test]
fn what_the_fleet_and_keas_own_clock_do_raises_no_alarm() {
    for version in Version::ALL {
        let (lab, mut config) = (Lab::new(), site::config(LONG));
        (config["min-valid-lifetime"], config["decline-probation-period"]) = (1.into(), 1.into());
        let kea = KeaSetup::version(version).start(&lab, config);
        let [first, second] = Node::start_fleet(&lab, &[&kea], &[]);
        let reclaimed = || {
            kea.command("leases-reclaim", json!({"remove": false}));
            kea.statistic("reclaimed-declined-addresses") == 1 && kea.leases().len() == 2
        };

        let [releases, declines, returns] = [1, 2, 3].map(Client::new);
        let acks = [&releases, &declines, &returns].map(|client| first.lease(client));
        wait_until("the hints", || second.metric("pool_addresses_taken", "") == 3.0);
        second.tell(&releases.release(&acks[0]));
        second.tell(&declines.decline(&acks[1]));
        first.tell(&returns.release(&acks[2]));
        first.lease(&returns);
        first.lease(&Client::new(4).with(51, 1_u32.to_be_bytes()));
        let renewal = second.settle(&Client::new(5).on_lan(14));
        wait_until("Kea to reclaim", reclaimed);

        // Once the nodes have found this, they have seen all that came before.
        kea.command("lease4-del", json!({"ip-address": renewal.ciaddr}));
        for node in [&first, &second] {
            wait_until("a sync of a subnet", || node.metric("subnet_syncs_total", "") > 0.0);
            let alarms = ["subnet_syncs_total", "bypassed"].map(|name| node.metric(name, ""));
            assert_eq!(alarms, [1.0, 0.0], "{version:?}");
        }
    }
}

#[test]
fn dhcp_that_bypasses_the_nodes_is_named_in_status() {
    let Site { node, kea, lab: _lab } = Site::start(LONG, &[]);
    wait_until("the watch", || node.status()["watch"]["period_seconds"] != Value::Null);

    wait_until("the advice", || {
        kea.lease(&Client::new(1));
        node.status_text().contains("some DHCP bypasses them")
    });
}

#[test]
fn the_address_of_a_deleted_lease_is_offered_to_another_only_if_kea_has_no_other() {
    let mut config = site::config(LONG);
    config["subnet4"][0]["pools"] = json!([{"pool": "198.18.13.10/31"}]);
    let Site { node, kea, lab: _lab } = Site::with_config(config, &[]);
    let in_use = node.lease(&Client::new(1)).yiaddr();
    kea.command("lease4-del", json!({"ip-address": in_use}));
    wait_until("the lease to go", || node.metric("leases", "") == 0.0);

    // Kea alone offers the two in turn.
    (2..6).for_each(|n| assert_ne!(node.ask(&Client::new(n).discover()).yiaddr(), in_use));

    node.lease(&Client::new(2));
    assert_eq!(node.lease(&Client::new(3)).yiaddr(), in_use);
}
