//! Which hook the program takes, and how it lives at tc. The guests test clsact, bonds and real drivers.

use std::net::UdpSocket;
use std::time::Duration;

use dhcp_lab::reference::XdpMode;
use dhcp_lab::*;
use serde_json::json;

use crate::LONG;
use crate::lifecycle::assert_no_hit_is_lost;

const TC: [&str; 2] = ["--xdp-mode", "tc"];
/// The kernel keeps 15 letters of a name.
const OURS: &str = "dhcp_fastpath_t";

/// A site whose node gets default flags, after `prepare`.
fn site_after<T>(prepare: impl FnOnce(&Lab, &Node) -> T) -> (Site, T) {
    let lab = Lab::new();
    let (kea, mut node) = (Kea::start(&lab, site::config(LONG)), Node::new(&lab));
    let prepared = prepare(&lab, &node);
    node.start(&[&kea], &[]);
    (Site { node, kea, lab }, prepared)
}

fn set_peers_gro(lab: &Lab, node: &Node, state: &str) {
    lab.router.run(&format!("ethtool -K {} gro {state}", node.host.name));
}

fn names_at_tc(node: &Node) -> Vec<String> {
    node.tcx().into_iter().map(|program| program.0).collect()
}

/// Leases, renews and leases again. By the last reply any second answer to the others has come.
fn assert_each_request_gets_one_answer(Site { node, kea, lab }: &Site, client: u32) {
    let asked_kea =
        || kea.statistic("pkt4-discover-received") + kea.statistic("pkt4-request-received");
    let (wire, before) = (lab.router.wire(), asked_kea());

    node.ack(&node.settle(&Client::new(client)));
    node.lease(&Client::new(client + 1));

    let mut replies = wire.frames();
    replies.retain(|frame| frame.is_reply() && *frame.source.ip() == SERVED);
    assert_eq!((replies.len(), asked_kea() - before), (5, 4), "{replies:#?}");
}

#[test]
fn where_the_xdp_hook_is_taken_hits_come_from_tc_and_the_other_program_stays() {
    let (mut site, (_other, before)) = site_after(|_, node| {
        (reference::attach(&node.host, &["eth0"], "pass", XdpMode::Driver), node.xdp())
    });
    let renewal = site.node.settle(&Client::new(1));
    assert_each_request_gets_one_answer(&site, 2);
    let status = site.node.status_text();
    assert!(status.contains("eth0: tc mode (the XDP hook of eth0 is taken"), "{status}");
    let keas = site.kea.ack(&renewal);

    site.node.kill();
    site.kea.kill();

    site.node.hit(&renewal).assert_same_as(&keas);
    assert_eq!(site.node.xdp(), before);
}

#[test]
fn a_veth_whose_peer_has_default_settings_is_served_from_tc() {
    let (site, ()) = site_after(|lab, node| set_peers_gro(lab, node, "off"));

    site.node.hit(&site.node.settle(&Client::new(1)));

    assert_eq!(site.node.mode(), "tc");
}

#[test]
fn a_veth_whose_peer_has_an_xdp_program_stays_native() {
    let (site, _program) = site_after(|lab, node| {
        set_peers_gro(lab, node, "off");
        reference::attach(&lab.router, &[&node.host.name], "pass", XdpMode::Driver)
    });

    site.node.hit(&site.node.settle(&Client::new(1)));

    assert_eq!(site.node.mode(), "native");
}

#[test]
fn the_program_moves_to_tc_when_a_veths_peer_stops_taking_its_replies() {
    let site = Site::start(LONG, &[]);
    let renewal = site.node.settle(&Client::new(1));
    assert_eq!(site.node.mode(), "native");

    set_peers_gro(&site.lab, &site.node, "off");

    wait_until("the move", || site.node.mode() == "tc");
    site.node.hit(&renewal);
    assert!(site.node.xdp().is_null());
    assert_each_request_gets_one_answer(&site, 2);
}

