//! Real Kea servers.

mod setup;

use std::{
    fs,
    io::Write,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    os::unix::net::UnixStream,
    process::Command,
};

use serde_json::{Value, json};

pub use self::setup::{Api, Family, KeaSetup, Version};
use crate::{Endpoint, Host, Lab, PATIENCE, Process, Server, v6, wait_for, wait_until};

const API_PORT: u16 = 8000;

#[derive(Clone, Debug, PartialEq)]
pub struct KeaLease {
    pub address: Ipv4Addr,
    pub mac: String,
    pub lifetime: u32,
    /// In seconds since 1970.
    pub expiry: f64,
}

pub struct Kea {
    pub host: Host,
    pub setup: KeaSetup,
    /// What the lab adds to a config: sockets, the lease file, hooks and logs.
    plumbing: Value,
    server: Option<Process>,
    agent: Option<Process>,
    endpoint: Endpoint,
    endpoint6: Option<v6::Endpoint>,
}

impl Kea {
    /// Starts Kea 2.2 with its control agent. [`KeaSetup`] has the other kinds.
    pub fn start(lab: &Lab, config: Value) -> Self {
        KeaSetup::default().start(lab, config)
    }

    /// Where it serves DHCP and its API.
    pub fn address(&self) -> IpAddr {
        self.setup.family.address_of(&self.host)
    }

    fn socket(&self, port: u16) -> SocketAddr {
        SocketAddr::new(self.address(), port)
    }

    /// For talking DHCPv6 to it.
    pub fn v6(&self) -> &v6::Endpoint {
        self.endpoint6.as_ref().expect("this is kea-dhcp4")
    }

    pub fn api_url(&self) -> String {
        let scheme = if self.setup.http["cert-file"].is_null() { "http" } else { "https" };
        match self.setup.api {
            Api::Agent | Api::Direct => format!("{scheme}://{}", self.socket(API_PORT)),
            Api::Unix => format!("unix://{}", self.host.dir.join("control").display()),
        }
    }

    pub fn process(&self) -> &Process {
        self.server.as_ref().expect("Kea is not running")
    }

    /// The server's process id, unless it was killed.
    pub fn id(&self) -> Option<u32> {
        self.server.as_ref().map(Process::id)
    }

    pub fn agent(&self) -> &Process {
        self.agent.as_ref().expect("no control agent is running")
    }

    pub fn kill(&mut self) {
        (self.server, self.agent) = (None, None);
    }

    pub fn kill_agent(&mut self) {
        self.agent = None;
    }

    /// Empties the lease database of a server that is not running.
    pub fn forget_leases(&self) {
        fs::remove_file(self.host.dir.join("leases.csv")).unwrap();
    }

    /// Starts the server, killing it first if it runs. It keeps its leases.
    pub fn restart(&mut self) {
        self.kill();
        self.server =
            Some(self.host.spawn("kea", &mut self.program(&self.setup.program(), "kea.json")));
        let found = wait_for("Kea to start", || {
            assert!(self.process().is_running(), "Kea refused to start");
            self.try_command("version-get", Value::Null)?["text"].as_str().map(String::from)
        });
        let wanted = self.setup.version.number();
        assert!(
            found.starts_with(wanted),
            "Debian has Kea {found} for {wanted}: name another suite in xtask"
        );
        if self.setup.api == Api::Agent {
            let agent = json!({
                "http-host": self.address(),
                "http-port": API_PORT,
                "control-sockets": {format!("dhcp{}", self.setup.family.digit()): control_socket(&self.host)},
                "loggers": [logger("kea-ctrl-agent", "WARN")],
            });
            self.host.write(
                "agent.json",
                json!({"Control-agent": merged(agent, &self.setup.http)}).to_string(),
            );
            self.agent =
                Some(self.host.spawn("agent", &mut self.program("kea-ctrl-agent", "agent.json")));
            wait_until("the control agent to start", || {
                assert!(self.agent().is_running(), "the control agent refused to start");
                self.host.enter(|| std::net::TcpStream::connect(self.socket(API_PORT))).is_ok()
            });
        }
    }

