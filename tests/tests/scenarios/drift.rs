//! Where Kea's answer is not what the maps would say, the client gets Kea's.

use std::fs;

use dhcp_lab::*;
use serde_json::json;

use crate::{LONG, QUICK_SYNC};

/// Asks before and after a sync, since a sync must not bring in what the witness kept out.
#[track_caller]
fn assert_gets_keas_answers(site: &Site, client: &Client, code: u8, value: &[u8]) {
    let Site { node, kea, .. } = site;
    let ack = node.lease(client);
    assert_eq!(ack.option(code), Some(value));
    for _ in 0..2 {
        for request in [client.renew(ack.yiaddr()), client.discover(), client.inform(ack.yiaddr())]
        {
            node.ask(&request).assert_same_as(&kea.ask(&request));
        }
        node.wait_for_sync();
    }
}

#[test]
fn a_reservations_own_options_reach_its_client_and_its_neighbours_still_hit() {
    let (reserved, neighbour) = (Client::new(1), Client::new(2));
    let mut config = site::config(LONG);
    config["subnet4"][0]["reservations"] = json!([{
        "hw-address": reserved.mac.to_string(),
        "ip-address": "198.18.13.5",
        "boot-file-name": "special.efi",
        "option-data": [{"name": "domain-name", "data": "reserved.example"}],
    }]);
    let site = Site::with_config(config, &QUICK_SYNC);

    assert_gets_keas_answers(&site, &reserved, 15, b"reserved.example");

    site.node.hit(&site.node.settle(&neighbour));
}

#[test]
fn an_option_that_a_hook_changes_reaches_the_client() {
    let mut config = site::config(LONG);
    config["hooks-libraries"] = json!([{
        "library": Version::V2_2.hook("flex_option"),
        "parameters": {"options": [{"code": 15, "supersede": "hexstring(pkt4.mac, '')"}]},
    }]);
    let site = Site::with_config(config, &QUICK_SYNC);

    // A lease that only a sync has seen.
    let imported = Client::new(2);
    let renewal = imported.renew(site.kea.lease(&imported).yiaddr());
    site.node.wait_for_sync();
    assert_eq!(site.node.ack(&renewal).option(15).unwrap(), b"020100000002");

    assert_gets_keas_answers(&site, &Client::new(1), 15, b"020100000001");
    assert!(site.node.metric("drift_total", "") > 0.0);
}

#[test]
fn a_resource_that_disagrees_with_kea_is_not_served_until_kea_has_it() {
    let lab = Lab::new();
    let mut config = site::config(LONG);
    let kea = Kea::start(&lab, config.clone());
    let mut node = Node::new(&lab);
    let edited = fs::read_to_string(site::manifests()).unwrap().replacen(
        "main.unkin.net",
        "edited.example",
        1,
    );
    let edited = node.host.write("site.yaml", edited);
    node.start(&[&kea], &[&QUICK_SYNC[..], &["--manifests", edited.to_str().unwrap()]].concat());
    let site = Site { node, kea, lab };
    let (client, elsewhere) = (Client::new(1), Client::new(2).on_lan(14));

    assert_gets_keas_answers(&site, &client, 15, b"main.unkin.net");
    let status = site.node.status_text();
    assert!(status.contains("domain-name") || status.contains("domainName"), "{status}");
    site.node.hit(&site.node.settle(&elsewhere));

    config["subnet4"][0]["option-data"][2]["data"] = "edited.example".into();
    site.kea.reconfigure(config).unwrap();
    site.node.wait_for_sync();

    let renewal = site.node.settle(&client);
    assert_eq!(site.node.hit(&renewal).option(15).unwrap(), b"edited.example");
}

