//! Kea goes away.

use std::time::Duration;

use dhcp_lab::*;
use serde_json::json;

use crate::{LONG, QUICK_SYNC, wait_for_refill};

#[test]
fn an_outage_is_ridden_out_until_the_hold_is_nearly_used_and_never_past_it() {
    const LIFETIME: u32 = 16;
    let Site { node, mut kea, lab: _lab } = Site::start(LIFETIME, &[]);
    let client = Client::new(1);
    let renewal = node.settle(&client);
    // Longer than the sync deadline of 30 s, which only a ride-out moves.
    let mut hold = kea.lease_of(renewal.ciaddr).unwrap();
    for lifetime in [32, 64] {
        wait_for_refill(&hold);
        node.ack(&renewal);
        hold = kea.lease_of(renewal.ciaddr).unwrap();
        assert_eq!(hold.lifetime, lifetime);
    }

    kea.kill();

    let mut unanswered = Vec::new();
    while now() < hold.expiry + 2.0 {
        let asked = now();
        match node.try_ask(&renewal, Duration::from_secs(1)) {
            Some(ack) => {
                assert!(
                    ack.is(MessageType::Ack) && ack.expiry() <= hold.expiry,
                    "{ack:?} outlasts {hold:?}"
                );
                assert!(ack.lease_time() <= LIFETIME, "{ack:?}");
                assert!(node.is_ready());
            }
            None => unanswered.push(hold.expiry - asked),
        }
        sleep_until(asked + 1.0);
    }
    // The least grant is 2 s and the margin up to 2 s. A sync may place the expiry 2 s early.
    let nearly_used = 6.0;
    assert!(
        unanswered[0] <= nearly_used,
        "no answer with these seconds of the hold left: {unanswered:.1?}"
    );
}

#[test]
fn a_pair_gets_every_request_twice_and_the_standby_takes_over() {
    let lab = Lab::new();
    let timers =
        json!({"heartbeat-delay": 1000, "max-response-delay": 5000, "max-unacked-clients": 0});
    let [mut primary, standby] = KeaSetup::default().start_pair(&lab, site::config(LONG), timers);
    let mut node = Node::new(&lab);
    node.start(&[&standby, &primary], &QUICK_SYNC);
    let (at_standby, at_router) = (standby.host.wire(), lab.router.wire());
    let first = Client::new(1);

    let offer = node.ask(&Request { secs: 15, ..first.discover() });
    let renewal = first.renew(node.ack(&first.select(&offer)).yiaddr());

    let copy = at_standby.expect("the standby's copy", |frame| frame.is(MessageType::Discover));
    assert_eq!(copy.message.secs(), 15);
    assert_eq!(
        at_router
            .frames()
            .iter()
            .filter(|frame| frame.is_reply() && frame.client() == first.mac)
            .count(),
        2
    );

    primary.kill();
    standby.wait_for_ha_state("partner-down");
    let serving = format!("{}/ serving", standby.api_url());
    wait_until("the node to see the takeover", || node.status_text().contains(&serving));

    assert_ne!(node.lease(&Client::new(2)).yiaddr(), renewal.ciaddr);
    node.wait_for_sync();
    node.hit(&renewal);
}

