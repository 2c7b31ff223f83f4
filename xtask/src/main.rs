//! The project's chores. Each command does the set-up that it needs.

mod cargo;
mod cluster;
mod dist;
mod fuzz;
mod image;
mod lint;
mod matrix;
mod released;
mod setup;
mod shell;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::{cargo::Profile, setup::Tools};

#[derive(Parser)]
#[command(
    bin_name = "cargo xtask",
    after_help = "The lab's tools are unpacked under target/lab, or $DHCP_LAB_TOOLS. None is installed."
)]
enum Chore {
    /// Build target/release/dhcp-fastpath
    Build,
    /// Build, then attach and serve, with the flags of `dhcp-fastpath run`
    Load(PassedOn),
    /// Show renewals answered by the kernel, in a lab of network namespaces; --keep ends in a shell
    Demo(PassedOn),
    /// Install deploy/ on three real kubelets, behind BGP; takes --test [STEP]... and --keep
    Cluster(PassedOn),
    /// Run the tests, or those whose names contain one of the arguments
    Test(PassedOn),
    /// Check the dependencies' licences, sources and duplicates, and the GitHub workflow
    Lint,
    /// Run the core scenarios on each version of Kea and of Linux
    Matrix,
    /// Serve on bonds, VLANs, a bridge and jumbo frames, with real drivers in QEMU; takes filters
    Drivers(PassedOn),
    /// Upgrade from the last released binary, and roll back to it
    Upgrade,
    /// Show that memory, descriptors and maps stay flat under churn, for --minutes N (20)
    Soak(PassedOn),
    /// Fuzz the parsers and the decision
    Fuzz(fuzz::Args),
    /// Measure speed and memory, beside Kea and a bare XDP reflector; takes --quick, --json and --released
    Bench(PassedOn),
    /// Compare our answers with Kea's for the clients in a folder of captures
    Replay(PassedOn),
    /// Tell how many of a folder's Kea configs renew and boot from the kernel
    Survey(PassedOn),
    /// Build an OCI image under target/image
    Image(Package),
    /// Build a tarball with a static binary under target/dist
    Dist(Package),
    /// Only fetch the toolchain and the lab's tools, or the named groups of them
    Setup { groups: Vec<Tools> },
}

/// Another program reads these, and has its own --help.
#[derive(clap::Args)]
#[command(disable_help_flag = true)]
struct PassedOn {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<String>,
}

#[derive(clap::Args)]
struct Package {
    /// Then run it in the lab
    #[arg(long)]
    test: bool,
}

fn main() -> ExitCode {
    let chore = Chore::parse();
    match setup::prepare(chore.tools()).and_then(|()| chore.run()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

impl Chore {
    fn tools(&self) -> &[Tools] {
        use Tools::*;
        match self {
            Self::Demo(_) => &[Core, Kea6],
            Self::Soak(_) | Self::Fuzz(_) | Self::Replay(_) => &[Core],
            Self::Cluster(_) => &[Core, Peers, Kubernetes, Helm, Cluster],
            Self::Test(_) => &Tools::LAB,
            Self::Survey(_) => &[Core, Peers, NewerKea, Postgres],
            Self::Upgrade => &[Core],
            Self::Lint => &[Linters],
            Self::Matrix => &[Core, Peers, NewerKea, Kea6, Postgres, Qemu],
            Self::Drivers(_) => &[Core, Peers, Qemu, Igb],
            Self::Bench(_) => &[Core, Peers, NewerKea, Kea6],
            Self::Image(Package { test: true }) => &[Core, Peers, Kubernetes],
            Self::Dist(Package { test: true }) => &[Core, Peers],
            Self::Build | Self::Load(_) | Self::Image(_) | Self::Dist(_) => &[],
            Self::Setup { groups } if groups.is_empty() => &Tools::LAB,
            Self::Setup { groups } => groups,
        }
    }

    fn run(&self) -> Result<()> {
        match self {
            Self::Build => cargo::build_product().map(drop),
            Self::Load(PassedOn { args }) => {
                shell::run(shell::as_root(cargo::build_product()?).arg("run").args(args))
            }
            Self::Demo(PassedOn { args }) => cargo::run_lab_program("demo", Profile::Debug, args),
            Self::Cluster(PassedOn { args }) => cluster::run(args),
            Self::Test(PassedOn { args }) => shell::run(cargo::tests(&[])?.args(args)),
            Self::Lint => lint::run(),
            Self::Matrix => matrix::run(),
            Self::Drivers(PassedOn { args }) => shell::run(
                cargo::tests(&["--test", "drivers"])?
                    .args(["--include-ignored", "--nocapture", "--test-threads", "1"])
                    .args(args),
            ),
            Self::Upgrade => {
                released::build()?;
                shell::run(
                    cargo::tests(&["--test", "scenarios"])?.args(["--ignored", "upgrades::"]),
                )
            }
            Self::Soak(PassedOn { args }) => cargo::run_lab_program("soak", Profile::Debug, args),
            Self::Fuzz(args) => fuzz::run(args),
            Self::Bench(PassedOn { args }) => {
                if args.iter().any(|arg| arg == "--released") {
                    released::build()?;
                }
                cargo::run_lab_program("bench", Profile::Release, args)
            }
            Self::Replay(PassedOn { args }) => {
                cargo::run_lab_program("replay", Profile::Debug, args)
            }
            Self::Survey(PassedOn { args }) => {
                cargo::run_lab_program("survey", Profile::Debug, args)
            }
            Self::Image(Package { test: false }) => image::build().map(drop),
            Self::Image(_) => {
                cargo::test_package("kubernetes", "the_image_does_the_job", image::build()?)
            }
            Self::Dist(Package { test: false }) => dist::build().map(drop),
            Self::Dist(_) => {
                cargo::test_package("scenarios", "the_tarball_does_the_job", dist::build()?)
            }
            Self::Setup { .. } => Ok(()),
        }
    }
}