#[test]
fn native_mode_on_a_veth_that_loses_replies_is_reported() {
    let site = Site::start(LONG, &["--xdp-mode", "native"]);

    set_peers_gro(&site.lab, &site.node, "off");

    wait_until("status to say so", || site.node.status_text().contains("turn on GRO there"));
}

#[test]
fn a_bridge_is_served_from_tc_with_the_reason() {
    let lab = Lab::new();
    let (kea, mut node) = (Kea::start(&lab, site::config(LONG)), Node::new(&lab));
    node.host.ip("link add br0 up type bridge");
    node.start(&[&kea], &["--interface", "br0"]);

    let bridge = &node.status()["interfaces"][0];
    assert_eq!((&bridge["interface"], &bridge["mode"]), (&json!("br0"), &json!("tc")));
    assert!(bridge["why_not_native"].as_str().unwrap().contains("it is a bridge"));
    // XDP_ATTACHED_DRV.
    assert_eq!((node.host.xdp("br0"), &node.xdp()["mode"]), (json!(null), &json!(1)));
}

#[test]
fn at_tc_it_runs_first_and_passes_the_rest_on() {
    let (site, _firewall) = site_after(|lab, node| {
        set_peers_gro(lab, node, "off");
        reference::attach_firewall(&node.host)
    });
    let Site { node, lab, .. } = &site;
    let renewal = node.settle(&Client::new(1));
    node.hit(&renewal);

    let [dropped, passed] = [9, 10].map(|port| {
        let socket = node.host.enter(|| UdpSocket::bind((node.host.address, port))).unwrap();
        let to = socket.local_addr().unwrap();
        lab.router.enter(|| UdpSocket::bind("0.0.0.0:0")?.send_to(b"x", to)).unwrap();
        socket
    });
    passed.set_read_timeout(Some(PATIENCE)).unwrap();
    passed.recv(&mut [0]).unwrap();
    dropped.set_nonblocking(true).unwrap();
    assert!(dropped.recv(&mut [0]).is_err(), "the firewall was passed over");

    let _pushy = reference::attach_firewall(&node.host);
    wait_until("ours to be first again", || names_at_tc(node) == [OURS, "firewall", "firewall"]);
    node.hit(&renewal);
    assert_each_request_gets_one_answer(&site, 2);
}

#[test]
fn at_tc_hits_go_on_through_restarts_until_detach() {
    let mut site = Site::start(LONG, &TC);
    let _firewall = reference::attach_firewall(&site.node.host);
    wait_until("ours to be first", || names_at_tc(&site.node) == [OURS, "firewall"]);
    let (renewal, before) = (site.node.settle(&Client::new(1)), site.node.tcx());

    assert_no_hit_is_lost(&mut site, &renewal, |node| {
        node.restart();
        node.terminate();
        node.restart();
    });

    assert_eq!(names_at_tc(&site.node), [OURS, "firewall"]);
    assert_ne!(site.node.tcx(), before, "the program was not swapped");
    assert_each_request_gets_one_answer(&site, 2);
    site.node.terminate();
    assert_eq!(run(&mut site.node.cli("detach")), "Detached from eth0.\n");
    assert_eq!(names_at_tc(&site.node), ["firewall"]);
    assert!(!site.node.pin_path.exists());
}

#[test]
fn a_change_between_xdp_and_tc_loses_no_hit_and_leaves_one_program() {
    let mut site = Site::start(LONG, &[]);
    let renewal = site.node.settle(&Client::new(1));
    let (kea, api) = (site.kea.host.address.to_string(), site.kea.api_url());
    // `auto` leaves generic mode, but never goes to native mode by itself: that resets a NIC.
    let steps = [
        ("tc", "tc"),
        ("generic", "generic"),
        ("auto", "tc"),
        ("auto", "tc"),
        ("native", "native"),
    ];

    for (client, (flag, mode)) in (10..).step_by(2).zip(steps) {
        crate::lifecycle::assert_each_is_answered(&mut site, &renewal, |node| {
            node.kill();
            node.launch(node.run_command().args([
                "--kea",
                &kea,
                "--kea-api",
                &api,
                "--xdp-mode",
                flag,
            ]));
        });

        assert_eq!(site.node.mode(), mode);
        assert_eq!(
            (site.node.xdp().is_null(), site.node.tcx().len()),
            (mode == "tc", (mode == "tc").into())
        );
        assert_each_request_gets_one_answer(&site, client);
    }
}

