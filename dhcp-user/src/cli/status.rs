//! `dhcp-fastpath status`. It reads only the pinned maps, so it works with the daemon down.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use dhcp_ebpf::reason::{Outcome, Reason};
use serde::Serialize;

use super::{Pins, describe, print_json};
use crate::clock::now_ms;
use crate::datapath::{LeaseMaps, NodeMaps};
use crate::node::KeaState;
use crate::report::{Report, SubnetReport};
use crate::text::{Plain, percent, span, table};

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
            (true, true) => writeln!(out, "{}", serde_json::to_string(&status)?)?,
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

        let mut left = BTreeMap::<u32, Vec<u64>>::new();
        LeaseMaps::pinned(pin_path)?
            .iter()
            .for_each(|lease| left.entry(lease.subnet).or_default().push(lease.seconds_left(now)));
        let leases = left.values().map(Vec::len).sum();
        let mut counters = maps.subnet_counters();
        let subnets = std::mem::take(&mut report.subnets).into_iter().map(|report| {
            let mut left = left.remove(&report.id).unwrap_or_default();
            left.sort_unstable();
            Subnet {
                leases: left.len(),
                ride_out_min_seconds: left.first().copied(),
                ride_out_median_seconds: left.get(left.len() / 2).copied(),
                requests: Requests::from(counters.remove(&report.id).unwrap_or_default()),
                report,
            }
        });
        let mut served = control.served.map(Ipv4Addr::from).to_vec();
        served.sort_unstable();
        served.dedup();
        Ok(Self {
            daemon_running: !control.daemon_is_gone(now),
            shadow: control.shadow != 0,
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

    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        for (label, text) in self.summary() {
            writeln!(out, "{label:<9} {}", Plain(&text))?;
        }
        let header = ["SUBNET", "ID", "LEASES", "POOL USE", "HITS", "RIDE-OUT", "TOP MISSES"];
        writeln!(out, "\n{}", table(header, self.subnets.iter().map(Subnet::row)))?;
        let notes = self.notes();
        if !notes.is_empty() {
            writeln!(out)?;
        }
        notes.iter().try_for_each(|note| writeln!(out, "- {}", Plain(note)))
    }

    fn summary(&self) -> Vec<(&'static str, String)> {
        let report = &self.report;
        let daemon = match (self.daemon_running, report.ready) {
            (false, _) => {
                "DOWN; the kernel grants what is left until the deadline. The rest is its last report"
            }
            (true, false) => "running, NOT READY",
            (true, true) => "running, ready",
        };
        let served: Vec<_> = self.served.iter().map(Ipv4Addr::to_string).collect();
        let mut lines = vec![
            ("Daemon", format!("{daemon} ({})", report.version)),
            ("Serving", served.join(", ")),
        ];
        lines.extend(report.interfaces.iter().map(|link| {
            let mode = link.mode.map_or("NOT ATTACHED".into(), |mode| format!("{mode} mode"));
            ("XDP", format!("{}: {mode}", link.interface))
        }));
        lines.push(("Kea", format!("{}: {}", report.state.label(), report.state.meaning())));
        lines.extend(report.peers.iter().map(|peer| {
            let role =
                peer.error.as_deref().unwrap_or(if peer.serving { "serving" } else { "idle" });
            (
                "",
                format!(
                    "{} {role}{}",
                    peer.api,
                    peer.ha_state.as_ref().map(|state| format!(" ({state})")).unwrap_or_default()
                ),
            )
        }));

        let last = report.sync.last_began_ms.map_or("none yet".into(), |began| {
            format!("{} ago", span(self.now_ms.saturating_sub(began) / 1000))
        });
        let deadline = self.sync_deadline_ms.checked_sub(self.now_ms);
        let deadline = deadline
            .map_or("deadline PASSED, so everything goes to Kea".into(), |left| {
                format!("deadline in {}", span(left / 1000))
            });
        lines.push(("Sync", format!("{last}; {deadline}")));
        lines.push((
            "Leases",
            format!(
                "{} of {} in the map; Kea has {}",
                self.leases, report.max_leases, report.sync.kea_leases
            ),
        ));
        let Requests { hits, misses, .. } = &self.requests;
        lines.push((
            "Requests",
            format!(
                "{hits} hits ({}), {} misses",
                self.requests.hit_share(),
                misses.values().sum::<u64>()
            ),
        ));
        if self.shadow {
            let counts = &report.forwarder;
            lines.push((
                "Shadow",
                format!(
                    "{} would have hit, and {} of them would have differed",
                    counts.shadow_agreed + counts.shadow_differed,
                    counts.shadow_differed
                ),
            ));
            lines.push((
                "",
                format!(
                    "given a hold, {} answers would have equalled Kea's, and {} not",
                    counts.witness_agreed, counts.witness_differed
                ),
            ));
        }
        lines
    }

    /// Whatever keeps the hit share low, in words.
    fn notes(&self) -> Vec<String> {
        let report = &self.report;
        let mut notes: Vec<_> =
            report.sync.error.iter().map(|error| format!("cannot sync: {error}")).collect();
        notes.extend(
            report
                .interfaces
                .iter()
                .filter_map(|link| Some(format!("{}: {}", link.interface, link.problem.as_ref()?))),
        );
        notes.extend(report.advice.iter().cloned());
        notes.extend(report.findings.iter().map(ToString::to_string));

        let mut by_cause = BTreeMap::<String, Vec<String>>::new();
        for Subnet { report, .. } in &self.subnets {
            let causes = [
                report.forwarded.as_ref().map(|why| format!("forwarded whole: {why}")),
                report
                    .witnessed_only
                    .as_ref()
                    .map(|why| format!("only witnessed requests hit: {why}")),
                report.no_holds.filter(|why| why.is_node_wide()).map(|why| why.meaning().into()),
            ];
            causes.into_iter().flatten().for_each(|cause| {
                by_cause.entry(cause).or_default().push(report.prefix.to_string())
            });
        }
        notes.extend(by_cause.into_iter().map(|(cause, subnets)| match subnets.len() {
            ..=3 => format!("{}: {cause}", subnets.join(", ")),
            count => format!("{count} subnets: {cause}"),
        }));
        let commonest = self.requests.commonest.iter().take(3);
        notes.extend(commonest.map(|(reason, count)| {
            let cure = describe::cure(*reason).unwrap_or("`trace --reason` shows the requests");
            format!("{count} missed as {}: {}. {cure}", reason.label(), reason.meaning())
        }));
        notes
    }
}

impl Subnet {
    fn row(&self) -> [String; 7] {
        let pools = self.report.pools;
        let top: Vec<_> = self
            .requests
            .commonest
            .iter()
            .take(2)
            .map(|(reason, count)| format!("{} {count}", reason.label()))
            .collect();
        [
            self.report.prefix.to_string(),
            self.report.id.to_string(),
            self.leases.to_string(),
            format!("{} of {}", percent(pools.taken, pools.size), pools.size),
            self.requests.hit_share(),
            self.ride_out_min_seconds
                .zip(self.ride_out_median_seconds)
                .map_or("-".into(), |(min, median)| {
                    format!("{}, median {}", span(min), span(median))
                }),
            top.join(", "),
        ]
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

impl Requests {
    fn hit_share(&self) -> String {
        percent(self.hits, self.hits + self.misses.values().sum::<u64>())
    }
}
