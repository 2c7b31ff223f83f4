//! Renewals over veth: rate, CPU and latency of every contender. Times are in seconds until printed.

use std::{fs, time::Duration};

use dhcp_lab::Lab;
use serde_json::{Value, json};

use crate::{
    Args, chart,
    contenders::{self, Contender, Kind, Round},
    generator::Tally,
    report::{Part, Spread, Target, median, quantile, table},
};

const IDLE_RATE: f64 = 100.0;

struct Row<'a> {
    contender: &'a Contender,
    rounds: Vec<Round>,
    /// Latencies at [`IDLE_RATE`], and at half of Kea's limit.
    idle: Vec<f64>,
    loaded: Vec<f64>,
}

pub fn measure(args: &Args) -> Part {
    let (rounds, round) = args.pick((9, Duration::from_secs(2)), (3, Duration::from_millis(300)));
    let lab = Lab::new();
    let field = contenders::start(&lab, args.clients);
    let row = |contender| Row { contender, rounds: vec![], idle: vec![], loaded: vec![] };
    let mut rows: Vec<Row> = field.contenders.iter().map(row).collect();
    for _ in 0..rounds {
        rows.iter_mut().for_each(|row| row.rounds.push(row.contender.round(round)));
    }
    let best_kea = best(&rows, Kind::Kea, Row::rate, f64::max);
    for _ in 0..args.pick(5, 1) {
        for row in &mut rows {
            // A slower Kea gets half of its own limit.
            let (generator, half) = (&row.contender.generator, row.rate().min(best_kea) / 2.0);
            row.idle.extend(generator.latencies(IDLE_RATE, args.pick(200, 50)));
            row.loaded.extend(generator.latencies(half, (half / 4.0) as usize));
        }
    }
    field.assert_the_kernel_answered();

    if let Some(path) = &args.chart {
        let bars = rows.iter().map(|row| (row.contender, row.spread(|round| round.rate)));
        fs::write(path, chart::draw(&bars.collect::<Vec<_>>())).expect("cannot write the chart");
    }
    let [times_kea, of_reflector] = [Kind::Kea, Kind::Reflector].map(|other| {
        best(&rows, Kind::Us, Row::rate, f64::max) / best(&rows, other, Row::rate, f64::max)
    });
    let mut targets = vec![
        Target::at_least(90.0, "Renewals a second, % of the reflector's", of_reflector * 100.0),
        Target::at_least(30.0, "Renewals a second, times Kea's best", times_kea),
    ];
    let names = [
        "p50 at 100 a second",
        "p99 at 100 a second",
        "p50 at half of Kea's limit",
        "p99 at half of Kea's limit",
    ];
    targets.extend(names.iter().enumerate().map(|(i, name)| {
        let [ours, keas] =
            [Kind::Us, Kind::Kea].map(|kind| best(&rows, kind, |row| row.latencies()[i], f64::min));
        Target::at_most(10.0, format!("Latency, {name}, % of Kea's best"), ours / keas * 100.0)
    }));

    let header = [
        "",
        "Renewals/s",
        "Min to max",
        "Server CPU µs",
        "Machine CPU µs",
        "Idle µs",
        "Loaded µs",
        "Failed",
    ];
    Part {
        text: format!(
            "{} clients over veth; medians of {rounds} rounds of {round:?}\n\n{}\n\n\
            CPU is per renewal. The server's is the XDP program and the daemon, or Kea's processes;\n\
            the machine's adds the generator and the veth. Latency is p50 / p99, at 100 renewals a second\n\
            and at half of Kea's limit. Failed replies are wrong or missing, and not counted.",
            args.clients,
            table(header, rows.iter().map(Row::cells)),
        ),
        json: json!({
            "clients": args.clients,
            "rounds": rounds,
            "round_seconds": round.as_secs_f64(),
            "contenders": rows.iter().map(Row::json).collect::<Value>(),
            "times_best_kea": times_kea,
            "share_of_best_reflector": of_reflector,
        }),
        targets,
    }
}

fn best<'a>(
    rows: &[Row<'a>],
    kind: Kind,
    figure: impl Fn(&Row<'a>) -> f64,
    better: fn(f64, f64) -> f64,
) -> f64 {
    rows.iter().filter(|row| row.contender.kind == kind).map(figure).reduce(better).unwrap()
}

impl Row<'_> {
    fn rate(&self) -> f64 {
        self.spread(|round| round.rate).median
    }

    fn spread(&self, figure: fn(&Round) -> f64) -> Spread {
        Spread::of(&self.rounds.iter().map(figure).collect::<Vec<_>>())
    }

    fn latencies(&self) -> [f64; 4] {
        let (idle, loaded) = (&self.idle, &self.loaded);
        [median(idle), quantile(idle, 0.99), median(loaded), quantile(loaded, 0.99)]
    }

    fn total(&self, count: fn(&Tally) -> u64) -> u64 {
        self.rounds.iter().map(|round| count(&round.tally)).sum()
    }

    fn cells(&self) -> [String; 8] {
        let Spread { min, median: rate, max } = self.spread(|round| round.rate);
        let [idle_p50, idle_p99, loaded_p50, loaded_p99] = self.latencies().map(|time| time * 1e6);
        [
            self.contender.name.clone(),
            format!("{rate:.0}"),
            format!("{min:.0} to {max:.0}"),
            format!("{:.2}", self.spread(|round| round.server_cpu).median * 1e6),
            format!("{:.1}", self.spread(|round| round.machine_cpu).median * 1e6),
            format!("{idle_p50:.0} / {idle_p99:.0}"),
            format!("{loaded_p50:.0} / {loaded_p99:.0}"),
            self.total(|tally| tally.wrong + tally.missing).to_string(),
        ]
    }

    fn json(&self) -> Value {
        let spread = |figure| {
            let Spread { min, median, max } = self.spread(figure);
            json!({"min": min, "median": median, "max": max})
        };
        let [idle_p50, idle_p99, loaded_p50, loaded_p99] = self.latencies().map(|time| time * 1e9);
        json!({
            "name": self.contender.name,
            "renewals_per_second": spread(|round| round.rate),
            "server_cpu_ns": spread(|round| round.server_cpu * 1e9),
            "machine_cpu_ns": spread(|round| round.machine_cpu * 1e9),
            "latency_ns": {"p50": idle_p50, "p99": idle_p99},
            "loaded_latency_ns": {"p50": loaded_p50, "p99": loaded_p99},
            "replies": {
                "right": self.total(|tally| tally.right),
                "wrong": self.total(|tally| tally.wrong),
                "missing": self.total(|tally| tally.missing),
            },
        })
    }
}
