//! A node in a guest: the served address, and our daemon.

use std::net::{Ipv4Addr, SocketAddrV4};

use super::{Machine, Nic, wait_on};
use crate::{
    Daemon, Endpoint, Host, Kea, Lab, SERVED, Server,
    site::{FIRST_NODE, ROUTER},
    v6, wait_for, wait_until,
};

const HTTP: SocketAddrV4 = SocketAddrV4::new(FIRST_NODE, 9067);

pub struct GuestNode {
    pub machine: Machine,
    endpoint: Endpoint,
    router: Host,
    kea: Ipv4Addr,
}

impl GuestNode {
    /// A node in front of `kea`, with no network and no daemon yet.
    pub fn boot(lab: &Lab, kea: &Kea, version: &str, nic: Nic) -> Self {
        let machine = Machine::boot(lab, version, nic);
        machine.run(&format!("ip link set lo up && ip address add {SERVED}/32 dev lo"));
        let endpoint = Endpoint::new(lab, SERVED, Machine::MAC);
        Self { machine, endpoint, router: lab.router.clone(), kea: kea.host.address }
    }

    /// Brings `device` up with the node's own address.
    pub fn connect(&self, device: &str) {
        self.machine.run(&format!(
            "ip link set {device} up
            ip address add {FIRST_NODE}/24 dev {device}
            ip route add default via {ROUTER}"
        ));
        self.wait_for_network();
    }

    /// Gives it the IPv6 addresses of a node. It must have booted in a dual-stack lab.
    pub fn connect6(&self, device: &str) {
        self.machine.run(&format!(
            "ip address add {}/128 dev lo
            ip address add {}/64 dev {device} nodad
            ip route add default via {}",
            v6::SERVED,
            v6::site::twin(FIRST_NODE),
            v6::site::ROUTER
        ));
        let ping = format!("ping -c 1 -W 1 {}", v6::site::ROUTER);
        wait_until("the guest to reach the router by IPv6", || self.machine.try_run(&ping).0);
    }

    #[track_caller]
    pub fn wait_for_network(&self) {
        let ping = format!("ping -c 1 -W 1 {ROUTER}");
        wait_until("the guest to reach the router", || self.machine.try_run(&ping).0);
    }

    /// Starts the daemon, killing it first if it runs, and waits until it has synced. It logs to the console.
    pub fn start(&self, flags: &str) {
        self.kill();
        self.machine.run(&format!(
            "dhcp-fastpath run --alone --server-ip {SERVED} --listen {HTTP} --kea {} {flags} \
             >/dev/console 2>&1 & daemon=$!",
            self.kea
        ));
        wait_on(&self.machine.console, "the daemon is ready", || {
            assert!(self.machine.try_run("kill -0 $daemon").0, "the daemon refused to start");
            self.router.http_get(HTTP, "/readyz").is_some_and(|(status, _)| status == 200)
        });
        wait_until("a first sync", || self.metric("syncs_total", r#"result="ok""#) > 0.0);
    }

    /// Ends the daemon, if it runs, with SIGKILL.
    pub fn kill(&self) {
        self.machine.run(r#"[ -z "$daemon" ] || { kill -KILL $daemon; wait $daemon; daemon=; }"#);
    }

    /// Ends the daemon with SIGTERM.
    pub fn terminate(&self) {
        self.machine.run("kill $daemon && wait $daemon && daemon=");
    }

    /// The mode of its one attachment, as `status` names it.
    pub fn mode(&self) -> String {
        let status = self.machine.json("dhcp-fastpath status --json");
        status["interfaces"][0]["mode"].as_str().unwrap_or("none").into()
    }
}

impl Server for GuestNode {
    fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }
}

impl Daemon for GuestNode {
    fn metrics(&self) -> String {
        wait_for("the metrics", || self.router.http_get(HTTP, "/metrics")).1
    }

    fn freeze(&self) {
        self.machine.run(
            "kill -STOP $daemon
            while grep -q '^State:.[^T]' /proc/$daemon/task/*/status; do :; done",
        );
    }

    fn thaw(&self) {
        self.machine.run("kill -CONT $daemon");
    }
}
