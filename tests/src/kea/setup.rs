//! The kinds of Kea, and how one is placed in the lab.

use std::{fs, net::IpAddr, os::unix::fs::PermissionsExt, path::PathBuf};

use serde_json::{Value, json};

use super::{API_PORT, Kea, control_socket, logger, merged};
use crate::{Endpoint, Host, Lab, site::FIRST_KEA, tools, v6};

const HA_PORT: u16 = 8001;

/// Which server it is: kea-dhcp4 or kea-dhcp6.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Family {
    #[default]
    V4,
    V6,
}

impl Family {
    /// As in the names of Kea's programs and commands.
    pub(super) fn digit(self) -> u8 {
        [4, 6][self as usize]
    }

    pub(super) fn address_of(self, host: &Host) -> IpAddr {
        match self {
            Self::V4 => host.address.into(),
            Self::V6 => host.address6().into(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Version {
    #[default]
    V2_2,
    V2_6,
    V3_0,
}

impl Version {
    pub const ALL: [Self; 3] = [Self::V2_2, Self::V2_6, Self::V3_0];

    pub fn number(self) -> &'static str {
        ["2.2", "2.6", "3.0"][self as usize]
    }

    pub fn set_lease_cache(self, config: &mut Value, is_on: bool) {
        // The cache is on by default from 3.0, and 2.2 refuses a threshold of 0.
        if is_on || self == Self::V3_0 {
            config["cache-threshold"] = if is_on { 0.25 } else { 0.0 }.into();
        }
    }

    /// The path of a hook library, such as `flex_option`.
    pub fn hook(self, name: &str) -> PathBuf {
        self.hooks_dir().join(format!("libdhcp_{name}.so"))
    }

    pub(super) fn hooks_dir(self) -> PathBuf {
        let suite = ["bookworm", "trixie", "forky"][self as usize];
        tools::file(&format!("{suite}/usr/lib/x86_64-linux-gnu/kea/hooks")).canonicalize().unwrap()
    }
}

/// How the control API is offered. The lab itself always uses the unix socket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Api {
    #[default]
    Agent,
    /// The server speaks HTTP itself (3.0).
    Direct,
    Unix,
}

#[derive(Clone, Default)]
pub struct KeaSetup {
    pub family: Family,
    pub version: Version,
    pub api: Api,
    /// More settings for the HTTP listener, such as `authentication` or `cert-file`.
    pub http: Value,
}

impl KeaSetup {
    pub fn version(version: Version) -> Self {
        Self { version, ..Self::default() }
    }

    /// kea-dhcp6, which needs a [dual-stack lab](Lab::dual_stack).
    pub fn dhcp6(version: Version) -> Self {
        Self { family: Family::V6, ..Self::version(version) }
    }

    /// Starts a server. `config` is the inside of `Dhcp4` or `Dhcp6`, less what ties it to a machine.
    pub fn start(self, lab: &Lab, config: Value) -> Kea {
        self.start_on(lab, lab.server("kea", FIRST_KEA), config)
    }

    /// The same on a given machine. Its API listens on `host.address`.
    pub fn start_on(self, lab: &Lab, host: Host, config: Value) -> Kea {
        let mut kea = self.place(lab, host);
        kea.write_config(config);
        kea.restart();
        kea
    }

    /// Starts a hot-standby pair, primary first. `timers` are more settings for the HA hook.
    pub fn start_pair(self, lab: &Lab, config: Value, timers: Value) -> [Kea; 2] {
        self.start_peers(lab, config, "hot-standby", ["primary", "standby"], timers)
    }

    /// Starts a server for each of `roles`, and waits until all have settled in the HA `mode`.
    pub fn start_peers<const N: usize>(
        self,
        lab: &Lab,
        config: Value,
        mode: &str,
        roles: [&str; N],
        timers: Value,
    ) -> [Kea; N] {
        let hosts = roles.map(|_| lab.server("kea", FIRST_KEA));
        self.start_peers_on(lab, hosts, config, mode, roles, timers)
    }

    /// The same on given machines.
    pub fn start_peers_on<const N: usize>(
        self,
        lab: &Lab,
        hosts: [Host; N],
        config: Value,
        mode: &str,
        roles: [&str; N],
        timers: Value,
    ) -> [Kea; N] {
        let mut keas = hosts.map(|host| self.clone().place(lab, host));
        let peer = |(kea, role): (&Kea, &str)| json!({"name": kea.host.name, "url": format!("http://{}/", kea.socket(HA_PORT)), "role": role});
        let peers = Value::from_iter(keas.iter().zip(roles).map(peer));
        for kea in &mut keas {
            let ha = json!({
                "this-server-name": kea.host.name,
                "mode": mode,
                "peers": peers,
                "multi-threading": {"enable-multi-threading": true, "http-dedicated-listener": true},
            });
            let hook = json!({
                "library": kea.setup.version.hook("ha"),
                "parameters": {"high-availability": [merged(ha, &timers)]},
            });
            kea.plumbing["hooks-libraries"].as_array_mut().unwrap().push(hook);
            kea.plumbing["multi-threading"] =
                json!({"enable-multi-threading": true, "thread-pool-size": 2});
            kea.write_config(config.clone());
            kea.restart();
        }
        for (kea, role) in keas.iter().zip(roles) {
            kea.wait_for_ha_state(if role == "backup" { role } else { mode });
        }
        keas
    }

    fn place(self, lab: &Lab, host: Host) -> Kea {
        fs::set_permissions(&host.dir, fs::Permissions::from_mode(0o750)).unwrap();
        let (address, program) = (self.family.address_of(&host), self.program());
        let mut plumbing = json!({
            "interfaces-config": {"interfaces": ["eth0"], "dhcp-socket-type": "udp"},
            "lease-database": {"type": "memfile", "name": host.dir.join("leases.csv"), "lfc-interval": 0},
            "hooks-libraries": [{"library": self.version.hook("lease_cmds")}],
            "loggers": [
                logger(&program, "INFO"),
                logger(&format!("{program}.commands"), "WARN"),
                logger(&format!("{program}.lease-cmds-hooks"), "WARN"),
            ],
        });
        if self.family == Family::V6 {
            assert!(lab.has_ipv6(), "kea-dhcp6 needs `Lab::dual_stack`");
            // Without the address it listens only for multicast.
            plumbing["interfaces-config"] = json!({"interfaces": [format!("eth0/{address}")]});
            // Made from the MAC, so it outlasts a restart with no file in the machine's /var.
            plumbing["server-id"] = json!({"type": "LL", "persist": false});
        }
        if self.api == Api::Direct {
            let kind = if self.http["cert-file"].is_null() { "http" } else { "https" };
            let http =
                json!({"socket-type": kind, "socket-address": address, "socket-port": API_PORT});
            plumbing["control-sockets"] = json!([control_socket(&host), merged(http, &self.http)]);
        } else {
            plumbing["control-socket"] = control_socket(&host);
        }
        let endpoint = Endpoint::new(lab, host.address, host.mac);
        let endpoint6 =
            (self.family == Family::V6).then(|| v6::Endpoint::new(lab, host.address6(), host.mac));
        Kea { host, setup: self, plumbing, server: None, agent: None, endpoint, endpoint6 }
    }

    pub(super) fn program(&self) -> String {
        format!("kea-dhcp{}", self.family.digit())
    }
}
