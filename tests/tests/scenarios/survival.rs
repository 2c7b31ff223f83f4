//! `status --survive`, beside what an outage then does.

use std::collections::BTreeMap;
use std::time::Duration;

use dhcp_lab::*;

use crate::hold_at;
use dhcp_lab::cli::{command, json};

const LEASE: u32 = 60;

#[test]
fn the_clients_that_the_forecast_names_are_those_that_an_outage_costs() {
    let lab = Lab::new();
    let mut kea = Kea::start(&lab, site::config(LEASE));
    let nodes: [Node; 2] = Node::start_fleet(&lab, &[&kea], &[]);
    let [first, second] = &nodes;
    let sync = || nodes.iter().for_each(|node| assert_eq!(command(node, "sync", &[]).0, 0));
    let with_a_hold = |client: Client| {
        let renewal = first.settle(&client);
        hold_at(&kea, &renewal, 3000);
        sync();
        renewal
    };
    let held = with_a_hold(Client::new(1));
    let (code, text) = command(second, "status", &["--survive", "10m"]);
    println!("{text}");
    assert!(code == 0 && text.starts_with("YES"));

    // The kernel takes no overloaded options, and only the first node sees what Kea makes of this name.
    let overloaded = with_a_hold(Client::new(2).with(52, [1]));
    let named = with_a_hold(Client::new(3).with(12, "DESKTOP-3"));
    first.ack(&overloaded);
    let new = first.settle(&Client::new(4));
    sync();
    let (asked, forecast) = (now(), json(second, "status", &["--survive", "10m"]));
    let (code, text) = command(second, "status", &["--survive", "10m"]);
    println!("{text}");
    kea.kill();

    let losses = forecast["losses"].as_array().unwrap().iter();
    let losses = BTreeMap::from_iter(losses.map(|it| (it["address"].as_str().unwrap(), it)));
    let loss = |renewal: &Request| losses.get(&*renewal.ciaddr.to_string());
    let causes =
        [&held, &overloaded, &named, &new].map(|it| loss(it).and_then(|it| it["cause"].as_str()));
    assert_eq!(causes, [None, Some("never_hits"), Some("not_on_every_node"), Some("hold_growing")]);
    assert!(code == 3 && forecast["yes_in_seconds"].is_null());

    nodes
        .iter()
        .for_each(|node| wait_until("the ride-out", || node.status()["state"] == "ride-out"));
    let ends = asked + loss(&new).unwrap()["after_seconds"].as_f64().unwrap();
    let granted = second.ack(&new).expiry();
    assert!((granted - ends).abs() < 10.0, "it ends {} s after the forecast", granted - ends);
    sleep_until(granted + 2.0);
    let answers = |it: &Request| {
        nodes.each_ref().map(|node| node.try_ask(it, Duration::from_secs(2)).is_some())
    };
    let outcome = [&held, &overloaded, &named, &new].map(answers);
    assert_eq!(outcome, [[true; 2], [false; 2], [true, false], [false; 2]]);
}

#[test]
fn a_young_lease_or_a_node_that_is_bypassed_or_silent_makes_it_no() {
    let lab = Lab::new();
    let kea = Kea::start(&lab, site::config(1200));
    let [first, mut second] = Node::start_fleet(&lab, &[&kea], &[]);
    let forecast = || json(&first, "status", &["--survive", "5m"]);
    first.lease(&Client::new(1));
    wait_until("its own lease to be enough", || forecast()["survives"] == true);

    let longer = json(&first, "status", &["--survive", "1h"]);
    println!("{}", command(&first, "status", &["--survive", "1h"]).1);
    assert_eq!(longer["losses"][0]["cause"], "hold_growing");
    assert!((4200..7200).contains(&longer["yes_in_seconds"].as_u64().unwrap()), "{longer}");

    command(&second, "bypass", &["on"]);
    assert!(forecast()["obstacles"][0].as_str().unwrap().contains("bypass is on"));
    second.kill();
    let silent = forecast();
    assert!(silent["survives"] == false && silent["obstacles"].to_string().contains("SILENT"));
}
