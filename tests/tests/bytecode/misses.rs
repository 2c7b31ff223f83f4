//! Each miss has its reason, and leaves the packet byte for byte as it came.

use std::net::Ipv4Addr;

use dhcp_ebpf::reason::Reason::{self, *};
use dhcp_lab::bytecode::{Bytecode, NODE_MAC, ROUTER_MAC, XDP_DROP, XDP_PASS};
use dhcp_lab::{Client, Lab, Request, site};

use crate::{ADDRESS, HOLD, client, hit, reference_site};

#[track_caller]
fn assert_passes(bytecode: &Bytecode, frame: &[u8], reason: Option<Reason>) {
    let (run, outcome) = bytecode.run_counted(frame);
    assert_eq!((run.action, outcome), (XDP_PASS, reason.map(Err)));
    assert_eq!(run.frame, frame);
}

#[track_caller]
fn assert_misses(bytecode: &Bytecode, request: &Request, reason: Reason) {
    assert_passes(bytecode, &request.arriving(), Some(reason));
}

#[test]
fn other_traffic_is_not_touched_or_counted() {
    let lab = Lab::new();
    let bytecode = reference_site(&lab);
    let renewal = client().renew(ADDRESS);
    let edited = |at: usize, byte: u8| {
        let mut frame = renewal.arriving();
        frame[at] = byte;
        frame
    };
    let (arp, tcp, fragment, reply) =
        (edited(13, 6), edited(23, 6), edited(20, 0x20), edited(42, 2));
    let to_another_host = renewal.frame(ROUTER_MAC, NODE_MAC, site::FIRST_NODE);
    let broadcast = renewal.frame(ROUTER_MAC, NODE_MAC, Ipv4Addr::BROADCAST);
    let dns = Request { port: 53, ..renewal.clone() }.arriving();
    for frame in [arp, tcp, fragment, reply, to_another_host, broadcast, dns, vec![0; 14]] {
        assert_passes(&bytecode, &frame, None);
    }
}

#[test]
fn a_request_cut_anywhere_misses() {
    let lab = Lab::new();
    let bytecode = reference_site(&lab);
    let frame = client().renew(ADDRESS).arriving();
    for len in 38..frame.len() {
        assert_passes(&bytecode, &frame[..len], Some(Malformed));
    }
}

#[test]
fn requests_that_only_kea_can_judge_miss() {
    let lab = Lab::new();
    let bytecode = reference_site(&lab);
    let (renewal, rebind) = (|| client().renew(ADDRESS), || client().rebind(ADDRESS));
    let mut split = renewal();
    split.options.push((55, vec![119]));

    assert_misses(&bytecode, &Request { htype: 32, hlen: 0, ..renewal() }, NotEthernet);
    assert_misses(&bytecode, &renewal().with(52, [3]), OptionLayout);
    assert_misses(&bytecode, &split, OptionLayout);
    assert_misses(&bytecode, &Request { trailer: vec![60, 9, 1], ..renewal() }, OptionLayout);
    assert_misses(&bytecode, &renewal().with(51, [1, 2]), OptionLayout);
    assert_misses(&bytecode, &Request { trailer: vec![0; 1400], ..renewal() }, Malformed);
    assert_misses(&bytecode, &rebind().with(82, [19, 0]), RelayOption);
    assert_misses(&bytecode, &rebind().with(82, [1, 9, 1]), RelayOption);
    assert_misses(&bytecode, &renewal().without(53), MessageType);
    assert_misses(&bytecode, &renewal().with(50, ADDRESS.octets()), OddState);
    assert_misses(&bytecode, &renewal().with(54, site::SERVED.octets()), OddState);
    assert_misses(&bytecode, &client().discover().unrelayed(), OddState);
    assert_misses(&bytecode, &client().reboot(ADDRESS).with(54, [10, 0, 0, 1]), OtherServer);
    assert_misses(&bytecode, &renewal().with(12, "renamed"), HostName);
    assert_misses(&bytecode, &rebind().with(82, [&[1, 253][..], &[7; 253]].concat()), ReplySize);
}

