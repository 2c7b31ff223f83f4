//! The tc hook of Linux 6.1, which has no TCX: a filter on a clsact qdisc, among those of others.

use dhcp_lab::{guest::Nic, *};
use serde_json::Value;

use crate::{rig::Rig, stream::STREAM_BYTES};

const FLAGS: &str = "--interface eth0 --on-link";

/// One boot, since that takes longer than the rest.
#[test]
fn clsact_on_linux_6_1() {
    let rig = Rig::boot("6.1", Nic::Virtio);
    rig.node.connect("eth0");
    let other_program = rig.take_xdp_hook();
    rig.run("tc qdisc add dev eth0 clsact");
    add_other_filter(&rig, 0x71);

    a_taken_xdp_hook_gives_tc(&rig);
    ours_runs_first_and_passes_the_rest_on(&rig, 0x71);
    ours_gets_ahead_of_a_later_filter(&rig, 0x72);
    ours_outlives_the_daemon_and_is_replaced_without_a_gap(&rig);
    detach_removes_only_ours(&rig, &[0x72, 0x71]);

    assert_eq!(rig.xdp_program(), Some(other_program));
    rig.reset();

    a_filter_of_another_kind_at_priority_1_leaves_generic_mode(&rig);
    rig.reset();
}

fn a_taken_xdp_hook_gives_tc(rig: &Rig) {
    rig.node.start(FLAGS);
    assert_eq!(rig.node.mode(), "tc");
}

fn ours_runs_first_and_passes_the_rest_on(rig: &Rig, other: u32) {
    rig.relayed_clients_hit();
    rig.clients_on_the_link_hit();

    let before = bytes_seen_by(rig, other);
    rig.a_stream_is_unharmed();
    assert!(bytes_seen_by(rig, other) - before >= STREAM_BYTES as u64);
}

fn ours_gets_ahead_of_a_later_filter(rig: &Rig, other: u32) {
    add_other_filter(rig, other);
    wait_until("our filter to be first again", || is_ours(&filters(rig)[0]));
    ours_runs_first_and_passes_the_rest_on(rig, other);
}

fn ours_outlives_the_daemon_and_is_replaced_without_a_gap(rig: &Rig) {
    let old = our_programs(rig);
    let renewal = rig.node.settle(&rig.new_client());

    rig.renewals_hit_throughout(|| {
        rig.node.kill();
        assert_eq!(our_programs(rig), old);
        rig.node.start(FLAGS);
    });

    let new = our_programs(rig);
    assert!(old.len() == 1 && new.len() == 1 && new != old, "{old:?} became {new:?}");
    rig.node.kill();
    rig.node.ack(&renewal);
}

fn detach_removes_only_ours(rig: &Rig, others: &[u32]) {
    rig.run(
        "tc filter add dev eth0 ingress prio 2 u32 match u32 0 0 action pass
        dhcp-fastpath detach
        tc filter del dev eth0 ingress prio 2",
    );
    assert_eq!(Vec::from_iter(filters(rig).iter().map(handle)), others);
}

fn a_filter_of_another_kind_at_priority_1_leaves_generic_mode(rig: &Rig) {
    rig.run(
        "ip link add br0 type bridge && ip link set eth0 master br0 up
        tc qdisc add dev br0 ingress
        tc filter add dev br0 ingress prio 1 u32 match u32 0 0 action pass",
    );
    rig.node.connect("br0");

    rig.node.start("--interface br0");

    assert_eq!(rig.node.mode(), "generic");
    rig.relayed_clients_hit();
}

/// It ends the chain for every frame, so ours answers only from ahead of it. Like Cilium's, it is
/// a BPF filter at priority 1.
fn add_other_filter(rig: &Rig, handle: u32) {
    let match_all = "1,6 0 0 4294967295";
    rig.run(&format!(
        "tc filter add dev eth0 ingress prio 1 handle {handle} bpf bytecode '{match_all}' action pass"
    ));
}

/// In the order in which they run.
fn filters(rig: &Rig) -> Vec<Value> {
    let listed = rig.node.machine.json("tc -json -statistics filter show dev eth0 ingress");
    listed.as_array().unwrap().iter().filter_map(|it| it.get("options")).cloned().collect()
}

/// The others are classic BPF, which is no program of its own.
fn is_ours(filter: &Value) -> bool {
    filter.get("prog").is_some()
}

fn our_programs(rig: &Rig) -> Vec<u64> {
    filters(rig).iter().filter_map(|filter| filter["prog"]["id"].as_u64()).collect()
}

fn handle(filter: &Value) -> u32 {
    u32::from_str_radix(filter["handle"].as_str().unwrap().trim_start_matches("0x"), 16).unwrap()
}

fn bytes_seen_by(rig: &Rig, wanted: u32) -> u64 {
    let filter = filters(rig).into_iter().find(|filter| handle(filter) == wanted).unwrap();
    filter["actions"][0]["stats"]["bytes"].as_u64().unwrap()
}
