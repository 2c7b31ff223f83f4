//! Peers that misbehave cause one message and a metric, never a wrong answer or a mass eviction.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use dhcp_lab::*;
use serde_json::{Value, json};

use crate::{LONG, QUICK_SYNC, hold_at};

const SLOW_PAGE: Duration = Duration::from_secs(5);

/// What the control API does with `lease4-get-page`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    None,
    Hangs,
    /// The first page takes [`SLOW_PAGE`].
    Slow,
    /// One `status-get` hangs instead.
    MissesAProbe,
    /// Until the next one.
    HasMissedAProbe,
    ServerError,
    NoLeaseCommands,
    BreaksOff,
    /// The peer lists nothing, and then says that it is waiting for its partner.
    Restarts,
    Restarted,
    /// It is one of a load-balancing pair that has stopped replicating.
    Split,
}

/// A control API on the node's loopback. It replays what `kea` says now, but for the fault.
pub fn faulty_api(node: &Node, kea: &Kea) -> (String, Arc<Mutex<Fault>>) {
    let listener = node.host.enter(|| TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (config, leases) =
        (kea.command("config-get", Value::Null), kea.command("lease4-get-all", Value::Null));
    let fault = Arc::new(Mutex::new(Fault::None));
    let shared = fault.clone();
    thread::spawn(move || {
        let mut hung = Vec::new();
        for mut stream in listener.incoming().flatten() {
            let (Some(request), mut fault) = (read_request(&stream), shared.lock().unwrap()) else {
                continue;
            };
            let waiting = json!({"high-availability": [{"ha-servers": {"local": {"state": "waiting", "scopes": []}}}]});
            let split = json!({"high-availability": [{
                "ha-mode": "load-balancing",
                "ha-servers": {"local": {"state": "terminated", "scopes": ["server1"]}},
            }]});
            let is_first_page = request["arguments"]["from"] == "start";
            let (status, result, arguments) = match (request["command"].as_str().unwrap(), *fault) {
                ("status-get", Fault::Restarted) => (200, 0, waiting),
                ("status-get", Fault::Split) => (200, 0, split),
                ("status-get", Fault::MissesAProbe) => {
                    *fault = Fault::HasMissedAProbe;
                    hung.push(stream);
                    continue;
                }
                ("status-get", Fault::HasMissedAProbe) => {
                    *fault = Fault::None;
                    (200, 0, json!({}))
                }
                ("status-get", _) => (200, 0, json!({})),
                ("statistic-get-all", _) => (200, 0, json!({})),
                ("version-get", _) => (403, 1, Value::Null),
                ("config-get", _) => (200, 0, config.clone()),
                (_, Fault::Hangs) => {
                    hung.push(stream);
                    continue;
                }
                (_, Fault::ServerError) => (500, 1, Value::Null),
                (_, Fault::NoLeaseCommands) => (200, 2, Value::Null),
                (_, Fault::BreaksOff) if is_first_page => {
                    (200, 0, json!({"leases": [leases["leases"][0]]}))
                }
                (_, Fault::BreaksOff) => continue,
                (_, Fault::Restarts | Fault::Restarted) => {
                    *fault = Fault::Restarted;
                    (200, 3, Value::Null)
                }
                (_, Fault::Slow) if is_first_page => {
                    thread::sleep(SLOW_PAGE);
                    (200, 0, leases.clone())
                }
                _ if is_first_page => (200, 0, leases.clone()),
                _ => (200, 3, Value::Null),
            };
            let body = json!([{"result": result, "arguments": arguments}]).to_string();
            let _ = write!(
                stream,
                "HTTP/1.0 {status} X\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            );
        }
    });
    (url, fault)
}

fn read_request(stream: &TcpStream) -> Option<Value> {
    let mut reader = BufReader::new(stream);
    let headers: Vec<_> =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length =
        headers.iter().find_map(|header| header.strip_prefix("content-length: ")?.parse().ok())?;
    serde_json::from_reader(reader.take(length)).ok()
}

fn assert_survives(fault: Fault, message: &str) {
    let lab = Lab::new();
    let (kea, mut node) = (Kea::start(&lab, site::config(LONG)), Node::new(&lab));
    let renewals = [1, 2].map(|n| Client::new(n).rebind(kea.lease(&Client::new(n)).yiaddr()));
    let (url, switch) = faulty_api(&node, &kea);
    node.launch(
        node.run_command()
            .args(["--kea", &kea.host.address.to_string(), "--kea-api", &url])
            .args(QUICK_SYNC),
    );

    *switch.lock().unwrap() = fault;
    wait_until("two syncs to fail", || node.metric("syncs_total", "error") >= 2.0);

    assert_eq!(node.daemon().log().matches(message).count(), 1, "{}", node.daemon().log());
    for renewal in &renewals {
        node.hit(renewal);
    }
    *switch.lock().unwrap() = Fault::None;
    node.wait_for_sync();
}

#[test]
fn a_slow_page_gets_no_hold_shortened() {
    let lab = Lab::new();
    let (kea, mut node) = (Kea::start(&lab, site::config(LONG)), Node::new(&lab));
    let renewal = kea.settle(&Client::new(1));
    hold_at(&kea, &renewal, 14_400);
    let before = kea.lease_of(renewal.ciaddr).unwrap();
    let (url, fault) = faulty_api(&node, &kea);
    *fault.lock().unwrap() = Fault::Slow;
    let flags = ["--max-hold=0", "--kea", &kea.host.address.to_string(), "--kea-api", &url];
    node.launch(node.run_command().args(flags));

    node.ack(&renewal.clone().with(12, "a-new-name"));

    let after = kea.lease_of(renewal.ciaddr).unwrap();
    assert!(after != before && after.expiry >= before.expiry, "from {before:?} to {after:?}");
}

#[test]
fn one_probe_without_an_answer_fails_no_sync() {
    let lab = Lab::new();
    let (kea, mut node) = (Kea::start(&lab, site::config(LONG)), Node::new(&lab));
    let (url, fault) = faulty_api(&node, &kea);
    node.launch(node.run_command().args([
        "--kea",
        &kea.host.address.to_string(),
        "--kea-api",
        &url,
    ]));
    let errors = || node.metric("syncs_total", "error");
    let before = errors();

    *fault.lock().unwrap() = Fault::MissesAProbe;

    wait_until("the next probe", || *fault.lock().unwrap() == Fault::None);
    assert_eq!(errors(), before);
}

#[test]
fn a_load_balancing_pair_that_has_split() {
    assert_survives(Fault::Split, "no longer share their leases");
}

#[test]
fn a_control_api_that_hangs() {
    assert_survives(Fault::Hangs, "lease4-get-page: no answer in 10s");
}

#[test]
fn a_control_api_that_answers_500() {
    assert_survives(Fault::ServerError, "HTTP 500");
}

#[test]
fn a_kea_without_lease_cmds() {
    assert_survives(Fault::NoLeaseCommands, "load its lease_cmds hook");
}

#[test]
fn a_sync_that_breaks_off() {
    assert_survives(Fault::BreaksOff, "cannot sync");
}

#[test]
fn a_peer_that_restarts_empty_during_a_sync() {
    assert_survives(Fault::Restarts, "stopped serving during the sync");
}

#[test]
fn replies_that_are_unsolicited_or_not_from_kea_are_dropped() {
    let Site { node, kea, lab } = &Site::start(LONG, &[]);
    let client = Client::new(1);
    let mut forged = kea.lease(&Client::new(2)).payload;
    kea.process().freeze();
    let pending = client.discover();
    node.tell(&pending);
    wait_until("the request to be forwarded", || node.metric("forwarded_total", "") > 0.0);

    let send = |host: &Host, payload: &[u8]| {
        host.enter(|| UdpSocket::bind("0.0.0.0:0")?.send_to(payload, (node.host.address, 67)))
            .unwrap()
    };
    send(&kea.host, &forged);
    forged[4..8].copy_from_slice(&pending.xid.to_be_bytes());
    forged[28..34].copy_from_slice(&client.mac.0);
    send(&lab.router, &forged);

    wait_until("both to be dropped", || {
        ["unsolicited_reply", "foreign_reply"].map(|why| node.metric("dropped_total", why))
            == [1.0; 2]
    });
    assert_eq!(node.metric("forwarded_answered_total", ""), 0.0);
    assert_eq!(node.status()["leases"], 0);
}

#[test]
fn a_request_that_would_loop_is_not_forwarded() {
    let Site { node, .. } = &Site::start(LONG, &[]);
    let discover = Client::new(1).discover();
    for giaddr in [node.host.address, SERVED] {
        node.tell(&Request { giaddr, ..discover.clone() });
    }
    node.tell(&Request { hops: 17, ..discover });

    wait_until("all to be dropped", || node.metric("dropped_total", "looping_request") == 3.0);
    assert_eq!(node.metric("forwarded_total", ""), 0.0);
}

#[test]
fn a_relay_list_outlives_a_restart_without_the_control_api() {
    let mut config = site::config(LONG);
    config["subnet4"][0]["relay"] = json!({"ip-addresses": [site::ROUTER]});
    let mut site = Site::with_config(config, &[]);
    site.kea.kill_agent();
    site.node.can_sync = false;
    site.node.restart();

    let ack = site.node.lease(&Client { gateway: site::ROUTER, ..Client::new(1) });
    assert_eq!(ack.yiaddr().octets()[2], 13);
}
