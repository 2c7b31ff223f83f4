//! Renewals from the kernel: of real clients, and on each version of Kea.

use dhcp_lab::v6::{Client, Kind, RealClient, SERVED, Site, matrix, site};
use dhcp_lab::{Program, Version, now, wait_until};

use crate::LONG;

const LIFETIME: u32 = 12;
const HOLD: u32 = 48;

#[test]
fn real_clients_renew_addresses_and_prefixes_with_daemon_and_kea_stopped() {
    real_clients_outlast_kea("native");
}

#[test]
fn real_clients_do_the_same_from_the_tc_hook() {
    real_clients_outlast_kea("tc");
}

fn real_clients_outlast_kea(mode: &str) {
    // dhclient asks for 7,500 s, and is given no more than a quarter of the longest hold.
    let flags = ["--xdp-mode", mode, "--max-hold", &format!("{HOLD}s")];
    let Site { node, kea, lab } = Site::start(site::config(LIFETIME), &flags);
    assert_eq!(node.mode(), mode);
    let ordinary = kea.v6().lease(&Client::new(1).with_prefix()).times();
    let _relay = lab.relay6(SERVED);
    let clients = [(Program::Dhclient, "lan13"), (Program::Dhcpcd, "lan14")]
        .map(|(program, lan)| RealClient::start(lab.client_host(lan), program));
    let firsts = clients.each_ref().map(RealClient::first_reply);

    let held = || firsts.each_ref().map(|first| kea.leases6_in(first));
    // Until it misses the daemon, the kernel passes on the renewal of a hold that is half used.
    wait_until("holds with two thirds of their time left", || {
        held().concat().iter().all(|lease| lease.expiry > now() + f64::from(HOLD) * 0.66)
    });
    let held = held();
    node.daemon().freeze();
    kea.process().freeze();

    // By then a client that had only its own lease would have lost it.
    let outlasted = now() + f64::from(LIFETIME);
    for (client, held) in clients.iter().zip(held) {
        while client.replies().last().unwrap().at < outlasted {
            client.next_reply();
        }
        for reply in client.replies() {
            assert_eq!(reply.times(), ordinary, "{:?} got {reply:?}", client.program);
            for (lease, held) in reply.leases().iter().zip(&held) {
                assert_eq!((lease.address, held.lifetime), (held.address, HOLD));
                assert!(reply.at + f64::from(lease.valid) <= held.expiry);
            }
        }
        assert!(!client.has_lost_a_lease());
        assert!(!client.wire.frames().iter().any(|it| it.kind == Kind::REBIND), "a Renew was lost");
    }
}

fn hits_equal_keas_answers(version: Version, mode: &str) {
    let Site { node, kea, lab: _lab } =
        Site::with_version(version, site::config(LONG), &["--xdp-mode", mode]);
    matrix::every_kind_of_hit_equals_keas_answer(&node, node.v6(), &kea);
}

#[test]
fn every_kind_of_hit_equals_the_answer_of_kea_2_2() {
    ["native", "generic", "tc"]
        .into_iter()
        .for_each(|it| hits_equal_keas_answers(Version::V2_2, it));
}

#[test]
fn every_kind_of_hit_equals_the_answer_of_kea_2_6() {
    hits_equal_keas_answers(Version::V2_6, "native");
}

#[test]
fn every_kind_of_hit_equals_the_answer_of_kea_3_0() {
    hits_equal_keas_answers(Version::V3_0, "native");
}
