//! What the daemon costs a new client: DISCOVER to ACK through it, and straight to Kea.

use std::{
    fs,
    io::Read,
    net::Ipv4Addr,
    time::{Duration, Instant},
};

use dhcp_lab::{
    Client, Frame, Kea, Lab, MessageType, Node, Request, SERVED, Version, output, site::ROUTER,
};
use serde_json::json;
use socket2::Socket;

use crate::{
    Args,
    contenders::config,
    links::{self, LINKS, RECEIVER, RELAY, SENDER},
    meters::process_cpu,
    report::{Part, Spread, Target, table},
};

const CLIENTS_A_ROUND: u32 = 1500;
const WINDOW: u32 = 32;

/// A Kea and a node with default flags in front of it, and a link to each.
pub struct Ways {
    pub to_kea: Socket,
    pub to_node: Socket,
    pub kea: Kea,
    node: Node,
}

impl Ways {
    pub fn start(lab: &Lab) -> Self {
        // A sender pays for the whole way, and a switch has no firewall. It fails without that module.
        let _ = lab.router.enter(|| fs::write("/proc/sys/net/bridge/bridge-nf-call-iptables", "0"));
        let mut config = config(Version::V2_2, false, 1);
        // For perfdhcp, which relays from the router.
        config["subnet4"][0]["relay"] = json!({"ip-addresses": [ROUTER]});
        let mut kea = Kea::start(lab, config);
        let mut node = Node::new(lab);
        let [to_kea, to_node] =
            [&kea.host, &node.host].map(|host| links::socket(&LINKS[0].connect(lab, host)));
        kea.restart();
        node.start(&[&kea], &["--interface", LINKS[0].name]);
        Self { to_kea, to_node, node, kea }
    }
}

pub fn measure(args: &Args) -> Part {
    let lab = &Lab::new();
    let Ways { to_kea, to_node, node, kea } = Ways::start(lab);
    let cpu = || [node.daemon(), kea.process()].map(|process| process_cpu(process.id()));
    let round = |round: u32| {
        let direct = exchange(&to_kea, LINKS[0].address, 2 * round * CLIENTS_A_ROUND);
        let before = cpu();
        let through_us = exchange(&to_node, SERVED, (2 * round + 1) * CLIENTS_A_ROUND);
        let after = cpu();
        let [daemon, kea] = [0, 1].map(|i| (after[i] - before[i]) / f64::from(CLIENTS_A_ROUND));
        [direct, through_us, daemon * 1e6, kea * 1e6]
    };
    let figures = Spread::of_columns(&(0..args.pick(9, 3)).map(round).collect::<Vec<_>>());
    let [direct, through_us, daemon_cpu, kea_cpu] = figures.map(|figure| figure.median);
    // perfdhcp sends at a set rate, and past Kea's limit few of its exchanges complete.
    let offers = (1..).zip([0.6, 0.9, 1.2, 2.0].map(|share| share * direct));
    let perfdhcp = offers.map(|(run, rate)| perfdhcp(lab, &kea, run, rate)).fold(0.0, f64::max);
    let names = [
        "A second, straight to Kea 2.2",
        "A second, through the daemon",
        "The daemon's CPU for each, µs",
        "Kea's CPU for each, µs",
    ];
    let rows =
        names.iter().zip(figures).map(|(name, figure)| [name.to_string(), figure.to_string()]);
    let by_perfdhcp = ["A second, straight to Kea, by perfdhcp".into(), format!("{perfdhcp:.0}")];
    Part {
        text: table(["New clients", "Median (min to max)"], rows.chain([by_perfdhcp])).to_string(),
        json: json!({"new_clients": {
            "per_second_direct": direct,
            "per_second_direct_by_perfdhcp": perfdhcp,
            "per_second_through_us": through_us,
            "daemon_cpu_ns": daemon_cpu * 1e3,
            "kea_cpu_ns": kea_cpu * 1e3,
        }}),
        targets: vec![
            Target::at_least(
                80.0,
                "New clients a second, % of Kea's own rate",
                through_us / direct * 100.0,
            ),
            Target::at_most(
                50.0,
                "The daemon's CPU for a new client, % of Kea's",
                daemon_cpu / kea_cpu * 100.0,
            ),
        ],
    }
}

/// Leases a round of clients, numbered from `first`. Returns how many got an ACK, a second.
fn exchange(mut socket: &Socket, server: Ipv4Addr, first: u32) -> f64 {
    let client = |n| Client { gateway: RELAY, ..Client::new(n) };
    let sender = socket;
    let send = |xid, request| {
        sender.send(&Request { xid, ..request }.frame(SENDER, RECEIVER, server)).unwrap()
    };
    let mut waiting = first..first + CLIENTS_A_ROUND;
    socket.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
    let (start, mut acks, mut buffer) = (Instant::now(), 0, [0; 1500]);

    waiting.by_ref().take(WINDOW as usize).for_each(|n| _ = send(n, client(n).discover()));
    while acks < CLIENTS_A_ROUND
        && let Ok(length) = socket.read(&mut buffer)
    {
        let Some(reply) = Frame::decode(&buffer[..length]) else { continue };
        if reply.is(MessageType::Offer) {
            send(reply.xid(), client(reply.xid()).select(&reply));
        } else if reply.is(MessageType::Ack) {
            acks += 1;
            if let Some(n) = waiting.next() {
                send(n, client(n).discover());
            }
        }
    }
    f64::from(acks) / start.elapsed().as_secs_f64()
}

/// What Kea's own load tester reaches when it offers `rate`: a check on our generator.
fn perfdhcp(lab: &Lab, kea: &Kea, run: u8, rate: f64) -> f64 {
    let mut command = lab.router.tool("perfdhcp");
    let flags = format!("-4 -l {ROUTER} -b mac=02:02:{run:02x}:00:00:00 -R 9000 -p 1 -r {rate:.0}");
    command.args(flags.split(' ')).arg(kea.host.address.to_string());
    // It fails whenever a packet was dropped, as some will be.
    let report = String::from_utf8(output(&mut command).stdout).unwrap();
    let rate = report
        .lines()
        .find_map(|line| line.strip_prefix("Rate: ")?.split(' ').next()?.parse().ok());
    rate.unwrap_or_else(|| panic!("perfdhcp printed no rate: {report}"))
}
