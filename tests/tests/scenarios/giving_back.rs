//! Holds cost a pool nothing that its clients would notice.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::time::Duration;

use dhcp_lab::*;
use serde_json::json;

const LIFETIME: u32 = 10;

/// Has each client renew through its node until it has a hold of eight leases. Returns when the
/// first of those ends.
fn earn_holds(nodes: &[Node], kea: &Kea, clients: &[Client]) -> (Vec<Request>, f64) {
    let each = || clients.iter().zip(nodes.iter().cycle());
    let renewals = Vec::from_iter(each().map(|(client, node)| node.settle(client)));
    let leases = wait_for("the holds", || {
        sleep_until(now() + f64::from(LIFETIME) / 4.0);
        renewals.iter().zip(nodes.iter().cycle()).for_each(|(it, node)| _ = node.ack(it));
        Some(kea.leases()).filter(|all| all.iter().all(|lease| lease.lifetime >= 8 * LIFETIME))
    });
    (renewals, leases.iter().map(|lease| lease.expiry).fold(f64::MAX, f64::min))
}

/// The address of a client that asks until it has one, and keeps it for the rest of the test.
fn admit(node: &Node, client: Client) -> Ipv4Addr {
    let (client, patience) = (client.with(51, 3600_u32.to_be_bytes()), Duration::from_secs(1));
    wait_for("an address", || {
        let ack =
            node.try_ask(&client.select(&node.try_ask(&client.discover(), patience)?), patience)?;
        ack.is(MessageType::Ack).then(|| ack.yiaddr())
    })
}

#[test]
fn the_holds_of_clients_that_have_left_go_to_newcomers_and_those_of_others_stay() {
    let lab = Lab::new();
    let kea = Kea::start(&lab, site::config(LIFETIME));
    let nodes: [Node; 3] = Node::start_fleet(&lab, &[&kea], &[]);
    let (renewals, holds_end) =
        earn_holds(&nodes, &kea, &Vec::from_iter((0..100).map(Client::new)));
    // Only one node's kernel knows that these stay, and for longer than the others' leases.
    let longer = |(renewal, node): (&Request, &Node)| {
        node.hit(&renewal.clone().with(51, (4 * LIFETIME).to_be_bytes()))
    };
    let stayers = Vec::from_iter(renewals.iter().zip(&nodes).map(longer));
    sleep_until(now() + f64::from(LIFETIME) + 2.0);
    assert_eq!(kea.leases().len(), 100, "holds were given back before the pool was short");

    let newcomers =
        BTreeSet::from_iter((100..300).map(|n| admit(&nodes[n as usize % 3], Client::new(n))));

    assert!(
        now() < holds_end.min(stayers[0].expiry()),
        "the newcomers had to wait for leases to end"
    );
    assert_eq!(newcomers.len(), 200);
    for ack in stayers {
        assert_eq!(kea.lease_of(ack.yiaddr()).unwrap().mac, ack.client().to_string());
    }
}

#[test]
fn a_full_pool_beside_an_empty_one_is_given_back_even_after_a_restart() {
    let mut config = site::config(LIFETIME);
    config["client-classes"] = json!([
        {"name": "phones", "test": "option[60].exists"},
        {"name": "others", "test": "not option[60].exists"},
    ]);
    config["subnet4"][0]["pools"] = json!([
        {"pool": "198.18.13.10 - 198.18.13.19", "client-class": "phones"},
        {"pool": "198.18.13.20 - 198.18.13.219", "client-class": "others"},
    ]);
    let Site { mut node, kea, lab: _lab } = Site::with_config(config, &[]);
    let phone = |n| Client::new(n).with(60, "phone");
    let (_, holds_end) =
        earn_holds(std::slice::from_ref(&node), &kea, &Vec::from_iter((0..10).map(phone)));

    node.restart();

    let newcomers = BTreeSet::from_iter((10..20).map(|n| admit(&node, phone(n))));
    assert!(newcomers.len() == 10 && now() < holds_end);
    assert_eq!(node.metric("holds_given_back_total", ""), 10.0);
}
