//! `sync` and `bypass` on one node. kubernetes/orders.rs has `--all`.

use dhcp_lab::*;
use serde_json::json;

use crate::{LONG, hold_at};
use dhcp_lab::cli::{command, json};

#[test]
fn sync_returns_once_the_node_has_what_kea_has_or_says_why_not() {
    let Site { node, kea, .. } = &mut Site::start(LONG, &[]);
    let client = Client::new(1);
    let address = node.lease(&client).yiaddr();
    for lifetime in [5000, 6000] {
        // No counter of Kea's shows this.
        let lease = json!({"ip-address": address, "hw-address": client.mac.to_string(), "valid-lft": lifetime});
        kea.command("lease4-update", lease);
        let reads = node.metric("config_reads_total", "");

        let (code, text) = command(node, "sync", &[]);

        assert_eq!(json(node, "leases", &[])[0]["hold_seconds"], lifetime);
        assert!(code == 0 && text.contains("synced 1 lease"), "{text}");
        assert!(node.metric("config_reads_total", "") > reads);
    }

    kea.kill_agent();
    let (code, text) = command(node, "sync", &[]);
    assert!(code == 3 && text.contains("CANNOT sync"), "{text}");
    node.kill();
    assert_eq!(command(node, "sync", &[]).0, 1);
}

#[test]
fn bypass_sends_all_to_kea_shortens_no_hold_and_outlives_a_restart() {
    let Site { node, kea, .. } = &mut Site::start(LONG, &[]);
    let renewal = node.settle(&Client::new(1));
    hold_at(kea, &renewal, 10_000);
    command(node, "sync", &[]);
    node.hit(&renewal);

    assert_eq!(command(node, "bypass", &["on"]).0, 0);

    for _ in ["before a restart", "after it"] {
        let (hits, held_until) = (node.hits(), kea.lease_of(renewal.ciaddr).unwrap().expiry);
        assert_eq!(node.ack(&renewal).lease_time(), LONG);
        assert_eq!((node.hits(), node.metric("bypass_on", "")), (hits, 1.0));
        assert!(kea.lease_of(renewal.ciaddr).unwrap().expiry >= held_until);
        let (code, text) = command(node, "status", &[]);
        assert!(code == 3 && text.contains("Bypass    ON") && !text.contains("Shadow"), "{text}");
        node.restart();
    }
    node.ack(&renewal);
    wait_until("advice on the misses", || node.status_text().contains("missed as shadow"));

    assert_eq!(command(node, "bypass", &["off"]).0, 0);
    node.hit(&renewal);
    assert!(!node.status_text().contains("missed as shadow"));
}

#[test]
fn bypass_works_while_the_daemon_is_down() {
    let Site { node, .. } = &mut Site::start(LONG, &[]);
    let renewal = node.settle(&Client::new(1));
    node.kill();

    let (code, text) = command(node, "bypass", &["on"]);
    assert!(code == 0 && text.contains("the daemon is down"), "{text}");
    assert!(node.kernel_answer(&renewal).is_none());

    command(node, "bypass", &["off"]);
    node.hit(&renewal);
}

#[test]
fn all_outside_kubernetes_changes_nothing_and_says_what_to_do() {
    let Site { node, .. } = &Site::start(LONG, &[]);
    for (name, args) in [("bypass", &["on", "--all"][..]), ("sync", &["--all"])] {
        let refusal = output(node.cli(name).args(args));
        assert_eq!(refusal.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&refusal.stderr).contains("on each node instead"));
    }
    assert_eq!(node.metric("bypass_on", ""), 0.0);
}
