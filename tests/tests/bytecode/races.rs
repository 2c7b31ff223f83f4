//! No reply mixes two leases or two configs, however fast they are rewritten.

use std::mem::offset_of;
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use dhcp_ebpf::maps::{Key, Lease};
use dhcp_ebpf::reason::Reason;
use dhcp_engine::leases::LeaseMap;
use dhcp_lab::bytecode::{Bytecode, XDP_TX, take_core, test_run};
use dhcp_lab::{Client, Lab, PATIENCE, site};
use nix::sys::prctl::set_timerslack;
use serde_json::{Value, json};
use zerocopy::{FromBytes, IntoBytes};

use crate::{ADDRESS, HOLD, client, hit, reference_site};

/// A race needs both of its cores at the same moment.
static CORES: Mutex<()> = Mutex::new(());

/// Calls `rewrite` on one core, while the other checks that each reply to `frame` is one of `whole`.
/// Every other time the frame is padded, so far that its plan is not remembered.
/// It goes on until the program has met a rewrite `collisions` times, so it cannot pass by luck.
fn race(
    bytecode: &mut Bytecode,
    frame: &[u8],
    whole: &[Vec<u8>],
    collisions: u64,
    mut rewrite: impl FnMut(&mut Bytecode) + Send,
) {
    let _cores = CORES.lock();
    let (program, start) = (bytecode.program_again(), Instant::now());
    let met = |bytecode: &Bytecode| bytecode.maps.counters().unwrap()[&Err(Reason::Changing)];

    let done = AtomicBool::new(false);
    let read = || {
        take_core(1);
        let frames = [frame.to_vec(), [frame, &[0; 300]].concat()];
        let runs = frames.iter().cycle().map(|frame| test_run(&program, frame));
        let runs = runs.take_while(|_| !done.load(Relaxed));
        let mut hits = 0;
        for run in runs.filter(|run| run.action == XDP_TX) {
            assert!(whole.contains(&run.frame), "a mixed reply after {hits} whole ones");
            hits += 1;
        }
        assert!(hits > 100, "too few hits to show anything");
    };
    // A read tears most often when an interrupt falls in it, so this keeps the reader's timer busy.
    let interrupt = || {
        take_core(1);
        set_timerslack(1).unwrap();
        while !done.load(Relaxed) {
            thread::sleep(Duration::from_micros(30));
        }
    };
    thread::scope(|scope| {
        let (reader, done) = (scope.spawn(read), &done);
        scope.spawn(interrupt);
        let writer = scope.spawn(move || {
            take_core(0);
            while met(bytecode) < collisions && !reader.is_finished() && start.elapsed() < PATIENCE
            {
                (0..100).for_each(|_| rewrite(bytecode));
            }
            met(bytecode)
        });
        let met = writer.join();
        done.store(true, Relaxed);
        assert!(met.unwrap() >= collisions, "the race ended before it had shown enough");
    });
}

#[test]
fn no_reply_mixes_two_leases() {
    let lab = Lab::new();
    let mut bytecode = reference_site(&lab);
    let client = client().with(12, "x".repeat(61));
    bytecode.lease(&client, ADDRESS, HOLD, HOLD);
    let frame = client.renew(ADDRESS).arriving();
    // The versions differ only in the host name that they answer with, so only the seal tells a mix.
    let (versions, whole): (Vec<_>, Vec<_>) = (b'a'..=b'c')
        .map(|letter| {
            let mut lease = bytecode.leases.store.map.get(ADDRESS.octets()).unwrap();
            lease.names[2..63].fill(letter);
            lease.seal = lease.digest();
            bytecode.leases.store.map.put(&lease);
            (lease, bytecode.run(&frame).frame)
        })
        .unzip();
    assert_ne!(whole[0], whole[1]);

    // Each write frees an element, which the next one reuses at once.
    let (leases, values) = (bytecode.batch_map("leases"), versions.repeat(300));
    let keys = ADDRESS.octets().repeat(values.len());
    race(&mut bytecode, &frame, &whole, 100, |_| leases.update(&keys, values.as_bytes()));
}

/// Config number `n` shows in the lease time and in the subnet's options. The program finds those
/// options, and then skips through the classes' many options before it copies them.
fn slow_config(n: u32) -> Value {
    let unasked: Vec<_> =
        (176..208).chain(224..255).map(|code| json!({"code": code, "data": "00"})).collect();
    let class = |name: u8| json!({"name": name.to_string(), "test": "member('ALL')", "option-data": unasked});
    let mut config = site::config(1000 * n);
    config["client-classes"] = (0..12).map(class).collect();
    config["subnet4"].as_array_mut().unwrap().truncate(1);
    config["subnet4"][0]["option-data"][2]["data"] = n.to_string().into();
    config
}

#[test]
fn no_reply_mixes_two_configs() {
    let lab = Lab::new();
    let mut bytecode = reference_site(&lab);
    let renewal = client().renew(ADDRESS);
    let (frame, configs) = (renewal.arriving(), [1, 2, 3].map(slow_config));
    let whole = configs.each_ref().map(|config| {
        bytecode.configure(config);
        hit(&bytecode, &renewal);
        bytecode.run(&frame).frame
    });
    let sites = configs.map(|config| Arc::new(site::compile(&config)));
    let (options, id) = (bytecode.batch_map("options"), sites[0].tables.subnets[&13].options);
    let (mut turn, mut retired) = (0, bytecode.maps.control().unwrap().retired);

    // There is no pause from retiring a generation to reusing its element.
    race(&mut bytecode, &frame, &whole, 2000, |bytecode| {
        let other = sites[(turn + 1) % 3].tables.options[&id].get().as_bytes();
        bytecode.publish(sites[turn % 3].clone(), |control| {
            if std::mem::replace(&mut retired, control.retired) != retired {
                let [old, new] = [retired, u32::MAX].map(|generation| Key { generation, id });
                options.delete(old.as_bytes());
                options.update(new.as_bytes(), other);
            }
        });
        turn += 1;
    });
}

// The next two tests make the outcomes of those races by hand.

#[test]
fn a_lease_torn_at_any_byte_misses() {
    let lab = Lab::new();
    let mut bytecode = reference_site(&lab);
    let other = Ipv4Addr::new(198, 18, 13, 11);
    bytecode.lease(
        &Client::new(2).with(61, [9; 32]).with(12, "x".repeat(61)),
        other,
        2 * HOLD,
        2 * HOLD,
    );
    let [ours, theirs] =
        [ADDRESS, other].map(|address| bytecode.leases.store.map.get(address.octets()).unwrap());

    for at in offset_of!(Lease, subnet)..size_of::<Lease>() {
        let torn =
            Lease::read_from_bytes(&[&ours.as_bytes()[..at], &theirs.as_bytes()[at..]].concat())
                .unwrap();
        bytecode.leases.store.map.put(&torn);
        assert_eq!(
            bytecode.run_counted(&client().renew(ADDRESS).arriving()).1,
            Some(Err(Reason::Changing)),
            "{at}"
        );
    }
}

#[test]
fn a_reply_from_a_retired_generation_is_not_sent() {
    let lab = Lab::new();
    let mut bytecode = reference_site(&lab);
    bytecode.control(|control| control.retired = control.generation);
    let frame = client().renew(ADDRESS).arriving();
    let (run, outcome) = bytecode.run_counted(&frame);
    assert_eq!((outcome, run.frame), (Some(Err(Reason::Changing)), frame));
}
