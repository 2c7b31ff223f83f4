//! Clients come, renew, release and vanish, and Kea's config changes. The daemon's memory, its
//! descriptors and the entries of its maps must not grow.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::process::ExitCode;
use std::time::Duration;
use std::{fs, thread};

use aya::maps::{MapInfo, MapType};
use clap::Parser;
use comfy_table::{Table, presets};
use dhcp_lab::*;
use fastrand::Rng;
use serde_json::value::RawValue;
use serde_json::{Value, json};

const CLIENTS: usize = 200;
const LIFETIME: u32 = 20;
const EDIT_SECONDS: f64 = 15.0;
/// Twice the longest hold, so that as many abandoned leases end as begin.
const WARM_UP_SECONDS: f64 = 120.0;
const MEMORY: &str = "memory, KiB";
/// The subnet that each config has for itself.
const FIRST_PASSING_SUBNET: u32 = 100;

/// Show that the daemon's memory, descriptors and maps stay flat under churn
#[derive(Parser)]
#[command(name = "cargo xtask soak")]
struct Args {
    /// How long to run. The first two minutes are a warm-up
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(4..=600))]
    minutes: u32,
}

type Sample = BTreeMap<String, u64>;

fn main() -> ExitCode {
    let (args, start) = (Args::parse(), now());
    let Site { node, kea, lab: _lab } = &Site::with_config(config(0), &["--max-hold", "60s"]);
    let mut churn = Churn { node, rng: Rng::with_seed(1), arrivals: 0 };
    let mut present: Vec<(Client, Frame)> = Vec::new();
    let mut samples = Vec::new();

    let edits = (f64::from(args.minutes) * 60.0 / EDIT_SECONDS) as u32;
    for edit in 1..=edits {
        while now() < start + f64::from(edit) * EDIT_SECONDS {
            present.retain_mut(|(client, ack)| churn.stays(client, ack));
            present.extend((present.len()..CLIENTS).take(3).map(|_| churn.arrive()));
            thread::sleep(Duration::from_millis(50));
        }
        let sample = measure(node);
        if edit % 4 == 0 {
            let [memory, leases] = [MEMORY, "map leases"].map(|name| sample[name]);
            eprintln!("minute {}: {memory} KiB, {leases} leases", edit / 4);
        }
        if now() > start + WARM_UP_SECONDS {
            samples.push(sample);
        }
        let visitor = Client { gateway: passing_network(edit - 1).1, ..Client::new(0) };
        node.hit(&visitor.inform(visitor.gateway));
        node.tell(&visitor.discover());
        kea.reconfigure(config(edit)).unwrap();
    }

    let (hits, forwarded) = (node.hits(), node.metric("forwarded_total", ""));
    println!("{} clients, {hits} hits, {forwarded} forwarded, {edits} configs", churn.arrivals);
    assert!(hits > f64::from(churn.arrivals) / 2.0, "the kernel answered too little");
    judge(&samples)
}

/// The prefix of an edit's own subnet, and an address in it.
fn passing_network(edit: u32) -> (String, Ipv4Addr) {
    let network = Ipv4Addr::new(172, 16, 0, 0).to_bits() + (edit << 8);
    (format!("{}/24", Ipv4Addr::from_bits(network)), Ipv4Addr::from_bits(network + 1))
}

/// Each `edit` changes an option and a class, and replaces a subnet.
fn config(edit: u32) -> Value {
    let mut config = site::config(LIFETIME);
    config["subnet4"] = json!([
        {"id": 1, "subnet": "10.0.0.0/8", "pools": [{"pool": "10.1.0.0 - 10.255.255.254"}]},
        {"id": FIRST_PASSING_SUBNET + edit, "subnet": passing_network(edit).0},
    ]);
    config["option-data"] = json!([{"name": "domain-name", "data": format!("v{edit}.example")}]);
    config["client-classes"][0]["test"] = format!("option[60].hex == 'v{edit}'").into();
    // By default Kea itself keeps an ended lease for an hour.
    config["expired-leases-processing"] = json!({"reclaim-timer-wait-time": 2, "hold-reclaimed-time": 5, "flush-reclaimed-timer-wait-time": 3});
    config
}

