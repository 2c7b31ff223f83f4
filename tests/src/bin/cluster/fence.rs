//! Keeps the cluster off the machine. The program runs again as the first process of new PID, mount
//! and network namespaces, so when that ends the kernel ends all the rest. This process stays
//! outside, to clean up and to check that nothing got out. `boot.sh` has each node's own fences.

use std::{
    env,
    process::{Command, ExitCode},
};

use nix::sys::signal::{SigSet, Signal};
use tempfile::TempDir;

use crate::{cgroups::Cgroup, sysctls::Sysctls};

/// The first thing to do on the inside.
pub fn arrive() {
    assert_eq!(std::process::id(), 1, "--fenced is for the first process inside the fence");
    // Every program would inherit the signals that are blocked outside.
    SigSet::empty().thread_set_mask().unwrap();
}

pub fn run_inside() -> ExitCode {
    let signals =
        SigSet::from_iter([Signal::SIGCHLD, Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM]);
    signals.thread_block().unwrap();

    let before = Sysctls::read();
    let dir = TempDir::with_prefix("dhcp-cluster-").expect("cannot make a temporary folder");
    let name = dir.path().file_name().unwrap().to_str().unwrap();
    let cgroup = Cgroup::named(name);
    let made = cgroup.make();

    // setpriv ends unshare if this process is killed, and unshare ends its child.
    let mut inside = Command::new(dhcp_lab::tools::tool("setpriv"))
        .args(["--pdeathsig=KILL", "unshare", "--pid", "--net", "--mount-proc", "--kill-child"])
        .arg(env::current_exe().unwrap())
        .args(env::args_os().skip(1))
        .args(["--fenced", name])
        .env("TMPDIR", dir.path())
        .spawn()
        .expect("cannot start setpriv");
    let status = loop {
        if signals.wait().unwrap() != Signal::SIGCHLD {
            inside.kill().unwrap();
        }
        if let Some(status) = inside.try_wait().unwrap() {
            break status;
        }
    };
    drop(made);

    let mut faults = before.changes(&Sysctls::read());
    faults.extend(cgroup.existing().map(|dir| format!("{} is left behind", dir.display())));
    if !faults.is_empty() {
        eprintln!("\nThe machine is not as it was:\n  {}", faults.join("\n  "));
        return ExitCode::FAILURE;
    }
    println!(
        "\nThe machine's {} sysctls are as they were, and the cluster's cgroups are gone.",
        before.count()
    );
    if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
