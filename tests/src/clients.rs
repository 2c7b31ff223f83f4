//! Real DHCP clients. Each has its own script and files, so that it touches nothing of the machine's.

use std::{fs, net::Ipv4Addr, os::unix::fs::PermissionsExt, path::PathBuf, process::Command};

use nix::sys::signal::Signal;

use crate::{Host, Lab, Process, Wire, wait_for};

/// Configures the interface, and logs each lease that the client accepts. The three programs differ
/// in how they name things.
const SCRIPT: &str = r#"#!/bin/sh
case "${reason:-$1}" in
BOUND | RENEW | REBIND | REBOOT | bound | renew)
    address=${new_ip_address:-$ip}
    ip address replace "$address/24" dev eth0
    ip route replace default via "${new_routers:-$router}"
    echo "accepted $address" >>"${0%/*}/events.log" ;;
EXPIRE | NAK | leasefail | nak)
    ip address flush dev eth0
    echo lost >>"${0%/*}/events.log" ;;
esac
"#;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    Dhclient,
    Udhcpc,
    Dhcpcd,
}

pub struct RealClient {
    pub program: Program,
    pub host: Host,
    /// All that the client has sent and received.
    pub wire: Wire,
    pub process: Process,
}

impl RealClient {
    /// Starts a client on one of the router's bridges, such as `lan13`.
    pub fn start(lab: &Lab, program: Program, bridge: &str) -> Self {
        let host = lab.client_host(bridge);
        let wire = host.wire();
        let script = write_script(&host, "script", SCRIPT);
        host.write("events.log", "");
        let mut command = match program {
            Program::Dhclient => {
                host.write(
                    "config",
                    "send host-name \"dhclient\";\ninitial-interval 2;\nbackoff-cutoff 4;\n",
                );
                host.write("leases", "");
                let mut command = host.tool("dhclient");
                command
                    .args(["-4", "-d", "--no-pid", "-cf", "config", "-lf", "leases", "-sf"])
                    .arg(script)
                    .arg("eth0");
                command
            }
            Program::Udhcpc => {
                let mut command = host.tool("busybox");
                command
                    .args(["udhcpc", "-f", "-i", "eth0", "-t", "30", "-x", "hostname:udhcpc", "-s"])
                    .arg(script);
                command
            }
            Program::Dhcpcd => {
                let config = "clientid\nhostname dhcpcd\nnoarp\nnoipv4ll\nnodelay\nnodev\n\
                              option domain_name_servers, domain_name, ntp_servers\n";
                let mut command = dhcpcd(&host);
                command.args(["-4", "-f"]).arg(host.write("config", config));
                command.arg("-c").arg(script).arg("eth0");
                command
            }
        };
        let process = host.spawn("client", &mut command);
        Self { program, host, wire, process }
    }

    /// The address of each ACK that the client has accepted.
    pub fn accepted(&self) -> Vec<Ipv4Addr> {
        self.events()
            .lines()
            .filter_map(|line| line.strip_prefix("accepted ")?.parse().ok())
            .collect()
    }

    pub fn has_lost_a_lease(&self) -> bool {
        self.events().contains("lost")
    }

    /// Waits for the first lease.
    #[track_caller]
    pub fn address(&self) -> Ipv4Addr {
        wait_for(&format!("{:?} to get a lease", self.program), || self.accepted().first().copied())
    }

    /// Waits until the client accepts one more ACK. dhclient takes its time; the others are told to renew.
    #[track_caller]
    pub fn renew(&self) -> Ipv4Addr {
        let before = self.accepted().len();
        if self.program != Program::Dhclient {
            self.process.signal(Signal::SIGUSR1);
        }
        wait_for(&format!("{:?} to renew", self.program), || self.accepted().get(before).copied())
    }

    fn events(&self) -> String {
        fs::read_to_string(self.host.dir.join("events.log")).unwrap()
    }
}

pub(crate) fn write_script(host: &Host, name: &str, text: &str) -> PathBuf {
    let script = host.write(name, text);
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    script
}

/// dhcpcd in the foreground. It has no flags for its folders, so it gets private mounts over them.
pub(crate) fn dhcpcd(host: &Host) -> Command {
    let line = "mount -t tmpfs tmpfs /run && mount -t tmpfs tmpfs /var/lib && exec dhcpcd \"$@\"";
    let mut command = host.command("unshare");
    command.args(["--mount", "sh", "-c", line, "sh", "-B"]);
    command
}
