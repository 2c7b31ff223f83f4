//! The networks that real nodes have, on real drivers in QEMU. `cargo xtask drivers` runs them all.

mod answers;
mod clsact;
mod rig;
mod setups;
mod stream;

use std::{
    env,
    panic::{AssertUnwindSafe, catch_unwind},
    time::Instant,
};

use dhcp_lab::guest::Nic;

use crate::{
    rig::Rig,
    setups::{SETUPS, Setup},
};

/// The part that is quick enough for every run.
#[test]
fn balancing_bonds_and_jumbo_frames_on_linux_6_12() {
    let wanted =
        ["MTU 9000", "A balancing bond", "A VLAN on a bond, --interface the bond, stripping off"];
    let setups = wanted.map(|name| SETUPS.iter().find(|setup| setup.name == name).unwrap());
    serves_in(&setups, "6.12", Nic::Virtio, |setup| setup.virtio[1]);
}

#[test]
#[ignore = "slow: run `cargo xtask drivers`"]
fn virtio_on_linux_6_1() {
    serves_in_every_setup("6.1", Nic::Virtio, |setup| setup.virtio[0]);
}

#[test]
#[ignore = "slow: run `cargo xtask drivers`"]
fn virtio_on_linux_6_12() {
    serves_in_every_setup("6.12", Nic::Virtio, |setup| setup.virtio[1]);
}

#[test]
#[ignore = "slow: run `cargo xtask drivers`"]
fn igb_on_linux_6_1() {
    serves_in_every_setup("6.1", Nic::Igb, |setup| setup.igb[0]);
}

#[test]
#[ignore = "slow: run `cargo xtask drivers`"]
fn igb_on_linux_6_12() {
    serves_in_every_setup("6.12", Nic::Igb, |setup| setup.igb[1]);
}

fn serves_in_every_setup(version: &str, nic: Nic, mode: fn(&Setup) -> Option<&str>) {
    let wanted = env::var("DHCP_LAB_SETUP").unwrap_or_default();
    let setups = Vec::from_iter(SETUPS.iter().filter(|setup| setup.name.contains(&wanted)));
    assert!(!setups.is_empty(), "no set-up has `{wanted}` in its name");
    serves_in(&setups, version, nic, mode);
}

/// Prints a line for each set-up, and goes on after one that fails. `mode` is what `auto` must
/// choose, or `None` for a set-up that the NIC cannot have.
fn serves_in(setups: &[&Setup], version: &str, nic: Nic, mode: fn(&Setup) -> Option<&str>) {
    let rig = Rig::boot(version, nic);
    let mut failed = Vec::new();
    println!();
    for setup in setups {
        let Some(expected) = mode(setup) else {
            println!("{:64}not with this NIC", setup.name);
            continue;
        };
        let start = Instant::now();
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            (setup.run)(&rig);
            assert_eq!(rig.node.mode(), expected, "the mode that `auto` chose");
        }));
        let (chosen, seconds) = (rig.node.mode(), start.elapsed().as_secs());
        let verdict = if outcome.is_ok() { "ok" } else { "FAILED" };
        println!("{:64}{chosen:8}{verdict:7}{seconds:3} s", setup.name);
        if outcome.is_err() {
            rig.node.machine.try_run("kill -CONT $daemon");
            println!("{}", rig.node.machine.try_run("dhcp-fastpath status").1);
            failed.push(setup.name);
        }
        rig.reset();
    }
    assert!(failed.is_empty(), "these failed: {failed:#?}");
}
