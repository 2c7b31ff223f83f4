//! How long a renewal waits for its answer, at a steady pace. Times are in seconds until printed.

use serde_json::{Value, json};

use crate::{
    Args,
    contenders::{Contender, Kind},
    links::LINKS,
    report::{Part, Target, median, quantile, table},
};

const IDLE_RATE: f64 = 100.0;
const FIGURES: [&str; 4] = [
    "p50 at 100 a second",
    "p99 at 100 a second",
    "p50 at half of Kea's limit",
    "p99 at half of Kea's limit",
];

/// Each contender comes with the most renewals a second that it has managed.
pub fn measure(args: &Args, limits: &[(&Contender, f64)]) -> Part {
    let keas = limits.iter().filter(|(contender, _)| contender.kind == Kind::Kea);
    let best_kea = keas.map(|(_, limit)| *limit).fold(0.0, f64::max);
    let mut times = vec![(Vec::new(), Vec::new()); limits.len()];
    for _ in 0..args.pick(3, 1) {
        for ((contender, limit), (idle, loaded)) in limits.iter().zip(&mut times) {
            contender.keep_to_cores(LINKS.len());
            // A slower Kea gets half of its own limit.
            let half = limit.min(best_kea) / 2.0;
            idle.extend(contender.generator.latencies(IDLE_RATE, args.pick(200, 50)));
            loaded.extend(contender.generator.latencies(half, (half / 4.0).ceil() as usize));
        }
    }
    let figures = times.iter().map(|(idle, loaded)| {
        [median(idle), quantile(idle, 0.99), median(loaded), quantile(loaded, 0.99)]
    });
    let rows: Vec<_> = limits.iter().map(|limit| limit.0).zip(figures).collect();

    let target = |(i, name): (usize, &&str)| {
        let [ours, keas] = [Kind::Us, Kind::Kea].map(|kind| {
            let of_kind = rows.iter().filter(|row| row.0.kind == kind);
            of_kind.map(|row| row.1[i]).fold(f64::INFINITY, f64::min)
        });
        Target::at_most(10.0, format!("Latency, {name}, % of Kea's best"), ours / keas * 100.0)
    };
    let cells = rows.iter().map(|(contender, times)| {
        let [a, b, c, d] = times.map(|time| time * 1e6);
        [contender.name.clone(), format!("{a:.0} / {b:.0}"), format!("{c:.0} / {d:.0}")]
    });
    let json = rows.iter().map(|(contender, times)| {
        let [a, b, c, d] = times.map(|time| time * 1e9);
        json!({"name": contender.name, "idle": {"p50": a, "p99": b}, "loaded": {"p50": c, "p99": d}})
    });
    Part {
        text: table(["Latency, p50 / p99 µs", "100 a second", "Half of Kea's limit"], cells)
            .to_string(),
        json: json!({"latency_ns": json.collect::<Value>()}),
        targets: FIGURES.iter().enumerate().map(target).collect(),
    }
}
