//! The figures, as a table or as JSON. Times are in seconds until they are printed.

use std::{fmt, fs, thread, time::Duration};

use comfy_table::{CellAlignment, Table, presets};
use serde_json::{Value, json};

use crate::generator::Tally;
use crate::program::ProgramTimes;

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

pub struct Row {
    name: String,
    kind: Kind,
    pub rounds: Vec<Round>,
    pub latencies: Vec<f64>,
}

/// Program time for a packet that is not DHCP, by round.
pub struct OtherTraffic {
    pub ours: Vec<f64>,
    pub empty: Vec<f64>,
}

/// Whole exchanges, DISCOVER to ACK, on Kea 2.2: rates and CPU time each, by round.
#[derive(Default)]
pub struct NewClients {
    pub direct: Vec<f64>,
    pub through_us: Vec<f64>,
    pub daemon_cpu: Vec<f64>,
    pub kea_cpu: Vec<f64>,
    pub perfdhcp: f64,
}

pub struct Report {
    pub clients: u32,
    pub round: Duration,
    pub rows: Vec<Row>,
    pub other_traffic: OtherTraffic,
    pub new_clients: NewClients,
    pub program: ProgramTimes,
}

pub fn median(values: &[f64]) -> f64 {
    quantile(values, 0.5)
}

fn quantile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) as f64 * share).round() as usize]
}

impl Row {
    pub fn new(name: &str, kind: Kind) -> Self {
        Self { name: name.into(), kind, rounds: Vec::new(), latencies: Vec::new() }
    }

    /// The lowest, the median and the highest of the rounds.
    fn spread(&self, figure: fn(&Round) -> f64) -> [f64; 3] {
        let values: Vec<f64> = self.rounds.iter().map(figure).collect();
        [0.0, 0.5, 1.0].map(|share| quantile(&values, share))
    }

    fn total(&self, count: fn(&Tally) -> u64) -> u64 {
        self.rounds.iter().map(|round| count(&round.tally)).sum()
    }
}

impl Report {
    fn best_rate(&self, kind: Kind) -> f64 {
        self.rows
            .iter()
            .filter(|row| row.kind == kind)
            .map(|row| row.spread(|round| round.rate)[1])
            .fold(0.0, f64::max)
    }

    fn times(&self, other: Kind) -> f64 {
        self.best_rate(Kind::Us) / self.best_rate(other)
    }

    fn other_traffic_ns(&self) -> [f64; 2] {
        [&self.other_traffic.ours, &self.other_traffic.empty]
            .map(|times| (median(times) * 1e9).round())
    }

