//! The core scenarios on older kernels, whose verifiers refuse programs that newer ones accept.

use std::net::SocketAddrV4;

use dhcp_lab::{
    guest::{GuestNode, Machine, Nic},
    matrix::{FLAGS, LIFETIME, core_scenarios},
    *,
};

#[test]
fn linux_6_1_kea_2_2() {
    passes_on("6.1", "native");
}

#[test]
fn linux_6_12_kea_2_2() {
    passes_on("6.12", "native");
}

#[test]
fn linux_6_1_kea_2_2_tc() {
    passes_on("6.1", "tc");
}

#[test]
fn linux_6_12_kea_2_2_tc() {
    passes_on("6.12", "tc");
}

fn passes_on(version: &str, mode: &str) {
    let lab = Lab::dual_stack();
    let kea = Kea::start(&lab, site::config(LIFETIME));
    let kea6 = KeaSetup::dhcp6(Version::V2_2).start(&lab, v6::site::config(LIFETIME));
    let node = GuestNode::boot(&lab, &kea, version, Nic::Virtio);
    node.connect("eth0");
    node.connect6("eth0");
    let ipv6 = format!("--server-ip {} --kea6 {}", v6::SERVED, kea6.address());
    node.start(&format!("--interface eth0 --xdp-mode {mode} {ipv6} {}", FLAGS.join(" ")));
    assert_eq!(node.mode(), mode);

    core_scenarios(&node, &kea);
    wait_until("a first sync with kea-dhcp6", || {
        let status = node.machine.json("dhcp-fastpath status --json");
        status["ipv6"]["sync"]["completed"].as_u64() > Some(0)
    });
    let port = v6::Endpoint::new(&lab, v6::SERVED, Machine::MAC);
    v6::matrix::every_kind_of_hit_equals_keas_answer(&node, &port, &kea6);
    nftables_ends_a_miss(&node);
}

/// Nothing listens on port 4011, so without the daemon's table the node would send an ICMP error.
fn nftables_ends_a_miss(node: &GuestNode) {
    let source = SocketAddrV4::new([198, 18, 13, 5].into(), 4011);
    let lookup = Client::new(9).with(93, [0, 7]).renew(*source.ip());
    let refused = || node.machine.run("awk '/^Udp: [0-9]/ { print $3 }' /proc/net/snmp");
    let before = refused();

    node.ack(&Request { source, port: 4011, ..lookup });

    assert!(!node.machine.console.log().contains("cannot add the nftables table"));
    assert_eq!(refused(), before, "UDP's NoPorts");
}
