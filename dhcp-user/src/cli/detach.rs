//! `detach`, and what a DaemonSet needs to run it on every node.

use std::io::{self, Write};
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use clap::builder::BoolishValueParser;
use dhcp_datapath::{DaemonRuns, detach};
use tokio::signal::unix::{SignalKind, signal};

use super::Pins;

const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
#[command(after_help = "Example:\n  systemctl stop dhcp-fastpath && dhcp-fastpath detach")]
pub struct Args {
    /// If a daemon is running, wait until it has stopped
    #[arg(long, env = "DHCP_FASTPATH_WAIT", value_parser = BoolishValueParser::new())]
    wait: bool,
    #[command(flatten)]
    pins: Pins,
}

pub fn run(Args { wait, pins: Pins { pin_path } }: &Args) -> Result<()> {
    let must_wait =
        |outcome: &Result<_>| *wait && outcome.as_ref().is_err_and(|it| it.is::<DaemonRuns>());
    let mut outcome = detach(pin_path);
    if must_wait(&outcome) {
        eprintln!("Waiting for the daemon on {} to stop.", pin_path.display());
    }
    while must_wait(&outcome) {
        sleep(POLL);
        outcome = detach(pin_path);
    }
    match outcome?.join(", ") {
        names if names.is_empty() => {
            writeln!(io::stdout(), "Nothing is attached under {}.", pin_path.display())?
        }
        names => writeln!(io::stdout(), "Detached from {names}.")?,
    }
    Ok(())
}

/// A DaemonSet restarts a container that ends, and the image has no `sleep`. A container's first
/// process gets only the signals that it catches.
pub fn idle() -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        signal(SignalKind::terminate())?.recv().await;
        Ok(())
    })
}
