//! The core scenarios on older kernels, whose verifiers refuse programs that newer ones accept.

use std::net::{SocketAddrV4, TcpStream};

use dhcp_lab::{
    guest::{Guest, wait_on},
    matrix::{FLAGS, LIFETIME, core_scenarios},
    site::{FIRST_NODE, ROUTER},
    *,
};

const HTTP: SocketAddrV4 = SocketAddrV4::new(FIRST_NODE, 9067);
/// A connection to one of these ports sends the daemon that signal.
const STOP: u16 = 1001;
const CONT: u16 = 1002;

#[test]
fn linux_6_1_kea_2_2() {
    passes_on("6.1");
}

#[test]
fn linux_6_12_kea_2_2() {
    passes_on("6.12");
}

fn passes_on(version: &str) {
    let lab = Lab::new();
    let kea = Kea::start(&lab, site::config(LIFETIME));
    let guest = Guest::new(&lab, "core");
    let script = format!(
        "ip link set lo up; ip address add {SERVED}/32 dev lo
        ip link set eth0 up; ip address add {FIRST_NODE}/24 dev eth0; ip route add default via {ROUTER}
        echo Linux $(uname -r)
        dhcp-fastpath run --alone --interface eth0 --server-ip {SERVED} --listen {HTTP} --kea {} {} &
        until wget -q -O - http://{HTTP}/metrics 2>/dev/null | grep -q 'syncs_total.*ok.* [1-9]'
        do kill -0 $! || exit; sleep 1; done
        echo daemon ready
        while true; do
            nc -l -p {STOP} </dev/null; kill -STOP $!
            while grep -q '^State:.[^T]' /proc/$!/task/*/status; do :; done; echo signalled
            nc -l -p {CONT} </dev/null; kill -CONT $!; echo signalled
        done",
        kea.host.address,
        FLAGS.join(" "),
    );
    let console = guest.boot_linux(version, &script);
    wait_on(&console, "the daemon is ready", || console.log().contains("daemon ready"));
    assert!(console.log().contains(&format!("Linux {version}.")));

    let endpoint = Endpoint::new(&lab, SERVED, guest.mac);
    core_scenarios(&GuestNode { console, endpoint, router: &lab.router }, &kea);
}

struct GuestNode<'a> {
    console: Process,
    endpoint: Endpoint,
    router: &'a Host,
}

impl GuestNode<'_> {
    fn signal(&self, port: u16) {
        let signals = || self.console.log().matches("signalled").count();
        let before = signals();
        wait_until("the guest to signal the daemon", || {
            let _ = self.router.enter(|| TcpStream::connect((FIRST_NODE, port)));
            signals() > before
        });
    }
}

impl Server for GuestNode<'_> {
    fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }
}

impl Daemon for GuestNode<'_> {
    fn metrics(&self) -> String {
        wait_for("the metrics", || self.router.http_get(HTTP, "/metrics")).1
    }

    fn freeze(&self) {
        self.signal(STOP);
    }

    fn thaw(&self) {
        self.signal(CONT);
    }
}
