//! The lab's network: one router, its LANs, and the core segment with the servers.

use std::{
    fmt::Display,
    fs,
    net::{Ipv4Addr, Ipv6Addr},
    path::Path,
    sync::atomic::{AtomicU8, Ordering},
    thread,
};

use nix::{
    mount::{MntFlags, MsFlags, mount, umount2},
    sched::{CloneFlags, unshare},
};
use tempfile::TempDir;

use crate::{
    Host, Mac, Process,
    site::{self, LANS, ROUTER, SERVED},
    v6,
};

const LOG_LINES_SHOWN: usize = 60;

pub struct Lab {
    /// Its interface is the bridge `core`. The LANs are the bridges `lan13` to `lan17`.
    pub router: Host,
    dir: TempDir,
    hosts: AtomicU8,
    has_ipv6: bool,
}

impl Lab {
    #[expect(
        clippy::new_without_default,
        reason = "it changes the calling thread's mount namespace"
    )]
    pub fn new() -> Self {
        unshare(CloneFlags::CLONE_NEWNS).expect("the lab needs root: run it through `cargo xtask`");
        mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>)
            .unwrap();
        let dir = TempDir::with_prefix("dhcp-lab-").unwrap();
        mount_new("tmpfs", dir.path());

        let router = Host::new(dir.path(), "router", "core", Mac([2, 0, 0, 0xff, 0, 0]), ROUTER);
        router.sysctl("ipv4/ip_forward", "1");
        router.sysctl("ipv4/conf/all/send_redirects", "0");
        router.sysctl("ipv4/conf/default/send_redirects", "0");
        let bridge = |name: &str, address: Ipv4Addr| {
            format!(
                "link add {name} address {} up type bridge\naddress add {address}/24 dev {name}\n",
                router.mac
            )
        };
        let lans: String =
            LANS.map(|lan| bridge(&format!("lan{lan}"), site::gateway(lan))).collect();
        router.ip(&format!("link set lo up\n{}{lans}", bridge("core", ROUTER)));
        Self { router, dir, hosts: AtomicU8::new(0), has_ipv6: false }
    }

    /// A lab in which each IPv4 address has its [twin](v6::site::twin) in IPv6.
    pub fn dual_stack() -> Self {
        assert!(Path::new("/proc/sys/net/ipv6").exists(), "this test needs a kernel with IPv6");
        let mut lab = Self::new();
        lab.has_ipv6 = true;
        lab.router.sysctl("ipv6/conf/all/forwarding", "1");
        let lans = LANS.map(|lan| (format!("lan{lan}"), site::gateway(lan)));
        for (bridge, address) in lans.chain([("core".into(), ROUTER)]) {
            lab.router.enable_ipv6(&bridge);
            lab.router.ip(&format!("address add {}/64 dev {bridge}", v6::site::twin(address)));
        }
        lab
    }

    pub fn has_ipv6(&self) -> bool {
        self.has_ipv6
    }

    /// A folder that vanishes with the lab.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// A host on the core segment, at the first free address from `first` on.
    pub fn server(&self, kind: &str, first: Ipv4Addr) -> Host {
        let name = |n: u32| format!("{kind}{}", n + 1);
        let n = (0..).find(|&n| !self.dir().join(name(n)).exists()).unwrap();
        let host = self.plug(&name(n), "core", Ipv4Addr::from_bits(first.to_bits() + n));
        self.give_addresses(&host);
        host
    }

    /// A host without an address, on one of the router's bridges.
    pub fn client_host(&self, bridge: &str) -> Host {
        let name = format!("client{}", self.hosts.load(Ordering::Relaxed));
        self.plug(&name, bridge, Ipv4Addr::UNSPECIFIED)
    }

    fn plug(&self, name: &str, bridge: &str, address: Ipv4Addr) -> Host {
        let number = self.hosts.fetch_add(1, Ordering::Relaxed) + 1;
        let host = Host::new(self.dir(), name, "eth0", Mac([2, 0, 0, 0xff, 0, number]), address);
        self.connect(&host, bridge);
        host
    }

    /// Deletes a server's interface, and makes a new one of the same name and addresses.
    pub fn recreate_interface(&self, host: &Host) {
        host.ip("link delete eth0");
        self.connect_server(host);
    }

    /// A server as a reboot leaves it: with its files and addresses, and no other network state.
    pub fn recreate_server(&self, old: &Host) -> Host {
        old.ip("link delete eth0");
        let host = Host::new(self.dir(), &old.name, old.interface, old.mac, old.address);
        self.connect_server(&host);
        host
    }

    fn connect_server(&self, host: &Host) {
        self.connect(host, "core");
        self.give_addresses(host);
    }

    fn give_addresses(&self, host: &Host) {
        host.ip(&format!(
            "address add {}/24 dev eth0\nroute add default via {ROUTER}",
            host.address
        ));
        if self.has_ipv6 {
            let (address, router) = (host.address6(), v6::site::ROUTER);
            host.ip(&format!("address add {address}/64 dev eth0\nroute add default via {router}"));
        }
    }

    fn connect(&self, host: &Host, bridge: &str) {
        let name = &host.name;
        self.router.ip(&format!(
            "link add {name} master {bridge} up type veth peer name eth0 address {} netns {}",
            host.mac,
            host.netns_path()
        ));
        // Without GRO, a veth drops what its peer sends by XDP_TX. Without `tx off`, checksums are left unfinished.
        self.router.run(&format!("ethtool -K {name} gro on tx off"));
        host.run("ethtool -K eth0 tx off");
        if self.has_ipv6 {
            host.enable_ipv6("lo");
            host.enable_ipv6("eth0");
        }
        host.ip("link set lo up\nlink set eth0 up");
        for (end, interface) in [(host, "eth0"), (&self.router, name), (&self.router, bridge)] {
            end.wait_for_carrier(interface);
        }
        if self.has_ipv6 {
            host.wait_for_link_local("eth0");
            self.router.wait_for_link_local(bridge);
        }
    }

    /// Routes the served addresses to `nodes`, by ECMP if there are several.
    pub fn route(&self, nodes: &[Ipv4Addr]) {
        route(&self.router, nodes);
        if self.has_ipv6 {
            let nodes = Vec::from_iter(nodes.iter().copied().map(v6::site::twin));
            route_address(&self.router, v6::SERVED, &nodes);
        }
    }

    /// Starts ISC's relay on the router, for every LAN. It adds option 82.
    pub fn relay(&self, server: Ipv4Addr) -> Process {
        let mut command = self.router.tool("dhcrelay");
        command.args(["-4", "-d", "-a", "--no-pid", "-iu", "core"]);
        command
            .args(LANS.flat_map(|lan| ["-id".into(), format!("lan{lan}")]))
            .arg(server.to_string());
        let relay = self.router.spawn("dhcrelay", &mut command);
        relay.wait_for_log("Socket/fallback");
        relay
    }

    /// Starts ISC's DHCPv6 relay on the router, for every LAN. It adds option 18.
    pub fn relay6(&self, server: Ipv6Addr) -> Process {
        let mut command = self.router.tool("dhcrelay");
        command.args(["-6", "-d", "-I", "--no-pid", "-u", &format!("{server}%core")]);
        for lan in LANS {
            command.args(["-l", &format!("{}%lan{lan}", v6::site::gateway(lan))]);
        }
        let relay = self.router.spawn("dhcrelay6", &mut command);
        relay.wait_for_log("Sending on");
        relay
    }

    fn print_logs(&self) {
        let entries = |dir: &Path| {
            fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
        };
        let logs = entries(self.dir()).flat_map(|host| entries(&host));
        for log in logs.filter(|path| path.extension().is_some_and(|extension| extension == "log"))
        {
            let text = String::from_utf8_lossy(&fs::read(&log).unwrap_or_default()).into_owned();
            let lines: Vec<&str> = text.lines().collect();
            let tail = &lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..];
            eprintln!(
                "\n── {} ──\n{}",
                log.strip_prefix(self.dir()).unwrap_or(&log).display(),
                tail.join("\n")
            );
        }
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if thread::panicking() {
            self.print_logs();
        }
        let _ = umount2(self.dir(), MntFlags::MNT_DETACH);
    }
}

