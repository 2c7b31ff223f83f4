//! What a settled population costs Kea in lease writes, alone and behind a node.
//!
//! Time runs 100 times too fast: leases of 20 minutes last 12 s, and holds and syncs shrink alike.

use std::{fs, slice, thread};

use dhcp_lab::{Api, Kea, KeaSetup, Lab, Node, Version, now};
use serde_json::{Value, json};

use crate::{
    Args,
    contenders::{Kind, config},
    generator::{Generator, LOST, host_name},
    links::LINKS,
    report::{Part, Target, table},
};

const SPEED_UP: u32 = 100;
const LIFETIME: u32 = 1200 / SPEED_UP;
const SYNC_INTERVAL_MS: u32 = LIFETIME * 1000 / 8;
const CLIENTS: usize = 1000;
const RATE: f64 = CLIENTS as f64 * 2.0 / LIFETIME as f64;

/// Name, and the node's `--max-hold` in hours.
const CASES: [(&str, Option<u32>); 3] =
    [("Kea alone", None), ("Behind a node", Some(4)), ("The same, --max-hold 24h", Some(24))];

struct Clients {
    generator: Generator,
    kea: Kea,
    _node: Option<Node>,
}

pub fn measure(args: &Args) -> Part {
    // From one refill of the default hold to the next.
    let renewals = CLIENTS * args.pick(12, 1);
    let lab = Lab::new();
    let populations = CASES.map(|case| Clients::start(&lab, case.1));
    let figures = thread::scope(|scope| {
        let runs = populations.each_ref().map(|it| scope.spawn(move || it.run(renewals)));
        runs.map(|run| run.join().unwrap())
    });

    let cases = CASES.iter().map(|case| case.0).zip(figures);
    let rows = cases.clone().map(|(name, writes)| [name.into(), format!("{:.1}", writes * 1000.0)]);
    let json = cases.map(|(name, writes)| json!({"name": name, "writes_per_renewal": writes}));
    let fewer = |case: usize| figures[0] / figures[case];
    Part {
        text: format!(
            "{CLIENTS} settled clients on Kea 2.2, {renewals} renewals, with time sped up {SPEED_UP} times\n\n{}",
            table(["", "Writes per 1000 renewals"], rows)
        ),
        json: json!({"lease_writes": json.collect::<Value>()}),
        targets: vec![
            Target::at_least(12.0, "Kea's lease writes, times fewer", fewer(1)),
            Target::at_least(70.0, "The same with --max-hold 24h", fewer(2)),
        ],
    }
}

impl Clients {
    fn start(lab: &Lab, max_hold: Option<u32>) -> Self {
        let mut config = config(Version::V2_2, false, 1);
        (config["valid-lifetime"], config["max-valid-lifetime"]) = (LIFETIME.into(), 86_400.into());
        let mut kea = KeaSetup { api: Api::Unix, ..KeaSetup::default() }.start(lab, config);
        let clients = (CLIENTS * LINKS.len()) as u32;
        let Some(hours) = max_hold else {
            let generator = Generator::for_kea(lab, slice::from_mut(&mut kea), clients);
            return Self { generator, kea, _node: None };
        };

        let mut node = Node::new(lab);
        let generator = Generator::new(lab, &node.host, Kind::Us, clients);
        // Settled clients have whole holds, and are evenly spread between one refill and the next.
        let (hold, start) = (hours * 3600 / SPEED_UP, now());
        for (n, request) in generator.paced_clients().enumerate() {
            let age = f64::from(hold) / 2.0 * (n as f64 * 0.618_034).fract();
            let lease = json!({
                "ip-address": request.ciaddr,
                "hw-address": request.mac.to_string(),
                "client-id": format!("01:{}", request.mac),
                "hostname": host_name(request.ciaddr),
                "valid-lft": hold,
                "expire": (start - age) as u64 + u64::from(hold),
            });
            kea.command("lease4-add", lease);
        }
        let flags = format!(
            "--interface {} --max-hold {hold}s --sync-interval {SYNC_INTERVAL_MS}ms",
            LINKS[0].name
        );
        node.start(&[&kea], &flags.split(' ').collect::<Vec<_>>());
        Self { generator, kea, _node: Some(node) }
    }

    /// The lines that Kea adds to its lease file, per renewal.
    fn run(&self, renewals: usize) -> f64 {
        // The first pass refills the holds that ran down while the lab started.
        self.generator.latencies(RATE, CLIENTS);
        let before = self.lines();
        let latencies = self.generator.latencies(RATE, renewals);
        assert!(!latencies.contains(&LOST), "a settled client's renewal went unanswered");
        (self.lines() - before) as f64 / renewals as f64
    }

    fn lines(&self) -> usize {
        fs::read_to_string(self.kea.host.dir.join("leases.csv")).unwrap().lines().count()
    }
}
