//! A node in a guest, which is booted once and then given one network after another.

use std::{
    net::Ipv4Addr,
    sync::atomic::{AtomicU32, Ordering},
};

use dhcp_lab::{
    guest::{GuestNode, Nic, Ports},
    *,
};
use serde_json::json;

/// No lease comes near its T1 in a run.
const LIFETIME: u32 = 7200;

pub struct Rig {
    pub node: GuestNode,
    pub nic: Nic,
    /// The way to broadcast on the node's link.
    pub link: Endpoint,
    clients: AtomicU32,
    _kea: Kea,
    pub lab: Lab,
}

impl Rig {
    pub fn boot(version: &str, nic: Nic) -> Self {
        let lab = Lab::new();
        let mut config = site::config(LIFETIME);
        config["subnet4"].as_array_mut().unwrap().push(json!({
            "id": 19,
            "subnet": "198.18.19.0/24",
            "pools": [{"pool": "198.18.19.100 - 198.18.19.199"}],
            "next-server": site::TFTP,
        }));
        let kea = Kea::start(&lab, config);
        let node = GuestNode::boot(&lab, &kea, version, nic);
        let link =
            Endpoint::seen_from(&lab.client_host("core"), Ipv4Addr::BROADCAST, Mac::BROADCAST);
        Self { node, nic, link, clients: AtomicU32::new(1), _kea: kea, lab }
    }

    /// Runs shell commands in the guest.
    #[track_caller]
    pub fn run(&self, lines: &str) -> String {
        self.node.machine.run(lines)
    }

    pub fn new_client(&self) -> Client {
        Client::new(self.clients.fetch_add(1, Ordering::Relaxed))
    }

    pub fn set_ports(&self, ports: Ports) {
        self.node.machine.switch.set_ports(ports);
    }

    /// Puts another program on the XDP hook of eth0, and returns its id.
    pub fn take_xdp_hook(&self) -> u64 {
        self.run("ip link set eth0 xdpdrv object /reference.o program pass");
        self.xdp_program().expect("a program on the XDP hook")
    }

    pub fn xdp_program(&self) -> Option<u64> {
        self.node.machine.json("ip -json link show eth0")[0]["xdp"]["prog"]["id"].as_u64()
    }

    /// Leaves the node as it booted, and checks that its kernel has warned of nothing.
    pub fn reset(&self) {
        self.node.kill();
        self.run(
            "dhcp-fastpath detach
            for it in bond0 br0 eth0.19; do [ ! -e /sys/class/net/$it ] || ip link delete $it; done
            for it in eth0 eth1; do ip address flush dev $it && ip link set $it down mtu 1500; done
            ip link set eth0 xdpdrv off
            [ -z \"$(tc qdisc show dev eth0 ingress)\" ] || tc qdisc delete dev eth0 clsact",
        );
        let machine = &self.node.machine;
        machine.set_cable(0, true);
        machine.switch.set_ports(Ports::Separate);
        machine.switch.set_vlan(None);
        machine.switch.take_strays();
        assert_eq!(self.run("cat /proc/sys/kernel/tainted"), "0", "{}", self.run("dmesg"));
    }
}
