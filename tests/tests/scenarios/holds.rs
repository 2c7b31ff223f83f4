//! How holds are earned, kept and limited.

use dhcp_lab::*;
use serde_json::json;

use crate::{LONG, QUICK_SYNC, hold_at, wait_for_refill};

const SHORT: u32 = 20;

fn half_a_lease_later() {
    sleep_until(now() + f64::from(SHORT) / 2.0);
}

fn lifetime_in(kea: &Kea, renewal: &Request) -> u32 {
    kea.lease_of(renewal.ciaddr).unwrap().lifetime
}

#[test]
fn a_hold_doubles_up_to_the_limit_and_the_client_sees_its_ordinary_times() {
    let mut config = site::config(SHORT);
    config["calculate-tee-times"] = true.into();
    let Site { node, kea, lab: _lab } = Site::with_config(config, &["--max-hold", "70s"]);
    let renewal = node.settle(&Client::new(1));
    let ordinary = kea.lease(&Client::new(2));
    let times = |ack: &Frame| [51, 58, 59].map(|code| ack.number(code).unwrap());
    assert_eq!(lifetime_in(&kea, &renewal), SHORT);

    for hold in [40, 70] {
        wait_for_refill(&kea.lease_of(renewal.ciaddr).unwrap());
        assert_eq!(times(&node.ack(&renewal)), times(&ordinary));
        assert_eq!(lifetime_in(&kea, &renewal), hold);
        assert_eq!(times(&node.hit(&renewal)), times(&ordinary));
    }
}

#[test]
fn the_metrics_show_a_hold_and_how_long_the_node_can_go_on() {
    let lab = Lab::new();
    let kea = Kea::start(&lab, site::config(LONG));
    let renewal = kea.settle(&Client::new(1));
    hold_at(&kea, &renewal, 14_400);
    let mut node = Node::new(&lab);
    node.start(&[&kea], &[]);

    node.ack(&renewal.with(12, "a-new-name"));

    let metric = |name| node.metric(name, "");
    assert_eq!([metric("holds_asked_total"), metric("forward_duration_seconds_count")], [1.0; 2]);
    assert!((14_000.0..=14_400.0).contains(&metric("ride_out_seconds")));
    assert!((300.0..=450.0).contains(&metric("sync_deadline_seconds")));
}

#[test]
fn a_hold_that_an_offer_has_cut_short_is_not_granted_from_and_is_asked_for_again() {
    let (lab, client, mut config) = (Lab::new(), Client::new(1), site::config(LONG));
    config["offer-lifetime"] = 60.into();
    config["subnet4"][0]["reservations"] =
        json!([{"hw-address": client.mac.to_string(), "ip-address": "198.18.13.230"}]);
    let kea = KeaSetup::version(Version::V2_6).start(&lab, config);
    let renewal = kea.settle(&client);
    hold_at(&kea, &renewal, 14_400);
    let mut node = Node::new(&lab);
    node.start(&[&kea], &[]);
    node.hit(&renewal);

    // The new host name makes it miss.
    node.ask(&client.discover().with(12, "installer"));
    assert_eq!(lifetime_in(&kea, &renewal), 60);

    assert_eq!(node.ack(&renewal).lease_time(), LONG);
    assert!(lifetime_in(&kea, &renewal) > 14_000);
}

#[test]
fn a_renewal_that_arrives_twice_doubles_the_hold_once() {
    let Site { node, kea, lab } = Site::start(SHORT, &[]);
    let renewal = node.settle(&Client::new(1));
    let copy = renewal.clone().relayed_by(site::gateway(13));
    half_a_lease_later();
    let wire = lab.router.wire();

    // Both are on their way before Kea answers either.
    kea.process().freeze();
    let at_kea = kea.host.wire();
    node.tell(&renewal);
    node.tell(&copy);
    at_kea.expect("a forwarded renewal", |frame| frame.is(MessageType::Request));
    kea.process().thaw();

    for port in [68, 67] {
        let ack = wire.expect("an ACK", |frame| {
            frame.is(MessageType::Ack) && frame.destination.port() == port
        });
        assert_eq!((ack.yiaddr(), ack.lease_time()), (renewal.ciaddr, SHORT));
    }
    assert_eq!(lifetime_in(&kea, &renewal), 2 * SHORT);
}

