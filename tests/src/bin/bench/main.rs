//! Measures dhcp-fastpath beside Kea, and beside a bare XDP reflector as the limit of the hook.
//!
//! Contenders take turns, round after round, so that they share the machine's moods.

mod boot;
mod chart;
mod contenders;
mod control_api;
mod dhcpv6;
mod estate;
mod feeds;
mod fleet;
mod flood;
mod generator;
mod kea_cpu;
mod large_config;
mod latency;
mod links;
mod meters;
mod mock_sibling;
mod newcomers;
mod population;
mod program;
mod renewals;
mod report;
mod reservations;
mod scale;
mod standing;
mod storm;
mod writes;

use std::{path::PathBuf, time::Instant};

use clap::{Parser, ValueEnum};

use crate::report::Report;

#[derive(Parser)]
#[command(name = "cargo xtask bench")]
struct Args {
    /// What to measure; the default is all but kea-cpu and many-subnets
    parts: Vec<Subject>,
    /// Run fewer and shorter rounds, with fewer leases
    #[arg(long)]
    quick: bool,
    /// Measure the last released commit too; it is built once
    #[arg(long)]
    released: bool,
    /// Leave Kea and latency out of the renewals, for work on the XDP program
    #[arg(long)]
    without_kea: bool,
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
    /// Draw the renewals as an SVG chart
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// How many clients renew, in random order
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(100..=60_000))]
    clients: u32,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Subject {
    /// Rate and latency over veth
    Renewals,
    /// The XDP program alone, by test runs
    Program,
    /// DISCOVER to ACK, through the daemon
    NewClients,
    /// 5,000 new clients at once
    Boot,
    /// Kea's lease writes for a settled population
    Writes,
    /// 16 siblings that tell of 5,000 changes a second
    Feeds,
    /// Memory, sync and restart with up to a million leases
    Scale,
    /// Memory and the time of an OFFER with 160,000 reservations
    Reservations,
    /// Forwarding and memory while a config of 16,000 subnets is compiled
    LargeConfig,
    /// 200,000 misses a second
    Storm,
    /// DHCPv6: renewals on one core beside kea-dhcp6, and memory
    Dhcpv6,
    /// Kea's CPU behind three nodes, at the real pace; it takes about 8 minutes
    KeaCpu,
    /// The same with 400 subnets
    ManySubnets,
}

impl Args {
    fn pick<T>(&self, full: T, quick: T) -> T {
        if self.quick { quick } else { full }
    }
}

fn main() {
    let args = Args::parse();
    if cfg!(debug_assertions) {
        eprintln!("This is a debug build: only the XDP programs' and Kea's figures mean anything.");
    }
    let mut usual = Subject::value_variants().to_vec();
    usual.retain(|subject| !matches!(subject, Subject::KeaCpu | Subject::ManySubnets));
    let subjects = if args.parts.is_empty() { &usual } else { &args.parts };
    let parts = subjects.iter().map(|subject| {
        eprintln!("Measuring: {subject:?}");
        let start = Instant::now();
        let part = match subject {
            Subject::Renewals => renewals::measure(&args),
            Subject::Program => program::measure(&args),
            Subject::NewClients => newcomers::measure(&args),
            Subject::Boot => boot::measure(&args),
            Subject::Writes => writes::measure(&args),
            Subject::Feeds => feeds::measure(&args),
            Subject::Scale => scale::measure(&args),
            Subject::Reservations => reservations::measure(&args),
            Subject::LargeConfig => large_config::measure(&args),
            Subject::Storm => storm::measure(&args),
            Subject::Dhcpv6 => dhcpv6::measure(&args),
            Subject::KeaCpu => kea_cpu::measure(&args),
            Subject::ManySubnets => kea_cpu::measure_with_many_subnets(&args),
        };
        eprintln!("That took {} s.", start.elapsed().as_secs());
        part
    });
    let report = Report(parts.collect());
    if args.json { println!("{:#}", report.json()) } else { println!("{report}") }
}
