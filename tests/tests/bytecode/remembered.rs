//! A remembered plan gives what the whole decision would, whatever has changed since.

use std::mem::offset_of;
use std::net::SocketAddrV4;

use dhcp_ebpf::maps::{Control, Key, Lease, Plan};
use dhcp_ebpf::reason::Reason;
use dhcp_engine::leases::LeaseMap;
use dhcp_lab::bytecode::Bytecode;
use dhcp_lab::{Client, Lab, Request, site};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::{ADDRESS, HOLD, client, hit, reference_site};

fn requests() -> [Request; 4] {
    let firmware = client().with(93, [0, 7]).with(82, b"\x01\x05port1");
    let source = SocketAddrV4::new(ADDRESS, 68);
    [
        client().renew(ADDRESS),
        firmware.discover(),
        firmware.reboot(ADDRESS),
        Request { port: 4011, source, ..firmware.renew(ADDRESS) },
    ]
}

/// The host remembers nothing.
#[track_caller]
fn assert_as_on_host(bytecode: &Bytecode, frame: &[u8], what: &str) -> Option<Result<(), Reason>> {
    let ((expected, reply), (run, outcome)) =
        (bytecode.on_host(frame), bytecode.run_counted(frame));
    assert_eq!(outcome, expected, "{what}");
    assert!(outcome != Some(Ok(())) || run.frame == reply, "{what}");
    outcome
}

#[test]
fn a_repeated_request_needs_no_config_map() {
    let lab = Lab::new();
    let bytecode = reference_site(&lab);
    let first = requests().map(|request| hit(&bytecode, &request));

    let generation = bytecode.maps.control().unwrap().generation;
    bytecode.batch_map("subnets").delete(Key { generation, id: 13 }.as_bytes());

    for (request, first) in requests().into_iter().zip(first) {
        hit(&bytecode, &Request { secs: 9, ..request.anew() }).assert_same_as(&first);
        let new = request.with(200, [1]).arriving();
        assert_eq!(bytecode.run_counted(&new).1, Some(Err(Reason::NotServed)));
    }
}

#[test]
fn no_byte_of_a_request_is_overlooked() {
    let lab = Lab::new();
    let mut bytecode = reference_site(&lab);
    bytecode.lease(&Client::new(2), [198, 18, 13, 11].into(), HOLD, HOLD);
    for request in requests() {
        let frame = request.arriving();
        for (at, flip) in (0..frame.len()).flat_map(|at| [1, 3, 128].map(|flip| (at, flip))) {
            let mut other = frame.clone();
            other[at] ^= flip;
            // Any but a RELEASE, which would end the lease.
            if bytecode.on_host(&other).0 != Some(Err(Reason::Release)) {
                bytecode.run(&frame);
                assert_as_on_host(&bytecode, &other, &format!("byte {at} of {request:?}"));
            }
        }
    }
}

fn edit_lease(bytecode: &mut Bytecode, edit: fn(&mut Lease)) {
    let mut lease = bytecode.leases.store.map.get(ADDRESS.octets()).unwrap();
    edit(&mut lease);
    bytecode.leases.store.map.put(&lease.sealed());
}

#[test]
fn whatever_changes_an_answer_changes_a_remembered_one() {
    type Change = (&'static str, fn(&mut Bytecode));
    let changes: [Change; 11] = [
        ("the config", |it| {
            let mut config = site::config(1200);
            config["subnet4"][0]["next-server"] = "10.0.0.1".into();
            it.configure(&config);
        }),
        ("drift", |it| {
            let mut site = site::compile(&site::config(1200));
            site.tables.edit_subnet(13, |subnet| subnet.drift.insert(3));
            it.publish(site.into(), |_| ());
        }),
        ("the client id", |it| edit_lease(it, |lease| lease.client_id[1] ^= 1)),
        ("the host name", |it| edit_lease(it, |lease| lease.names_digest ^= 1)),
        ("a second lease", |it| it.lease(&Client::new(1), [198, 18, 13, 11].into(), HOLD, HOLD)),
        ("the expiry", |it| edit_lease(it, |lease| lease.expires_ms = 0)),
        ("an eviction", |it| it.leases.store.map.remove(ADDRESS.octets())),
        ("the deadline", |it| it.control(|control| control.sync_deadline_ms = 0)),
        ("shadow mode", |it| it.control(|control| control.shadow = Control::SHADOW)),
        ("a failover", |it| it.control(|control| control.failover = 1)),
        ("--max-hold", |it| it.control(|control| control.max_hold = HOLD)),
    ];
    let lab = Lab::new();
    let frames = requests().map(|request| request.with(51, 7200_u32.to_be_bytes()).arriving());
    for (what, change) in changes {
        let mut bytecode = reference_site(&lab);
        let before = frames.each_ref().map(|frame| bytecode.run(frame).frame);

        change(&mut bytecode);

        frames.iter().for_each(|frame| _ = assert_as_on_host(&bytecode, frame, what));
        assert_ne!(frames.each_ref().map(|frame| bytecode.run(frame).frame), before, "{what}");
    }
}

#[test]
fn a_lease_torn_after_its_memo_gives_its_own_answer_or_none() {
    let lab = Lab::new();
    let mut bytecode = reference_site(&lab);
    let long = client().with(12, "x".repeat(61));
    for client in [client(), long] {
        bytecode.lease(&client, ADDRESS, HOLD, HOLD);
        let frame = client.renew(ADDRESS).arriving();
        let (whole, lease) =
            (bytecode.run(&frame).frame, bytecode.leases.store.map.get(ADDRESS.octets()).unwrap());

        for at in offset_of!(Lease, memo)..size_of::<Lease>() {
            let mut torn = lease.as_bytes().to_vec();
            torn[at] ^= 0x41;
            bytecode.leases.store.map.put(&Lease::read_from_bytes(&torn).unwrap());
            let (run, outcome) = bytecode.run_counted(&frame);
            assert!(
                outcome == Some(Err(Reason::Changing)) || run.frame == whole,
                "byte {at}: {outcome:?}"
            );
        }
    }
}

#[test]
fn a_place_that_another_plan_has_taken_is_not_used() {
    let lab = Lab::new();
    let bytecode = reference_site(&lab);
    let renewal = client().renew(ADDRESS);
    let first = hit(&bytecode, &renewal);
    let memo = bytecode.leases.store.map.get(ADDRESS.octets()).unwrap().memo;

    let other = Plan { stamp: 1 << 32, ..Plan::new_zeroed() };
    bytecode.batch_map("plans").update(u32::from(memo.plan).as_bytes(), other.as_bytes());

    hit(&bytecode, &renewal).assert_same_as(&first);
}

#[test]
fn more_kinds_of_answer_than_places_are_all_right() {
    let lab = Lab::new();
    let bytecode = reference_site(&lab);
    for time in (0..2).flat_map(|_| 1200_u32..2200) {
        let renewal = client().renew(ADDRESS).with(51, time.to_be_bytes());
        for _ in 0..2 {
            assert_eq!(hit(&bytecode, &renewal).lease_time(), time);
        }
    }
}