#[test]
fn a_forwarded_request_never_shortens_a_hold() {
    for flags in [&[][..], &["--shadow"], &["--max-hold", "0"]] {
        let Site { node, kea, lab: _lab } = Site::start(LONG, &[&QUICK_SYNC, flags].concat());
        let (system, boot_rom) = (Client::new(1).with(61, b"\0system"), Client::new(1));
        let renewal = node.settle(&system);
        hold_at(&kea, &renewal, 7200);
        let held = kea.lease_of(renewal.ciaddr).unwrap().expiry;
        node.wait_for_sync();
        let before = kea.statistic("pkt4-request-received");

        // A list of options in two parts always misses.
        let mut request = boot_rom.reboot(renewal.ciaddr);
        request.options.push((55, vec![28]));
        assert_eq!(node.ack(&request).lease_time(), LONG);

        assert_eq!(kea.statistic("pkt4-request-received"), before + 1);
        let expiry = kea.lease_of(renewal.ciaddr).unwrap().expiry;
        assert!(expiry >= held, "with {flags:?}, the hold lost {} s", held - expiry);
    }
}

#[test]
fn a_pool_that_is_over_the_given_limit_gets_no_holds() {
    let mut config = site::config(SHORT);
    config["subnet4"][0]["pools"] = json!([{"pool": "198.18.13.10 - 198.18.13.13"}]);
    let Site { node, kea, lab: _lab } = Site::with_config(config, &["--hold-pool-limit", "50%"]);
    let crowded = [1, 2, 3].map(|n| node.settle(&Client::new(n)));
    let roomy = node.settle(&Client::new(4).on_lan(14));
    half_a_lease_later();

    node.ack(&crowded[0]);
    node.ack(&roomy);

    assert_eq!((lifetime_in(&kea, &crowded[0]), lifetime_in(&kea, &roomy)), (SHORT, 2 * SHORT));
}

#[test]
fn in_a_pool_that_is_short_a_client_that_reboots_hits_only_while_kea_cannot_answer() {
    let mut config = site::config(crate::LONG);
    config["subnet4"][0]["pools"] = json!([{"pool": "198.18.13.10 - 198.18.13.12"}]);
    let Site { mut node, kea, lab: _lab } = Site::with_config(config, &[]);
    let reboot = Client::new(1).reboot(node.lease(&Client::new(1)).yiaddr());
    node.hit(&reboot);

    (2..=3).for_each(|n| _ = node.lease(&Client::new(n)));

    wait_until("a reboot to reach Kea", || {
        let before = kea.statistic("pkt4-request-received");
        node.ack(&reboot);
        kea.statistic("pkt4-request-received") > before
    });
    node.terminate();
    node.hit(&reboot);
}

#[test]
fn shadow_mode_forwards_everything_and_earns_no_hold() {
    let Site { node, kea, lab: _lab } = Site::start(SHORT, &["--shadow"]);
    let client = Client::new(1);
    let renewal = node.settle(&client);
    for request in [&renewal, &client.inform(renewal.ciaddr)] {
        assert!(node.kernel_answer(request).is_none());
    }
    half_a_lease_later();

    let ours = node.ack(&renewal);

    assert_eq!(lifetime_in(&kea, &renewal), SHORT);
    ours.assert_same_as(&kea.ack(&renewal));
    assert_eq!(node.hits(), 0.0);
}

#[test]
fn a_node_that_has_not_yet_seen_another_nodes_hold_does_not_shorten_it() {
    let Site { node, kea, lab } = &Site::start(20, &[]);
    let client = Client::new(1);
    let address = node.lease(&client).yiaddr();
    let mut other = Node::new(lab);
    other.start(&[kea], &["--sync-interval", "1h"]);
    crate::wait_for_refill(&kea.lease_of(address).unwrap());
    node.ack(&client.renew(address));
    let held = kea.lease_of(address).unwrap();
    assert_eq!(held.lifetime, 40);

    assert_eq!(other.ack(&client.reboot(address)).lease_time(), 20);

    assert_eq!(other.metric("forwarded_total", ""), 1.0);
    assert!(kea.lease_of(address).unwrap().expiry >= held.expiry);
}

#[test]
fn shadow_mode_reports_what_would_have_hit_and_what_would_have_differed() {
    let Site { node, kea, .. } = &Site::start(crate::LONG, &["--shadow"]);
    let renewal = Client::new(1).renew(node.lease(&Client::new(1)).yiaddr());
    node.ack(&renewal);
    node.ack(&renewal);
    let mut config = site::config(crate::LONG);
    config["option-data"][0]["data"] = "198.18.19.99".into();
    kea.reconfigure(config).unwrap();
    node.ack(&renewal);

    assert_eq!(
        ["agreed", "differed"].map(|result| node.metric("shadow_hits_total", result)),
        [2.0, 1.0]
    );
    wait_until("status to say so", || {
        node.status_text().contains("3 would have hit, and 1 of them")
    });
}