struct Churn<'a> {
    node: &'a Node,
    rng: Rng,
    arrivals: u32,
}

impl Churn<'_> {
    /// No MAC, name or address comes twice, so nothing that is kept for one can hide.
    fn arrive(&mut self) -> (Client, Frame) {
        self.arrivals += 1;
        let n = self.arrivals;
        let client = Client { gateway: Ipv4Addr::new(10, 0, 0, 1), ..Client::new(n) };
        let client = client.with(61, format!("\0client {n}")).with(12, format!("host-{n}"));
        let wish = Ipv4Addr::new(10, 1, 0, 0).to_bits() + n;
        let offer = self.node.ask(&client.discover().with(50, wish.to_be_bytes()));
        let ack = self.node.ack(&client.select(&offer));
        (client, ack)
    }

    fn stays(&mut self, client: &Client, ack: &mut Frame) -> bool {
        if now() < ack.at + f64::from(ack.lease_time()) / 2.0 {
            return true;
        }
        let fate = self.rng.u8(..10);
        match fate {
            0 => self.node.tell(&client.release(ack)),
            // It vanishes, or first asks what Kea never answers.
            1 => {}
            2 => self.node.tell(&client.clone().on_lan(13).discover()),
            _ => {
                let address = ack.yiaddr();
                *ack = self.node.ack(&client.renew(address));
                assert_eq!(ack.yiaddr(), address);
            }
        }
        fate > 2
    }
}

fn measure(node: &Node) -> Sample {
    let process = format!("/proc/{}", node.daemon().id());
    let mut sample = Sample::from([
        (MEMORY.into(), node.daemon().memory("RssAnon")),
        ("descriptors".into(), fs::read_dir(format!("{process}/fd")).unwrap().count() as u64),
    ]);
    // Arrays and queues cannot grow.
    for pin in fs::read_dir(&node.pin_path).unwrap().flatten() {
        let name = pin.file_name().into_string().unwrap();
        let is_map = name != "program" && !name.starts_with("link-");
        let kind = is_map.then(|| MapInfo::from_pin(pin.path()).unwrap().map_type().unwrap());
        if matches!(kind, Some(MapType::Hash | MapType::PerCpuHash)) {
            let dump = run(node
                .host
                .tool("bpftool")
                .args(["-j", "map", "dump", "pinned"])
                .arg(pin.path()));
            let entries: Vec<&RawValue> = serde_json::from_str(&dump).unwrap();
            sample.insert(format!("map {name}"), entries.len() as u64);
        }
    }
    // A scrape is part of a daemon's life too.
    node.metrics();
    sample
}

/// Compares the last third's median, which a passing peak does not move, with the first third's peak.
fn judge(samples: &[Sample]) -> ExitCode {
    let (mut table, mut grown) = (Table::new(), Vec::new());
    table.load_preset(presets::NOTHING).set_header([
        "",
        "Early peak",
        "Late median",
        "Allowed",
        "Peak",
    ]);
    let third = samples.len().div_ceil(3);
    for name in samples[0].keys() {
        let series: Vec<u64> = samples.iter().map(|sample| sample[name]).collect();
        let first = *series[..third].iter().max().unwrap();
        let last = *series[series.len() - third..].to_vec().select_nth_unstable(third / 2).1;
        let allowed = first
            + match name.as_str() {
                MEMORY => 256,
                "map leases" | "map clients" => first / 10,
                _ => 2,
            };
        let figures = [first, last, allowed, series.into_iter().max().unwrap()];
        table.add_row([name.clone()].into_iter().chain(figures.map(|figure| figure.to_string())));
        grown.extend((last > allowed).then_some(name.as_str()));
    }
    println!("{table}");
    if grown.is_empty() {
        return ExitCode::SUCCESS;
    }
    eprintln!("error: these grew: {}", grown.join("; "));
    ExitCode::FAILURE
}
