//! Configs that take Kea seconds to print, with default flags. These have a binary of their own,
//! and take turns, since each needs both cores.

use std::sync::Mutex;

use dhcp_lab::*;
use serde_json::{Value, json};

static CORES: Mutex<()> = Mutex::new(());

/// Kea's log then has each command that it gets.
fn logged(mut config: Value) -> Value {
    let output = json!([{"output": "stdout"}]);
    config["loggers"] = json!([
        {"name": "kea-dhcp4", "severity": "WARN", "output_options": output},
        {"name": "kea-dhcp4.commands", "severity": "INFO", "output_options": output},
    ]);
    config
}

fn commands(kea: &Kea, name: &str) -> usize {
    kea.process().log().matches(&format!("Received command '{name}'")).count()
}

fn wait_for_probes(kea: &Kea, count: usize) {
    let before = commands(kea, "status-get");
    wait_until("more probes", || commands(kea, "status-get") >= before + count);
}

/// A config is read again if Kea got it in that very second.
fn settled_kea(lab: &Lab, config: Value) -> Kea {
    let kea = Kea::start(lab, logged(config));
    wait_until("Kea's first second", || kea.command("status-get", Value::Null)["reload"] != 0);
    kea
}

#[test]
fn a_config_get_that_blocks_kea_is_sent_once_and_taken_for_no_outage() {
    let (_cores, lab) = (CORES.lock(), Lab::new());
    let (kea, mut node) = (settled_kea(&lab, site::large_config(1200, 1600, 100)), Node::new(&lab));

    node.start(&[&kea], &[]);
    wait_for_probes(&kea, 5);

    assert_eq!(["config-get", "lease4-get-page"].map(|name| commands(&kea, name)), [1, 1]);
    assert!(!node.daemon().log().contains("WARN"), "{}", node.daemon().log());
    node.hit(&node.settle(&Client::new(1)));
    let last = Client {
        mac: Mac([2, 0xaa, 0, 6, 0x3f, 100]),
        gateway: [10, 6, 0x3f, 254].into(),
        ..Client::new(0)
    };
    assert_eq!(node.hit(&last.discover()).yiaddr().octets(), [10, 6, 0x3f, 100]);
}

#[test]
fn a_config_over_the_limit_is_fetched_once_until_it_changes() {
    let (_cores, lab) = (CORES.lock(), Lab::new());
    let (kea, mut node) = (settled_kea(&lab, site::large_config(1200, 17_000, 0)), Node::new(&lab));
    node.can_sync = false;

    node.start(&[&kea], &[]);
    wait_until("more syncs to fail", || node.metric("syncs_total", "error") >= 3.0);

    assert_eq!(commands(&kea, "config-get"), 1);
    assert!(node.status_text().contains("17005 subnets, and at most 16384 fit"));
    let renewal = node.settle(&Client::new(1));

    kea.reconfigure(logged(site::large_config(1200, 16_000, 0))).unwrap();
    wait_until("a sync", || node.metric("syncs_total", "ok") > 0.0);

    node.hit(&renewal);
    assert_eq!(
        ["subnets", "subnets_omitted"].map(|name| node.metric(name, "")),
        [16_005.0, 15_005.0]
    );
    assert!(node.metrics().len() < 400_000);
    assert_eq!(node.status()["subnets"].as_array().unwrap().len(), 16_005);
}
