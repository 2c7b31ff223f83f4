//! Kea's CPU for 100,000 settled clients at their real pace, alone and behind three nodes.
//!
//! Full syncs are too rare for a window to hold one, so their cost is measured apart and added.

use std::thread;

use dhcp_lab::Api;
use serde_json::{Value, json};

use crate::{
    Args,
    fleet::{Fleet, Parts, Window},
    population::Population,
    report::{Part, Target, median, table},
};

const CLIENTS: u32 = 100_000;

struct Case {
    name: &'static str,
    is_pair: bool,
    /// How the nodes reach Kea, and how many times less CPU it should then use.
    behind: Option<(Api, f64)>,
}

/// The slowest to sync come first, as the others start while those settle.
const CASES: [Case; 5] = [
    Case { name: "HA pair, control agent", is_pair: true, behind: Some((Api::Agent, 5.0)) },
    Case { name: "One server, control agent", is_pair: false, behind: Some((Api::Agent, 1.5)) },
    Case { name: "One server, unix socket", is_pair: false, behind: Some((Api::Unix, 3.0)) },
    Case { name: "HA pair alone", is_pair: true, behind: None },
    Case { name: "One server alone", is_pair: false, behind: None },
];

struct Row {
    case: &'static Case,
    window: Window,
    parts: Parts,
}

pub fn measure(args: &Args) -> Part {
    let population = Population { clients: CLIENTS, subnets: 2, prefix: 16 };
    let rows = run(args, population);
    let behind = || rows.iter().filter_map(|row| Some((row, row.case.behind?.1)));
    let mut targets = Vec::from_iter(behind().map(|(row, goal)| {
        let measure = format!("Kea's CPU, times less: {}", row.case.name);
        Target::at_least(goal, measure, row.times_less(&rows))
    }));
    let ride_out = behind().map(|(row, _)| row.window.least_ride_out).fold(f64::MAX, f64::min);
    let alarms = behind().map(|(row, _)| row.window.alarms).sum();
    targets.extend([
        Target::at_least(60.0, "Minutes that any node could carry any client", ride_out / 60.0),
        Target::at_most(0.0, "False alarms meanwhile", alarms),
    ]);
    Part { text: text(population, &rows), json: json!({"kea_cpu": json(&rows)}), targets }
}

pub fn measure_with_many_subnets(args: &Args) -> Part {
    let population = Population { clients: CLIENTS, subnets: 400, prefix: 24 };
    let rows = run(args, population);
    let json = json!({"kea_cpu_with_many_subnets": json(&rows)});
    Part { text: text(population, &rows), json, targets: Vec::new() }
}

fn run(args: &Args, population: Population) -> Vec<Row> {
    let start = |case: &Case| {
        eprintln!("Starting: {}", case.name);
        Fleet::start(population, case.is_pair, case.behind.map(|behind| behind.0))
    };
    let mut fleets = CASES.each_ref().map(start);
    eprintln!("Waiting until full syncs are rare");
    fleets.iter().for_each(Fleet::wait_for_rare_syncs);
    eprintln!("Renewing");
    let windows = side_by_side(&fleets, |fleet| fleet.run(args.pick(120.0, 30.0)));
    fleets.iter_mut().for_each(Fleet::stop_nodes);
    let parts = side_by_side(fleets.iter().zip(&windows), |(fleet, window)| {
        fleet.parts(window, args.pick(10.0, 5.0))
    });
    let rows = CASES.iter().zip(windows).zip(parts);
    rows.map(|((case, window), parts)| Row { case, window, parts }).rev().collect()
}

fn side_by_side<I: Send, T: Send>(
    items: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> T + Sync,
) -> Vec<T> {
    thread::scope(|scope| {
        let threads = Vec::from_iter(items.into_iter().map(|item| scope.spawn(|| work(item))));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

impl Row {
    fn cpu(&self) -> f64 {
        self.window.cpu + self.window.syncs_cpu
    }

    fn times_less(&self, rows: &[Self]) -> f64 {
        let is_alone =
            |it: &&Self| it.case.is_pair == self.case.is_pair && it.case.behind.is_none();
        rows.iter().find(is_alone).unwrap().cpu() / self.cpu()
    }

    /// What the other parts leave: the renewals or refills, and the nodes' INFORMs.
    fn dhcp_cpu(&self) -> f64 {
        self.window.cpu - self.parts.at_rest - self.parts.status - self.parts.counters
    }
}

fn text(population: Population, rows: &[Row]) -> String {
    // An empty sum is -0.
    let ms = |share: f64| format!("{:.1}", share * 1e3 + 0.0);
    let costs = rows.iter().map(|row| {
        let Row { case, window, parts } = row;
        [
            case.name.into(),
            ms(row.cpu()),
            format!("{:.2}", row.times_less(rows)),
            ms(row.dhcp_cpu()),
            ms(window.syncs_cpu),
            ms(parts.counters),
            ms(parts.status),
            ms(parts.at_rest),
        ]
    });
    let paces = rows.iter().filter(|row| row.case.behind.is_some()).map(|row| {
        let window = &row.window;
        [
            row.case.name.into(),
            format!("{:.1}", window.reached_kea * 1e3),
            format!("{:.1}", window.one_sync_cpu),
            format!("{:.0}", median(&window.sync_intervals) / 60.0),
            format!("{:.0}", median(&window.watch_periods)),
            format!("{:.0}", window.least_ride_out / 60.0),
            format!("{:.0}", window.alarms),
        ]
    });
    let Population { clients, subnets, prefix } = population;
    let unanswered = rows.iter().map(|row| row.window.unanswered).fold(0.0, f64::max);
    format!(
        "{clients} settled clients in {subnets} subnets of /{prefix}, on Kea 2.2. \
         At most {:.2}% of their renewals went unanswered.\n\n{}\n\n{}",
        unanswered * 100.0,
        table(
            [
                "Kea's CPU, ms a second",
                "In all",
                "Times less",
                "DHCP",
                "Full syncs",
                "statistic-get-all",
                "status-get",
                "At rest",
            ],
            costs
        ),
        table(
            [
                "Behind three nodes",
                "Refills per 1000",
                "CPU s a sync",
                "Sync every, min",
                "Watch every, s",
                "Ride-out, min",
                "False alarms",
            ],
            paces
        )
    )
}

fn json(rows: &[Row]) -> Value {
    let object = |row: &Row| {
        let Row { case, window, parts } = row;
        json!({
            "name": case.name,
            "share_of_a_core": {
                "all": row.cpu(),
                "dhcp": row.dhcp_cpu(),
                "full_syncs": window.syncs_cpu,
                "statistic_get_all": parts.counters,
                "status_get": parts.status,
                "at_rest": parts.at_rest,
            },
            "times_less": row.times_less(rows),
            "share_that_reached_kea": window.reached_kea,
            "share_unanswered": window.unanswered,
            "cpu_seconds_per_sync": window.one_sync_cpu,
            "sync_interval_seconds": window.sync_intervals,
            "watch_period_seconds": window.watch_periods,
            "least_ride_out_seconds": window.least_ride_out,
            "false_alarms": window.alarms,
        })
    };
    rows.iter().map(object).collect()
}
