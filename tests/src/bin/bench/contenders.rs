//! Who is measured. Each contender has veths of its own to the generator, with nothing in between.

use std::{any::Any, slice, time::Duration};

use aya::{
    programs::loaded_programs,
    sys::{Stats, enable_stats},
};
use dhcp_lab::{
    Host, Kea, KeaSetup, Lab, Node, Version,
    reference::{self, XdpMode},
};
use serde_json::{Value, json};

use crate::{
    generator::{Generator, Tally},
    links::LINKS,
    meters::{machine_cpu, process_cpu},
};

const PROGRAM_TIMING: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Us,
    Reflector,
    Kea,
}

pub struct Round {
    pub tally: Tally,
    /// Right replies a second.
    pub rate: f64,
    /// Per renewal: all cores, the generator and the veth included.
    pub machine_cpu: f64,
    /// Per renewal: the XDP program and the daemon, or Kea's processes.
    pub server_cpu: f64,
}

pub struct Contender {
    pub name: String,
    pub kind: Kind,
    pub generator: Generator,
    /// The processes whose CPU time is this contender's.
    processes: Vec<u32>,
    /// The id of its XDP program.
    program: Option<u64>,
    _keep_alive: Box<dyn Any>,
}

pub struct Field {
    pub contenders: Vec<Contender>,
    /// The Kea behind our nodes, and how many requests it had when they started.
    behind_us: (Kea, u64),
}

pub fn start(lab: &Lab, clients: u32) -> Field {
    let builder = Builder { lab, clients };
    let mut backend = Kea::start(lab, config(Version::V2_2, false, 1));
    let created = Generator::for_kea(lab, slice::from_mut(&mut backend), clients).warm_up();
    assert_eq!(created.wrong + created.missing, 0, "Kea did not create all leases");
    let requests = backend.statistic("pkt4-request-received");

    let mut contenders = Vec::new();
    for (mode, name) in [(XdpMode::Driver, "native"), (XdpMode::Skb, "generic")] {
        contenders.extend([builder.us(&backend, name), builder.reflector(mode, name)]);
    }
    for version in [Version::V2_2, Version::V3_0] {
        contenders.extend([
            builder.kea(version, "no lease cache", config(version, false, 1)),
            builder.kea(version, "lease cache", config(version, true, 1)),
            builder.kea(version, "lease cache, 2 threads", config(version, true, 2)),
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
    fn us(&self, kea: &Kea, mode: &str) -> Contender {
        let mut node = Node::new(self.lab);
        let generator = self.connect(&node.host, Kind::Us);
        node.start(
            &[kea],
            &["--interface", LINKS[0].name, "--interface", LINKS[1].name, "--xdp-mode", mode],
        );
        let (processes, program) =
            (vec![node.daemon().id()], program_on(&node.host, LINKS[0].name));
        Contender::new(
            format!("dhcp-fastpath, {mode}"),
            Kind::Us,
            generator,
            processes,
            Some(program),
            node,
        )
    }

    fn reflector(&self, mode: XdpMode, name: &str) -> Contender {
        let host = self.lab.client_host("core");
        let generator = self.connect(&host, Kind::Reflector);
        let object = reference::attach(&host, &LINKS.map(|link| link.name), "reflect", mode);
        let program = program_on(&host, LINKS[0].name);
        Contender::new(
            format!("XDP reflector, {name}"),
            Kind::Reflector,
            generator,
            vec![],
            Some(program),
            (object, host),
        )
    }

    fn kea(&self, version: Version, name: &str, config: Value) -> Contender {
        let mut kea = KeaSetup::version(version).start(self.lab, config);
        let generator = Generator::for_kea(self.lab, slice::from_mut(&mut kea), self.clients);
        Contender::new(
            format!("Kea {}, {name}", version.number()),
            Kind::Kea,
            generator,
            vec![kea.process().id()],
            None,
            kea,
        )
    }

    fn kea_pair(&self, version: Version) -> Contender {
        let timers = json!({"heartbeat-delay": 1000});
        let mut pair =
            KeaSetup::version(version).start_pair(self.lab, config(version, false, 2), timers);
        let generator = Generator::for_kea(self.lab, &mut pair, self.clients);
        let processes = pair.iter().map(|kea| kea.process().id()).collect();
        Contender::new(
            format!("Kea {}, HA pair", version.number()),
            Kind::Kea,
            generator,
            processes,
            None,
            pair,
        )
    }

    fn connect(&self, host: &Host, kind: Kind) -> Generator {
        Generator::new(self.lab, host, kind, self.clients)
    }
}

impl Contender {
    fn new(
        name: String,
        kind: Kind,
        generator: Generator,
        processes: Vec<u32>,
        program: Option<u64>,
        parts: impl Any,
    ) -> Self {
        let tally = generator.warm_up();
        assert!(
            tally.wrong + tally.missing == 0,
            "{name}: {} wrong and {} missing replies",
            tally.wrong,
            tally.missing
        );
        Self { name, kind, generator, processes, program, _keep_alive: Box::new(parts) }
    }

    pub fn round(&self, duration: Duration) -> Round {
        let clocks = || [machine_cpu(), self.processes.iter().copied().map(process_cpu).sum()];
        let before = clocks();
        let tally = self.generator.flood(duration);
        let after = clocks();
        let [machine, processes] = [0, 1].map(|clock| after[clock] - before[clock]);
        let renewals = tally.right.max(1) as f64;
        Round {
            tally,
            rate: tally.right as f64 / tally.took.as_secs_f64(),
            machine_cpu: machine / renewals,
            server_cpu: processes / renewals + self.program.map_or(0.0, |id| self.program_time(id)),
        }
    }

    /// The kernel's own timing of the program. It slows each packet, so it has a run to itself.
    fn program_time(&self, id: u64) -> f64 {
        let totals = || {
            let program =
                loaded_programs().flatten().find(|program| u64::from(program.id()) == id).unwrap();
            (program.run_time().as_secs_f64(), program.run_count() as f64)
        };
        let _timing = enable_stats(Stats::RunTime).unwrap();
        let before = totals();
        self.generator.flood(PROGRAM_TIMING);
        let after = totals();
        (after.0 - before.0) / (after.1 - before.1)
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

fn program_on(host: &Host, interface: &str) -> u64 {
    host.xdp(interface)["prog"]["id"].as_u64().expect("a program is attached")
}
