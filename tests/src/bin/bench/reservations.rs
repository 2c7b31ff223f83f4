//! What reservations cost: in the kernel's memory, in the daemon's, and in the time of an OFFER.

use std::net::Ipv4Addr;

use dhcp_lab::bytecode::{self, XDP_PASS, XDP_TX, test_run};
use dhcp_lab::{Api, Client, Frame, Kea, KeaSetup, Lab, Mac, Node, reference, site, wait_until};
use serde_json::{Value, json};

use crate::{
    Args,
    meters::{pinned_memory, process_memory},
    program::{REPEATS, RUNS_A_ROUND, time, variant},
    report::{Part, Spread, table},
};

const HOSTS_A_SUBNET: u32 = 100;

pub fn measure(args: &Args) -> Part {
    let hosts = args.pick(160_000, 16_000);
    let lab = Lab::new();
    // The same subnets without reservations tell what is not theirs.
    let [(bare, _bares_kea), (node, _kea)] =
        [0, HOSTS_A_SUBNET].map(|each| synced(&lab, hosts / HOSTS_A_SUBNET, each));

    let program = bytecode::open(&node.pin_path);
    let offer = |n| test_run(&program, &discover(n, 0));
    wait_until("a reserved address to be offered", || offer(0).action == XDP_TX);
    for n in (0..hosts).step_by(97) {
        let offer = Frame::decode(&offer(n).frame).unwrap();
        assert_eq!((offer.yiaddr(), offer.option(12)), (address(n), Some(name(n).as_bytes())));
    }
    let reference = reference::load(&["pass"]);
    let round = |_| {
        let hot = Vec::from_iter((1..=REPEATS).map(|turn| discover(0, turn)));
        let random = Vec::from_iter(
            (0..RUNS_A_ROUND).map(|_| discover(fastrand::u32(..hosts), fastrand::u16(..))),
        );
        let clock = time(reference::program(&reference, "pass"), &hot, XDP_PASS);
        [hot, random].map(|frames| time(&program, &frames, XDP_TX) - clock)
    };
    let [hot, random] = Spread::of_columns(&Vec::from_iter((0..args.pick(7, 3)).map(round)));

    let meters: [fn(&Node) -> f64; 3] = [
        |node| pinned_memory(node)["hosts"],
        |node| process_memory(node.daemon()),
        |node| node.daemon().memory("VmHWM") as f64 * 1024.0,
    ];
    let bytes =
        meters.map(|meter| [meter(&node), (meter(&node) - meter(&bare)) / f64::from(hosts)]);
    let names = ["The map hosts", "The daemon", "The daemon at its peak"];
    let rows = names.iter().zip(bytes).map(|(name, [all, each])| {
        [name.to_string(), format!("{:.0}", all / 1e6), format!("{each:.0}")]
    });
    Part {
        text: format!(
            "{}\n\nA reserved DISCOVER takes {hot} ns for one host, and {random} ns for a random one.",
            table([&format!("{hosts} reservations"), "MB", "Bytes more for each"], rows),
        ),
        json: json!({"reservations": {
            "count": hosts,
            "bytes_each": {"kernel": bytes[0][1], "daemon": bytes[1][1], "daemon_peak": bytes[2][1]},
            "discover_ns": {"hot": hot.median, "random": random.median},
        }}),
        targets: vec![],
    }
}

/// A node in front of a Kea of its own.
fn synced(lab: &Lab, subnets: u32, hosts_in_each: u32) -> (Node, Kea) {
    let mut config = site::large_config(1200, subnets, 0);
    let added = config["subnet4"].as_array_mut().unwrap().iter_mut().skip(site::LANS.len());
    for (first, subnet) in (0..).step_by(HOSTS_A_SUBNET as usize).zip(added) {
        let reservation = |n| json!({"hw-address": mac(n).to_string(), "ip-address": address(n), "hostname": name(n)});
        subnet["reservations"] = Value::from_iter((first..first + hosts_in_each).map(reservation));
    }
    let kea = KeaSetup { api: Api::Unix, ..KeaSetup::default() }.start(lab, config);
    let mut node = Node::new(lab);
    node.start(&[&kea], &[]);
    (node, kea)
}

fn discover(n: u32, turn: u16) -> Vec<u8> {
    let [a, b, c, _] = address(n).octets();
    variant(Client { gateway: Ipv4Addr::new(a, b, c, 254), ..Client::new(n) }.discover(), turn)
}

fn mac(n: u32) -> Mac {
    Client::new(n).mac
}

fn address(n: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits((10 << 24 | (n / HOSTS_A_SUBNET) << 8) + 1 + n % HOSTS_A_SUBNET)
}

fn name(n: u32) -> String {
    format!("rack{}-node{}", n / HOSTS_A_SUBNET, n % HOSTS_A_SUBNET)
}
