//! Promise 4: what changes in Kea stops being answered.

use dhcp_lab::*;
use serde_json::json;

use crate::{LONG, QUICK_SYNC, hold_at};

#[test]
fn a_release_or_decline_evicts_at_once() {
    let Site { node, kea, lab: _lab } = Site::start(LONG, &["--sync-interval", "5m"]);
    for (n, give_up) in [(1, Client::release as fn(&_, &_) -> _), (2, Client::decline)] {
        let client = Client::new(n);
        let ack = node.lease(&client);
        node.hit(&client.renew(ack.yiaddr()));

        node.tell(&give_up(&client, &ack));
        wait_until("Kea to end the lease", || kea.lease_of(ack.yiaddr()).is_none());

        assert!(node.kernel_answer(&client.renew(ack.yiaddr())).is_none());
    }
}

#[test]
fn a_lease_that_kea_drops_for_the_same_machines_firmware_stops_at_once() {
    let (lab, mut config) = (Lab::new(), site::config(LONG));
    config["hooks-libraries"] = json!([{"library": Version::V2_6.hook("bootp")}]);
    config["client-classes"] = json!([
        {"name": "firmware", "test": "not option[61].exists"},
        {"name": "system", "test": "option[61].exists"},
    ]);
    config["subnet4"][0]["pools"] = json!([
        {"pool": "198.18.13.16/28", "client-class": "firmware"},
        {"pool": "198.18.13.32/28", "client-class": "system"},
    ]);
    let (kea, mut node) = (KeaSetup::version(Version::V2_6).start(&lab, config), Node::new(&lab));
    node.start(&[&kea], &[]);

    for (firmware, speaks_bootp) in [(Client::new(1), false), (Client::new(2), true)] {
        let system = firmware.clone().with(61, firmware.mac.to_string());
        let renewal = node.settle(&system);
        node.hit(&renewal);

        if speaks_bootp {
            node.ask(&firmware.discover().without(53));
        } else {
            node.lease(&firmware);
        }

        assert_eq!(kea.lease_of(renewal.ciaddr), None);
        assert!(node.ask(&system.reboot(renewal.ciaddr)).is(MessageType::Nak));
    }
}

#[test]
fn a_config_that_fits_the_maps_only_once_is_replaced() {
    let mut config = site::config(LONG);
    let relayed = |n: u8| {
        let relays: Vec<_> = (1..=200).map(|host| format!("172.16.{n}.{host}")).collect();
        json!({"id": 100 + u32::from(n), "subnet": format!("10.0.{n}.0/24"), "relay": {"ip-addresses": relays}})
    };
    config["subnet4"].as_array_mut().unwrap().extend((0..170).map(relayed));
    let Site { node, kea, lab: _lab } = Site::with_config(config.clone(), &QUICK_SYNC);
    let renewal = node.settle(&Client::new(1));

    config["subnet4"][0]["option-data"][2]["data"] = "new.example".into();
    kea.reconfigure(config).unwrap();
    node.wait_for_sync();

    assert_eq!(node.hit(&renewal).option(15).unwrap(), b"new.example");
}

#[test]
fn a_sync_brings_leases_in_and_follows_them_down() {
    let Site { node, kea, lab: _lab } = Site::start(LONG, &QUICK_SYNC);
    let client = Client::new(1);
    let renewal = kea.settle(&client);
    hold_at(&kea, &renewal, 4 * LONG);
    node.wait_for_sync();
    assert_eq!(node.hit(&renewal).lease_time(), LONG);

    kea.command("lease4-update", json!({"ip-address": renewal.ciaddr, "hw-address": client.mac.to_string(), "valid-lft": 1100}));
    node.wait_for_sync();

    assert!(node.hit(&renewal).expiry() <= kea.lease_of(renewal.ciaddr).unwrap().expiry);
}

#[test]
fn a_new_config_in_kea_is_served_after_one_sync() {
    let mut config = site::config(LONG);
    let Site { node, kea, lab: _lab } = Site::with_config(config.clone(), &QUICK_SYNC);
    let client = Client::new(1);
    let renewal = node.settle(&client);
    assert_eq!(node.hit(&renewal).option(15).unwrap(), b"main.unkin.net");

    config["subnet4"][0]["option-data"][2]["data"] = "new.example".into();
    kea.reconfigure(config).unwrap();
    node.wait_for_sync();

    assert_eq!(node.hit(&renewal).option(15).unwrap(), b"new.example");
}

