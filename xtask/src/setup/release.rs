//! Programs from their makers' own releases, on machines that lack micromamba.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use crate::shell;

/// `url` is the program itself, or a tarball that has it as `member`.
pub fn download(dir: &Path, name: &str, url: &str, member: Option<&str>) -> Result<PathBuf> {
    fs::create_dir_all(dir)?;
    let file = dir.join(format!("{name}.download"));
    shell::run(
        Command::new("curl")
            .args(["--fail", "--location", "--progress-bar", url, "--output"])
            .arg(&file),
    )?;
    let program = dir.join(member.unwrap_or(name));
    match member {
        Some(member) => {
            shell::run(Command::new("tar").arg("-xzf").arg(&file).arg(member).current_dir(dir))?
        }
        None => fs::rename(file, &program)?,
    }
    fs::set_permissions(&program, fs::Permissions::from_mode(0o755))?;
    Ok(program)
}