pub(crate) fn route(router: &Host, nodes: &[Ipv4Addr]) {
    route_address(router, SERVED, nodes);
}

fn route_address<A: Display>(router: &Host, served: A, nodes: &[A]) {
    let hops: String = nodes.iter().map(|node| format!(" nexthop via {node}")).collect();
    let kind = if nodes.is_empty() { "blackhole" } else { "unicast" };
    router.ip(&format!("route replace {kind} {served}{hops}"));
}

/// Mounts a new, empty file system, seen only by this thread and what it starts.
pub(crate) fn mount_new(kind: &str, path: &Path) {
    fs::create_dir_all(path).unwrap();
    mount(Some(kind), path, Some(kind), MsFlags::empty(), None::<&str>).unwrap();
}

pub(crate) fn bind(source: &Path, target: &Path, flags: MsFlags) {
    if source.is_dir() {
        fs::create_dir_all(target).unwrap();
    } else {
        fs::create_dir_all(target.parent().unwrap()).unwrap();
        fs::write(target, "").unwrap();
    }
    mount(Some(source), target, None::<&str>, MsFlags::MS_BIND, None::<&str>).unwrap();
    remount(target, flags);
}

/// Changes the flags of this one mount, and not those of its file system.
pub(crate) fn remount(path: &Path, flags: MsFlags) {
    let flags = flags | MsFlags::MS_BIND | MsFlags::MS_REMOUNT;
    mount(None::<&str>, path, None::<&str>, flags, None::<&str>).unwrap();
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Client, Endpoint, Server};

    /// Labs that come and go side by side keep the kernel's work queue behind.
    #[test]
    fn the_first_frame_of_a_new_host_arrives() {
        let plug_and_send = || {
            let lab = Lab::new();
            let wire = lab.server("node", site::FIRST_NODE).wire();
            for _ in 0..4 {
                let host = lab.client_host("core");
                let request = Client::new(1).discover().unrelayed().anew();
                Endpoint::seen_from(&host, Ipv4Addr::BROADCAST, Mac::BROADCAST).tell(&request);
                wire.expect("the first frame", |frame| frame.xid() == request.xid);
            }
        };
        thread::scope(|scope| {
            for _ in 0..12 {
                scope.spawn(|| (0..8).for_each(|_| plug_and_send()));
            }
        });
    }
}