#[test]
fn when_the_tc_program_is_removed_it_is_put_back() {
    let site = Site::start(LONG, &TC);
    let renewal = site.node.settle(&Client::new(1));
    site.node.daemon().freeze();
    std::fs::remove_file(site.node.pin_path.join("link-eth0::tc")).unwrap();
    wait_until("the link to go with its pin", || site.node.tcx().is_empty());
    site.node.daemon().thaw();

    wait_until("the program to be back", || names_at_tc(&site.node) == [OURS]);

    site.node.hit(&renewal);
    assert_each_request_gets_one_answer(&site, 2);
}

#[test]
fn at_tc_a_request_whose_checksum_was_left_to_the_nic_gets_a_reply_with_a_right_one() {
    let Site { node, kea: _kea, lab } = &Site::start(LONG, &TC);
    let renewal = node.settle(&Client::new(1));
    for interface in ["core", &node.host.name] {
        lab.router.run(&format!("ethtool -K {interface} tx on"));
    }
    node.daemon().freeze();
    let wire = lab.router.wire();

    lab.router
        .enter(|| UdpSocket::bind("0.0.0.0:0")?.send_to(&renewal.payload(), (SERVED, 67)))
        .unwrap();

    // The node's veth has no offload, so the kernel finishes the checksum as a NIC would.
    assert!(wire.expect("the reply", Frame::is_reply).checksums_ok);
    assert!(!wire.expect("the request", |frame| !frame.is_reply()).checksums_ok);
}

#[test]
fn at_an_mtu_of_9000_the_mode_is_native_and_jumbo_frames_pass() {
    let (site, ()) = site_after(|lab, node| {
        node.host.ip("link set eth0 mtu 9000");
        lab.router.ip(&format!("link set {} mtu 9000\nlink set core mtu 9000", node.host.name));
    });
    let Site { node, lab, .. } = &site;
    let socket = node.host.enter(|| UdpSocket::bind((node.host.address, 0))).unwrap();
    let (jumbo, mut got) = (Vec::from_iter((0..8900).map(|i| (i % 251) as u8)), [0; 9000]);

    node.hit(&node.settle(&Client::new(1)));
    let to = socket.local_addr().unwrap();
    lab.router.enter(|| UdpSocket::bind("0.0.0.0:0")?.send_to(&jumbo, to)).unwrap();

    assert_eq!(node.mode(), "native");
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let len = socket.recv(&mut got).unwrap();
    assert_eq!(got[..len], jumbo);
}

#[test]
fn the_kernel_sends_no_reply_that_is_larger_than_the_mtu() {
    let mut config = site::config(LONG);
    let long = |name| json!({"name": name, "data": "x".repeat(200), "always-send": true});
    config["subnet4"][0]["option-data"] =
        json!(["root-path", "merit-dump", "extensions-path"].map(long));
    for mode in ["native", "tc"] {
        let Site { node, kea: _kea, lab: _lab } =
            &Site::with_config(config.clone(), &["--xdp-mode", mode]);
        let renewal = node.settle(&Client::new(1).with(57, 1500_u16.to_be_bytes()));
        node.hit(&renewal);
        node.daemon().freeze();

        node.host.ip("link set eth0 mtu 800");

        assert!(node.try_ask(&renewal, Duration::from_secs(1)).is_none());
        node.daemon().thaw();
        assert_eq!(node.metric("misses_total", "no_room"), 1.0);
    }
}
