//! The real program and its maps, attached to nothing and driven by test runs.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use aya::programs::{TestRun, TestRunOptions, TestRunResult, Xdp};
use dhcp_config::site::Site;
use dhcp_datapath::clock::{now, now_ms};
use dhcp_datapath::{ConfigMaps, Datapath, LeaseMaps, NodeMaps};
use dhcp_ebpf::decide::decide;
use dhcp_ebpf::maps::{Control, LAYOUT_VERSION};
use dhcp_ebpf::reason::Outcome;
use dhcp_ebpf::wire::{layers, recognise};
use dhcp_engine::host::{self, HostMaps};
use dhcp_engine::leases::{KeaLease, Leases};
use dhcp_engine::publish::{Done, Publisher};
use dhcp_engine::{Instant, Seconds, V4};
use serde_json::Value;

use crate::lab::mount_new;
pub use crate::sys::{BatchMap, take_core};
use crate::{Client, Lab, Mac, Request, SERVED};

pub const XDP_DROP: u32 = 1;
pub const XDP_PASS: u32 = 2;
pub const XDP_TX: u32 = 3;

pub const ROUTER_MAC: Mac = Mac([2, 0, 0, 0, 0, 1]);
pub const NODE_MAC: Mac = Mac([2, 0, 0, 0, 0, 2]);

pub struct Bytecode {
    pub program: Xdp,
    publisher: Publisher,
    pub leases: Leases<V4<LeaseMaps>>,
    pub maps: NodeMaps,
    config_maps: ConfigMaps,
    control: Control,
    folder: PathBuf,
    _datapath: Datapath,
}

/// What one test run did.
pub struct Run {
    pub action: u32,
    pub frame: Vec<u8>,
    pub took: Duration,
}

impl Bytecode {
    /// Loads the program with Kea's `config`, as if just synced by a daemon that keeps running.
    pub fn load(lab: &Lab, config: &Value, max_leases: u32) -> Self {
        let folder = tempfile::tempdir_in(lab.dir()).unwrap().keep();
        mount_new("bpf", &folder);
        let mut datapath = Datapath::open(&folder, max_leases, None).unwrap();
        datapath.load().unwrap();
        datapath.pin().unwrap();
        let maps = datapath.node_maps().unwrap();
        let control = Control {
            layout_version: LAYOUT_VERSION,
            sync_deadline_ms: u64::MAX,
            heartbeat_ms: u64::MAX,
            served: [SERVED.octets(); _],
            ..maps.control().unwrap()
        };
        let mut bytecode = Self {
            program: open(&folder),
            publisher: Publisher::new(&control, Default::default()),
            leases: Leases::new(V4::new(datapath.lease_maps().unwrap()), usize::MAX),
            maps,
            config_maps: datapath.config_maps().unwrap(),
            control,
            folder,
            _datapath: datapath,
        };
        bytecode.configure(config);
        bytecode
    }

    pub fn configure(&mut self, config: &Value) {
        self.publish(Arc::new(crate::site::compile(config)), |_| ());
    }

    /// Drives the engine's publisher to the end, with no pause before it retires the old generation.
    /// `before_job` is called before each slow step.
    pub fn publish(&mut self, site: Arc<Site>, mut before_job: impl FnMut(&Control)) {
        self.publisher.set_config(site);
        let no_marks = Default::default;
        let mut jobs = self.publisher.poll(no_marks, Instant::LONG_AGO);
        while !jobs.is_empty() {
            for job in jobs {
                before_job(&self.control);
                if let Some(Done::Publishing(step)) = job.run(&mut self.config_maps) {
                    self.publisher.done(step, Instant::LONG_AGO);
                    self.write_generations();
                }
            }
            jobs = self.publisher.poll(no_marks, now());
            self.write_generations();
        }
        let ticket = self.publisher.ticket();
        assert_eq!(self.publisher.outcome(ticket), Some(Ok(())));
    }

    fn write_generations(&mut self) {
        self.publisher.fill(&mut self.control);
        self.control(|_| ());
    }