#[test]
fn a_difference_that_only_the_witness_sees_stops_its_answers_even_across_a_restart() {
    let mut site = Site::start(LONG, &[]);
    let [first, second] =
        [1, 2].map(|n| Client::new(n).renew(site.node.lease(&Client::new(n)).yiaddr()));
    // The daemon goes on reading the old config, while Kea answers from the new one.
    let (url, _) = crate::bad_peers::faulty_api(&site.node, &site.kea);
    let kea = site.kea.host.address.to_string();
    let restart = |node: &mut Node| {
        node.kill();
        node.launch(node.run_command().args(["--kea", &kea, "--kea-api", &url]));
    };
    restart(&mut site.node);
    let mut config = site::config(LONG);
    config["option-data"][0]["data"] = "198.18.19.99".into();
    site.kea.reconfigure(config).unwrap();

    assert_eq!(site.node.lease(&Client::new(3)).option(42), Some(&[198, 18, 19, 99][..]));
    wait_until("status to name the option", || site.node.status_text().contains("option 42"));
    restart(&mut site.node);

    site.node.hit(&first.with(55, [1, 3]));
    assert!(site.node.kernel_answer(&second).is_none());
}

#[test]
fn what_was_witnessed_outlives_a_restart_but_not_a_config_that_the_last_daemon_only_saw() {
    let client = Client::new(1);
    let mut config = site::config(LONG);
    config["subnet4"][0]["reservations"] =
        json!([{"hw-address": client.mac.to_string(), "hostname": "one"}]);
    // Kea finds both, so the client must be witnessed.
    config["reservations-global"] = true.into();
    config["reservations"] = json!([{"hw-address": client.mac.to_string(), "hostname": "global"}]);
    let mut site = Site::with_config(config.clone(), &[]);
    let renewal = site.node.settle(&client);
    site.node.ack(&renewal);
    site.node.restart();
    assert_eq!(site.node.hit(&renewal).option(12).unwrap(), b"one");
    let before = site.node.metric("misses_total", "not_witnessed");
    site.node.ask(&client.discover());
    assert_eq!(site.node.metric("misses_total", "not_witnessed"), before + 1.0);

    site.node.kill();
    config["subnet4"][0]["reservations"][0]["hostname"] = "two".into();
    site.kea.reconfigure(config).unwrap();
    let (url, fault) = crate::bad_peers::faulty_api(&site.node, &site.kea);
    *fault.lock().unwrap() = crate::bad_peers::Fault::ServerError;
    let kea = site.kea.host.address.to_string();
    site.node.can_sync = false;
    site.node.launch(site.node.run_command().args(["--kea", &kea, "--kea-api", &url]));
    site.node.can_sync = true;
    site.node.restart();

    assert_eq!(site.node.ack(&renewal).option(12).unwrap(), b"two");
}

#[test]
fn a_client_that_agrees_and_one_that_drifts_do_not_keep_the_daemon_busy() {
    let (lab, mut config) = (Lab::new(), site::config(LONG));
    let (kea, mut node) = (Kea::start(&lab, config.clone()), Node::new(&lab));
    let (url, _) = crate::bad_peers::faulty_api(&node, &kea);
    let (drifts, agrees) = (Client::new(1), Client::new(2));
    // The daemon goes on reading a config without this.
    config["subnet4"][0]["reservations"] = json!([{
        "hw-address": drifts.mac.to_string(),
        "option-data": [{"name": "domain-name", "data": "own.example"}],
    }]);
    kea.reconfigure(config).unwrap();
    node.launch(node.run_command().args([
        "--kea",
        &kea.host.address.to_string(),
        "--kea-api",
        &url,
    ]));

    for _ in 0..8 {
        assert_eq!(node.lease(&drifts).option(15).unwrap(), b"own.example");
        wait_until("the drift to be in force", || node.metric("subnet_drift", "") == 1.0);
        assert_eq!(node.lease(&agrees).option(15).unwrap(), b"main.unkin.net");
    }

    assert!(node.metric("witness_agreed_total", "") >= 16.0);
    assert_eq!(node.daemon().log().matches("is in force").count(), 2);
    assert!(node.metric("syncs_total", "") <= 3.0);
}
