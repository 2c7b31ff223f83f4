//! Each network that a node may have, and the mode that `auto` must choose there.

use dhcp_lab::{
    guest::{Nic, Ports},
    site::FIRST_NODE,
    *,
};

use crate::rig::Rig;

const VLAN: u16 = 19;
const NATIVE: Option<&str> = Some("native");
const TC: Option<&str> = Some("tc");

pub struct Setup {
    pub name: &'static str,
    pub run: fn(&Rig),
    /// The modes on Linux 6.1 and 6.12.
    pub virtio: [Option<&'static str>; 2],
    pub igb: [Option<&'static str>; 2],
}

pub const SETUPS: &[Setup] = &[
    Setup { name: "A plain NIC", run: plain_nic, virtio: [NATIVE; 2], igb: [NATIVE; 2] },
    Setup { name: "Restarts", run: restarts, virtio: [NATIVE; 2], igb: [NATIVE; 2] },
    Setup { name: "A taken XDP hook", run: taken_hook, virtio: [TC; 2], igb: [TC; 2] },
    Setup { name: "MTU 9000", run: jumbo_frames, virtio: [TC, NATIVE], igb: [TC; 2] },
    Setup { name: "A bridge", run: bridge, virtio: [TC; 2], igb: [TC; 2] },
    Setup {
        name: "An active-backup bond, relayed clients only",
        run: |rig| active_backup_bond(rig, "", serves_relayed_clients),
        virtio: [NATIVE; 2],
        igb: [NATIVE; 2],
    },
    Setup {
        name: "An active-backup bond, with --on-link",
        run: |rig| active_backup_bond(rig, "--on-link", serves_all),
        virtio: [TC; 2],
        igb: [TC; 2],
    },
    Setup { name: "A balancing bond", run: balancing_bond, virtio: [NATIVE; 2], igb: [NATIVE; 2] },
    Setup { name: "A member joins later", run: late_member, virtio: [NATIVE; 2], igb: [NATIVE; 2] },
    Setup {
        name: "A VLAN on a bond, --interface the VLAN",
        run: vlan_device,
        virtio: [TC; 2],
        igb: [TC; 2],
    },
    Setup {
        name: "A VLAN on a bond, --interface the bond, stripping off",
        run: |rig| vlan_on_a_bond(rig, "off"),
        virtio: [NATIVE; 2],
        igb: [NATIVE; 2],
    },
    Setup {
        name: "A VLAN on a bond, --interface the bond, stripping on",
        run: |rig| vlan_on_a_bond(rig, "on"),
        virtio: [None; 2],
        igb: [TC; 2],
    },
    Setup {
        name: "A VLAN on a NIC, stripping off",
        run: |rig| vlan_on_a_nic(rig, "off"),
        virtio: [NATIVE; 2],
        igb: [NATIVE; 2],
    },
    Setup {
        name: "A VLAN on a NIC, stripping on",
        run: |rig| vlan_on_a_nic(rig, "on"),
        virtio: [None; 2],
        igb: [TC; 2],
    },
    Setup {
        name: "A VLAN on a NIC, stripping turned on later",
        run: late_stripping,
        virtio: [None; 2],
        igb: [NATIVE; 2],
    },
    Setup {
        name: "A VLAN on an active-backup bond at MTU 9000",
        run: vlan_on_a_bond_with_jumbo_frames,
        virtio: [TC; 2],
        igb: [TC; 2],
    },
];

fn plain_nic(rig: &Rig) {
    rig.node.connect("eth0");
    rig.node.start("--interface eth0 --on-link");
    serves_all(rig);
}

fn restarts(rig: &Rig) {
    let flags = "--interface eth0 --drain 0s";
    let link_changes = || rig.run("cat /sys/class/net/eth0/carrier_changes");
    rig.node.connect("eth0");
    let before_attaching = link_changes();
    rig.node.start(flags);
    let after_attaching = link_changes();
    assert_eq!(
        after_attaching != before_attaching,
        rig.nic == Nic::Igb,
        "only igb resets its link"
    );

    rig.renewals_hit_throughout(|| {
        rig.node.kill();
        rig.node.start(flags);
        rig.node.terminate();
        rig.node.start(flags);
    });

    assert_eq!(link_changes(), after_attaching, "a restart reset the link");
}

fn taken_hook(rig: &Rig) {
    let other_program = rig.take_xdp_hook();
    rig.node.connect("eth0");
    rig.node.start("--interface eth0 --on-link");
    serves_all(rig);
    assert_eq!(rig.xdp_program(), Some(other_program));
}

fn jumbo_frames(rig: &Rig) {
    rig.run("ip link set eth0 mtu 9000");
    rig.node.connect("eth0");
    rig.node.start("--interface eth0 --on-link");
    serves_all_with_jumbo_frames(rig);
}

fn bridge(rig: &Rig) {
    rig.run("ip link add br0 type bridge && ip link set eth0 master br0 up");
    rig.node.connect("br0");
    rig.node.start("--interface br0 --on-link");
    serves_all(rig);
}

fn active_backup_bond(rig: &Rig, flags: &str, serves: fn(&Rig)) {
    make_bond(rig, "active-backup", &["eth0", "eth1"]);
    rig.node.connect("bond0");
    rig.node.start(&format!("--interface bond0 {flags}"));
    wait_for_members(rig, 2);
    rig.run("ip link set bond0 type bond active_slave eth0");
    rig.node.wait_for_network();
    serves(rig);

    rig.node.machine.set_cable(0, false);
    wait_until("a failover", || rig.run("cat /sys/class/net/bond0/bonding/active_slave") == "eth1");
    rig.node.wait_for_network();
    serves(rig);
}

fn balancing_bond(rig: &Rig) {
    make_bond(rig, "balance-xor", &["eth0", "eth1"]);
    rig.node.connect("bond0");
    rig.node.start("--interface bond0 --on-link");
    serves_all_on_each_member(rig);
}

fn late_member(rig: &Rig) {
    make_bond(rig, "balance-xor", &["eth0"]);
    rig.node.connect("bond0");
    rig.node.start("--interface bond0 --on-link");

    rig.run("ip link set eth1 master bond0");

    wait_for_members(rig, 2);
    rig.set_ports(Ports::Aggregated(1));
    rig.wait_for_a_hit_on_the_link();
    serves_all(rig);
}

fn vlan_device(rig: &Rig) {
    make_bond(rig, "balance-xor", &["eth0", "eth1"]);
    set_stripping(rig, "on");
    connect_by_vlan(rig, "bond0");
    rig.node.start(&format!("--interface bond0.{VLAN} --on-link"));
    serves_all_on_each_member(rig);
}

fn vlan_on_a_bond(rig: &Rig, stripping: &str) {
    make_bond(rig, "balance-xor", &["eth0", "eth1"]);
    set_stripping(rig, stripping);
    connect_by_vlan(rig, "bond0");
    rig.node.start(&format!("--interface bond0 --on-link-vlan {VLAN}={FIRST_NODE}"));
    serves_all_on_each_member(rig);
}

fn vlan_on_a_nic(rig: &Rig, stripping: &str) {
    set_stripping(rig, stripping);
    connect_by_vlan(rig, "eth0");
    rig.node.start(&format!("--interface eth0 --on-link-vlan {VLAN}={FIRST_NODE}"));
    serves_all(rig);
}

/// Leaving XDP would reset the link, so Kea answers until the operator has applied the cure.
fn late_stripping(rig: &Rig) {
    set_stripping(rig, "off");
    connect_by_vlan(rig, "eth0");
    rig.node.start(&format!("--interface eth0 --on-link-vlan {VLAN}={FIRST_NODE}"));
    let names_the_cure = || {
        rig.node.machine.try_run("dhcp-fastpath status").1.contains("ethtool -K eth0 rxvlan off")
    };

    set_stripping(rig, "on");
    wait_until("the daemon to notice", names_the_cure);
    rig.kea_answers_a_renewal();

    set_stripping(rig, "off");
    wait_until("the daemon to notice", || !names_the_cure());
    serves_all(rig);
}

fn vlan_on_a_bond_with_jumbo_frames(rig: &Rig) {
    make_bond(rig, "active-backup", &["eth0", "eth1"]);
    rig.run("ip link set bond0 mtu 9000");
    set_stripping(rig, "on");
    connect_by_vlan(rig, "bond0");
    rig.node.start(&format!("--interface bond0 --on-link-vlan {VLAN}={FIRST_NODE}"));
    wait_for_members(rig, 2);
    serves_all_with_jumbo_frames(rig);
}

fn serves_relayed_clients(rig: &Rig) {
    rig.relayed_clients_hit();
    rig.a_stream_is_unharmed();
}

fn serves_all(rig: &Rig) {
    serves_relayed_clients(rig);
    rig.clients_on_the_link_hit();
}

fn serves_all_on_each_member(rig: &Rig) {
    wait_for_members(rig, 2);
    for member in 0..2 {
        rig.set_ports(Ports::Aggregated(member));
        serves_all(rig);
    }
}

fn serves_all_with_jumbo_frames(rig: &Rig) {
    let switch = &rig.node.machine.switch;
    switch.take_longest_frame();
    serves_all(rig);
    assert_eq!(switch.take_longest_frame(), 9014, "the stream had no jumbo frames");
    rig.a_jumbo_renewal_gets_no_bad_answer();
}

fn make_bond(rig: &Rig, mode: &str, members: &[&str]) {
    if mode != "active-backup" {
        rig.set_ports(Ports::Aggregated(0));
    }
    rig.run(&format!(
        "ip link add bond0 type bond mode {mode} miimon 100 xmit_hash_policy layer3+4"
    ));
    for member in members {
        rig.run(&format!("ip link set {member} master bond0"));
    }
}

fn wait_for_members(rig: &Rig, count: usize) {
    wait_until("the bond's members to be up", || {
        let states = rig.run("cat /sys/class/net/eth*/bonding_slave/mii_status");
        states.lines().filter(|&state| state == "up").count() == count
    });
}

fn connect_by_vlan(rig: &Rig, parent: &str) {
    rig.node.machine.switch.set_vlan(Some(VLAN));
    rig.run(&format!(
        "ip link set {parent} up
        ip link add link {parent} name {parent}.{VLAN} type vlan id {VLAN}"
    ));
    rig.node.connect(&format!("{parent}.{VLAN}"));
}

/// virtio-net never takes the tag out of a frame.
fn set_stripping(rig: &Rig, state: &str) {
    if rig.nic == Nic::Igb {
        rig.run(&format!("ethtool -K eth0 rxvlan {state} && ethtool -K eth1 rxvlan {state}"));
    }
}
