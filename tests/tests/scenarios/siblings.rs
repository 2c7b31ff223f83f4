//! Nodes that hear each other, and feeds that cannot be had or trusted.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use dhcp_lab::*;
use serde_json::json;

use crate::LONG;

#[test]
fn a_client_that_gives_up_through_one_node_and_returns_through_another_shares_no_address() {
    for are_told in [false, true] {
        let (lab, mut config) = (Lab::new(), site::config(LONG));
        // Its one address goes to the next client as soon as Kea takes it for free.
        config["subnet4"][0]["pools"] = json!([{"pool": "198.18.13.10/32"}]);
        config["decline-probation-period"] = 1.into();
        let kea = Kea::start(&lab, config);
        let stranger = |()| {
            let mut node = Node::new(&lab);
            node.is_alone = false;
            node.start(&[&kea], &[]);
            node
        };
        let nodes =
            if are_told { Node::start_fleet(&lab, &[&kea], &[]) } else { [(); 2].map(stranger) };
        for (declines, reboots) in [(false, false), (false, true), (true, false), (true, true)] {
            give_up_and_return(&nodes, &kea, declines, reboots);
        }
    }
}

fn give_up_and_return([first, second]: &[Node; 2], kea: &Kea, declines: bool, reboots: bool) {
    let (client, rival, patience) = (Client::new(1), Client::new(2), Duration::from_secs(1));
    let is_ack = |reply: &Frame| reply.is(MessageType::Ack);
    let ack = wait_for("the address", || {
        let offer = second.try_ask(&client.discover(), patience)?;
        second.try_ask(&client.select(&offer), patience).filter(is_ack)
    });

    // The second node's kernel is asked before its daemon can hear anything.
    second.freeze();
    first.tell(&if declines { client.decline(&ack) } else { client.release(&ack) });
    wait_until("Kea to end the lease", || kea.lease_of(ack.yiaddr()).is_none());
    let request = if reboots { client.reboot(ack.yiaddr()) } else { client.select(&ack) };
    let by_kernel = second.try_ask(&request, patience / 4);
    second.thaw();
    let has_it = by_kernel.or_else(|| second.try_ask(&request, patience)).filter(is_ack).is_some();

    let on_offer = first.try_ask(&rival.discover(), patience).is_some();
    assert!(!(has_it && on_offer), "declines: {declines}, reboots: {reboots}");
    assert!(!has_it || kea.lease_of(ack.yiaddr()).is_some());
}

/// Two siblings that both have a client's lease in their maps.
fn pair_with_a_client(lab: &Lab) -> (Kea, [Node; 2], Client, Frame) {
    let (kea, client) = (Kea::start(lab, site::config(LONG)), Client::new(1));
    let ack = kea.lease(&client);
    let nodes = Node::start_fleet(lab, &[&kea], &[]);
    (kea, nodes, client, ack)
}

#[test]
fn a_release_through_one_node_ends_the_answers_of_the_other_without_a_read_from_kea() {
    let lab = Lab::new();
    let (mut kea, [first, second], client, ack) = pair_with_a_client(&lab);
    assert_eq!(second.metric("leases", ""), 1.0);
    kea.kill_agent();

    first.tell(&client.release(&ack));

    wait_until("the sibling to evict it", || second.metric("leases", "") == 0.0);
}

#[test]
fn a_hit_that_beats_the_hint_of_a_release_is_repeated_to_kea() {
    let lab = Lab::new();
    let (kea, [first, second], client, ack) = pair_with_a_client(&lab);

    second.freeze();
    first.tell(&client.release(&ack));
    wait_until("Kea to end the lease", || kea.lease_of(ack.yiaddr()).is_none());
    let hit = second.ack(&client.reboot(ack.yiaddr()));
    second.thaw();

    let lease = wait_for("Kea to have it again", || kea.lease_of(ack.yiaddr()));
    assert!(lease.mac == client.mac.to_string() && hit.expiry() <= lease.expiry, "{lease:?}");
}

#[test]
fn a_client_that_reboots_hits_only_while_every_sibling_is_heard() {
    let lab = Lab::new();
    let (kea, [mut first, second], client, ack) = pair_with_a_client(&lab);
    let reaches_kea = || {
        let before = kea.statistic("pkt4-request-received");
        second.ack(&client.reboot(ack.yiaddr()));
        kea.statistic("pkt4-request-received") > before
    };
    assert!(!reaches_kea());

    first.kill();
    wait_until("the node to miss it", || second.metric("siblings", "unheard") == 1.0);
    assert!(reaches_kea());
    assert!(second.status_text().contains(&format!("{}:9067: ", first.host.address)));

    first.restart();
    second.wait_until_in_touch();
    assert!(!reaches_kea());
}

#[test]
fn a_sibling_that_is_old_silent_or_garbled_is_unheard_and_holds_up_nothing() {
    const OK: &str = "HTTP/1.1 200 OK\r\n\r\n";
    let lab = Lab::new();
    let (kea, mut node) = (Kea::start(&lab, site::config(LONG)), Node::new(&lab));
    let cases = [
        (
            "HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n".into(),
            "it has no feed; upgrade it",
        ),
        (OK.into(), "timed out"),
        (format!("{OK}{{\"pulse\": 7}}\n"), "its feed cannot be read"),
        (format!("{OK}{}", "[".repeat(1 << 20)), "its feed cannot be read"),
    ];
    let mut flags = Vec::new();
    for (answer, _) in cases.clone() {
        let listener = node.host.enter(|| TcpListener::bind("127.0.0.1:0")).unwrap();
        flags.extend(["--sibling".into(), listener.local_addr().unwrap().to_string()]);
        // Each connection stays open, and the last one ends the thread.
        let answer = move |mut it: TcpStream| (it.write_all(answer.as_bytes()).is_ok(), it);
        thread::spawn(move || Vec::from_iter(listener.incoming().take(60).flatten().map(answer)));
    }
    node.is_alone = false;
    node.start(&[&kea], &Vec::from_iter(flags.iter().map(String::as_str)));

    for (address, (_, cause)) in flags.iter().skip(1).step_by(2).zip(cases) {
        wait_until(cause, || {
            node.status_text().lines().any(|line| line.contains(address) && line.contains(cause))
        });
    }
    node.hit(&node.settle(&Client::new(1)));
    assert!(node.is_ready() && node.status()["in_touch"] == false);
}

#[test]
fn a_node_that_is_told_nothing_of_its_siblings_says_what_it_is_missing() {
    let lab = Lab::new();
    let (kea, mut node) = (Kea::start(&lab, site::config(LONG)), Node::new(&lab));
    node.is_alone = false;
    node.start(&[&kea], &[]);

    wait_until("the advice", || node.status_text().contains("with --sibling, or give --alone"));

    node.is_alone = true;
    node.restart();
    wait_until("it to go", || !node.status_text().contains("--sibling"));
}
