//! What becomes of a miss in the node's own stack. Shadow mode makes every request one.

use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};

use dhcp_lab::*;

use crate::LONG;

fn boot_request() -> Request {
    let source = SocketAddrV4::new(Ipv4Addr::new(198, 18, 13, 5), 4011);
    Request { source, port: 4011, ..Client::new(1).with(93, [0, 7]).renew(*source.ip()) }
}

/// Rewrites the served address, as kube-proxy does.
fn dnat(node: &Node, target: &str) {
    let hook = "type nat hook prerouting priority dstnat";
    let rule = format!("ip daddr {SERVED} udp dport {{ 67, 4011 }} dnat to {target}");
    node.host.run(&format!("nft add table proxy {{ chain services {{ {hook}; {rule}; }}; }}"));
}

#[test]
fn a_miss_draws_no_icmp_error_wherever_dnat_sends_it() {
    for target in [None, Some("198.18.19.21"), Some("198.18.77.1"), Some("198.18.19.21:6767")] {
        let Site { mut node, kea: _kea, lab: _lab } = Site::start(LONG, &["--shadow"]);
        node.host.ip("address add 198.18.77.1/32 dev lo");
        target.into_iter().for_each(|target| dnat(&node, target));

        assert_eq!(node.ack(&boot_request()).source, SocketAddrV4::new(SERVED, 4011));
        node.lease(&Client::new(2));
        assert_eq!(node.host.unreachables_sent(), 0, "with DNAT to {target:?}");

        node.kill();
        assert!(!node.host.run("nft list tables").contains("dhcp-fastpath"));
        node.tell(&boot_request());
        wait_until("an ICMP error without the daemon", || node.host.unreachables_sent() == 1);
    }
}

#[test]
fn another_pxe_server_keeps_port_4011_and_gets_only_its_own_requests() {
    let Site { mut node, kea: _kea, lab } = Site::start(LONG, &["--shadow"]);
    dnat(&node, "198.18.19.21");
    let other = node.host.enter(|| UdpSocket::bind("0.0.0.0:4011")).unwrap();
    other.set_read_timeout(Some(PATIENCE)).unwrap();
    node.restart();
    let (ours, its) = (boot_request(), boot_request().with(12, "for-the-other"));

    node.ack(&ours);
    Endpoint::new(&lab, node.host.address, node.host.mac).tell(&its);

    let mut first = [0; 1500];
    let len = other.recv(&mut first).unwrap();
    assert_eq!(first[..len], its.payload());
}

#[test]
fn without_its_table_the_daemon_says_so_and_holds_port_4011_instead() {
    let Site { mut node, kea: _kea, lab: _lab } = Site::start(LONG, &["--shadow"]);
    node.kill();
    node.host.run("nft add table dhcp-fastpath");
    node.restart();

    node.ack(&boot_request());

    node.daemon().wait_for_log("cannot add the nftables table");
    assert_eq!(node.host.unreachables_sent(), 0);
}

#[test]
fn keas_replies_arrive_when_the_nodes_own_address_is_served() {
    let Site { node, kea: _kea, lab } = Site::start(LONG, &["--server-ip", "198.18.19.21"]);

    Endpoint::new(&lab, node.host.address, node.host.mac).lease(&Client::new(1));
}
