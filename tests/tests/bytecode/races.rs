//! No reply mixes two leases or two configs, however fast they are rewritten.

use std::mem::offset_of;
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use dhcp_ebpf::maps::Lease;
use dhcp_ebpf::reason::Reason;
use dhcp_fastpath::leases::LeaseMap;
use dhcp_lab::bytecode::{Bytecode, XDP_TX, test_run};
use dhcp_lab::{Client, Frame, Lab, Request, site};
use zerocopy::{FromBytes, IntoBytes};

use crate::{ADDRESS, HOLD, client, reference_site};

/// Rewrites the maps for a few seconds, while two threads check every reply to `requests`.
fn race(
    bytecode: &mut Bytecode,
    requests: &[Request],
    mut rewrite: impl FnMut(&mut Bytecode, usize),
    check: impl Fn(&Request, Frame) + Sync,
) {
    let (program, done) = (bytecode.program_again(), AtomicBool::new(false));
    let frames: Vec<_> = requests.iter().map(Request::arriving).collect();
    let read = || {
        let asked = requests.iter().zip(&frames).cycle().take_while(|_| !done.load(Relaxed));
        let runs = asked.map(|(request, frame)| (request, test_run(&program, frame)));
        let hits = runs.filter(|(_, run)| run.action == XDP_TX);
        hits.map(|(request, run)| check(request, Frame::decode(&run.frame).unwrap())).count()
    };
    thread::scope(|scope| {
        let readers = [scope.spawn(read), scope.spawn(read)];
        let start = Instant::now();
        (0..)
            .take_while(|_| start.elapsed() < Duration::from_secs(8))
            .for_each(|round| rewrite(bytecode, round));
        done.store(true, Relaxed);
        for reader in readers {
            assert!(reader.join().unwrap() > 100, "too few hits to show anything");
        }
    });
}

#[test]
fn no_reply_mixes_two_leases() {
    let lab = Lab::new();
    let mut bytecode = reference_site(&lab);
    let leases: Vec<_> = (0..4_u8)
        .map(|n| {
            let name = char::from(b'a' + n).to_string().repeat(50 + usize::from(n));
            (Client::new(100 + u32::from(n)).with(12, name), Ipv4Addr::new(198, 18, 13, 20 + n))
        })
        .collect();
    let requests: Vec<_> = leases.iter().map(|(client, address)| client.renew(*address)).collect();
    // Each write frees an element, which the next write reuses for another lease.
    let rewrite = |bytecode: &mut Bytecode, round: usize| {
        let (client, address) = &leases[round % 4];
        bytecode.lease(client, *address, HOLD + round as u32 % 7, HOLD);
    };
    race(&mut bytecode, &requests, rewrite, |request, reply| {
        let name = request.options.iter().find(|option| option.0 == 12).map(|option| &option.1[..]);
        assert_eq!((reply.yiaddr(), reply.option(12)), (request.ciaddr, name));
    });
}

#[test]
fn no_reply_mixes_two_configs() {
    let lab = Lab::new();
    let mut bytecode = reference_site(&lab);
    let configs = [1, 2, 3].map(|n: u8| {
        let mut config = site::config(1000 * u32::from(n));
        config["subnet4"][0]["option-data"][2]["data"] = n.to_string().into();
        config["client-classes"][0]["boot-file-name"] = n.to_string().into();
        config
    });
    bytecode.configure(&configs[0]);
    let rewrite = |bytecode: &mut Bytecode, round: usize| bytecode.configure(&configs[round % 3]);
    race(&mut bytecode, &[client().rebind(ADDRESS).with(93, [0, 0])], rewrite, |_, reply| {
        let n = (reply.lease_time() / 1000).to_string();
        assert_eq!((reply.option(15), reply.file()), (Some(n.as_bytes()), n.clone()));
    });
}

// The two races above are narrow, so the next two tests make their outcomes by hand.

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
        [ADDRESS, other].map(|address| bytecode.leases.map.get(address.octets()).unwrap());

    for at in offset_of!(Lease, subnet)..size_of::<Lease>() {
        let torn =
            Lease::read_from_bytes(&[&ours.as_bytes()[..at], &theirs.as_bytes()[at..]].concat())
                .unwrap();
        bytecode.leases.map.put(&torn);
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
