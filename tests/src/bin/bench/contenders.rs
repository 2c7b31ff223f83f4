//! Who is measured. Each contender has veths of its own to the generator, with nothing in between.

use std::{any::Any, fs, slice};

use dhcp_lab::{
    Kea, KeaSetup, Lab, Node, Version,
    reference::{self, XdpMode},
    tools,
};
use nix::{
    sched::{CpuSet, sched_getaffinity, sched_setaffinity},
    unistd::Pid,
};
use serde_json::{Value, json};

use crate::{Args, flood::Load, generator::Generator, links::LINKS};

const ONE_CORE: &[Load] = &[Load::ONE_CORE];
const TWO_CORES: &[Load] = &[Load::TWO_CORES];
const EITHER: &[Load] = &[Load::ONE_CORE, Load::TWO_CORES];

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Us,
    /// The last released commit.
    Released,
    Reflector,
    Kea,
}

pub struct Contender {
    pub name: String,
    pub kind: Kind,
    pub generator: Generator,
    /// What it is measured under.
    pub loads: &'static [Load],
    /// Those that answer, if any do.
    processes: Vec<u32>,
    _keep_alive: Box<dyn Any>,
}

pub struct Field {
    pub contenders: Vec<Contender>,
    /// The Kea behind our nodes, and how many requests it had when they started.
    behind_us: (Kea, u64),
}

pub fn start(lab: &Lab, args: &Args) -> Field {
    let builder = Builder { lab, clients: args.clients };
    let mut backend = Kea::start(lab, config(Version::V2_2, false, 1));
    Generator::for_kea(lab, slice::from_mut(&mut backend), args.clients).warm_up();
    let requests = backend.statistic("pkt4-request-received");

    let every_load = &[Load::ONE_CORE, Load::FIRST_HITS, Load::TWO_CORES];
    let mut contenders = vec![builder.node(Kind::Us, &backend, "native", every_load)];
    if args.released {
        contenders.push(builder.node(Kind::Released, &backend, "native", ONE_CORE));
    }
    contenders.extend([
        builder.reflector(XdpMode::Driver, "native", EITHER),
        builder.node(Kind::Us, &backend, "tc", ONE_CORE),
        builder.node(Kind::Us, &backend, "generic", ONE_CORE),
        builder.reflector(XdpMode::Skb, "generic", ONE_CORE),
    ]);
    for version in [Version::V2_2, Version::V3_0].into_iter().filter(|_| !args.without_kea) {
        contenders.extend([
            builder.kea(version, "no lease cache", config(version, false, 1), ONE_CORE),
            builder.kea(version, "lease cache", config(version, true, 1), ONE_CORE),
            builder.kea(version, "lease cache, 2 threads", config(version, true, 2), EITHER),
            builder.kea_pair(version),
        ]);
    }
    Field { contenders, behind_us: (backend, requests) }
}

/// Kea at its best: it logs nothing, and its lease file is in memory.
pub fn config(version: Version, lease_cache: bool, threads: u32) -> Value {
    let mut config = json!({
        "interfaces-config": {"interfaces": ["*"], "dhcp-socket-type": "udp"},
        "loggers": [{"name": "kea-dhcp4", "severity": "ERROR", "output_options": [{"output": "stdout"}]}],
        "multi-threading": {"enable-multi-threading": threads > 1, "thread-pool-size": threads},
        "valid-lifetime": 86400,
        "subnet4": [{
            "id": 1,
            "subnet": "198.19.0.0/16",
            "pools": [{"pool": "198.19.1.0 - 198.19.254.255"}],
            "option-data": [
                {"name": "routers", "data": "198.19.0.1"},
                {"name": "domain-name-servers", "data": "198.18.19.15"},
                {"name": "domain-name", "data": "main.unkin.net"},
                {"name": "ntp-servers", "data": "198.18.19.16, 198.18.19.17"},
            ],
        }],
    });
    version.set_lease_cache(&mut config, lease_cache);
    config
}

struct Builder<'a> {
    lab: &'a Lab,
    clients: u32,
}

impl Builder<'_> {
    fn node(&self, kind: Kind, kea: &Kea, mode: &str, loads: &'static [Load]) -> Contender {
        let mut node = Node::new(self.lab);
        node.binary = (kind == Kind::Released).then(tools::released);
        let generator = Generator::new(self.lab, &node.host, kind, self.clients);
        let interfaces = LINKS.map(|link| ["--interface", link.name]);
        node.start(&[kea], &[interfaces.as_flattened(), &["--xdp-mode", mode]].concat());
        let name = if kind == Kind::Released { "The released commit" } else { "dhcp-fastpath" };
        Contender::new(format!("{name}, {mode}"), generator, loads, vec![], node)
    }

    fn reflector(&self, mode: XdpMode, name: &str, loads: &'static [Load]) -> Contender {
        let host = self.lab.client_host("core");
        let generator = Generator::new(self.lab, &host, Kind::Reflector, self.clients);
        let object = reference::attach(&host, &LINKS.map(|link| link.name), "reflect", mode);
        Contender::new(format!("XDP reflector, {name}"), generator, loads, vec![], object)
    }

    fn kea(
        &self,
        version: Version,
        name: &str,
        config: Value,
        loads: &'static [Load],
    ) -> Contender {
        let mut kea = KeaSetup::version(version).start(self.lab, config);
        let generator = Generator::for_kea(self.lab, slice::from_mut(&mut kea), self.clients);
        let name = format!("Kea {}, {name}", version.number());
        Contender::new(name, generator, loads, vec![kea.process().id()], kea)
    }

    fn kea_pair(&self, version: Version) -> Contender {
        let timers = json!({"heartbeat-delay": 1000});
        let mut pair =
            KeaSetup::version(version).start_pair(self.lab, config(version, false, 2), timers);
        let generator = Generator::for_kea(self.lab, &mut pair, self.clients);
        let processes = pair.iter().map(|kea| kea.process().id()).collect();
        let name = format!("Kea {}, HA pair", version.number());
        Contender::new(name, generator, TWO_CORES, processes, pair)
    }
}

impl Contender {
    fn new(
        name: String,
        generator: Generator,
        loads: &'static [Load],
        processes: Vec<u32>,
        parts: impl Any,
    ) -> Self {
        Self {
            name,
            kind: generator.kind,
            generator,
            loads,
            processes,
            _keep_alive: Box::new(parts),
        }
    }

    /// Keeps all of its threads on the cores that the generator uses.
    pub fn keep_to_cores(&self, count: usize) {
        keep_to_cores(&self.processes, count);
    }
}

pub fn keep_to_cores(processes: &[u32], count: usize) {
    let (allowed, mut cores) = (sched_getaffinity(Pid::from_raw(0)).unwrap(), CpuSet::new());
    let first = (0..CpuSet::count()).filter(|&core| allowed.is_set(core).unwrap()).take(count);
    first.for_each(|core| cores.set(core).unwrap());
    let threads = |id| fs::read_dir(format!("/proc/{id}/task")).unwrap().flatten();
    for thread in processes.iter().flat_map(threads) {
        let id = thread.file_name().to_str().unwrap().parse().unwrap();
        sched_setaffinity(Pid::from_raw(id), &cores).unwrap();
    }
}

impl Field {
    pub fn assert_the_kernel_answered(&self) {
        let (kea, before) = &self.behind_us;
        assert_eq!(
            kea.statistic("pkt4-request-received"),
            *before,
            "renewals that we were timed on reached Kea"
        );
    }
}
