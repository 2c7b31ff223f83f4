//! deploy/ as a site runs it: the built image on three real kubelets, behind a router that speaks
//! BGP, and in front of a Kea pair.

mod bgp;
mod cgroups;
mod control_plane;
mod fence;
mod operator;
mod removal;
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

use crate::{
    cgroups::Cgroup,
    rig::Rig,
    steps::{Step, Story},
};

#[derive(Parser)]
#[command(
    bin_name = "cargo xtask cluster",
    override_usage = "cargo xtask cluster [--test [STEP]...] [--keep]"
)]
struct Args {
    /// The product's OCI archive
    #[arg(long, hide = true)]
    image: PathBuf,
    /// An OCI archive for the pods' sandboxes
    #[arg(long, hide = true)]
    pause: PathBuf,
    /// Take renewing clients through these steps, or through all
    #[arg(long, value_name = "STEP", num_args = 0..)]
    test: Option<Vec<Step>>,
    /// Leave the cluster up at the end, and open a shell with kubectl and Helm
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
        if let Some(steps) = &args.test {
            story.test(steps);
        }
    }));
    // After a failure there is all the more to look at.
    if args.keep {
        shell::open(&story.rig);
    } else if args.test.is_none() {
        println!("\n`cargo xtask cluster --keep` leaves the cluster up to explore.");
    }
    outcome.unwrap_or_else(|failure| panic::resume_unwind(failure));
    ExitCode::SUCCESS
}
