//! The folder on a bpffs in which everything is pinned.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::sys::statfs::{BPF_FS_MAGIC, statfs};
use nix::unistd::{AccessFlags, faccessat};

pub(super) fn unpin(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(refused("remove", path, error)),
        _ => Ok(()),
    }
}

pub(super) fn create_pin_folder(pin_path: &Path) -> Result<()> {
    require_bpffs(pin_path)?;
    fs::create_dir_all(pin_path).map_err(|error| refused("create", pin_path, error))?;
    // A folder that was there already would otherwise fail at the first pin.
    match faccessat(AT_FDCWD, pin_path, AccessFlags::W_OK, AtFlags::AT_EACCESS) {
        Err(errno @ (Errno::EACCES | Errno::EROFS)) => {
            Err(refused("write to", pin_path, errno.into()))
        }
        _ => Ok(()),
    }
}

pub(super) fn require_bpffs(pin_path: &Path) -> Result<()> {
    for folder in pin_path.ancestors() {
        match statfs(folder) {
            Ok(filesystem) if filesystem.filesystem_type() == BPF_FS_MAGIC => return Ok(()),
            Ok(_) => break,
            Err(errno @ Errno::EACCES) => return Err(refused("read", folder, errno.into())),
            Err(_) => {}
        }
    }
    bail!(
        "--pin-path {} is not on a bpffs. Mount one with `mount -t bpf bpf /sys/fs/bpf`, or give a path on one",
        pin_path.display()
    )
}

/// The folder is another process's.
#[derive(Debug, thiserror::Error)]
#[error("a daemon is running on {}; stop it first", .0.display())]
pub struct DaemonRuns(PathBuf);

pub(super) fn lock(pin_path: &Path) -> Result<File> {
    let folder = File::open(pin_path).map_err(|error| refused("open", pin_path, error))?;
    match folder.try_lock() {
        Ok(()) => Ok(folder),
        Err(TryLockError::WouldBlock) => Err(DaemonRuns(pin_path.into()).into()),
        Err(TryLockError::Error(error)) => Err(refused("lock", pin_path, error)),
    }
}

/// One line for what the bpffs refused.
fn refused(action: &str, path: &Path, error: std::io::Error) -> anyhow::Error {
    let cure = super::denied::cure_for_bpffs(&error);
    anyhow!("cannot {action} {}: {error}. {cure}", path.display())
}
