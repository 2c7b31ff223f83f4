//! Virtual machines in QEMU, without hardware acceleration: PXE clients, and nodes on other kernels.

mod initramfs;
mod machine;
mod node;
mod pxe;
mod switch;

use std::{process::Command, time::Duration};

pub use self::{
    machine::{Machine, Nic},
    node::GuestNode,
    pxe::{Firmware, Guest},
    switch::{Ports, Switch},
};
use crate::{Host, Process, tools, wait_within};

/// Emulation is slow, and slower on a busy machine.
const BOOT_PATIENCE: Duration = Duration::from_secs(600);

/// A machine without devices, whose console is its standard output. `program` is from Debian's `suite`.
fn qemu(host: &Host, program: &str, suite: &str) -> Command {
    let mut qemu = host.tool(program);
    qemu.args(["-machine", "accel=tcg,graphics=off", "-m", "512", "-display", "none"]);
    qemu.args(["-nodefaults", "-no-user-config", "-no-reboot", "-serial", "stdio"]);
    for firmware in ["qemu", "seabios"] {
        qemu.arg("-L").arg(tools::file(&format!("{suite}/usr/share/{firmware}")));
    }
    qemu
}

/// Waits for something that a running guest should bring about.
#[track_caller]
pub fn wait_on(guest: &Process, what: &str, mut happened: impl FnMut() -> bool) {
    wait_within(BOOT_PATIENCE, what, || {
        assert!(guest.is_running(), "the guest ended before {what}");
        happened().then_some(())
    });
}
