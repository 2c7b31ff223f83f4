//! What `status` says of a node and of the fleet.

use dhcp_lab::*;
use serde_json::{Value, json};

use crate::LONG;
use dhcp_lab::cli::{command, json};

#[test]
fn status_of_all_shows_each_node_what_differs_and_who_is_silent() {
    let lab = Lab::new();
    let kea = Kea::start(&lab, site::config(LONG));
    let [first, second, mut third] = Node::start_fleet(&lab, &[&kea], &[]);
    let name = |node: &Node| format!("{}:9067", node.host.address);
    second.lease(&Client::new(1));
    wait_until("a fleet that is well", || command(&first, "status", &["--all"]).0 == 0);

    let fleet = json(&first, "status", &["--all"]);
    let nodes = fleet["nodes"].as_array().unwrap();
    assert!(nodes.iter().map(|it| it["address"].clone()).eq([&first, &second, &third].map(name)));
    assert_eq!(
        (&nodes[1]["status"]["misses"], &fleet["disagreements"]),
        (&json!({"no_lease": 2}), &json!([]))
    );
    let served = first.host.http_get(name(&second).parse().unwrap(), "/status").unwrap().1;
    let keys = |status: Value| Vec::from_iter(status.as_object().unwrap().keys().cloned());
    assert_eq!(keys(serde_json::from_str(&served).unwrap()), keys(second.status()));

    command(&second, "bypass", &["on"]);
    third.kill();
    let (code, text) = command(&first, "status", &["--all"]);
    println!("{text}");
    assert_eq!(code, 3);
    assert!(text.contains(&format!("- {}: SILENT: Connection refused", name(&third))));
    assert!(text.contains(&format!(
        "the mode: answering on {}; bypass on {}",
        name(&first),
        name(&second)
    )));
}

#[test]
fn status_lists_who_gets_no_answer_and_why_until_they_get_one() {
    let mut config = site::config(LONG);
    config["subnet4"][0]["pools"] = json!([{"pool": "198.18.13.10/32"}]);
    let Site { node, kea, .. } = &mut Site::with_config(config, &[]);
    let (first, crowded_out, astray) = (Client::new(1), Client::new(2), Client::new(3).on_lan(99));
    let ack = node.lease(&first);
    let listed = |client: &Client| {
        let all = node.status()["unanswered"].take();
        all.as_array().unwrap().iter().find(|it| it["mac"] == client.mac.to_string()).cloned()
    };
    let wait_for_cause = |client: &Client, cause: &str| {
        wait_until(cause, || {
            let found = listed(client).filter(|it| it["cause"].as_str().unwrap().contains(cause));
            node.tell(&client.discover());
            found.is_some_and(|it| it["relay"] == json!(client.gateway))
        })
    };

    wait_for_cause(&crowded_out, "no free address");
    wait_for_cause(&astray, "no subnet for this relay");
    let text = node.status_text();
    println!("{text}");
    assert!(text.contains("UNANSWERED") && listed(&first).is_none());
    assert_eq!(node.metric("unanswered_clients", ""), 2.0);

    node.tell(&first.release(&ack));
    wait_until("the client to leave the list", || {
        node.tell(&crowded_out.discover());
        listed(&crowded_out).is_none()
    });

    kea.kill();
    wait_for_cause(&Client::new(4).on_lan(14), "Kea answered nothing");
}

#[test]
fn a_cause_in_many_subnets_is_said_once() {
    let mut config = site::large_config(LONG, 122, 0);
    config.as_object_mut().unwrap().remove("max-valid-lifetime");
    let Site { node, .. } = &Site::with_config(config, &[]);

    wait_until("the count", || node.status_text().contains("- 127 subnets: no holds, so"));

    assert_eq!(node.status_text().matches("max-valid-lifetime").count(), 1);
}

#[test]
fn shadow_says_what_would_hit_once_holds_have_settled() {
    let Site { node, .. } = &Site::start(LONG, &["--shadow"]);
    node.ack(&node.settle(&Client::new(1)));
    // Eleven renewals in twelve.
    wait_until("the forecast", || {
        node.status_text().contains("settled, 91% of renewals would hit")
    });

    let overloaded = node.settle(&Client::new(2)).with(52, [1]);
    node.ack(&overloaded);
    wait_until("half of that", || {
        node.status_text().contains("settled, 45% of renewals would hit")
    });
}

#[test]
fn a_misspelt_variable_is_named_and_those_of_kubernetes_are_not() {
    let lab = Lab::new();
    let (kea, mut node) = (Kea::start(&lab, site::config(LONG)), Node::new(&lab));
    let of_a_service =
        ["SERVICE_HOST", "SERVICE_PORT_DHCP", "PORT", "PORT_67_UDP_ADDR", "METRICS_SERVICE_PORT"];
    let mut daemon = node.run_command();
    daemon.args(["--kea", &kea.host.address.to_string(), "--kea-api", &kea.api_url()]);
    daemon.envs(of_a_service.map(|name| (format!("DHCP_FASTPATH_{name}"), "1")));
    node.launch(daemon.env("DHCP_FASTPATH_MAXHOLD", "secret"));

    node.daemon().wait_for_log(
        "MAXHOLD is ignored, as no flag reads it; did you mean DHCP_FASTPATH_MAX_HOLD?",
    );
    let log = node.daemon().log();
    assert!(log.matches("is ignored").count() == 1 && !log.contains("secret"), "{log}");
    let refusal = output(
        node.cli("run")
            .args(["--interface", node.host.interface])
            .env("DHCP_FASTPATH_SERVERIP", "1"),
    );
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("mean DHCP_FASTPATH_SERVER_IP?"));
}

#[test]
fn a_served_address_that_leads_nowhere_is_named_until_a_request_comes_to_it() {
    let Site { node, lab, .. } = &Site::start(LONG, &["--server-ip", "198.18.200.99"]);
    node.lease(&Client::new(1));
    let remarks = || node.status_text().matches("is on no interface").count();
    wait_until("the remark", || node.status_text().contains("--server-ip 198.18.200.99 is on no"));
    assert_eq!(remarks(), 1);

    Endpoint::new(lab, [198, 18, 200, 99].into(), node.host.mac).ask(&Client::new(2).discover());

    wait_until("the remark to go", || remarks() == 0);
}
