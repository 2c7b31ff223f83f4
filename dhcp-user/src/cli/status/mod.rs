//! `dhcp-fastpath status`. Of this node it reads only the pinned maps, so it works with the daemon
//! down.

mod findings;
mod fleet;
mod notes;
mod print;
mod survive;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::builder::BoolishValueParser;
use serde::Serialize;

use super::nodes::Nodes;
use super::{Pins, exit_code, print_json};
use crate::status::Status;
use crate::text;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  dhcp-fastpath status --all\n  dhcp-fastpath status --survive 1h\n\n\
    Exits with 3 if the daemon is down, Kea is not serving, or the kernel cannot answer; with --all, \
    if that is so on any node, or one is silent; with --survive, if a client would lose its address. \
    Each family that is served has a section of its own, and counts for the exit code."
)]
pub struct Args {
    #[command(flatten)]
    pins: Pins,
    /// Show every node, and what they disagree on
    #[arg(long, env = "DHCP_FASTPATH_ALL", value_parser = BoolishValueParser::new())]
    all: bool,
    /// Say whether every client would outlast an outage of Kea this long, on any node
    #[arg(long, env = "DHCP_FASTPATH_SURVIVE", value_name = "TIME", value_parser = humantime::parse_duration)]
    survive: Option<Duration>,
    /// Print JSON
    #[arg(long, env = "DHCP_FASTPATH_JSON", value_parser = BoolishValueParser::new())]
    json: bool,
    /// Show it again every two seconds
    #[arg(long, env = "DHCP_FASTPATH_WATCH", value_parser = BoolishValueParser::new())]
    watch: bool,
}

/// One of the things that `status` can show.
trait View: Serialize {
    fn print(&self, out: &mut impl Write) -> io::Result<()>;
    fn is_well(&self) -> bool;
}

pub fn run(args: &Args) -> Result<ExitCode> {
    loop {
        let status = Status::read(&args.pins.pin_path)?;
        let nodes = || Nodes::new(status.first_report());
        let is_well = match args.survive {
            Some(outage) => {
                args.show(&survive::forecast(&nodes()?, status, outage, &args.pins.pin_path)?)
            }
            None if args.all => args.show(&fleet::survey(&nodes()?, status)),
            None => args.show(&status),
        }?;
        if !args.watch {
            return Ok(exit_code(is_well));
        }
        std::thread::sleep(Duration::from_secs(2));
    }
}

impl Args {
    fn show(&self, view: &impl View) -> Result<bool> {
        let mut out = io::stdout();
        match (self.json, self.watch) {
            (true, true) => writeln!(out, "{}", text::json_line(view)?)?,
            (true, false) => print_json(view)?,
            (false, _) => {
                if self.watch && out.is_terminal() {
                    write!(out, "\x1b[H\x1b[2J")?;
                }
                view.print(&mut out)?;
            }
        }
        Ok(view.is_well())
    }
}
