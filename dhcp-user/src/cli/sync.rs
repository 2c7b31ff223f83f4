//! `dhcp-fastpath sync`.

use std::process::ExitCode;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use dhcp_datapath::clock::now_ms;
use dhcp_ebpf::maps::Order;
use dhcp_engine::SyncReport;

use super::orders::{self, Args, Outcome, Progress};
use crate::kubernetes::orders::FleetOrder;
use crate::report::Report;
use crate::text::count;

/// A sync that is running must end first, and a large config takes Kea minutes.
const PATIENCE: Duration = Duration::from_secs(900);
const POLL: Duration = Duration::from_millis(50);

pub fn run(args: &Args) -> Result<ExitCode> {
    let (mut served, report) = (args.pins.served()?, args.pins.report()?);
    if args.all {
        let (nodes, serial) = orders::give_to_all(&report, FleetOrder::Sync)?;
        return args.report(&orders::wait_for_all(&nodes, PATIENCE, |status| {
            match status.orders.fleet_sync {
                taken if taken < serial => Progress::NotTaken,
                _ => progress(&status.report.sync, status.orders.sync_ms),
            }
        }));
    }

    let (start, asked_ms) = (Instant::now(), now_ms());
    served.iter_mut().try_for_each(|(_, maps)| maps.orders.set(Order::Sync, asked_ms))?;
    let (done, message) = loop {
        let mut families = Vec::new();
        for (family, maps) in &served {
            ensure!(
                !maps.control()?.daemon_is_gone(now_ms()),
                "the daemon is down; start it, and it will sync"
            );
            families.push((*family, progress(&Report::read(maps)?.sync, asked_ms)));
        }
        match Progress::of_all(families) {
            Progress::Done(message) => break (true, message),
            Progress::Failed(message) => break (false, message),
            _ if start.elapsed() > PATIENCE => {
                break (false, "it has not finished; see `status`".into());
            }
            _ => sleep(POLL),
        }
    };
    args.report(&[Outcome { node: report.address, done, message }])
}

/// Only a sync that began after the order counts.
fn progress(sync: &SyncReport, asked_ms: u64) -> Progress {
    let ordered = sync.ordered.filter(|at| at.as_millis() >= asked_ms);
    match (ordered, &sync.error) {
        (None, _) => Progress::UnderWay,
        _ if sync.last_began >= ordered => Progress::Done(format!(
            "synced {} and config {:016x} in {} ms",
            count(sync.kea_leases as usize, "lease"),
            sync.kea_config_digest,
            sync.last_took_ms
        )),
        (_, Some(error)) if sync.last_failed >= ordered => {
            Progress::Failed(format!("CANNOT sync: {error}"))
        }
        _ => Progress::UnderWay,
    }
}
