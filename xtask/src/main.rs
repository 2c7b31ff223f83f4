//! The project's chores. Each command does the set-up that it needs.

mod cargo;
mod dist;
mod fuzz;
mod image;
mod matrix;
mod setup;
mod shell;

use std::{env, process::ExitCode};

use anyhow::{Result, bail};

use crate::{cargo::Profile, setup::Tools};

const USAGE: &str = "\
Usage: cargo xtask COMMAND

  build                     Build target/release/dhcp-fastpath
  load FLAG...              Build, then attach and serve: `dhcp-fastpath run FLAG...`
  demo [--keep]             Show renewals answered by the kernel, in a lab of network namespaces
  test [FILTER]...          Run the tests, or those whose names contain a FILTER
  matrix                    Run the core scenarios on each version of Kea and of Linux
  soak [--minutes N]        Show that memory, descriptors and maps stay flat under churn (20)
  fuzz [TARGET]...          Fuzz packets, edits, classes and options, for --seconds N each (60)
  bench [--quick] [--json]  Measure speed and memory, beside Kea and a bare XDP reflector
  replay DIR                Compare our answers with Kea's for the clients in a folder of captures
  image [--test]            Build an OCI image under target/image; --test runs it in the lab
  dist [--test]             Build a tarball with a static binary under target/dist; --test likewise
  setup [TOOLS]...          Only fetch the toolchain and the lab's tools, or the named groups of them

The lab's tools are unpacked under target/lab, or $DHCP_LAB_TOOLS. None is installed.";

fn main() -> ExitCode {
    let args: Vec<String> = env::args().skip(1).collect();
    match run(&args) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(args: &[String]) -> Result<()> {
    let Some((command, args)) = args.split_first() else { bail!("no command\n\n{USAGE}") };
    match command.as_str() {
        "build" => {
            setup::prepare(&[])?;
            cargo::build_product().map(drop)
        }
        "load" => {
            setup::prepare(&[])?;
            shell::run(shell::as_root(cargo::build_product()?).arg("run").args(args))
        }
        "demo" => {
            setup::prepare(&[Tools::Core])?;
            cargo::run_lab_program("demo", Profile::Debug, args)
        }
        "test" => {
            setup::prepare(&Tools::ALL)?;
            shell::run(cargo::tests(&[])?.args(args))
        }
        "matrix" if args.is_empty() => {
            setup::prepare(&[
                Tools::Core,
                Tools::Peers,
                Tools::NewerKea,
                Tools::Postgres,
                Tools::Qemu,
            ])?;
            matrix::run()
        }
        "matrix" => bail!("`matrix` takes no arguments"),
        "soak" => {
            setup::prepare(&[Tools::Core])?;
            cargo::run_lab_program("soak", Profile::Debug, args)
        }
        "fuzz" => {
            setup::prepare(&[Tools::Core])?;
            fuzz::run(args)
        }
        "bench" => {
            setup::prepare(&[Tools::Core, Tools::Peers, Tools::NewerKea])?;
            cargo::run_lab_program("bench", Profile::Release, args)
        }
        "replay" => {
            setup::prepare(&[Tools::Core])?;
            cargo::run_lab_program("replay", Profile::Debug, args)
        }
        "image" if args.is_empty() => {
            setup::prepare(&[])?;
            image::build().map(drop)
        }
        "image" if args == ["--test"] => {
            setup::prepare(&[Tools::Core, Tools::Peers, Tools::Kubernetes])?;
            cargo::test_package("kubernetes", "the_image_does_the_job", image::build()?)
        }
        "dist" if args.is_empty() => {
            setup::prepare(&[])?;
            dist::build().map(drop)
        }
        "dist" if args == ["--test"] => {
            setup::prepare(&[Tools::Core, Tools::Peers])?;
            cargo::test_package("scenarios", "the_tarball_does_the_job", dist::build()?)
        }
        "image" | "dist" => bail!("`{command}` takes only --test"),
        "setup" if args.is_empty() => setup::prepare(&Tools::ALL),
        "setup" => {
            setup::prepare(&args.iter().map(|name| name.parse()).collect::<Result<Vec<_>>>()?)
        }
        "help" | "--help" | "-h" => {
            println!("{USAGE}");
            Ok(())
        }
        _ => bail!("no command `{command}`\n\n{USAGE}"),
    }
}
