//! Whatever denies the daemon bpf() or the bpffs, its last line has the cure for that.
//!
//! The lab has no SELinux. A filter, or a folder's owner, brings about the same errors.

use std::os::unix::fs::{PermissionsExt, chown};
use std::{fs, process::Command, thread};

use aya_obj::generated::bpf_cmd::{self, BPF_MAP_CREATE, BPF_PROG_LOAD};
use dhcp_lab::*;
use nix::mount::{MsFlags, mount};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use crate::refusals::assert_refuses;

/// Those of deploy/.
const CAPABILITIES: &str = "+bpf,+perfmon,+net_admin,+net_raw,+net_bind_service";

fn daemon_with(node: &Node, capabilities: &str) -> Command {
    let (daemon, mut command) = (node.run_command(), node.host.tool("setpriv"));
    command.arg(format!("--bounding-set=-all,{capabilities}")).arg("--inh-caps=-all");
    command.arg(daemon.get_program()).args(daemon.get_args());
    command
}

/// Starts the daemon under a seccomp filter that fails these `commands` of bpf(), or all if none.
fn assert_refuses_filtered(commands: &[bpf_cmd], errno: i32, words: &[&str]) {
    let rule = |&command| {
        let is_it =
            SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, command as u64);
        SeccompRule::new(vec![is_it.unwrap()]).unwrap()
    };
    let rules = [(libc::SYS_bpf, commands.iter().map(rule).collect())].into();
    let (fail, machine) = (SeccompAction::Errno(errno as u32), std::env::consts::ARCH.try_into());
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, fail, machine.unwrap()).unwrap();
    let lab = Lab::new();
    let node = Node::new(&lab);
    // A filter stays with its thread, and with what that starts.
    thread::scope(|scope| {
        scope.spawn(|| {
            seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
            assert_refuses(&node, &mut daemon_with(&node, CAPABILITIES), words);
        });
    });
}

#[test]
fn a_seccomp_filter_is_named() {
    for errno in [libc::EPERM, libc::ENOSYS] {
        assert_refuses_filtered(&[], errno, &["cannot create the maps", "seccompProfile"]);
    }
}

#[test]
fn a_denial_like_selinuxs_is_named() {
    for command in [BPF_MAP_CREATE, BPF_PROG_LOAD] {
        assert_refuses_filtered(&[command], libc::EACCES, &["SELinux", "spc_t"]);
    }
}

#[test]
fn maps_that_are_too_big_call_for_fewer_leases() {
    assert_refuses_filtered(&[BPF_MAP_CREATE], libc::E2BIG, &["--max-leases"]);
}

#[test]
fn a_missing_capability_is_not_taken_for_a_security_module() {
    let lab = Lab::new();
    let node = Node::new(&lab);

    for missing in ["bpf", "perfmon"] {
        let mut daemon = daemon_with(&node, &format!("{CAPABILITIES},-{missing}"));
        assert_refuses(&node, &mut daemon, &["with CAP_BPF, CAP_NET_ADMIN and CAP_PERFMON"]);
    }
}

#[test]
fn a_bpffs_that_denies_root_is_named() {
    let lab = Lab::new();
    let node = Node::new(&lab);
    let bpffs = node.pin_path.parent().unwrap();
    let deny = |folder, mode, action| {
        fs::create_dir_all(folder).unwrap();
        chown(folder, Some(1), Some(1)).unwrap();
        fs::set_permissions(folder, fs::Permissions::from_mode(mode)).unwrap();
        let words = [action, "/dhcp-fastpath", "spc_t", "appArmorProfile"];
        assert_refuses(&node, &mut daemon_with(&node, CAPABILITIES), &words);
    };

    deny(bpffs, 0o700, "cannot read");
    deny(bpffs, 0o755, "cannot create");
    deny(&node.pin_path, 0o755, "cannot write to");

    let read_only = MsFlags::MS_BIND | MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY;
    mount(None::<&str>, bpffs, None::<&str>, read_only, None::<&str>).unwrap();
    assert_refuses(&node, &mut node.run_command(), &["Mount the bpffs for writing"]);
}
