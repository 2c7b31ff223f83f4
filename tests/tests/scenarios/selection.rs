//! Kea selects the same subnet for a forwarded request as for one that comes straight from the relay.

use std::time::Duration;

use std::net::Ipv4Addr;

use dhcp_lab::*;
use serde_json::{Value, json};

use crate::LONG;

const SHARED_RELAY: Ipv4Addr = Ipv4Addr::new(172, 16, 0, 1);

fn start(version: Version, config: Value) -> Site {
    let lab = Lab::new();
    let kea = KeaSetup { api: Api::Unix, ..KeaSetup::version(version) }.start(&lab, config);
    let mut node = Node::new(&lab);
    node.start(&[&kea], &[]);
    Site { node, kea, lab }
}

fn lan_of(reply: &Frame) -> u8 {
    reply.yiaddr().octets()[2]
}

#[test]
fn a_kea_that_ignores_link_selection_still_selects_by_the_relay() {
    for version in [Version::V2_6, Version::V3_0] {
        let mut config = site::config(LONG);
        config["compatibility"] = json!({"ignore-rai-link-selection": true});
        let Site { node, kea, .. } = &start(version, config);
        let client = Client::new(1).on_lan(14).with(82, [5, 4, 198, 18, 16, 1]);

        let ack = node.lease(&client);

        assert_eq!(lan_of(&ack), 14);
        let address = ack.yiaddr();
        for request in
            [client.reboot(address), client.renew(address).without(82), client.inform(address)]
        {
            node.ack(&request).assert_same_as(&kea.ack(&request));
        }
    }
}

#[test]
fn subnets_that_share_a_relay_are_tried_in_keas_order() {
    for version in Version::ALL {
        let mut config = site::config(LONG);
        config["client-classes"] = json!([
            {"name": "13", "test": "option[60].text == 'phone'"},
            {"name": "14", "test": "relay4[1].hex == 'lab'"},
            {"name": "15", "test": "relay4[1].hex == 'desk'"},
        ]);
        for subnet in config["subnet4"].as_array_mut().unwrap() {
            subnet["relay"] = json!({"ip-addresses": [SHARED_RELAY]});
            if subnet["id"].as_u64() < Some(16) {
                subnet["client-class"] = subnet["id"].to_string().into();
            }
        }
        let Site { node, kea, .. } = &start(version, config);
        let cases: [(u8, u8, &[u8]); 4] = [
            (13, 60, b"phone"),
            (14, 82, b"\x01\x03lab"),
            (15, 82, b"\x01\x04desk"),
            (16, 82, b"\x01\x01x"),
        ];

        for (lan, code, value) in cases {
            let client =
                Client { gateway: SHARED_RELAY, ..Client::new(lan.into()) }.with(code, value);
            let ack = node.lease(&client);

            assert_eq!(lan_of(&ack), lan, "{version:?}");
            ack.assert_same_as(&kea.ack(&client.reboot(ack.yiaddr())));
        }
    }
}

#[test]
fn status_warns_that_stashed_agent_options_are_not_used() {
    let mut config = site::config(LONG);
    config["store-extended-info"] = true.into();
    config["stash-agent-options"] = true.into();
    let Site { node, .. } = &start(Version::V3_0, config);

    wait_until("the advice", || node.status().to_string().contains("stash-agent-options"));
}

#[test]
fn a_selection_of_zeros_leaves_the_choice_to_the_relays_address() {
    let Site { node, kea, .. } = &start(Version::V2_2, site::config(LONG));
    let zeros: [(u8, &[u8]); 2] = [(118, &[0; 4]), (82, &[1, 1, 7, 5, 4, 0, 0, 0, 0])];
    for (n, (code, value)) in (1..).zip(zeros) {
        let client = Client::new(n).on_lan(14).with(code, value);
        let ack = node.lease(&client);

        assert_eq!(lan_of(&ack), 14);
        ack.assert_same_as(&kea.ack(&client.reboot(ack.yiaddr())));
    }
}

