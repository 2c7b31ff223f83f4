//! Running other programs.

use std::{
    env,
    ffi::OsStr,
    fmt::Display,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

pub fn progress(step: impl Display) {
    eprintln!("==> {step}");
}

pub fn run(command: &mut Command) -> Result<()> {
    let name = command.get_program().display().to_string();
    let status = command.status().with_context(|| format!("cannot start {name}"))?;
    ensure!(status.success(), "{name} failed ({status})");
    Ok(())
}

/// Runs a command quietly and returns its output. Its complaints are shown only if it fails.
pub fn read(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output =
        command.stdin(Stdio::null()).output().with_context(|| format!("cannot start {name}"))?;
    ensure!(
        output.status.success(),
        "{name} failed: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

pub fn on_path(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|dir| dir.join(program)).find(|path| path.is_file())
}

/// The words to put before a command so that it runs as root, with the project's variables kept.
pub fn root_prefix() -> Vec<String> {
    if fs::metadata("/proc/self").is_ok_and(|process| process.uid() == 0) {
        return vec!["env".into()];
    }
    let kept: Vec<String> = env::vars_os()
        .filter_map(|(name, _)| name.into_string().ok())
        .filter(|name| {
            ["DHCP_", "RUST_", "PROPTEST_", "KUBECONFIG"].iter().any(|ours| name.starts_with(ours))
        })
        .collect();
    let keep = (!kept.is_empty()).then(|| format!("--preserve-env={}", kept.join(",")));
    ["sudo".into()].into_iter().chain(keep).collect()
}

pub fn as_root(program: impl AsRef<OsStr>) -> Command {
    let prefix = root_prefix();
    let mut command = Command::new(&prefix[0]);
    command.args(&prefix[1..]).arg(program);
    command
}
