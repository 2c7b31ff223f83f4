//! The core scenarios on older kernels, whose verifiers refuse programs that newer ones accept.

use dhcp_lab::{
    guest::{GuestNode, Nic},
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
    let lab = Lab::new();
    let kea = Kea::start(&lab, site::config(LIFETIME));
    let node = GuestNode::boot(&lab, &kea, version, Nic::Virtio);
    node.connect("eth0");
    node.start(&format!("--interface eth0 --xdp-mode {mode} {}", FLAGS.join(" ")));
    assert_eq!(node.mode(), mode);

    core_scenarios(&node, &kea);
}