#[test]
fn a_daemon_that_starts_before_kea_serves_once_kea_is_there() {
    let lab = Lab::new();
    let mut kea = Kea::start(&lab, site::config(LONG));
    kea.kill();
    let mut node = Node::new(&lab);
    node.can_sync = false;
    node.start(&[&kea], &[]);

    kea.restart();

    wait_until("the first sync", || node.metric("syncs_total", r#"result="ok""#) > 0.0);
    let client = Client::new(1);
    node.hit(&node.settle(&client));
}

#[test]
fn a_node_that_reaches_only_the_standby_of_a_healthy_pair_is_cut_off_and_alone_stays_ready() {
    let lab = Lab::new();
    let timers = json!({"heartbeat-delay": 1000});
    let [primary, standby] = KeaSetup::default().start_pair(&lab, site::config(LONG), timers);
    let mut node = Node::new(&lab);
    node.start(&[&primary, &standby], &[]);

    node.host.ip(&format!("route add blackhole {}", primary.host.address));
    wait_until("the node to notice", || node.metric("state", "cut-off") == 1.0);
    assert!(node.is_ready());
    node.daemon().wait_for_log(&format!("Kea at {} gets no requests", primary.host.address));

    node.host.ip(&format!("route delete blackhole {}", primary.host.address));
    wait_until("the node to return", || node.metric("state", "normal") == 1.0);
}

#[test]
fn a_backup_server_that_outlives_the_pair_does_not_prevent_a_ride_out() {
    let lab = Lab::new();
    let (roles, timers) = (["primary", "standby", "backup"], json!({"heartbeat-delay": 1000}));
    let [mut primary, mut standby, backup] =
        KeaSetup::default().start_peers(&lab, site::config(LONG), "hot-standby", roles, timers);
    let mut node = Node::new(&lab);
    node.start(&[&backup, &primary, &standby], &[]);
    let renewal = node.settle(&Client::new(1));

    standby.kill();
    primary.kill();

    wait_until("a ride-out", || node.metric("state", "ride-out") == 1.0);
    node.hit(&renewal);
}

#[test]
fn a_load_balancing_pair_is_synced_from_only_while_it_shares_its_leases() {
    let lab = Lab::new();
    let (roles, timers) =
        (["primary", "secondary"], json!({"heartbeat-delay": 1000, "max-unacked-clients": 1000}));
    let [first, second] =
        KeaSetup::default().start_peers(&lab, site::config(LONG), "load-balancing", roles, timers);
    let mut node = Node::new(&lab);
    node.start(&[&first, &second], &QUICK_SYNC);
    let renewals: Vec<_> = (1..=8).map(|n| node.settle(&Client::new(n))).collect();
    assert!(first.statistic("pkt4-ack-sent") > 0 && second.statistic("pkt4-ack-sent") > 0);
    node.wait_for_sync();
    renewals.iter().for_each(|renewal| _ = node.hit(renewal));

    first.host.cut_off_from(&[second.host.address]);
    node.daemon().wait_for_log("no longer share their leases");

    first.host.reconnect();
    node.wait_for_sync();
}

#[test]
fn a_kea_that_is_disabled_is_not_synced_from() {
    let lab = Lab::new();
    let kea = KeaSetup { api: Api::Direct, ..KeaSetup::version(Version::V3_0) }
        .start(&lab, site::config(LONG));
    let mut node = Node::new(&lab);
    node.start(&[&kea], &QUICK_SYNC);

    kea.command("dhcp-disable", serde_json::Value::Null);
    node.daemon().wait_for_log("DHCP is disabled in Kea");

    kea.command("dhcp-enable", serde_json::Value::Null);
    node.wait_for_sync();
}

#[test]
fn a_node_without_a_program_says_that_it_cannot_ride_out() {
    let lab = Lab::new();
    let (mut kea, mut node) = (Kea::start(&lab, site::config(LONG)), Node::new(&lab));
    node.start(&[&kea], &["--xdp-mode", "native"]);
    node.lease(&Client::new(1));
    node.daemon().freeze();
    let link = node.pin_path.join("link-eth0");
    run(node.host.tool("bpftool").args(["link", "detach", "pinned"]).arg(link));
    let _other = reference::attach(&node.host, &["eth0"], "pass", reference::XdpMode::Driver);
    node.daemon().thaw();

    kea.kill();

    wait_until("status to say so", || {
        node.status_text().contains("CANNOT ride it out: no program is attached")
    });
    assert_eq!(["leases", "ride_out_seconds"].map(|name| node.metric(name, "")), [1.0, 0.0]);
    assert!(node.status()["subnets"][0]["ride_out_min_seconds"].is_null());
}
