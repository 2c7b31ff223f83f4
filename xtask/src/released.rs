//! The last released commit, which the benchmark and the upgrade test run beside today's code.

use std::{fs, process::Command};

use anyhow::{Context, Result};

use crate::{
    cargo::{cargo, target_dir},
    shell::{self, progress},
};

const COMMIT: &str = "479304a";

/// Leaves it as `target/released/dhcp-fastpath`, unless it is there.
pub fn build() -> Result<()> {
    let folder = target_dir().join("released");
    if fs::read_to_string(folder.join("commit")).is_ok_and(|built| built == COMMIT) {
        return Ok(());
    }
    progress(format_args!("Building the released commit {COMMIT}, once"));
    let (archive, source) = (folder.join("source.tar"), folder.join("source"));
    if source.exists() {
        fs::remove_dir_all(&source)?;
    }
    fs::create_dir_all(&source)?;
    let mut git = Command::new("git");
    git.current_dir(shell::workspace()).args(["archive", COMMIT, "--output"]).arg(&archive);
    shell::read(&mut git).context("a shallow clone needs `git fetch --unshallow`")?;
    shell::run(Command::new("tar").arg("-xf").arg(&archive).arg("-C").arg(&source))?;

    // In our target folder, cargo would take its crates for ours, which have the same names.
    let flags = "build --locked --release --package dhcp-fastpath --target-dir ../build";
    shell::run(cargo().current_dir(&source).args(flags.split(' ')))?;
    fs::copy(folder.join("build/release/dhcp-fastpath"), folder.join("dhcp-fastpath"))?;
    fs::remove_dir_all(source)?;
    fs::remove_dir_all(folder.join("build"))?;
    fs::remove_file(archive)?;
    Ok(fs::write(folder.join("commit"), COMMIT)?)
}
