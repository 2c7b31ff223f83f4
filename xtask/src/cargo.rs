//! Builds run as the user. Only what they produce runs as root.

use std::{env, path::PathBuf, process::Command};

use anyhow::Result;

use crate::shell::{self, progress};

/// Most lab tests only wait for leases to age, so more run at once than there are cores.
const TEST_THREADS: &str = "12";

#[derive(Clone, Copy)]
pub enum Profile {
    Debug,
    Release,
}

pub fn cargo() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    command.current_dir(shell::workspace());
    // `cargo run` set these for xtask. ring's build script would take them for a change, and rebuild.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(&name);
        }
    }
    command
}

pub fn target_dir() -> PathBuf {
    shell::workspace().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

pub fn build_product() -> Result<PathBuf> {
    progress("Building target/release/dhcp-fastpath");
    shell::run(cargo().args(["build", "--release", "--package", "dhcp-fastpath"]))?;
    Ok(target_dir().join("release/dhcp-fastpath"))
}

/// Builds the product and the lab, and runs one of the lab's programs.
pub fn run_lab_program(name: &str, profile: Profile, args: &[String]) -> Result<()> {
    let (profile, folder) = match profile {
        Profile::Debug => ("dev", "debug"),
        Profile::Release => ("release", "release"),
    };
    progress(format_args!("Building dhcp-fastpath and the {name}"));
    shell::run(cargo().args([
        "build",
        "--workspace",
        "--profile",
        profile,
        "--bin",
        "dhcp-fastpath",
        "--bin",
        name,
    ]))?;
    progress(format_args!("Running the {name} as root, in network namespaces of its own"));
    shell::run(shell::as_root(target_dir().join(folder).join(name)).args(args))
}

/// Builds the tests that `targets` select. The command runs them, and takes the harness's arguments.
pub fn tests(targets: &[&str]) -> Result<Command> {
    // `cargo test` alone would not build the binary that the lab runs.
    progress("Building dhcp-fastpath and the tests");
    let built = if targets.is_empty() { &["--all-targets"] } else { targets };
    shell::run(cargo().args(["build", "--workspace", "--bin", "dhcp-fastpath"]).args(built))?;
    progress("Running the tests as root, in network namespaces of their own");
    let runner = format!("target.'cfg(all())'.runner = {:?}", shell::root_prefix());
    let mut command = cargo();
    command.args(["test", "--workspace", "--no-fail-fast", "--config", &runner]);
    command.args(targets).arg("--");
    let threads = env::var_os("RUST_TEST_THREADS").unwrap_or(TEST_THREADS.into());
    command.env("RUST_TEST_THREADS", threads);
    Ok(command)
}

/// Runs one of the tests that need a release `package`, and so are left out of `cargo xtask test`.
pub fn test_package(suite: &str, test: &str, package: PathBuf) -> Result<()> {
    let mut prefix = shell::root_prefix();
    prefix.extend(["env".into(), format!("DHCP_LAB_PACKAGE={}", package.display())]);
    let runner = format!("target.'cfg(all())'.runner = {prefix:?}");
    let args =
        ["test", "--workspace", "--test", suite, "--config", &runner, "--", "--ignored", test];
    shell::run(cargo().args(args))
}
