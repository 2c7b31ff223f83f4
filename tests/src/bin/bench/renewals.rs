//! Renewals over veth: rate and latency of every contender. Times are in seconds until printed.

use std::{fs, time::Duration};

use dhcp_lab::Lab;
use serde_json::{Value, json};

use crate::{
    Args, chart,
    contenders::{self, Contender, Kind},
    flood::{Flood, Load, Round, Tally},
    latency,
    report::{Part, Spread, Target, table},
};

/// One contender under one load.
struct Row<'a> {
    contender: &'a Contender,
    load: Load,
    rounds: Vec<Round>,
}

struct Rows<'a>(Vec<Row<'a>>);

pub fn measure(args: &Args) -> Part {
    let (rounds, round) = args.pick((11, 400), (5, 100));
    let (lab, round) = (Lab::new(), Duration::from_millis(round));
    let field = contenders::start(&lab, args);
    let rows = Rows::flood(&field.contenders, rounds, round);
    if let Some(path) = &args.chart {
        let on_one_core = rows.0.iter().filter(|row| row.load.cores == 1);
        let bars = on_one_core.map(|row| (row.name(), row.contender.kind, row.rates()));
        fs::write(path, chart::draw(&bars.collect::<Vec<_>>())).expect("cannot write the chart");
    }

    let header = ["", "Cores", "Renewals/s", "Min to max", "ns each", "Undisturbed", "Failed"];
    let mut part = Part {
        text: format!(
            "{} clients over veth; medians of {rounds} rounds of {round:?}\n\n{}\n\n\
            The time includes the generator and the veth. Undisturbed is the median over short stretches,\n\
            which other work on the machine hardly moves. Failed replies are wrong or missing, and not counted.",
            args.clients,
            table(header, rows.0.iter().map(Row::cells)),
        ),
        json: json!({
            "clients": args.clients,
            "rounds": rounds,
            "round_seconds": round.as_secs_f64(),
            "contenders": rows.0.iter().map(Row::json).collect::<Value>(),
        }),
        targets: rows.targets(),
    };
    if !args.without_kea {
        let limits = field.contenders.iter().map(|it| (it, rows.limit_of(it)));
        part.append(latency::measure(args, &limits.collect::<Vec<_>>()));
    }
    field.assert_the_kernel_answered();
    part
}

impl<'a> Rows<'a> {
    fn flood(contenders: &'a [Contender], rounds: u32, round: Duration) -> Self {
        let attach = |contender: &'a Contender| {
            let mut flood = Flood::attach(&contender.generator);
            flood.warm_up().assert_all_right(&contender.name);
            let rows = contender.loads.iter().map(|&load| Row { contender, load, rounds: vec![] });
            (flood, rows.collect::<Vec<_>>())
        };
        let mut all: Vec<_> = contenders.iter().map(attach).collect();
        for _ in 0..rounds {
            for (flood, rows) in &mut all {
                for Row { contender, load, rounds } in rows {
                    contender.keep_to_cores(load.cores);
                    rounds.push(flood.round(*load, round));
                    if load.varies {
                        // So that the next round repeats what each client sent last.
                        flood.warm_up().assert_all_right(&contender.name);
                    }
                }
            }
        }
        Self(all.into_iter().flat_map(|(_, rows)| rows).collect())
    }

    fn targets(&self) -> Vec<Target> {
        let (one, ours) = (Load::ONE_CORE, |load| self.best(Kind::Us, load).unwrap());
        let times = |load, kind| Some(ours(load) / self.best(kind, one)?);
        let failed = self.0.iter().filter(|row| row.contender.kind != Kind::Kea).map(Row::failed);
        let of_reflector = times(one, Kind::Reflector).map(|share| share * 100.0);
        let at_tc = self.0.iter().find(|row| row.contender.name.ends_with(", tc"));
        let at_tc = at_tc.zip(self.best(Kind::Kea, one)).map(|(row, kea)| row.rates().median / kea);
        let floors = [
            (40.0, "Renewals on one core, % of the reflector's", of_reflector),
            (300.0, "The same, times Kea's best on one core", times(one, Kind::Kea)),
            (1.0, "The same, times the released commit's", times(one, Kind::Released)),
            (
                1.0,
                "First hits, times the released commit's hits",
                times(Load::FIRST_HITS, Kind::Released),
            ),
            (50.0, "Renewals at tc, times Kea's best on one core", at_tc),
            (1.8, "Renewals on two cores, times one", times(Load::TWO_CORES, Kind::Us)),
        ];
        let measured = floors
            .into_iter()
            .filter_map(|(bound, measure, figure)| Some(Target::at_least(bound, measure, figure?)));
        let failed = failed.sum::<u64>() as f64;
        measured
            .chain([Target::at_most(0.0, "Wrong or missing replies from the kernel", failed)])
            .collect()
    }

    fn best(&self, kind: Kind, load: Load) -> Option<f64> {
        let rows = self.0.iter().filter(|row| row.contender.kind == kind && row.load == load);
        rows.map(|row| row.rates().median).reduce(f64::max)
    }

    fn limit_of(&self, contender: &Contender) -> f64 {
        let rows = self.0.iter().filter(|row| row.contender.name == contender.name);
        rows.map(|row| row.rates().median).fold(0.0, f64::max)
    }
}

impl Row<'_> {
    fn name(&self) -> String {
        format!("{}{}", self.contender.name, if self.load.varies { ", first hits" } else { "" })
    }

    fn rates(&self) -> Spread {
        Spread::of(&Vec::from_iter(self.rounds.iter().map(|round| round.rate)))
    }

    /// Not for Kea, which serves the two links unevenly.
    fn undisturbed_ns(&self) -> Option<f64> {
        let rates = Vec::from_iter(self.rounds.iter().map(|round| round.undisturbed_rate));
        (self.contender.kind != Kind::Kea).then(|| 1e9 / Spread::of(&rates).median)
    }

    fn tally(&self) -> Tally {
        self.rounds.iter().map(|round| round.tally).sum()
    }

    fn failed(&self) -> u64 {
        self.tally().wrong + self.tally().missing
    }

    fn cells(&self) -> [String; 7] {
        let Spread { min, median, max } = self.rates();
        [
            self.name(),
            self.load.cores.to_string(),
            format!("{median:.0}"),
            format!("{min:.0} to {max:.0}"),
            format!("{:.0}", 1e9 / median),
            self.undisturbed_ns().map_or(String::new(), |time| format!("{time:.0}")),
            self.failed().to_string(),
        ]
    }

    fn json(&self) -> Value {
        let (Spread { min, median, max }, Tally { right, wrong, missing }) =
            (self.rates(), self.tally());
        json!({
            "name": self.name(),
            "cores": self.load.cores,
            "renewals_per_second": {"min": min, "median": median, "max": max},
            "undisturbed_ns": self.undisturbed_ns(),
            "replies": {"right": right, "wrong": wrong, "missing": missing},
        })
    }
}
