//! Two Keas that are no HA pair. Each answers all that it gets, and NAKs what is the other's.

use std::time::Duration;

use dhcp_lab::*;
use serde_json::{Value, json};

use crate::LONG;

/// Eighty clients of two LANs get a lease, and have Kea renew it. Returns the renewals.
fn serve_eighty(node: &Node) -> Vec<Request> {
    let serve = |n: u32| {
        let renewal = node.settle(&Client::new(n).on_lan(13 + (n % 2) as u8));
        node.ack(&renewal.clone().with(12, "new-name"));
        renewal
    };
    (0..80).map(serve).collect()
}

/// Only this LAN, as subnet 1, and with a global option of its own.
fn config_of(lan: usize) -> Value {
    let mut config = site::config(LONG);
    config["subnet4"] = json!([config["subnet4"][lan - 13]]);
    config["subnet4"][0]["id"] = 1.into();
    config["option-data"] =
        json!([{"name": "ntp-servers", "data": format!("10.0.0.{lan}"), "always-send": true}]);
    config["authoritative"] = true.into();
    config
}

#[test]
fn each_subnet_is_served_and_synced_from_the_kea_that_has_it() {
    let lab = Lab::new();
    let by_socket = KeaSetup { api: Api::Unix, ..KeaSetup::default() };
    let mut keas = [Kea::start(&lab, config_of(13)), by_socket.start(&lab, config_of(14))];
    let mut node = Node::new(&lab);
    node.start(&keas.each_ref(), &[]);

    let renewals = serve_eighty(&node);

    // From a sync alone.
    node.kill();
    run(&mut node.cli("detach"));
    node.restart();
    for (kea, renewal) in keas.iter().zip(&renewals) {
        node.hit(renewal).assert_same_as(&kea.ack(renewal));
    }
    let moved = Client::new(1).on_lan(14).reboot(renewals[0].ciaddr);
    assert!(node.ask(&moved).is(MessageType::Nak));
    keas[1].command("lease4-del", json!({"ip-address": renewals[3].ciaddr}));
    wait_until("the deleted lease to go", || node.metric("leases", "") == 79.0);

    keas[1].kill();
    let renewal = renewals[1].clone().with(12, "other-name");
    for leases in [79.0, 40.0] {
        wait_until("the node to follow", || node.metric("leases", "") <= leases);
        let reply = node.try_ask(&renewal, Duration::from_secs(1));
        assert!(reply.is_none(), "the wrong Kea has answered");
    }
    node.hit(&renewals[0]);
}

#[test]
fn a_kea_whose_control_api_is_down_keeps_its_relays() {
    let (lab, mut config) = (Lab::new(), config_of(14));
    config["subnet4"][0]["relay"] = json!({"ip-addresses": [site::gateway(15)]});
    let mut keas = [config_of(13), config].map(|config| Kea::start(&lab, config));
    let mut node = Node::new(&lab);
    node.start(&keas.each_ref(), &[]);
    node.lease(&Client::new(1).on_lan(15));

    keas[1].kill_agent();
    wait_until("a sync without it", || node.metric("leases", "") == 0.0);

    assert_eq!(node.lease(&Client::new(2).on_lan(15)).yiaddr().octets()[2], 14);
}

#[test]
fn two_keas_with_one_database_nak_no_good_client_and_stand_in_for_each_other() {
    let lab = Lab::new();
    let (postgres, mut config) = (Postgres::start(&lab), site::config(LONG));
    config["lease-database"] = postgres.for_kea();
    let mut keas = [(); 2].map(|()| Kea::start(&lab, config.clone()));
    let mut node = Node::new(&lab);
    node.start(&keas.each_ref(), &[]);

    let renewals = serve_eighty(&node);

    node.hit(&renewals[0]);
    assert!(node.ask(&Client::new(100).renew(renewals[0].ciaddr)).is(MessageType::Nak));
    keas[1].command("lease4-del", json!({"ip-address": renewals[3].ciaddr}));
    wait_until("the deleted lease to go", || node.metric("leases", "") == 79.0);
    keas[0].kill();
    node.lease(&Client::new(101));

    // Also a Kea whose config the node has never read.
    keas[0].restart();
    keas[1].kill_agent();
    node.restart();
    keas[0].kill();
    node.lease(&Client::new(102));
}
