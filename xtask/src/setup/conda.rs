//! Packages from conda-forge, on machines that have micromamba.

use std::{fs, path::Path, process::Command};

use anyhow::Result;

use crate::shell;

pub fn available() -> bool {
    shell::on_path("micromamba").is_some()
}

pub fn unpack(prefix: &Path, packages: &[&str]) -> Result<()> {
    let _ = fs::remove_dir_all(prefix);
    let flags = [
        "create",
        "--yes",
        "--quiet",
        "--override-channels",
        "--channel",
        "conda-forge",
        "--prefix",
    ];
    shell::read(Command::new("micromamba").args(flags).arg(prefix).args(packages)).map(drop)
}
