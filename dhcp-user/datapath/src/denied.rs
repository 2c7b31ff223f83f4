//! Tells apart the things that can refuse us bpf() or the bpffs, and names the cure for each.
//!
//! They share two errnos. EPERM is a missing capability or a seccomp filter. EACCES is SELinux,
//! AppArmor, a folder's mode, or the verifier.

use std::{fs, io};

use aya::maps::{MapData, MapError};
use aya::programs::{ProgramError, ProgramType};
use aya::sys::is_program_supported;
use libc::{E2BIG, EACCES, ENOENT, ENOMEM, ENOSYS, EPERM, EROFS};

const CAP_NET_ADMIN: u64 = 1 << 12;
const CAP_SYS_ADMIN: u64 = 1 << 21;
const CAP_PERFMON: u64 = 1 << 38;
const CAP_BPF: u64 = 1 << 39;

const CAPABILITIES: &str = "Run as root, or with CAP_BPF, CAP_NET_ADMIN and CAP_PERFMON";
const SECCOMP: &str = "A seccomp filter denies bpf(), as CRI-O's default profile does. In a pod, set \
    seccompProfile to Unconfined; under systemd, add bpf to SystemCallFilter";
const SELINUX: &str = "SELinux or another security module denies bpf(). In a pod, set \
    seLinuxOptions.type to spc_t; `ausearch -m avc` shows the denial";
const USER_NAMESPACE: &str = "It has the capabilities, so it is in a user namespace, or a security \
    module denies bpf(). Run it outside of a rootless container, or exempt it from that module";
const MEMORY: &str = "Lower --max-leases, or raise the memory limit";
const VERIFIER: &str = "This kernel's verifier rejects it. It needs Linux 6.1 or later; there, \
    report this with `uname -r` and the output of --log-level debug";
const UNKNOWN: &str = "It needs Linux 6.1 or later; --log-level debug shows the kernel's reasons";

/// What this process may do.
#[derive(Clone, Copy)]
struct Powers {
    has_capabilities: bool,
    is_filtered: bool,
}

/// aya learns the kernel's features by loading small programs. Where that is denied it takes the
/// kernel for an old one, and fails later with no errno. This gives the denial instead.
pub(super) fn unmask(error: anyhow::Error) -> anyhow::Error {
    if errno(&error).is_some() {
        return error;
    }
    is_program_supported(ProgramType::Xdp).err().map_or(error, Into::into)
}

/// The cure for an error from making the maps or loading a program.
pub(super) fn cure_for_bpf(error: &anyhow::Error) -> &'static str {
    cure(error, Powers { has_capabilities: has_capabilities(), is_filtered: is_filtered() })
}

/// The cure for an error from a file or folder on the bpffs.
pub(super) fn cure_for_bpffs(error: &io::Error) -> &'static str {
    match error.raw_os_error() {
        Some(EROFS) => "Mount the bpffs for writing",
        Some(EACCES | EPERM) if is_root() => {
            "If root owns the folder, SELinux or AppArmor denies it. In a pod, set \
             seLinuxOptions.type to spc_t, and appArmorProfile to Unconfined"
        }
        Some(EACCES | EPERM) => "Run as root",
        _ => "Check --pin-path",
    }
}

fn cure(error: &anyhow::Error, powers: Powers) -> &'static str {
    let verifier_log = error.chain().find_map(|cause| match cause.downcast_ref() {
        Some(ProgramError::LoadError { verifier_log, .. }) => Some(verifier_log.to_string()),
        _ => None,
    });
    // A security module is asked first, so after its refusal the log is empty.
    let has_verified = verifier_log.as_ref().is_some_and(|log| !log.is_empty());
    match errno(error) {
        Some(ENOMEM) => MEMORY,
        Some(E2BIG) if verifier_log.is_none() => MEMORY,
        // Without CAP_PERFMON the verifier is stricter. And most filters go by the capabilities.
        _ if !powers.has_capabilities => CAPABILITIES,
        _ if has_verified => VERIFIER,
        Some(E2BIG) => VERIFIER,
        Some(EPERM | EACCES | ENOSYS) if powers.is_filtered => SECCOMP,
        Some(EPERM) => USER_NAMESPACE,
        Some(EACCES) => SELINUX,
        _ => UNKNOWN,
    }
}

fn errno(error: &anyhow::Error) -> Option<i32> {
    error.root_cause().downcast_ref().and_then(io::Error::raw_os_error)
}

/// Every container has a filter, so this tries it: the kernel tells anyone that a path is not there.
fn is_filtered() -> bool {
    matches!(
        MapData::from_pin(""),
        Err(MapError::SyscallError(error)) if error.io_error.raw_os_error() != Some(ENOENT)
    )
}

fn has_capabilities() -> bool {
    let effective = status("CapEff:").and_then(|hex| u64::from_str_radix(&hex, 16).ok());
    let has_any = |of: u64| effective.is_some_and(|effective| effective & of != 0);
    [CAP_BPF, CAP_PERFMON, CAP_NET_ADMIN].into_iter().all(|it| has_any(it | CAP_SYS_ADMIN))
}

fn is_root() -> bool {
    status("Uid:").is_some_and(|uid| uid == "0")
}

/// The first word of a field of this process's status.
fn status(field: &str) -> Option<String> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let words = status.lines().find_map(|line| line.strip_prefix(field))?;
    words.split_whitespace().next().map(String::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rejection_by_the_verifier_is_not_taken_for_a_denial_or_for_large_maps() {
        for errno in [EACCES, EPERM, E2BIG, libc::EINVAL] {
            let error = ProgramError::LoadError {
                io_error: io::Error::from_raw_os_error(errno),
                verifier_log: aya_obj::VerifierLog::new("processed 1000001 insns".into()),
            };
            let powers = Powers { has_capabilities: true, is_filtered: false };

            assert_eq!(cure(&error.into(), powers), VERIFIER, "errno {errno}");
        }
    }
}