    pub fn json(&self) -> Value {
        let row = |row: &Row| {
            let spread = |figure| {
                let [min, median, max] = row.spread(figure);
                json!({"min": min, "median": median, "max": max})
            };
            json!({
                "name": row.name,
                "renewals_per_second": spread(|round| round.rate),
                "server_cpu_ns": spread(|round| round.server_cpu * 1e9),
                "machine_cpu_ns": spread(|round| round.machine_cpu * 1e9),
                "latency_ns": {"p50": median(&row.latencies) * 1e9, "p99": quantile(&row.latencies, 0.99) * 1e9},
                "replies": {
                    "right": row.total(|tally| tally.right),
                    "wrong": row.total(|tally| tally.wrong),
                    "missing": row.total(|tally| tally.missing),
                },
            })
        };
        let [ours, empty] = self.other_traffic_ns();
        let program = &self.program;
        json!({
            "machine": machine(),
            "clients": self.clients,
            "rounds": self.rows[0].rounds.len(),
            "round_seconds": self.round.as_secs_f64(),
            "contenders": self.rows.iter().map(row).collect::<Vec<_>>(),
            "times_best_kea": self.times(Kind::Kea),
            "share_of_best_reflector": self.times(Kind::Reflector),
            "new_clients": {
                "per_second_direct": median(&self.new_clients.direct),
                "per_second_direct_by_perfdhcp": self.new_clients.perfdhcp,
                "per_second_through_us": median(&self.new_clients.through_us),
                "daemon_cpu_ns": median(&self.new_clients.daemon_cpu) * 1e9,
                "kea_cpu_ns": median(&self.new_clients.kea_cpu) * 1e9,
            },
            "test_runs": {
                "leases": program.leases,
                "empty_program_ns": program.empty,
                "reflector_ns": program.reflector,
                "hot_renewal_ns": program.hot,
                "random_renewal_ns": program.random,
                "pxe_lookup_ns": program.pxe,
                "two_cores_over_one": program.two_cores,
            },
            "other_traffic_ns": {"ours": ours, "empty_program": empty},
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut table = Table::new();
        table.load_preset(presets::ASCII_MARKDOWN);
        table.set_header([
            "",
            "Renewals/s",
            "Min to max",
            "Server CPU µs",
            "Machine CPU µs",
            "p50 µs",
            "p99 µs",
            "Failed",
        ]);
        for row in &self.rows {
            let [min, rate, max] = row.spread(|round| round.rate);
            table.add_row([
                row.name.clone(),
                format!("{rate:.0}"),
                format!("{min:.0} to {max:.0}"),
                format!("{:.3}", row.spread(|round| round.server_cpu)[1] * 1e6),
                format!("{:.1}", row.spread(|round| round.machine_cpu)[1] * 1e6),
                format!("{:.0}", median(&row.latencies) * 1e6),
                format!("{:.0}", quantile(&row.latencies, 0.99) * 1e6),
                row.total(|tally| tally.wrong + tally.missing).to_string(),
            ]);
        }
        table
            .column_iter_mut()
            .skip(1)
            .for_each(|column| column.set_cell_alignment(CellAlignment::Right));
        let (rounds, [ours, empty]) = (self.rows[0].rounds.len(), self.other_traffic_ns());
        writeln!(
            f,
            "{} clients over veth; medians of {rounds} rounds of {:?}; {}\n",
            self.clients,
            self.round,
            machine()
        )?;
        writeln!(f, "{table}\n")?;
        writeln!(
            f,
            "CPU is per renewal. The server's is the XDP program and the daemon, or Kea's processes;"
        )?;
        writeln!(
            f,
            "the machine's adds the generator and the veth. Failed replies are wrong or missing, and not counted.\n"
        )?;
        let NewClients { direct, through_us, daemon_cpu, kea_cpu, perfdhcp } = &self.new_clients;
        let [direct, through_us] = [direct, through_us].map(|rates| median(rates));
        let [daemon, kea] = [daemon_cpu, kea_cpu].map(|times| median(times) * 1e6);
        write!(f, "New clients a second: {through_us:.0} through the daemon, ")?;
        writeln!(f, "{direct:.0} straight to Kea 2.2 ({perfdhcp:.0} by perfdhcp).")?;
        writeln!(f, "Each costs the daemon {daemon:.0} µs of CPU, and Kea {kea:.0} µs.")?;
        writeln!(
            f,
            "Other traffic takes our program {ours} ns a packet, and an empty one {empty} ns."
        )?;
        let ProgramTimes { leases, empty, reflector, hot, random, pxe, two_cores } = self.program;
        write!(
            f,
            "A single test run takes {empty:.0} ns with an empty program and {reflector:.0} with the reflector. "
        )?;
        write!(
            f,
            "Ours takes {hot:.0} for a hot renewal, {random:.0} for a random one of {leases} leases, "
        )?;
        writeln!(
            f,
            "and {pxe:.0} for a PXE lookup. Two cores make {two_cores:.2} times as many runs as one."
        )?;
        let (kea, reflector) = (self.times(Kind::Kea), self.times(Kind::Reflector) * 100.0);
        write!(
            f,
            "Best against best, dhcp-fastpath renews {kea:.1} times as fast as Kea, at {reflector:.0}% of the reflector."
        )
    }
}

fn machine() -> String {
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap();
    let model = cpus
        .lines()
        .find_map(|line| line.strip_prefix("model name")?.split_once(": "))
        .map_or("", |pair| pair.1);
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    format!(
        "{} cores of {model}, Linux {}",
        thread::available_parallelism().unwrap(),
        kernel.trim()
    )
}