#[test]
fn a_subnet_that_leaves_keas_config_takes_its_counters_along() {
    let mut config = site::config(LONG);
    let Site { node, kea, lab: _lab } = Site::with_config(config.clone(), &QUICK_SYNC);
    let counted = |id: u8| {
        ["subnet_counters", "subnet_hits"]
            .map(|map| node.dump(map).contains(&format!(r#""subnet": {id},"#)))
    };
    for lan in [13, 17] {
        node.hit(&node.settle(&Client::new(1).on_lan(lan)));
        assert_eq!(counted(lan), [true; 2]);
    }

    config["subnet4"].as_array_mut().unwrap().pop();
    kea.reconfigure(config).unwrap();
    node.wait_for_sync();

    assert_eq!([13, 17].map(counted), [[true; 2], [false; 2]]);
}

/// With these short leases, the deadline is its minimum of 30 s after the start of the last sync.
fn site_with_a_long_hold() -> (Site, Request) {
    let site = Site::start(20, &QUICK_SYNC);
    let client = Client::new(1);
    let renewal = site.node.settle(&client);
    hold_at(&site.kea, &renewal, 3600);
    site.node.wait_for_sync();
    (site, renewal)
}

#[test]
fn without_its_daemon_the_kernel_stops_at_the_sync_deadline() {
    let (mut site, renewal) = site_with_a_long_hold();

    site.node.kill();
    let killed = now();

    sleep_until(killed + 15.0);
    site.node.hit(&renewal);
    sleep_until(killed + 30.5);
    assert!(site.node.kernel_answer(&renewal).is_none());
}

#[test]
fn without_the_control_api_all_is_forwarded_past_the_sync_deadline() {
    let (mut site, renewal) = site_with_a_long_hold();
    site.node.hit(&renewal);

    site.kea.kill_agent();
    sleep_until(now() + 30.5);

    assert!(site.node.kernel_answer(&renewal).is_none());
    assert_eq!(site.node.ack(&renewal).lease_time(), 20);
    assert!(site.node.is_ready());
    assert!(site.kea.lease_of(renewal.ciaddr).unwrap().lifetime > 3000, "the hold was cut short");
}

#[test]
fn when_kea_restarts_without_its_leases_the_renewals_reach_it_and_no_address_gets_two_holders() {
    let Site { node, mut kea, lab: _lab } = Site::start(LONG, &[]);
    let renewals: Vec<_> = (1..=50).map(|n| node.settle(&Client::new(n))).collect();
    node.hit(&renewals[0]);

    // The daemon must not be able to tell by a failed probe.
    node.daemon().freeze();
    kea.kill();
    kea.forget_leases();
    kea.restart();
    node.daemon().thaw();
    node.daemon().wait_for_log("Kea has restarted");
    // The next regular sync is further away than this waits.
    wait_until("the leases to go", || node.metric("leases", "") == 0.0);

    renewals.iter().for_each(|renewal| _ = node.ack(renewal));
    let newcomers: Vec<_> = (51..=100).map(|n| node.lease(&Client::new(n)).yiaddr()).collect();
    assert!(renewals.iter().all(|renewal| !newcomers.contains(&renewal.ciaddr)));
    assert_eq!(kea.leases().len(), 100);
}

#[test]
fn a_release_that_has_waited_in_a_stalled_daemon_does_not_end_the_clients_next_lease() {
    let (Site { node, kea, lab: _lab }, client) = (Site::start(LONG, &[]), Client::new(1));
    let ack = node.lease(&client);

    node.daemon().freeze();
    node.tell(&client.release(&ack));
    let sent = now();
    // As through another node.
    assert_eq!(kea.lease(&client).yiaddr(), ack.yiaddr());
    sleep_until(sent + 1.1);
    node.daemon().thaw();

    // Each is served in order, so the RELEASE has had its turn.
    node.ask(&Client::new(2).discover());
    assert!(kea.lease_of(ack.yiaddr()).is_some());
    assert_eq!(node.metric("dropped_total", "stale_request"), 1.0);
}