#[test]
fn a_daemon_that_cannot_read_keas_config_gets_no_good_lease_refused() {
    let mut config = site::config(LONG);
    config["compatibility"] = json!({"ignore-rai-link-selection": true});
    config["subnet4"][0]["relay"] = json!({"ip-addresses": [SHARED_RELAY]});
    let site = &mut start(Version::V2_6, config);
    let client = Client { gateway: SHARED_RELAY, ..Client::new(1) };
    let address = site.node.lease(&client).yiaddr();

    site.node.kill();
    let kea = site.kea.host.address.to_string();
    site.node.can_sync = false;
    site.node.launch(site.node.run_command().args(["--kea", &kea]));

    site.node.ack(&client.renew(address));
    let rebind = site.node.try_ask(&client.rebind(address), std::time::Duration::from_secs(2));
    assert!(rebind.is_none(), "{rebind:?}");
    site.node.daemon().wait_for_log("NAKs to relays are dropped");
    assert_eq!(site.node.metric("dropped_total", "doubtful_nak"), 1.0);
}

#[test]
fn a_client_behind_a_relay_that_kea_has_just_been_told_of_gets_no_nak_of_our_making() {
    let mut config = site::config(crate::LONG);
    config["authoritative"] = true.into();
    let Site { node, kea, lab: _lab } = Site::with_config(config.clone(), &[]);
    let address = node.lease(&Client::new(1)).yiaddr();
    let reboot = Client { gateway: site::ROUTER, ..Client::new(1) }.reboot(address);
    assert!(
        node.ask(&reboot).is(MessageType::Nak),
        "as Kea alone, while it does not know the relay"
    );

    config["subnet4"][0]["relay"] = json!({"ip-addresses": [site::ROUTER]});
    // The daemon must get the request before it can have read the new config.
    node.daemon().freeze();
    kea.reconfigure(config).unwrap();
    node.tell(&reboot);
    node.daemon().thaw();

    let wire = &node.endpoint().wire;
    let first =
        wire.find(Duration::from_secs(3), |frame| frame.is_reply() && frame.xid() == reboot.xid);
    assert!(first.is_none_or(|reply| reply.is(MessageType::Ack)));
    assert!(
        wait_for("an answer", || node.try_ask(&reboot, Duration::from_secs(1)))
            .is(MessageType::Ack)
    );
}

#[test]
fn a_relay_list_with_zeros_does_not_catch_requests_that_no_relay_has_seen() {
    for version in Version::ALL {
        let mut config = site::config(LONG);
        config["subnet4"][0]["relay"] = json!({"ip-addresses": ["0.0.0.0"]});
        let Site { node, kea, .. } = &start(version, config);
        let client = Client::new(1).on_lan(14);
        let address = node.lease(&client).yiaddr();

        for request in [client.renew(address), client.inform(address)] {
            let keas = kea.ack(&request);
            assert_eq!(keas.option(3), Some(&site::gateway(14).octets()[..]));
            node.hit(&request).assert_same_as(&keas);
            // The kernel leaves a split option to Kea.
            let mut split = request.clone();
            split.options.extend([(224, vec![1]), (224, vec![2])]);
            let hits = node.hits();
            node.ask(&split).assert_same_as(&keas);
            assert_eq!(node.hits(), hits);
        }
    }
}

#[test]
fn a_nak_to_a_unicast_renewal_has_keas_flags() {
    for version in Version::ALL {
        let mut config = site::config(LONG);
        config["authoritative"] = true.into();
        let Site { node, kea, .. } = &start(version, config);
        let anothers = node.lease(&Client::new(1)).yiaddr();

        for flags in [0, 1, Request::BROADCAST_FLAG] {
            let renewal = Request { flags, ..Client::new(2).renew(anothers) };
            let (ours, keas) = (node.ask(&renewal), kea.ask(&renewal));

            assert!(keas.is(MessageType::Nak));
            ours.assert_same_as(&keas);
            assert_eq!(ours.destination, keas.destination);
        }
    }
}
