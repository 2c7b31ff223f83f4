//! An HA pair, whose peers have different DUIDs.

use std::time::Duration;

use dhcp_lab::v6::{Client, Frame, Message, SERVED, code, site};
use dhcp_lab::{KeaSetup, Lab, Node, Version, wait_for, wait_until};
use serde_json::json;

use crate::{LONG, QUICK_SYNC, five_relays_deep, lifetimes_in, wait_for_sync};

/// The Reply to `request`, which must name the server that the client knows.
#[track_caller]
fn reply_from_own_server(node: &Node, request: &Message) -> Frame {
    let reply = node.v6().reply(request);
    assert_eq!(reply.option(code::SERVER_ID), request.option(code::SERVER_ID));
    reply
}

fn a_client_renews_through_a_failover(version: Version) {
    let lab = Lab::dual_stack();
    let timers =
        json!({"heartbeat-delay": 1000, "max-response-delay": 5000, "max-unacked-clients": 0});
    let [mut primary, standby] =
        KeaSetup::dhcp6(version).start_pair(&lab, site::config(LONG), timers);
    let mut node = Node::new(&lab);
    node.start(&[&standby, &primary], &QUICK_SYNC);
    let (at_router, client) = (lab.router.wire6(), Client::new(1).with_prefix());
    let renewal = node.v6().settle(&client);
    node.hit6(&renewal);
    let distant = five_relays_deep(&node.v6().settle(&Client::new(3)));
    reply_from_own_server(&node, &distant);
    // Both peers answer this one.
    node.v6().ask(&five_relays_deep(&client.inform()));

    primary.kill();
    standby.wait_for_ha_state("partner-down");
    wait_until("the node to see the takeover", || {
        let status = node.status6();
        let has_taken_over = |peer: &serde_json::Value| peer["ha_state"] == "partner-down";
        status["state"] == "normal"
            && status["peers"].as_array().unwrap().iter().any(has_taken_over)
    });

    assert!(!node.daemon().log().contains("no DHCP comes back"), "the takeover passed for a fault");

    standby.age_leases6(&renewal, LONG, LONG / 3);
    wait_for_sync(&node);
    reply_from_own_server(&node, &renewal);
    assert_eq!(lifetimes_in(&standby, &renewal), [2 * LONG; 2]);
    reply_from_own_server(&node, &distant);
    let newcomer = node.v6().settle(&Client::new(2));
    assert_ne!(newcomer.option(code::SERVER_ID), renewal.option(code::SERVER_ID));
    for renewal in [&renewal, &newcomer] {
        assert_eq!(node.hit6(renewal).option(code::SERVER_ID), renewal.option(code::SERVER_ID));
    }

    primary.restart();
    [&primary, &standby].iter().for_each(|kea| kea.wait_for_ha_state("hot-standby"));
    let forwarded = five_relays_deep(&newcomer);
    wait_for("an answer", || node.v6().try_ask(&forwarded, Duration::from_secs(1)));
    reply_from_own_server(&node, &forwarded);

    let answers = at_router.frames().into_iter().filter(|frame| *frame.source.ip() == SERVED);
    let mut answered = Vec::from_iter(answers.map(|frame| frame.xid));
    answered.sort_unstable();
    assert!(answered.windows(2).all(|pair| pair[0] != pair[1]), "two answers: {answered:x?}");
}

#[test]
fn a_client_renews_through_a_failover_of_kea_2_2_and_gets_one_answer_each_time() {
    a_client_renews_through_a_failover(Version::V2_2);
}

#[test]
fn a_client_renews_through_a_failover_of_kea_3_0_and_gets_one_answer_each_time() {
    a_client_renews_through_a_failover(Version::V3_0);
}