    pub fn control(&mut self, change: impl FnOnce(&mut Control)) {
        change(&mut self.control);
        self.maps.set_control(&self.control).unwrap();
    }

    /// Brings in a lease as a sync would, with `left` of its `lifetime` seconds to go.
    pub fn lease(&mut self, client: &Client, address: Ipv4Addr, lifetime: u32, left: u32) {
        let option = |code| {
            client.options.iter().find(|option| option.0 == code).map(|option| option.1.clone())
        };
        let lease = KeaLease {
            ia: None,
            address: address.into(),
            subnet: host::subnet_of(&self.publisher.site().tables, address)
                .expect("a subnet holds the address")
                .id,
            mac: Some(client.mac.0),
            client_id: option(61).unwrap_or_default(),
            host_name: String::from_utf8(option(12).unwrap_or_default()).unwrap(),
            expires: now() + Seconds(left).duration(),
            lifetime: Seconds(lifetime),
            assigned: true,
        };
        self.leases.synced(self.publisher.site(), lease, now()).unwrap();
    }

    /// Another handle on the program, for a thread that runs it while the maps change.
    pub fn program_again(&self) -> Xdp {
        open(&self.folder)
    }

    pub fn batch_map(&self, name: &str) -> BatchMap {
        BatchMap::open(&self.folder.join(name))
    }

    pub fn run(&self, frame: &[u8]) -> Run {
        test_run(&self.program, frame)
    }

    /// The same, with the outcome that the kernel counted. `None` is other traffic.
    pub fn run_counted(&self, frame: &[u8]) -> (Run, Option<Outcome>) {
        counted(&self.maps, || self.run(frame))
    }

    /// What the host's build of the decision makes of a frame, and its reply.
    pub fn on_host(&self, frame: &[u8]) -> (Option<Outcome>, Vec<u8>) {
        let maps = HostMaps {
            tables: &self.publisher.site().tables,
            leases: Some(&self.leases.store.map),
        };
        decide_on_host(frame, &maps, &self.control)
    }
}

pub(crate) fn counted(maps: &NodeMaps, run: impl FnOnce() -> Run) -> (Run, Option<Outcome>) {
    let before = maps.counters().unwrap();
    let run = run();
    let counted: Vec<_> = maps
        .counters()
        .unwrap()
        .into_iter()
        .filter(|(outcome, count)| before[outcome] != *count)
        .collect();
    assert!(counted.len() <= 1, "one packet was counted as {counted:?}");
    (run, counted.first().map(|counted| counted.0))
}

pub(crate) fn decide_on_host(
    frame: &[u8],
    maps: &HostMaps,
    control: &Control,
) -> (Option<Outcome>, Vec<u8>) {
    const LOOPBACK: u32 = 1;
    let arrival =
        layers(frame).and_then(|layers| recognise(frame, layers, control, LOOPBACK, |_| None));
    let Some(arrival) = arrival else { return (None, Vec::new()) };
    let mut work = host::new_work();
    work.request.load(frame, arrival);
    (Some(decide(&mut work, maps, control, now_ms())), work.reply.bytes().to_vec())
}

/// The program that is pinned in this folder.
pub fn open(pin_path: &Path) -> Xdp {
    Xdp::from_pin(pin_path.join("program"), aya_obj::programs::XdpAttachType::Interface).unwrap()
}

/// Runs a program once: a repeated run would see its own reply.
pub fn test_run<P>(program: &P, frame: &[u8]) -> Run
where
    P: for<'a> TestRun<Opts<'a> = TestRunOptions<'a>, Result = TestRunResult>,
{
    let mut out = vec![0; 4096];
    let options =
        TestRunOptions { data_in: Some(frame), data_out: Some(&mut out), ..TestRunOptions::new() };
    let result = program.test_run(options).unwrap();
    out.truncate(result.data_size_out as usize);
    Run { action: result.return_value, frame: out, took: result.duration }
}

impl Request {
    /// The frame as it reaches the program.
    pub fn arriving(&self) -> Vec<u8> {
        self.frame(ROUTER_MAC, NODE_MAC, SERVED)
    }
}