    /// Gives the running server a new config, or returns its complaint.
    pub fn reconfigure(&self, config: Value) -> Result<(), String> {
        let reply =
            self.try_command("config-set", self.write_config(config)).expect("Kea does not answer");
        if reply["result"] == 0 { Ok(()) } else { Err(reply["text"].to_string()) }
    }

    /// Runs a control command that must not fail, and returns the `arguments` of its reply.
    #[track_caller]
    pub fn command(&self, name: &str, arguments: Value) -> Value {
        let mut reply = self.try_command(name, arguments).expect("Kea does not answer");
        // 3 means that nothing was found.
        assert!(reply["result"] == 0 || reply["result"] == 3, "{name}: {reply}");
        reply["arguments"].take()
    }

    /// The whole reply to a control command, if the server gives one.
    pub fn try_command(&self, name: &str, arguments: Value) -> Option<Value> {
        let mut request = json!({"command": name});
        if !arguments.is_null() {
            request["arguments"] = arguments;
        }
        let mut stream = UnixStream::connect(self.host.dir.join("control")).ok()?;
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(request.to_string().as_bytes()).ok()?;
        serde_json::Deserializer::from_reader(std::io::BufReader::new(stream))
            .into_iter()
            .next()?
            .ok()
    }

    /// The lease on `address`, unless it is released or declined.
    pub fn lease_of(&self, address: Ipv4Addr) -> Option<KeaLease> {
        KeaLease::read(&self.command("lease4-get", json!({"ip-address": address})))
    }

    pub fn leases(&self) -> Vec<KeaLease> {
        self.command("lease4-get-all", Value::Null)["leases"]
            .as_array()
            .unwrap()
            .iter()
            .filter_map(KeaLease::read)
            .collect()
    }

    /// A counter such as `pkt4-request-received`.
    pub fn statistic(&self, name: &str) -> u64 {
        self.command("statistic-get", json!({"name": name}))[name][0][0].as_u64().unwrap_or(0)
    }

    pub fn ha_state(&self) -> Value {
        self.command("status-get", Value::Null)["high-availability"][0]["ha-servers"]["local"]["state"].take()
    }

    #[track_caller]
    pub fn wait_for_ha_state(&self, state: &str) {
        wait_until(&format!("{} to be in the state {state}", self.host.name), || {
            self.ha_state() == state
        });
    }

    fn write_config(&self, config: Value) -> Value {
        let mut whole = merged(self.plumbing.clone(), &config);
        let hooks = [&self.plumbing, &config]
            .into_iter()
            .filter_map(|part| part["hooks-libraries"].as_array());
        whole["hooks-libraries"] = hooks.flatten().cloned().collect();
        let whole = json!({format!("Dhcp{}", self.setup.family.digit()): whole});
        self.host.write("kea.json", format!("{whole:#}"));
        whole
    }

    fn program(&self, name: &str, config: &str) -> Command {
        let mut command = self.host.tool(&format!("{name}-{}", self.setup.version.number()));
        for kind in ["CONTROL_SOCKET", "DHCP_DATA", "LOG_FILE", "PIDFILE", "LOCKFILE"] {
            command.env(format!("KEA_{kind}_DIR"), &self.host.dir);
        }
        command
            .env("KEA_HOOKS_PATH", self.setup.version.hooks_dir())
            .arg("-c")
            .arg(self.host.dir.join(config));
        command
    }
}

impl Server for Kea {
    fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }
}

impl KeaLease {
    fn read(lease: &Value) -> Option<Self> {
        let lifetime = lease["valid-lft"].as_u64()? as u32;
        (lease["state"] == 0 && lifetime > 0).then(|| Self {
            address: lease["ip-address"].as_str().unwrap().parse().unwrap(),
            mac: lease["hw-address"].as_str().unwrap().into(),
            lifetime,
            expiry: lease["cltt"].as_f64().unwrap() + f64::from(lifetime),
        })
    }
}

fn control_socket(host: &Host) -> Value {
    json!({"socket-type": "unix", "socket-name": host.dir.join("control")})
}

fn logger(name: &str, severity: &str) -> Value {
    json!({"name": name, "severity": severity, "output_options": [{"output": "stdout", "pattern": "%d{%H:%M:%S.%q} %p %m\n"}]})
}

fn merged(mut base: Value, more: &Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    base
}
