//! Runs each config of a folder in a real Kea behind a node with its default flags, and tells
//! whether ordinary clients renew and boot from the kernel.

mod adapt;
mod ageing;
mod cast;
mod clients;
mod file;
mod report;
mod servers;
mod trial;

use std::{
    fs,
    num::NonZeroUsize,
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Mutex,
    thread,
};

use anyhow::{Context, Result, ensure};
use clap::Parser;

use cast::Cast;
use report::{Outcome, Totals};
use servers::Servers;

/// Tells how many of a folder's Kea configs renew and boot from the kernel
#[derive(Parser)]
struct Args {
    /// A folder of kea-dhcp4 configs, named *.conf or *.json
    dir: PathBuf,
    /// Only the configs whose names contain one of these
    filters: Vec<String>,
    /// How many labs run at once
    #[arg(long, value_name = "N", default_value = "6")]
    jobs: NonZeroUsize,
}

fn main() -> ExitCode {
    match survey(&Args::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn survey(args: &Args) -> Result<()> {
    let names = config_names(args)?;
    let width = names.iter().map(String::len).max();
    let width = width.with_context(|| format!("{} has no such config", args.dir.display()))?;
    let (queue, totals) = (Mutex::new(names.iter()), Mutex::new(Totals::default()));
    let next = || queue.lock().unwrap().next();
    let work = || {
        while let Some(name) = next() {
            // A lab's mounts and processes end with its thread, even if that panics.
            let path = args.dir.join(name);
            let lab = thread::Builder::new().name(name.clone()).spawn(move || try_config(&path));
            let outcome = lab.unwrap().join().unwrap_or(Outcome::Failed);
            println!("{name:<width$}  {outcome}");
            totals.lock().unwrap().add(&outcome);
        }
    };
    thread::scope(|scope| (0..args.jobs.get()).for_each(|_| drop(scope.spawn(work))));

    let totals = totals.into_inner().unwrap();
    println!("\n{totals}");
    ensure!(totals.differ.count == 0, "some of the kernel's answers differ from Kea's");
    ensure!(totals.failed == 0, "some configs could not be tried");
    Ok(())
}

fn config_names(Args { dir, filters, .. }: &Args) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(dir).with_context(|| format!("cannot list {}", dir.display()))? {
        names.push(entry?.file_name().to_string_lossy().into_owned());
    }
    names.retain(|name| name.ends_with(".conf") || name.ends_with(".json"));
    names.retain(|name| filters.is_empty() || filters.iter().any(|part| name.contains(part)));
    names.sort();
    Ok(names)
}

fn try_config(path: &Path) -> Outcome {
    let config = file::read(path).map_err(|error| format!("cannot read it: {error:#}"));
    let start = |config| Servers::start(&config).map_err(|why| format!("no Kea accepts it{why}"));
    let servers = match config.and_then(start) {
        Ok(servers) => servers,
        Err(why) => return Outcome::LeftOut(why),
    };
    let cast = Cast::choose(&servers);
    if cast.renewing.is_empty() && cast.booting.is_empty() {
        return Outcome::LeftOut("Kea alone serves none of the clients".into());
    }
    let findings = trial::run(&servers, &cast);
    Outcome::Played { version: servers.version, changes: servers.adapted.changes.clone(), findings }
}
