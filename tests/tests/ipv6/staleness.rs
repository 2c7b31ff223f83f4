//! What Kea ends or changes stops hitting within 5 s.

use std::time::Duration;

use dhcp_lab::v6::{Client, Message, Site, code, site};
use dhcp_lab::{
    Kea, KeaSetup, Lab, Node, Version, now, sleep_until, wait_for, wait_until, wait_within,
};

use crate::{LONG, ORDINARY, QUICK_SYNC, figure, hold_at, wait_for_sync};

const PROMISED: Duration = Duration::from_secs(5);

/// Ends leases in each way, through the first of `nodes`. None of them may go on answering.
fn ended_leases_stop_hitting(nodes: &[Node], kea: &Kea) {
    let port = nodes[0].v6();
    let clients = [
        Client::new(1).with_prefix(),
        Client::new(2),
        Client::new(3),
        Client::new(4).only_prefix(),
        Client::new(5).with_prefix(),
    ];
    let replies = clients.each_ref().map(|client| port.lease(client));
    let renewals: [Message; 5] = std::array::from_fn(|n| clients[n].renew(&replies[n]));
    for node in nodes {
        for renewal in &renewals {
            node.v6().reply(renewal);
            node.hit6(renewal);
        }
    }
    // A node that has answered since its sibling's last pulse would ask Kea for the lease again.
    sleep_until(now() + if nodes.len() > 1 { 3.0 } else { 0.0 });
    let delete = |n: usize| _ = kea.command("lease6-del", replies[n].leases()[0].key_in_kea());
    let endings: [(&str, &dyn Fn()); 4] = [
        ("a Release", &|| _ = port.ask(&clients[0].release(&replies[0]))),
        ("a Decline", &|| _ = port.ask(&clients[1].decline(&replies[1]))),
        ("a deleted address", &|| delete(2)),
        ("a deleted prefix", &|| delete(3)),
    ];

    for (name, end) in endings {
        end();
        let left = kea.leases6().len() as u64;
        wait_within(PROMISED, &format!("the nodes to act on {name}"), || {
            nodes.iter().all(|node| figure(node, "/leases") == left).then_some(())
        });
    }

    let (last, ended) = (nodes.last().unwrap(), &renewals[..4]);
    wait_for("the lease that is left to hit", || last.kernel_answer6(&renewals[4]));
    assert!(ended.iter().all(|renewal| last.kernel_answer6(renewal).is_none()));
    assert_eq!(kea.leases6().len(), 2);
}

fn on_one_node(version: Version) {
    let Site { node, kea, lab: _lab } = Site::with_version(version, site::config(LONG), &[]);
    ended_leases_stop_hitting(&[node], &kea);
}

#[test]
fn a_release_a_decline_and_a_deletion_stop_hits_with_kea_2_2() {
    on_one_node(Version::V2_2);
}

#[test]
fn a_release_a_decline_and_a_deletion_stop_hits_with_kea_2_6() {
    on_one_node(Version::V2_6);
}

#[test]
fn a_release_a_decline_and_a_deletion_stop_hits_with_kea_3_0() {
    on_one_node(Version::V3_0);
}

#[test]
fn a_release_a_decline_and_a_deletion_stop_hits_on_a_sibling_too() {
    let lab = Lab::dual_stack();
    let kea = KeaSetup::dhcp6(Version::V2_2).start(&lab, site::config(LONG));
    let nodes: [Node; 2] = Node::start_fleet(&lab, &[&kea], &[]);

    ended_leases_stop_hitting(&nodes, &kea);
}

#[test]
fn a_sync_imports_the_leases_that_are_live_and_no_others() {
    for version in Version::ALL {
        let Site { node, kea, .. } = &Site::with_version(version, site::config(LONG), &QUICK_SYNC);
        let [held, released, declined] = [1, 2, 3].map(Client::new);
        let renewal = kea.v6().settle(&held.with_prefix());
        hold_at(kea, &renewal, 10_000);
        // From 2.6 on Kea still lists a released lease, and each version a declined one.
        let ended = [&released, &declined].map(|client| kea.v6().lease(client));
        kea.v6().ask(&released.release(&ended[0]));
        kea.v6().ask(&declined.decline(&ended[1]));

        wait_for_sync(node);

        assert_eq!(figure(node, "/leases"), 2, "{version:?}");
        let ours = node.hit6(&renewal);
        assert_eq!(ours.times(), [ORDINARY; 2]);
        ours.assert_same_as(&kea.v6().reply(&renewal));
    }
}

#[test]
fn a_new_config_ends_the_old_answer_and_then_hits() {
    let Site { node, kea, .. } = &Site::start(site::config(LONG), &[]);
    let renewal = node.v6().settle(&Client::new(1).with_prefix());
    let old = node.hit6(&renewal);
    let mut config = site::config(LONG);
    config["subnet6"][0]["option-data"][0]["data"] = "2001:db8:19::99".into();

    kea.reconfigure(config).unwrap();

    wait_within(PROMISED, "the new answer", || {
        let answer = node.v6().try_ask(&renewal, Duration::from_secs(1))?;
        (answer.option(code::DNS_SERVERS) != old.option(code::DNS_SERVERS)).then_some(())
    });
    let hits = figure(node, "/hits");
    wait_until("a hit", || {
        node.v6().try_ask(&renewal, Duration::from_secs(1));
        figure(node, "/hits") > hits
    });
    node.hit6(&renewal).assert_same_as(&kea.v6().reply(&renewal));
}
