//! A node: a host that has the served address, a bpffs of its own, and our daemon.

use std::{
    net::{Ipv4Addr, SocketAddrV4},
    path::PathBuf,
    process::Command,
    time::Duration,
};

use aya::programs::{SchedClassifier, TcAttachType};
use serde_json::Value;

use crate::{
    Daemon, Endpoint, Family, Frame, Host, Kea, Lab, Process, Request, Server,
    lab::mount_new,
    output, run,
    site::{FIRST_NODE, SERVED},
    tools, v6, wait_until,
};

const HTTP: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 9067);

/// The kernel answers within the system call that sends the request, or in a softirq soon after.
pub(crate) const KERNEL_PATIENCE: Duration = Duration::from_secs(1);

pub struct Node {
    pub host: Host,
    pub pin_path: PathBuf,
    /// Another `dhcp-fastpath` than the one under test, for the next start and for commands.
    pub binary: Option<PathBuf>,
    /// Whether a start waits for a sync to succeed. A node is ready once the first has been tried.
    pub can_sync: bool,
    /// Whether it is started with `--alone`.
    pub is_alone: bool,
    /// Those whose served address it is started with.
    pub families: Vec<Family>,
    /// Its `--sibling`s.
    siblings: Vec<String>,
    daemon: Option<Process>,
    flags: Vec<String>,
    endpoint: Endpoint,
    endpoint6: Option<v6::Endpoint>,
}

impl Node {
    /// A node with no daemon yet. The served address is routed to the first one; see [`Lab::route`].
    pub fn new(lab: &Lab) -> Self {
        let host = lab.server("node", FIRST_NODE);
        host.ip(&format!("address add {SERVED}/32 dev lo"));
        let endpoint6 = lab.has_ipv6().then(|| {
            host.ip(&format!("address add {}/128 dev lo", v6::SERVED));
            v6::Endpoint::new(lab, v6::SERVED, host.mac)
        });
        if host.address == FIRST_NODE {
            lab.route(&[host.address]);
        }
        mount_new("bpf", &host.dir.join("bpf"));
        let (pin_path, endpoint) =
            (host.dir.join("bpf/dhcp-fastpath"), Endpoint::new(lab, SERVED, host.mac));
        Self {
            host,
            pin_path,
            binary: None,
            can_sync: true,
            is_alone: true,
            families: vec![Family::V4],
            siblings: Vec::new(),
            daemon: None,
            flags: Vec::new(),
            endpoint,
            endpoint6,
        }
    }

    /// Nodes with no daemon yet, each of which is given the list of all.
    pub fn siblings<const N: usize>(lab: &Lab) -> [Self; N] {
        let nodes = [(); N].map(|()| Self::new(lab));
        let all = nodes.each_ref().map(|node| format!("{}:{}", node.host.address, HTTP.port()));
        nodes.map(|node| Self { is_alone: false, siblings: all.to_vec(), ..node })
    }

    /// The same with their daemons, once each hears the others and has synced since.
    pub fn start_fleet<const N: usize>(lab: &Lab, keas: &[&Kea], flags: &[&str]) -> [Self; N] {
        let mut nodes = Self::siblings(lab);
        nodes.iter_mut().for_each(|node| node.start(keas, flags));
        nodes.iter().for_each(Self::wait_until_in_touch);
        nodes
    }

    #[track_caller]
    pub fn wait_until_in_touch(&self) {
        for family in &self.families {
            wait_until("the node to be in touch", || {
                let (is_in_touch, map) = match family {
                    Family::V4 => (self.metric("in_touch", "") == 1.0, "control"),
                    Family::V6 => (self.status6()["in_touch"] == true, "ipv6/control"),
                };
                let control: Value = serde_json::from_str(&self.dump(map)).unwrap();
                is_in_touch && control[0]["value"]["shadow"].as_u64() <= Some(1)
            });
        }
    }

    /// Starts the daemon in front of `keas`, for their families, and waits until it is ready.
    pub fn start(&mut self, keas: &[&Kea], flags: &[&str]) {
        let peer = |kea: &&Kea| {
            let flag = if kea.setup.family == Family::V4 { "--kea" } else { "--kea6" };
            [flag.into(), kea.address().to_string(), format!("{flag}-api"), kea.api_url()]
        };
        if !keas.is_empty() {
            let is_served = |family: &Family| keas.iter().any(|kea| kea.setup.family == *family);
            self.families = [Family::V4, Family::V6].into_iter().filter(is_served).collect();
        }
        self.flags =
            keas.iter().flat_map(peer).chain(flags.iter().map(|&flag| flag.into())).collect();
        self.restart();
    }

    /// Starts the daemon with the same flags, killing it first if it runs.
    pub fn restart(&mut self) {
        self.kill();
        self.launch(self.run_command().args(&self.flags));
    }

    /// The same for a daemon that may not become ready.
    pub fn respawn(&mut self) {
        self.kill();
        self.daemon = Some(self.host.spawn("daemon", self.run_command().args(&self.flags)));
    }

