//! `dhcp-fastpath bypass`.

use std::process::ExitCode;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use dhcp_datapath::NodeMaps;
use dhcp_datapath::clock::now_ms;
use dhcp_ebpf::maps::Control;
use dhcp_engine::Family;

use super::orders::{self, Outcome, Progress};
use crate::kubernetes::orders::FleetOrder;
use crate::report::Report;

const PATIENCE: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_millis(10);

#[derive(clap::Args)]
#[command(after_help = "Example:\n  dhcp-fastpath bypass on --all\n\n\
    It outlives a restart of the daemon. While it is on, no client outlasts an outage of Kea. \
    Exits with 3 if a node has not taken it.")]
pub struct Args {
    state: Switch,
    #[command(flatten)]
    order: orders::Args,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Switch {
    /// The kernel answers nothing, and everything goes to Kea
    On,
    /// The kernel answers again
    Off,
}

pub fn run(Args { state, order: args }: &Args) -> Result<ExitCode> {
    let (is_on, mut served) = (*state == Switch::On, args.pins.served()?);
    // Nothing must keep this node from getting out of the way.
    let report = args.pins.report().unwrap_or_default();
    if !args.all {
        let message = switch(&mut served, is_on, &report)?;
        return args.report(&[Outcome { node: report.address, done: true, message }]);
    }

    let (nodes, serial) = orders::give_to_all(&report, FleetOrder::Bypass(is_on))?;
    switch(&mut served, is_on, &report)?;
    args.report(&orders::wait_for_all(&nodes, PATIENCE, |status| {
        let is_settled = status.bypass == is_on && status.shadow == status.report.runs_in_shadow;
        match status.orders.fleet_bypass {
            taken if taken < serial => Progress::NotTaken,
            _ if is_settled => Progress::Done(in_words(is_on, &status.report).into()),
            _ => Progress::UnderWay,
        }
    }))
}

/// Returns once the kernel goes by it in every family.
fn switch(served: &mut [(Family, NodeMaps)], is_on: bool, report: &Report) -> Result<String> {
    served.iter_mut().try_for_each(|(_, maps)| maps.orders.set_bypass(is_on, now_ms()))?;
    let (start, mut is_gone) = (Instant::now(), false);
    for (_, maps) in served {
        is_gone |= settle(maps, is_on || report.runs_in_shadow, start)?;
    }
    Ok(match (is_on, is_gone) {
        (true, true) => "bypass is on, but the daemon is down, so NOBODY answers here; start it",
        _ => in_words(is_on, report),
    }
    .into())
}

/// `control` is the daemon's to write for as long as it beats. Returns whether it is gone.
fn settle(maps: &mut NodeMaps, is_silent: bool, start: Instant) -> Result<bool> {
    loop {
        let control = maps.control()?;
        let is_gone = control.daemon_is_gone(now_ms()) || start.elapsed() > PATIENCE;
        if (control.shadow == Control::SHADOW) != is_silent {
            if !is_gone {
                sleep(POLL);
                continue;
            }
            // What the last daemon knew of Kea is lost, so the next one starts in doubt.
            let shadow = if is_silent { Control::SHADOW } else { Control::IN_DOUBT };
            maps.set_control(&Control { shadow, ..control })?;
        }
        return Ok(is_gone);
    }
}

fn in_words(is_on: bool, report: &Report) -> &'static str {
    match (is_on, report.runs_in_shadow) {
        (true, _) => "bypass is on: the kernel answers nothing, and everything goes to Kea",
        (false, true) => "bypass is off, but with --shadow the kernel still answers nothing",
        (false, false) => "bypass is off: the kernel answers again",
    }
}
