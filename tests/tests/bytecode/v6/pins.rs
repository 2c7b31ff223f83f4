//! The programs' life: at tc, across restarts, and gone again.

use std::fs;

use aya::maps::MapInfo;
use dhcp_datapath::{Datapath, detach, v6};
use dhcp_lab::Lab;
use dhcp_lab::bytecode::{XDP_PASS, XDP_TX, test_run};
use dhcp_lab::bytecode6::{Bytecode6, arriving};

use super::{client, hit, reference_site};

const TC_ACT_UNSPEC: u32 = u32::MAX;
const TC_ACT_REDIRECT: u32 = 7;

#[test]
fn the_tc_program_gives_the_same_reply_also_after_a_restart() {
    let lab = Lab::new();
    let (mut bytecode, leased) = reference_site(&lab);
    let (request, other) = (arriving(&client().renew(&leased)), arriving(&leased));
    for _ in 0..2 {
        let at_xdp = bytecode.run(&request).0.frame;
        let program = &*bytecode.datapath.tc_program().unwrap();
        let [answered, passed] =
            lab.router.enter(|| [&request, &other].map(|frame| test_run(program, frame)));

        assert_eq!((answered.action, answered.frame), (TC_ACT_REDIRECT, at_xdp));
        assert_eq!((passed.action, &passed.frame), (TC_ACT_UNSPEC, &other));
        bytecode = bytecode.restart(10, |_| ());
    }
}

#[test]
fn a_restart_leaves_no_gap_whatever_the_new_size() {
    let lab = Lab::new();
    let (mut bytecode, _) = reference_site(&lab);
    let solicit = client().solicit();
    let leases = |it: &Bytecode6| MapInfo::from_pin(v6::folder(&it.folder).join("leases")).unwrap();
    let first = leases(&bytecode).id();

    for (max_leases, is_adopted) in [(1024, true), (50, false)] {
        let answers = |old: &_| assert_eq!(test_run(old, &arriving(&solicit)).action, XDP_TX);
        bytecode = bytecode.restart(max_leases, answers);

        hit(&bytecode, &solicit);
        let leases = leases(&bytecode);
        assert_eq!((leases.max_entries(), leases.id() == first), (max_leases, is_adopted));
    }
    assert_eq!(bytecode.maps.counters().unwrap()[&Ok(())], 8);
}

#[test]
fn removed_pins_are_restored() {
    let lab = Lab::new();
    let (mut bytecode, _) = reference_site(&lab);
    assert!(!bytecode.datapath.restore_pins().unwrap());
    fs::remove_dir_all(v6::folder(&bytecode.folder)).unwrap();
    fs::remove_file(bytecode.folder.join("ipv6_xdp")).unwrap();

    assert!(bytecode.datapath.restore_pins().unwrap());
    assert_eq!(v6::LeaseMaps::pinned(&bytecode.folder).unwrap().iter().count(), 2);
    hit(&bytecode.restart(1024, |_| ()), &client().solicit());
}

#[test]
fn a_start_without_ipv6_ends_its_answers_and_removes_its_maps() {
    let lab = Lab::new();
    let (Bytecode6 { program, datapath, folder, .. }, _) = reference_site(&lab);
    drop(datapath);
    let mut datapath = Datapath::open(&folder, 1, None).unwrap();
    datapath.load().unwrap();
    datapath.pin().unwrap();

    assert_eq!(test_run(&program, &arriving(&client().solicit())).action, XDP_PASS);
    assert!(!v6::folder(&folder).exists());
}

#[test]
fn detach_removes_both_families() {
    let lab = Lab::new();
    let (Bytecode6 { datapath, folder, .. }, _) = reference_site(&lab);
    drop(datapath);
    detach(&folder).unwrap();

    let left = fs::read_dir(folder).unwrap().map(|pin| pin.unwrap().file_name());
    // The kernel may put files of its own into a new bpffs.
    assert_eq!(left.filter(|name| !name.to_string_lossy().ends_with(".debug")).count(), 0);
}
