//! `dhcp-fastpath status`. It reads only the pinned maps, so it works with the daemon down.

mod print;

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use dhcp_ebpf::maps::Control;
use dhcp_ebpf::reason::{Outcome, Reason};
use serde::Serialize;

use super::{Pins, print_json};
use crate::report::Report;
use crate::text;
use dhcp_datapath::clock::now_ms;
use dhcp_datapath::{LeaseMaps, NodeMaps};
use dhcp_engine::{KeaState, SubnetReport};

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  dhcp-fastpath status --watch\n\nExits with 3 if the daemon is down, Kea is not serving, or the kernel cannot answer."
)]
pub struct Args {
    #[command(flatten)]
    pins: Pins,
    /// Print JSON
    #[arg(long, env = "DHCP_FASTPATH_JSON", value_parser = clap::builder::BoolishValueParser::new())]
    json: bool,
    /// Show it again every two seconds
    #[arg(long, env = "DHCP_FASTPATH_WATCH", value_parser = clap::builder::BoolishValueParser::new())]
    watch: bool,
}

#[derive(Serialize)]
struct Status {
    daemon_running: bool,
    shadow: bool,
    /// Why the node could not ride out an outage.
    no_ride_out: Option<&'static str>,
    served: Vec<Ipv4Addr>,
    /// The clock that fields ending in `_ms` are on.
    now_ms: u64,
    sync_deadline_ms: u64,
    leases: usize,
    #[serde(flatten)]
    requests: Requests,
    subnets: Vec<Subnet>,
    /// The daemon's last report, less its subnets.
    #[serde(flatten)]
    report: Report,
}

#[derive(Serialize)]
struct Subnet {
    #[serde(flatten)]
    report: SubnetReport,
    leases: usize,
    /// How long the first of its leases, and half of them, would last without Kea.
    ride_out_min_seconds: Option<u64>,
    ride_out_median_seconds: Option<u64>,
    #[serde(flatten)]
    requests: Requests,
}

#[derive(Serialize)]
struct Requests {
    hits: u64,
    misses: BTreeMap<&'static str, u64>,
    #[serde(skip)]
    commonest: Vec<(Reason, u64)>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let mut out = io::stdout();
    loop {
        let status = Status::read(&args.pins.pin_path)?;
        match (args.json, args.watch) {
            (true, true) => writeln!(out, "{}", text::json_line(&status)?)?,
            (true, false) => print_json(&status)?,
            (false, _) => {
                if args.watch && out.is_terminal() {
                    write!(out, "\x1b[H\x1b[2J")?;
                }
                status.print(&mut out)?;
            }
        }
        if !args.watch {
            return Ok(ExitCode::from(if status.is_well() { 0 } else { 3 }));
        }
        std::thread::sleep(Duration::from_secs(2));
    }
}

impl Status {
    fn read(pin_path: &Path) -> Result<Self> {
        let maps = NodeMaps::pinned(pin_path)?;
        let (control, now) = (maps.control()?, now_ms());
        let mut report = Report::read(&maps)?;

        let mut left = BTreeMap::<u32, Vec<(u64, Ipv4Addr)>>::new();
        for lease in LeaseMaps::pinned(pin_path)?.iter() {
            left.entry(lease.subnet)
                .or_default()
                .push((lease.seconds_left(now), lease.address.into()));
        }
        let leases = left.values().map(Vec::len).sum();
        let (mut counters, no_ride_out) =
            (maps.subnet_counters(), report.why_no_ride_out(&control, now));
        let subnets = std::mem::take(&mut report.subnets).into_iter().map(|report| {
            let mut left = left.remove(&report.id).unwrap_or_default();
            let leases = left.len();
            let is_barred =
                |at| report.barred.iter().any(|&(first, last)| (first..=last).contains(&at));
            left.retain(|&(_, address)| no_ride_out.is_none() && !is_barred(address));
            left.sort_unstable();
            Subnet {
                leases,
                ride_out_min_seconds: left.first().map(|it| it.0),
                ride_out_median_seconds: left.get(left.len() / 2).map(|it| it.0),
                requests: Requests::from(counters.remove(&report.id).unwrap_or_default()),
                report,
            }
        });
        let mut served = control.served.map(Ipv4Addr::from).to_vec();
        served.sort_unstable();
        served.dedup();
        Ok(Self {
            daemon_running: !control.daemon_is_gone(now),
            shadow: control.shadow == Control::SHADOW,
            no_ride_out,
            served,
            now_ms: now,
            sync_deadline_ms: control.sync_deadline_ms,
            leases,
            requests: maps.counters()?.into(),
            subnets: subnets.collect(),
            report,
        })
    }

    fn is_well(&self) -> bool {
        let attached = self.report.interfaces.iter().all(|link| link.mode.is_some());
        self.daemon_running
            && attached
            && self.report.state == KeaState::Normal
            && self.now_ms < self.sync_deadline_ms
    }
}

impl From<BTreeMap<Outcome, u64>> for Requests {
    fn from(counts: BTreeMap<Outcome, u64>) -> Self {
        let missed = counts.iter().filter_map(|(outcome, &count)| Some((outcome.err()?, count)));
        let mut commonest: Vec<_> = missed.filter(|&(_, count)| count > 0).collect();
        commonest.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        let misses = commonest.iter().map(|&(reason, count)| (reason.label(), count)).collect();
        Self { hits: counts.get(&Ok(())).copied().unwrap_or(0), misses, commonest }
    }
}
