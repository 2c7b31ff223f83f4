//! A machine of the lab: a network namespace and a folder.

use std::{
    env,
    ffi::OsStr,
    fs::{self, File},
    io::{Read, Write},
    net::{Ipv4Addr, Ipv6Addr, SocketAddrV4, TcpStream},
    os::fd::{AsRawFd, OwnedFd},
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    time::Duration,
};

use nix::sched::{CloneFlags, setns, unshare};
use serde_json::Value;
use socket2::Socket;
use tempfile::NamedTempFile;

use crate::{Mac, Process, Wire, run, sys, tools, v6, wait_until};

#[derive(Clone)]
pub struct Host {
    pub name: String,
    /// Holds its files and logs.
    pub dir: PathBuf,
    pub interface: &'static str,
    pub mac: Mac,
    /// Unspecified on a client, which has to ask for one.
    pub address: Ipv4Addr,
    netns: Arc<OwnedFd>,
}

/// Takes the thread back to the network namespace that it was in.
struct WayBack(OwnedFd);

impl Drop for WayBack {
    fn drop(&mut self) {
        setns(&self.0, CloneFlags::CLONE_NEWNET).unwrap();
    }
}

fn current_netns() -> OwnedFd {
    File::open("/proc/thread-self/ns/net").unwrap().into()
}

impl Host {
    pub(crate) fn new(
        lab_dir: &Path,
        name: &str,
        interface: &'static str,
        mac: Mac,
        address: Ipv4Addr,
    ) -> Self {
        let netns = {
            let _back = WayBack(current_netns());
            unshare(CloneFlags::CLONE_NEWNET).expect("cannot make a network namespace");
            Arc::new(current_netns())
        };
        let host =
            Self { name: name.into(), dir: lab_dir.join(name), interface, mac, address, netns };
        fs::create_dir_all(&host.dir).unwrap();
        host.sysctl("ipv4/conf/all/rp_filter", "0");
        host.sysctl("ipv4/conf/default/rp_filter", "0");
        if Path::new("/proc/sys/net/ipv6").exists() {
            host.sysctl("ipv6/conf/default/disable_ipv6", "1");
        }
        host
    }

    /// Its address in a dual-stack lab.
    pub fn address6(&self) -> Ipv6Addr {
        v6::site::twin(self.address)
    }

    /// Turns IPv6 on for an interface. Its addresses can be used at once.
    pub fn enable_ipv6(&self, interface: &str) {
        for setting in ["accept_dad", "accept_ra", "disable_ipv6"] {
            self.sysctl(&format!("ipv6/conf/{interface}/{setting}"), "0");
        }
    }

    /// Runs `work` in this host's network. Sockets and threads that it makes stay there.
    pub fn enter<T>(&self, work: impl FnOnce() -> T) -> T {
        let _back = WayBack(current_netns());
        setns(&self.netns, CloneFlags::CLONE_NEWNET).unwrap();
        work()
    }

