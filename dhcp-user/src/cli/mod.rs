//! The command line.

mod advise;
mod bypass;
mod check;
mod describe;
mod detach;
mod explain;
mod families;
mod flush;
mod history;
mod leases;
mod nodes;
mod orders;
mod pins;
mod status;
mod sync;
mod trace;
mod variables;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::daemon;
use crate::text::{self, Plain};
use pins::Pins;

/// Answers DHCP renewals and PXE lookups in the kernel, in front of Kea
#[derive(Parser)]
#[command(name = "dhcp-fastpath", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Say what a Kea config would gain, and what to change in it; needs no root
    Advise(Box<advise::Args>),
    /// Attach the XDP program, fill its maps and forward the rest to Kea
    #[command(
        after_help = "Example:\n  dhcp-fastpath run --interface eth0 --server-ip 198.18.200.10 --kea 198.18.19.11 --kea 198.18.19.12"
    )]
    Run {
        #[command(flatten)]
        args: Box<daemon::Args>,
        #[command(flatten)]
        logging: daemon::Logging,
    },
    /// Show the attachment, Kea's peers, the last sync and each subnet
    Status(status::Args),
    /// List the leases that the kernel answers for
    Leases(leases::Args),
    /// Say whether a request would hit, why, and with what reply
    Explain(explain::Args),
    /// Show requests and replies as they happen, the kernel's included
    Trace(trace::Args),
    /// Show what the fleet has lately done for one client
    History(history::Args),
    /// Read Kea's config and leases now, and wait for that
    #[command(
        after_help = "Example:\n  dhcp-fastpath sync --all\n\nExits with 3 if a sync fails, or a node is silent."
    )]
    Sync(orders::Args),
    /// Send everything to Kea at once, or stop doing so
    Bypass(bypass::Args),
    /// Make the kernel forget leases until Kea has been asked again
    Flush(flush::Args),
    /// Take the program off every interface and drop its maps
    Detach(detach::Args),
    /// Do nothing until SIGTERM
    #[command(hide = true)]
    Idle,
    /// Check manifests, with no root, kernel or Kea
    Check(check::Args),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(dhcp-fastpath completions bash)")]
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    #[command(hide = true)]
    Man { folder: PathBuf },
}

pub fn main() -> ExitCode {
    crate::kubernetes::tidy_no_proxy();
    let (cli, mut warnings) = (Cli::try_parse(), variables::misspelt(&Cli::command()));
    // The daemon has a log for them. A wrong command line may be their doing.
    if !matches!(cli, Ok(Cli { command: Command::Run { .. } })) {
        warnings.drain(..).for_each(|warning| eprintln!("dhcp-fastpath: {warning}"));
    }
    match execute(cli.unwrap_or_else(|error| error.exit()).command, &warnings) {
        Ok(code) => code,
        // The reader of our output, such as `head`, has seen enough.
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            for line in format!("{error:#}").lines() {
                eprintln!("dhcp-fastpath: {}", Plain(line));
            }
            ExitCode::FAILURE
        }
    }
}

fn execute(command: Command, warnings: &[String]) -> Result<ExitCode> {
    match command {
        Command::Run { args, logging } => {
            daemon::run(*args, &logging, warnings)?;
        }
        Command::Status(args) => return status::run(&args),
        Command::Detach(args) => detach::run(&args)?,
        Command::Idle => detach::idle()?,
        Command::Advise(args) => return advise::run(&args),
        Command::Check(args) => return check::run(&args),
        Command::Leases(args) => return leases::run(&args),
        Command::Explain(args) => return explain::run(&args),
        Command::Trace(args) => trace::run(&args)?,
        Command::History(args) => return history::run(&args),
        Command::Sync(args) => return sync::run(&args),
        Command::Bypass(args) => return bypass::run(&args),
        Command::Flush(args) => flush::run(&args)?,
        Command::Completions { shell } => {
            // The generator panics on a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "dhcp-fastpath", &mut script);
            io::stdout().write_all(&script)?;
        }
        Command::Man { folder } => clap_mangen::generate_to(Cli::command(), folder)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn exit_code(is_well: bool) -> ExitCode {
    ExitCode::from(if is_well { 0 } else { 3 })
}

/// Prints a value as JSON. Unlike a serialiser's own error, a closed pipe stays an `io::Error`.
fn print_json(value: &impl serde::Serialize) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", text::json(value)?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_is_well_formed() {
        Cli::command().debug_assert();
    }
}
