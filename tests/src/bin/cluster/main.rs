//! deploy/ as a site runs it: the built image on three real kubelets, behind a router that speaks
//! BGP, and in front of a Kea pair.

mod bgp;
mod cgroups;
mod control_plane;
mod fence;
mod rig;
mod shell;
mod steps;
mod sysctls;
mod worker;

use std::{
    panic::{self, AssertUnwindSafe},
    path::PathBuf,
    process::ExitCode,
};

use clap::Parser;

use crate::{cgroups::Cgroup, rig::Rig, steps::Story};

#[derive(Parser)]
#[command(name = "cargo xtask cluster")]
struct Args {
    /// The product's OCI archive
    #[arg(long)]
    image: PathBuf,
    /// An OCI archive for the pods' sandboxes
    #[arg(long)]
    pause: PathBuf,
    /// Take renewing clients through a rolling update and four kinds of failure
    #[arg(long)]
    test: bool,
    /// Leave the cluster up at the end, and open a shell with kubectl
    #[arg(long)]
    keep: bool,
    /// The name of the cgroup that the fence has made for this run
    #[arg(long, hide = true)]
    fenced: Option<String>,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let Some(cgroup) = &args.fenced else { return fence::run_inside() };
    fence::arrive();

    let mut story = Story::new(Rig::start(&args.image, &args.pause, &Cgroup::named(cgroup)));
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
        story.install();
        if args.test {
            story.test();
        }
    }));
    // After a failure there is all the more to look at.
    if args.keep {
        shell::open(&story.rig);
    } else if !args.test {
        println!("\n`cargo xtask cluster --keep` leaves the cluster up to explore.");
    }
    outcome.unwrap_or_else(|failure| panic::resume_unwind(failure));
    ExitCode::SUCCESS
}
