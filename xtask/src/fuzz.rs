//! Coverage-guided fuzzing on stable Rust. Only the workspace's own crates are instrumented.

use std::{fs, process::Command};

use anyhow::{Context, Result};

use crate::{
    cargo::{cargo, target_dir},
    shell::{self, progress},
};

const TARGETS: [&str; 7] =
    ["packets", "packets6", "edits", "edits6", "classes", "options", "feeds"];

#[derive(clap::Args)]
pub struct Args {
    /// What to fuzz [default: all]
    #[arg(value_parser = TARGETS)]
    targets: Vec<String>,
    /// For each target
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
}

pub fn run(Args { targets, seconds }: &Args) -> Result<()> {
    progress("Building the fuzzer, which takes a C++ compiler");
    shell::run(
        cargo()
            .args(["build", "--workspace", "--features", "dhcp-lab/fuzz", "--bin", "fuzz"])
            // Its hooks run at every comparison.
            .args(["--config", "profile.dev.package.libfuzzer-sys.opt-level=2"])
            .env("RUSTC_WORKSPACE_WRAPPER", shell::workspace().join("xtask/instrument")),
    )?;
    let is_chosen = |target: &&str| targets.is_empty() || targets.iter().any(|it| it == target);
    TARGETS.into_iter().filter(is_chosen).try_for_each(|target| fuzz(target, *seconds))
}

fn fuzz(target: &str, seconds: u32) -> Result<()> {
    let (fuzzer, folder) = (target_dir().join("debug/fuzz"), target_dir().join("fuzz"));
    let corpus = folder.join(target);
    fs::create_dir_all(&corpus)?;
    progress(format_args!("Fuzzing {target} for {seconds} s"));
    // Only the bytecode needs root.
    let mut command =
        if target.starts_with("packets") { shell::as_root("env") } else { Command::new("env") };
    command.arg(format!("DHCP_LAB_FUZZ={target}")).arg(&fuzzer).arg(&corpus);
    command.args(["-max_len=2000", "-timeout=60", "-print_final_stats=1", "-print_funcs=0"]);
    command.arg(format!("-max_total_time={seconds}"));
    command.arg(format!("-artifact_prefix={}-", corpus.display()));
    shell::run(&mut command).with_context(|| {
        format!("to try an input again, run DHCP_LAB_FUZZ={target} {} FILE", fuzzer.display())
    })
}