    /// Starts the daemon by a command of the caller's, and waits until it is ready.
    pub fn launch(&mut self, command: &mut Command) {
        self.daemon = Some(self.host.spawn("daemon", command));
        wait_until("the daemon to be ready", || {
            assert!(self.daemon().is_running(), "the daemon refused to start");
            self.is_ready()
        });
        if self.families == [Family::V4] {
            assert!(self.metric("syncs_total", "") > 0.0, "ready before the first sync was tried");
        }
        for family in self.families.iter().filter(|_| self.can_sync) {
            wait_until("a first sync", || match family {
                Family::V4 => self.metric("syncs_total", r#"result="ok""#) > 0.0,
                Family::V6 => self.status6()["sync"]["completed"].as_u64() > Some(0),
            });
        }
    }

    /// `dhcp-fastpath run` with this node's interface, addresses and pin path.
    pub fn run_command(&self) -> Command {
        let mut command = self.cli("run");
        command.args(["--interface", self.host.interface]);
        for family in &self.families {
            command.arg("--server-ip").arg(match family {
                Family::V4 => SERVED.to_string(),
                Family::V6 => v6::SERVED.to_string(),
            });
        }
        command.env("DHCP_FASTPATH_ALONE", self.is_alone.to_string());
        if !self.siblings.is_empty() {
            command.env("DHCP_FASTPATH_SIBLING", self.siblings.join(","));
            command.env("DHCP_FASTPATH_LISTEN", format!("0.0.0.0:{}", HTTP.port()));
        }
        command
    }

    /// A subcommand of `dhcp-fastpath`, with this node's pin path.
    pub fn cli(&self, subcommand: &str) -> Command {
        let mut command = self.host.command(self.binary.clone().unwrap_or_else(tools::product));
        command.arg(subcommand).arg("--pin-path").arg(&self.pin_path);
        command
    }

    pub fn daemon(&self) -> &Process {
        self.daemon.as_ref().expect("the daemon is not running")
    }

    /// Ends the daemon with SIGKILL.
    pub fn kill(&mut self) {
        self.daemon = None;
    }

    /// Ends the daemon with SIGTERM.
    pub fn terminate(&mut self) {
        self.daemon().signal(nix::sys::signal::Signal::SIGTERM);
        let status = self.daemon.take().unwrap().wait();
        assert!(status.success(), "the daemon ended with {status}");
    }

    pub fn is_listening(&self) -> bool {
        self.host.http_get(HTTP, "/healthz").is_some()
    }

    pub fn is_ready(&self) -> bool {
        Self::is_ready_on(&self.host)
    }

    pub fn is_ready_on(host: &Host) -> bool {
        host.http_get(HTTP, "/readyz").is_some_and(|(status, _)| status == 200)
    }

    pub fn status(&self) -> Value {
        serde_json::from_slice(&output(self.cli("status").arg("--json")).stdout).unwrap()
    }

    /// The part of the status that is about DHCPv6.
    pub fn status6(&self) -> Value {
        self.status()["ipv6"].take()
    }

    /// For talking DHCPv6 to it.
    pub fn v6(&self) -> &v6::Endpoint {
        self.endpoint6.as_ref().expect("this needs `Lab::dual_stack`")
    }

    pub fn status_text(&self) -> String {
        String::from_utf8(output(&mut self.cli("status")).stdout).unwrap()
    }

    /// What `bpftool map dump` prints for a pinned map.
    pub fn dump(&self, map: &str) -> String {
        run(self.host.tool("bpftool").args(["map", "dump", "pinned"]).arg(self.pin_path.join(map)))
    }

    /// What `ip link` says about the interface's XDP hook: null if nothing is on it.
    pub fn xdp(&self) -> Value {
        self.host.xdp(self.host.interface)
    }

    /// The names and ids of the programs at the interface's TCX ingress, in the order in which they run.
    pub fn tcx(&self) -> Vec<(String, u32)> {
        let query = || SchedClassifier::query_tcx(self.host.interface, TcAttachType::Ingress);
        let programs = self.host.enter(query).unwrap().1;
        programs.iter().map(|it| (it.name_as_str().unwrap().into(), it.id())).collect()
    }

    /// The mode of the first interface, by `status`.
    pub fn mode(&self) -> Value {
        self.status()["interfaces"][0]["mode"].take()
    }

    /// The reply to `request` with the daemon stopped, which only the kernel can have given.
    /// A request that misses has by then waited too long to be forwarded.
    pub fn kernel_answer(&self, request: &Request) -> Option<Frame> {
        self.freeze();
        let reply = self.try_ask(request, KERNEL_PATIENCE);
        self.thaw();
        reply
    }

    /// The kernel's answer to `request`, which must hit.
    #[track_caller]
    pub fn hit(&self, request: &Request) -> Frame {
        let Some(reply) = self.kernel_answer(request) else {
            panic!("the kernel did not answer {request:?}\n{}", self.status_text())
        };
        assert!(reply.checksums_ok, "bad checksums in {reply:?}");
        reply
    }
}

impl Server for Node {
    fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }
}

impl Daemon for Node {
    fn metrics(&self) -> String {
        self.host.http_get(HTTP, "/metrics").expect("the daemon serves no metrics").1
    }

    fn freeze(&self) {
        self.daemon.iter().for_each(Process::freeze);
    }

    fn thaw(&self) {
        self.daemon.iter().for_each(Process::thaw);
    }
}