    /// A command that runs on this host, with the lab's tools first on its PATH. It is killed when
    /// the thread that started it ends.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        let path = env::var("PATH").unwrap_or_default();
        command
            .env("PATH", format!("{}:{path}", tools::file("bin").display()))
            .current_dir(&self.dir);
        sys::confine(&mut command, self.netns.clone());
        command
    }

    pub fn tool(&self, name: &str) -> Command {
        self.command(tools::tool(name))
    }

    /// Starts `command`, logging to `NAME.log`.
    pub fn spawn(&self, name: &str, command: &mut Command) -> Process {
        Process::spawn(command, &self.dir.join(format!("{name}.log")))
    }

    /// Runs a tool's command line, split at spaces, and returns what it printed.
    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        let mut words = line.split_whitespace();
        run(self.tool(words.next().unwrap()).args(words))
    }

    /// Runs `ip` commands, one a line.
    #[track_caller]
    pub fn ip(&self, commands: &str) {
        let batch = NamedTempFile::new_in(&self.dir).unwrap();
        fs::write(&batch, commands).unwrap();
        run(self.tool("ip").arg("-batch").arg(batch.path()));
    }

    /// Drops what this host sends to `others`, and leaves its routes as they are.
    pub fn cut_off_from(&self, others: &[Ipv4Addr]) {
        let others: Vec<_> = others.iter().map(Ipv4Addr::to_string).collect();
        let rule = format!("ip daddr {{ {} }} drop;", others.join(", "));
        self.run(&format!(
            "nft add table partition {{ chain output {{ type filter hook output priority 0; {rule} }}; }}"
        ));
    }

    /// Undoes [`cut_off_from`](Self::cut_off_from).
    pub fn reconnect(&self) {
        self.run("nft delete table partition");
    }

    /// How many ICMP "destination unreachable" this host has sent.
    pub fn unreachables_sent(&self) -> u64 {
        let table = self.enter(|| fs::read_to_string("/proc/thread-self/net/snmp")).unwrap();
        let mut rows = table.lines().filter(|row| row.starts_with("Icmp:")).map(|it| it.split(' '));
        let mut counters = rows.next().unwrap().zip(rows.next().unwrap());
        counters.find(|(name, _)| *name == "OutDestUnreachs").unwrap().1.parse().unwrap()
    }

    /// A counter of /proc/net/snmp6, such as `Icmp6OutDestUnreachs`.
    pub fn ipv6_counter(&self, name: &str) -> u64 {
        let table = self.enter(|| fs::read_to_string("/proc/thread-self/net/snmp6")).unwrap();
        let mut words = table.split_whitespace().skip_while(|word| *word != name);
        words.nth(1).unwrap_or_else(|| panic!("no counter {name}")).parse().unwrap()
    }

    /// Sets a value under /proc/sys/net.
    pub fn sysctl(&self, name: &str, value: &str) {
        self.enter(|| fs::write(format!("/proc/sys/net/{name}"), value))
            .unwrap_or_else(|error| panic!("{name}: {error}"));
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.dir.join(name);
        fs::write(&path, contents).unwrap();
        path
    }

    /// Starts to capture on this host's interface.
    pub fn wire(&self) -> Wire {
        Wire::new(self.packet_socket(self.interface, libc::ETH_P_ALL as u16))
    }

    /// The same for DHCPv6.
    pub fn wire6(&self) -> Wire<v6::Frame> {
        Wire::new(self.packet_socket(self.interface, libc::ETH_P_ALL as u16))
    }

    /// A packet socket that receives frames of `protocol`; 0 receives none.
    pub fn packet_socket(&self, interface: &str, protocol: u16) -> Socket {
        self.enter(|| sys::packet_socket(interface, protocol)).unwrap()
    }

    /// What `ip link` says about an interface's XDP hook: null if nothing is on it.
    pub fn xdp(&self, interface: &str) -> Value {
        self.link(interface)["xdp"].take()
    }

    /// The kernel acts on a new carrier in a work queue, and drops frames until it has.
    pub fn wait_for_carrier(&self, interface: &str) {
        let what = format!("{interface} of {} to be up", self.name);
        wait_until(&what, || self.link(interface)["operstate"] == "UP");
    }

    /// An interface gets its link-local address only once it has a carrier.
    pub fn wait_for_link_local(&self, interface: &str) {
        let line = format!("ip -6 address show dev {interface} scope link -tentative");
        wait_until("a link-local address", || self.run(&line).contains("fe80:"));
    }

    fn link(&self, interface: &str) -> Value {
        let links = self.run(&format!("ip -json link show {interface}"));
        serde_json::from_str::<Value>(&links).unwrap()[0].take()
    }

    /// The status and body of a page as this host gets it, if the server answers.
    pub fn http_get(&self, server: SocketAddrV4, path: &str) -> Option<(u16, String)> {
        let mut stream = self.enter(|| TcpStream::connect(server)).ok()?;
        stream.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).ok()?;
        let mut response = String::new();
        stream.read_to_string(&mut response).ok()?;
        let (head, body) = response.split_once("\r\n\r\n")?;
        Some((head.split(' ').nth(1)?.parse().ok()?, body.into()))
    }

    /// The path by which `ip` and `nsenter` can name this host's network.
    pub fn netns_path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.netns.as_raw_fd())
    }
}
