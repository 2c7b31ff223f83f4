//! What a settled population costs Kea in lease writes and in CPU, alone and behind a node.
//!
//! Time runs 100 times too fast: leases of 20 minutes last 12 s, and holds and syncs shrink alike.

use std::{fs, thread};

use dhcp_lab::{Api, Kea, KeaSetup, Lab, Node, Version, now};
use serde_json::{Value, json};

use crate::{
    Args,
    contenders::{Kind, config},
    generator::{Generator, LOST},
    links::LINKS,
    meters::process_cpu,
    report::{Part, Target, table},
};

const SPEED_UP: u32 = 100;
const LIFETIME: u32 = 1200 / SPEED_UP;
const SYNC_INTERVAL_MS: u32 = LIFETIME * 1000 / 8;
const CLIENTS: usize = 1000;
const RATE: f64 = CLIENTS as f64 * 2.0 / LIFETIME as f64;

/// Name, whether Kea is a pair, and the node's control API and `--max-hold` in hours.
type Case = (&'static str, bool, Option<(Api, u32)>);
const CASES: [Case; 6] = [
    ("Kea alone", false, None),
    ("Behind a node", false, Some((Api::Unix, 4))),
    ("The same, --max-hold 24h", false, Some((Api::Unix, 24))),
    ("Behind a node, synced through the control agent", false, Some((Api::Agent, 4))),
    ("HA pair alone", true, None),
    ("HA pair behind a node", true, Some((Api::Unix, 4))),
];

struct Population {
    generator: Generator,
    keas: Vec<Kea>,
    api: Api,
    _node: Option<Node>,
}

pub fn measure(args: &Args) -> Part {
    // From one refill of the default hold to the next.
    let renewals = CLIENTS * args.pick(12, 1);
    let lab = Lab::new();
    let populations = CASES.map(|case| Population::start(&lab, case));
    let figures = thread::scope(|scope| {
        let runs = populations.each_ref().map(|it| scope.spawn(move || it.run(renewals)));
        runs.map(|run| run.join().unwrap())
    });

    let cases = CASES.iter().map(|case| case.0).zip(figures);
    let rows = cases.clone().map(|(name, [writes, cpu])| {
        [name.into(), format!("{:.1}", writes * 1000.0), format!("{:.0}", cpu * 1e6)]
    });
    let json = cases.map(|(name, [writes, cpu])| {
        json!({"name": name, "writes_per_renewal": writes, "kea_cpu_ns_per_renewal": cpu * 1e9})
    });
    let fewer = |case: usize| figures[0][0] / figures[case][0];
    Part {
        text: format!(
            "{CLIENTS} settled clients on Kea 2.2, {renewals} renewals, with time sped up {SPEED_UP} times\n\n{}",
            table(
                ["", "Writes per 1000 renewals", "Kea's CPU per renewal, syncs included, µs"],
                rows
            )
        ),
        json: json!({"lease_writes": json.collect::<Value>()}),
        targets: vec![
            Target::at_least(12.0, "Kea's lease writes, times fewer", fewer(1)),
            Target::at_least(70.0, "The same with --max-hold 24h", fewer(2)),
        ],
    }
}

impl Population {
    fn start(lab: &Lab, (_, is_pair, behind): Case) -> Self {
        let api = behind.map_or(Api::Unix, |behind| behind.0);
        let setup = KeaSetup { api, ..KeaSetup::default() };
        let mut config = config(Version::V2_2, false, if is_pair { 2 } else { 1 });
        (config["valid-lifetime"], config["max-valid-lifetime"]) = (LIFETIME.into(), 86_400.into());
        let mut keas = if is_pair {
            setup.start_pair(lab, config, json!({"heartbeat-delay": 1000})).into()
        } else {
            vec![setup.start(lab, config)]
        };
        let clients = (CLIENTS * LINKS.len()) as u32;
        let Some((_, hours)) = behind else {
            let generator = Generator::for_kea(lab, &mut keas, clients);
            return Self { generator, keas, api, _node: None };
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
                "valid-lft": hold,
                "expire": (start - age) as u64 + u64::from(hold),
            });
            keas.iter().for_each(|kea| _ = kea.command("lease4-add", lease.clone()));
        }
        let flags = format!(
            "--interface {} --max-hold {hold}s --sync-interval {SYNC_INTERVAL_MS}ms",
            LINKS[0].name
        );
        node.start(&keas.iter().collect::<Vec<_>>(), &flags.split(' ').collect::<Vec<_>>());
        Self { generator, keas, api, _node: Some(node) }
    }

    /// The lines that one server adds to its lease file, and the CPU of all of Kea, per renewal.
    fn run(&self, renewals: usize) -> [f64; 2] {
        // The first pass refills the holds that ran down while the lab started.
        self.generator.latencies(RATE, CLIENTS);
        let before = self.meters();
        let latencies = self.generator.latencies(RATE, renewals);
        assert!(!latencies.contains(&LOST), "a settled client's renewal went unanswered");
        let after = self.meters();
        [0, 1].map(|i| (after[i] - before[i]) / renewals as f64)
    }

    fn meters(&self) -> [f64; 2] {
        let lease_file = fs::read_to_string(self.keas[0].host.dir.join("leases.csv")).unwrap();
        let agent = (self.api == Api::Agent).then(|| self.keas[0].agent());
        let processes = self.keas.iter().map(Kea::process).chain(agent);
        [lease_file.lines().count() as f64, processes.map(|it| process_cpu(it.id())).sum()]
    }
}
