//! The core scenarios, which every version of Kea and of Linux must pass. None waits for a lease
//! to age, so they hold in a slow guest too.

use std::{net::SocketAddrV4, time::Duration};

use serde_json::json;

use crate::{Client, Daemon, Frame, Kea, Request, SERVED, Server, now, site, wait_until};

/// The lease time that Kea must be configured with.
pub const LIFETIME: u32 = 1200;
/// What the daemon must be started with.
pub const FLAGS: [&str; 2] = ["--sync-interval", "1s"];

pub fn core_scenarios(node: &impl Daemon, kea: &Kea) {
    every_kind_of_hit_equals_keas_answer(node, kea);
    a_hold_is_earned_and_never_shortened(node, kea);
    a_sync_imports_leases_and_evicts_those_that_ended(node, kea);
}

/// The replies to `requests` with the daemon stopped. The last must hit: the kernel takes them in
/// order, so by then it has passed on those that it does not answer.
fn kernel_answers<const N: usize>(
    node: &impl Daemon,
    requests: [&Request; N],
) -> [Option<Frame>; N] {
    let (requests, wire) = (requests.map(Request::anew), &node.endpoint().wire);
    let answers = |frame: &Frame, request: &Request| frame.is_reply() && frame.xid() == request.xid;
    wire.take();
    node.freeze();
    requests.iter().for_each(|request| node.tell(request));
    wire.expect("the kernel's answer", |frame| answers(frame, &requests[N - 1]));
    let frames = wire.take();
    node.thaw();
    requests.map(|request| frames.iter().find(|frame| answers(frame, &request)).cloned())
}

fn every_kind_of_hit_equals_keas_answer(node: &impl Daemon, kea: &Kea) {
    for lan in site::LANS {
        let client = Client::new(lan.into()).on_lan(lan).with(61, [0, lan]).with(12, "My_Host 1");
        let ack = node.lease(&client);
        let address = ack.yiaddr();
        assert_eq!(kea.lease_of(address).unwrap().mac, client.mac.to_string());
        let requests = [
            client.renew(address),
            client.renew(address).without(55),
            client.rebind(address).with(82, b"\x02\x02id\x01\x04port"),
            Request { flags: Request::BROADCAST_FLAG, secs: 7, ..client.reboot(address) },
            client.select(&ack),
            client.discover().with(93, [0, 0]),
            client.discover().with(93, [0, 9]),
            client.inform(address),
        ];
        let answers = kernel_answers(node, requests.each_ref());
        for (request, ours) in requests.into_iter().zip(answers) {
            let ours = ours.unwrap_or_else(|| panic!("the kernel did not answer {request:?}"));
            assert_eq!(ours.file().is_empty(), request.options.iter().all(|option| option.0 != 93));
            let keas = kea.ask(&request.without(54));
            ours.assert_same_as(&keas);
            assert_eq!(
                (ours.source, ours.destination, ours.server_id(), ours.checksums_ok),
                (SocketAddrV4::new(SERVED, 67), keas.destination, Some(SERVED), true)
            );
        }
    }
}

fn a_hold_is_earned_and_never_shortened(node: &impl Daemon, kea: &Kea) {
    let client = Client::new(1);
    let renewal = node.settle(&client);
    let in_kea = || kea.lease_of(renewal.ciaddr).unwrap();
    let age = |lifetime: u32, left: u32| {
        let expire = now() as u64 + u64::from(left);
        let lease = json!({"ip-address": renewal.ciaddr, "hw-address": client.mac.to_string(), "valid-lft": lifetime, "expire": expire});
        kea.command("lease4-update", lease);
        node.wait_for_sync();
    };
    assert_eq!(in_kea().lifetime, LIFETIME);

    age(LIFETIME, LIFETIME / 2 - 10);
    assert_eq!(node.ack(&renewal).lease_time(), LIFETIME);
    assert_eq!(in_kea().lifetime, 2 * LIFETIME);
    let [ours] = kernel_answers(node, [&renewal]);
    assert_eq!(ours.unwrap().lease_time(), LIFETIME);

    // A list of options in two parts always misses. Kea's cache takes the young hold, and not the old.
    let mut reboot = client.reboot(renewal.ciaddr);
    reboot.options.push((55, vec![28]));
    for left in [8 * LIFETIME, 5 * LIFETIME] {
        age(8 * LIFETIME, left);
        let (held, requests) = (in_kea().expiry, kea.statistic("pkt4-request-received"));
        assert_eq!(node.ack(&reboot).lease_time(), LIFETIME);
        assert_eq!(kea.statistic("pkt4-request-received"), requests + 1);
        assert!(in_kea().expiry >= held, "the hold lost {} s", held - in_kea().expiry);
    }
}

fn a_sync_imports_leases_and_evicts_those_that_ended(node: &impl Daemon, kea: &Kea) {
    let clients = [2, 3, 4].map(Client::new);
    let acks = [node.lease(&clients[0]), kea.lease(&clients[1]), kea.lease(&clients[2])];
    let [released, deleted, kept] = [0, 1, 2].map(|n| clients[n].renew(acks[n].yiaddr()));
    let hits = || kernel_answers(node, [&released, &deleted, &kept]).map(|reply| reply.is_some());
    node.wait_for_sync();
    assert_eq!(hits(), [true; 3]);

    node.tell(&clients[0].release(&acks[0]));
    wait_until("Kea to end the lease", || kea.lease_of(released.ciaddr).is_none());
    kea.command("lease4-del", json!({"ip-address": deleted.ciaddr}));
    // From 2.6 on Kea still lists a released lease, which must not come back.
    freeze_after_a_sync(node, &kept);
    assert_eq!(hits(), [false, false, true]);
}

/// Stops the daemon at a moment when `hit` hits. The watch may notice a deletion only after the
/// sync, and if the next one is slow, the kernel answers nobody until it ends.
fn freeze_after_a_sync(node: &impl Daemon, hit: &Request) {
    wait_until("the kernel to answer after a sync", || {
        node.thaw();
        node.wait_for_sync();
        node.freeze();
        node.try_ask(hit, Duration::from_secs(3)).is_some()
    });
}