#[test]
fn another_mac_client_id_address_or_subnet_misses() {
    let lab = Lab::new();
    let mut bytecode = reference_site(&lab);
    let other = Ipv4Addr::new(198, 18, 13, 11);

    assert_misses(
        &bytecode,
        &Request { mac: Client::new(2).mac, ..client().renew(ADDRESS) },
        OtherClient,
    );
    for id in [&b"\0firsu"[..], b"\0firs", b"\0first\0", &[1, 2, 1, 0, 0, 0, 1]] {
        assert_misses(&bytecode, &client().renew(ADDRESS).with(61, id), OtherClient);
    }
    assert_misses(&bytecode, &client().renew(other), NoLease);
    assert_misses(&bytecode, &client().on_lan(14).rebind(ADDRESS), OtherSubnet);
    assert_misses(&bytecode, &client().on_lan(14).discover(), NoLease);
    assert_misses(&bytecode, &client().on_lan(99).rebind(ADDRESS), NotServed);

    bytecode.lease(&client().with(61, b"\0second"), other, HOLD, HOLD);
    assert_misses(&bytecode, &client().renew(ADDRESS).without(61), SeveralLeases);
    assert_misses(&bytecode, &client().discover(), NoLease);
    hit(&bytecode, &client().renew(ADDRESS));
}

#[test]
fn time_and_the_nodes_state_make_a_good_request_miss() {
    let lab = Lab::new();
    let mut bytecode = reference_site(&lab);
    let renewal = client().renew(ADDRESS);

    bytecode.control(|control| control.shadow = 1);
    assert_misses(&bytecode, &renewal, Shadow);
    bytecode.control(|control| (control.shadow, control.failover) = (0, 1));
    assert_misses(&bytecode, &renewal, Failover);
    hit(&bytecode, &client().rebind(ADDRESS));
    bytecode.control(|control| control.failover = 0);

    bytecode.lease(&client(), ADDRESS, 1200, 890);
    assert_misses(&bytecode, &renewal, LeaseShort);
    bytecode.lease(&client(), ADDRESS, HOLD, HOLD / 2);
    assert_misses(&bytecode, &renewal, Refill);
    bytecode.control(|control| control.heartbeat_ms = 0);
    hit(&bytecode, &renewal);
    bytecode.control(|control| control.sync_deadline_ms = 1);
    assert_misses(&bytecode, &renewal, SyncDeadline);
}

#[test]
fn a_release_or_decline_evicts_without_the_daemon() {
    let lab = Lab::new();
    for give_back in [Client::release, Client::decline] {
        let bytecode = reference_site(&lab);
        let ack = hit(&bytecode, &client().renew(ADDRESS));
        assert_misses(&bytecode, &give_back(&Client::new(2), &ack), Release);
        hit(&bytecode, &client().renew(ADDRESS));
        assert_misses(&bytecode, &give_back(&client(), &ack), Release);
        assert_misses(&bytecode, &client().renew(ADDRESS), NoLease);
    }
}

#[test]
fn strangers_over_the_limit_are_dropped_but_hits_and_refills_are_not() {
    let lab = Lab::new();
    let mut bytecode = reference_site(&lab);
    bytecode.control(|control| control.miss_limit = 2);
    let dropped = (100..200)
        .filter(|&n| bytecode.run(&Client::new(n).discover().arriving()).action == XDP_DROP);
    assert!(dropped.count() >= 80);

    hit(&bytecode, &client().renew(ADDRESS));
    bytecode.lease(&client(), ADDRESS, HOLD, HOLD / 2);
    assert_misses(&bytecode, &client().renew(ADDRESS), Refill);
}

#[test]
fn maps_in_doubt_answer_only_while_kea_cannot() {
    let lab = Lab::new();
    let mut bytecode = reference_site(&lab);
    let renewal = client().renew(ADDRESS).arriving();
    for (ride_out, heartbeat_ms, outcome) in
        [(0, u64::MAX, Err(Reason::SyncDeadline)), (1, u64::MAX, Ok(())), (0, 0, Ok(()))]
    {
        bytecode.control(|control| {
            control.shadow = dhcp_ebpf::maps::Control::IN_DOUBT;
            (control.ride_out, control.heartbeat_ms) = (ride_out, heartbeat_ms);
        });
        assert_eq!(bytecode.run_counted(&renewal).1, Some(outcome));
    }
}
