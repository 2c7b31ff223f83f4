//! A Kea with a settled population, alone or behind three siblings, and the CPU that it uses.

use std::{
    ops::Range,
    thread,
    time::{Duration, Instant},
};

use dhcp_lab::{Api, Kea, Lab, MessageType, Node, Server};

use crate::{
    control_api::ControlApi,
    meters::kea_cpu,
    population::{HOLD, LIFETIME, Population},
    report::median,
    standing::Standing,
};

const NODES: usize = 3;
/// Kea prints the last 20 values of each counter, so that many must have come.
const WARM_UP: u32 = 1000;
/// Between two of a node's `status-get`, in seconds.
const PROBE_ROUND: f64 = 2.0;
/// Kea's caches are cold when a node's command comes, so ours must not follow on each other either.
const COMMAND_PAUSE: Duration = Duration::from_millis(500);

pub struct Fleet {
    population: Population,
    nodes: Vec<Node>,
    keas: Vec<Kea>,
    /// What one full sync costs Kea, in seconds.
    sync_cpu: f64,
    lab: Lab,
}

/// CPU is that of all of Kea's processes, as a share of one core.
pub struct Window {
    pub cpu: f64,
    /// Shares of the renewals.
    pub reached_kea: f64,
    pub unanswered: f64,
    pub alarms: f64,
    /// The full syncs of all nodes, at their intervals.
    pub syncs_cpu: f64,
    // In seconds.
    pub one_sync_cpu: f64,
    pub sync_intervals: Vec<f64>,
    pub watch_periods: Vec<f64>,
    /// Of any client on any node.
    pub least_ride_out: f64,
}

/// The parts of [`Window::cpu`] that can be measured by themselves.
pub struct Parts {
    pub at_rest: f64,
    pub status: f64,
    pub counters: f64,
}

impl Fleet {
    /// `api` is how the nodes reach Kea. Without one, there are none.
    pub fn start(population: Population, is_pair: bool, api: Option<Api>) -> Self {
        let lab = Lab::new();
        let lifetime = if api.is_some() { HOLD } else { LIFETIME };
        let keas = population.start_kea(&lab, api.unwrap_or(Api::Unix), is_pair, lifetime);
        let mut nodes = api.map_or(Vec::new(), |_| Node::siblings::<NODES>(&lab).into());
        let start = |node: &mut Node| {
            let before = kea_cpu(&keas);
            node.start(&Vec::from_iter(&keas), &["--max-leases", &population.clients.to_string()]);
            kea_cpu(&keas) - before
        };
        let syncs: Vec<_> = nodes.iter_mut().map(start).collect();
        let sync_cpu = if syncs.is_empty() { 0.0 } else { median(&syncs) };
        Self { population, nodes, keas, sync_cpu, lab }
    }

    pub fn wait_for_rare_syncs(&self) {
        self.nodes.iter().for_each(Standing::wait_for_rare_syncs);
    }

    pub fn run(&self, seconds: f64) -> Window {
        let count = (self.population.renewals_a_second() * seconds) as u32;
        let standings = || Vec::from_iter(self.nodes.iter().map(Standing::of));
        let requests = || self.keas[0].statistic("pkt4-request-received");
        let before = standings();
        self.renew(0..WARM_UP);
        let (requests_before, mut acks) = (requests(), 0);
        let cpu = self.cpu_during(|| acks = self.renew(WARM_UP..WARM_UP + count));
        let (reached_kea, after) = (requests() - requests_before, standings());

        let has_all = |it: &Standing| it.leases() == f64::from(self.population.clients);
        let ride_outs = after.iter().map(|it| if has_all(it) { it.least_ride_out() } else { 0.0 });
        Window {
            cpu,
            reached_kea: reached_kea as f64 / f64::from(count),
            unanswered: 1.0 - acks as f64 / f64::from(count),
            alarms: after.iter().zip(&before).map(|(it, before)| it.alarms_since(before)).sum(),
            syncs_cpu: after.iter().map(|it| self.sync_cpu / it.sync_interval()).sum(),
            one_sync_cpu: self.sync_cpu,
            sync_intervals: after.iter().map(Standing::sync_interval).collect(),
            watch_periods: after.iter().map(Standing::watch_period).collect(),
            least_ride_out: ride_outs.fold(f64::INFINITY, f64::min),
        }
    }

    pub fn stop_nodes(&mut self) {
        self.nodes.iter_mut().for_each(Node::kill);
    }

    /// Sends each of the nodes' commands for so many `seconds`, once the nodes are stopped.
    pub fn parts(&self, window: &Window, seconds: f64) -> Parts {
        let at_rest = self.cpu_during(|| thread::sleep(Duration::from_secs_f64(seconds)));
        let cost = |command, keas: &[Kea]| {
            let mut apis = Vec::from_iter(keas.iter().map(ControlApi::of));
            let (start, rounds) = (Instant::now(), seconds / COMMAND_PAUSE.as_secs_f64());
            let cpu = self.cpu_during(|| {
                for _ in 0..rounds as u32 {
                    apis.iter_mut().for_each(|api| api.ask(command));
                    thread::sleep(COMMAND_PAUSE);
                }
            });
            (cpu - at_rest) * start.elapsed().as_secs_f64() / rounds
        };
        let readings: f64 = window.watch_periods.iter().map(|period| 1.0 / period).sum();
        Parts {
            at_rest,
            status: cost("status-get", &self.keas) * self.nodes.len() as f64 / PROBE_ROUND,
            counters: cost("statistic-get-all", &self.keas[..1]) * readings,
        }
    }

    /// Sends these clients' renewals at their real pace, and returns how many got an ACK.
    fn renew(&self, clients: Range<u32>) -> usize {
        let (wire, start) = (self.lab.router.wire(), Instant::now());
        let acks = || wire.take().iter().filter(|frame| frame.is(MessageType::Ack)).count();
        let mut acked = 0;
        for (sent, n) in (0..).zip(clients) {
            let due = f64::from(sent) / self.population.renewals_a_second();
            thread::sleep(Duration::from_secs_f64(due).saturating_sub(start.elapsed()));
            let request = self.population.renewal(n);
            // As by ECMP. The remainder of `n` would send every refill to one node.
            match self.nodes.get(dhcp_ebpf::digest::mix(0, n.into()) as usize % NODES) {
                Some(node) => node.tell(&request),
                None => self.keas[0].tell(&request),
            }
            if sent % 256 == 0 {
                acked += acks();
            }
        }
        thread::sleep(Duration::from_millis(200));
        acked + acks()
    }

    fn cpu_during(&self, work: impl FnOnce()) -> f64 {
        let (start, before) = (Instant::now(), kea_cpu(&self.keas));
        work();
        (kea_cpu(&self.keas) - before) / start.elapsed().as_secs_f64()
    }
}
