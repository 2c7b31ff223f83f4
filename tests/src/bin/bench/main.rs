//! Measures renewals: ours, Kea's, and a bare XDP reflector's as the limit of the hook.
//!
//! One generator drives all contenders in turn, round after round, so that they share the machine's moods.

mod clocks;
mod contenders;
mod generator;
mod links;
mod newcomers;
mod program;
mod report;

use std::time::Duration;

use clap::Parser;
use dhcp_lab::Lab;

use crate::report::{Report, Row};

#[derive(Parser)]
#[command(name = "cargo xtask bench")]
struct Args {
    /// Run fewer and shorter rounds
    #[arg(long)]
    quick: bool,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// How many clients renew, in random order
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(100..=60_000))]
    clients: u32,
}

fn main() {
    let args = Args::parse();
    let (rounds, round, probes) = if args.quick {
        (3, Duration::from_millis(700), 100)
    } else {
        (9, Duration::from_secs(2), 1000)
    };
    if cfg!(debug_assertions) {
        eprintln!("This is a debug build: its figures mean nothing.");
    }

    let lab = Lab::new();
    let field = contenders::start(&lab, args.clients);
    let mut rows: Vec<Row> = field
        .contenders
        .iter()
        .map(|contender| Row::new(&contender.name, contender.kind))
        .collect();
    for number in 1..=rounds {
        eprintln!("Round {number} of {rounds}");
        for (contender, row) in field.contenders.iter().zip(&mut rows) {
            row.rounds.push(contender.round(round));
        }
    }
    eprintln!("Latency, at 100 renewals a second");
    for (contender, row) in field.contenders.iter().zip(&mut rows) {
        row.latencies = contender.generator.latencies(probes);
    }
    field.assert_the_kernel_answered();
    let other_traffic = field.other_traffic(rounds);
    eprintln!("New clients");
    let new_clients = newcomers::measure(&lab, rounds);

    eprintln!("The program alone");
    let program = program::measure(&lab, if args.quick { 100_000 } else { 1_000_000 }, rounds);

    let report = Report { clients: args.clients, round, rows, other_traffic, new_clients, program };
    if args.json { println!("{:#}", report.json()) } else { println!("{report}") }
}
