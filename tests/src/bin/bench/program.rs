//! The program's own time, by test runs on fresh requests.

use std::time::{Duration, Instant};

use aya::programs::{TestRun, TestRunOptions, Xdp};
use dhcp_lab::bytecode::{XDP_PASS, XDP_TX, take_core, test_run};
use dhcp_lab::{Lab, Request, reference};
use serde_json::{Map, json};

use crate::Args;
use crate::estate::{self, HOSTS_A_SUBNET, SUBNETS, firmware, renewal};
use crate::generator::IDLE_OPTION;
use crate::report::{Part, Spread, Target, table};

pub const RUNS_A_ROUND: usize = 20_000;
/// How many requests one client sends in turn.
pub const REPEATS: u16 = 64;

/// The columns of [`Requests::time`]: a name for the table, and one for JSON.
const CASES: [(&str, &str); 7] = [
    ("A hot renewal", "hot_renewal"),
    ("The same as a first hit", "hot_first_hit"),
    ("A random lease", "random_renewal"),
    ("The same as a first hit", "random_first_hit"),
    ("One lease from each subnet in turn", "one_in_each_subnet"),
    ("A PXE lookup", "pxe_lookup"),
    ("The same as a first hit", "pxe_first_hit"),
];

type Frames = Vec<Vec<u8>>;

/// One round's. Where there are two lists, the first repeats what each client sent last, and the
/// second never does.
struct Requests {
    hot: [Frames; 2],
    pxe: [Frames; 2],
    random: [Frames; 2],
    spread: Frames,
    /// Takes the clients of the second random list back to their usual request.
    restoring: Frames,
}

pub fn measure(args: &Args) -> Part {
    let (lab, leases) = (&Lab::new(), args.pick(1_000_000, 100_000));
    let released = args.released.then(|| estate::in_the_released_commit(lab, leases));
    // The same leases in few subnets tell the cost of the leases from that of the config.
    let [ours, in_few] = [SUBNETS, 16].map(|subnets| estate::in_our_program(lab, subnets, leases));
    let (ours, in_few) = (&ours.program, &in_few.program);
    for frame in (0..leases).map(|n| repeated(renewal(n))) {
        assert_eq!([ours, in_few].map(|program| test_run(program, &frame).action), [XDP_TX; 2]);
    }
    let names = ["reflect", "pass"];
    let reference = reference::load(&names);
    let [reflect, pass] = names.map(|name| reference::program(&reference, name));

    let dns_query = Request { port: 53, ..renewal(0) }.arriving();
    let both = [0, 1].map(|n| repeated(renewal(n)));
    let (mut our_rounds, mut released_rounds, mut other_rounds) = (vec![], vec![], vec![]);
    for _ in 0..args.pick(15, 3) {
        let requests = Requests::new(leases);
        let clock = time(pass, &both, XDP_PASS);
        let own_time = |program| requests.time(program).map(|time| time - clock);
        our_rounds.push(own_time(ours));
        released_rounds.extend(released.as_ref().map(own_time));
        other_rounds.push([
            clock,
            time(reflect, &both, XDP_TX) - clock,
            time(in_few, &requests.random[0], XDP_TX) - clock,
            passing_time(ours, &dns_query),
            passing_time(pass, &dns_query),
            rate(ours, &both) / rate(ours, &both[..1]),
        ]);
    }

    let (ours, others) = (Spread::of_columns(&our_rounds), Spread::of_columns(&other_rounds));
    let released = args.released.then(|| Spread::of_columns(&released_rounds));
    let rows = CASES.iter().enumerate().map(|(i, (name, _))| {
        let released = released.map_or("not measured".into(), |times| times[i].to_string());
        [name.to_string(), ours[i].to_string(), released]
    });
    let other_names = [
        "An empty program: the test run's own clock, ns",
        "The reflector, less that clock, ns",
        "A random lease in 16 subnets, less that clock, ns",
        "Other traffic, by a repeated run, ns",
        "The same with an empty program, ns",
        "Runs on two cores, times one",
    ];
    let other_rows = other_names.iter().zip(others).map(|(name, figure)| {
        [name.to_string(), format!("{figure:.*}", if name.ends_with("ns") { 0 } else { 2 })]
    });
    let by_case = |times: [Spread; 7]| {
        Map::from_iter(CASES.iter().zip(times).map(|(case, it)| (case.1.into(), it.median.into())))
    };
    let [clock, reflector, in_few, other, other_empty, two_cores] = others.map(|it| it.median);
    let [hot, _, random, ..] = ours.map(|it| it.median);

    let mut targets = vec![
        Target::at_most(200.0, "A hot renewal's test run, ns", hot),
        Target::at_most(2.5, format!("A random one of {leases}, times the hot one"), random / hot),
        Target::at_most(5.0, "Other traffic, ns more than an empty program", other - other_empty),
        Target::at_least(1.8, "Test runs on two cores, times one", two_cores),
    ];
    if let Some(released) = released {
        let [_, first, random, random_first, _, pxe, pxe_first] =
            std::array::from_fn(|i| released[i].median / ours[i].median);
        let floors = [
            (1.0, "a hot lease's first hit", first),
            (2.0, "a random lease", random),
            (1.0, "a random lease's first hit", random_first),
            (1.5, "a PXE lookup", pxe),
            (1.5, "a PXE lookup as a first hit", pxe_first),
        ];
        targets.extend(floors.map(|(bound, case, times)| {
            Target::at_least(bound, format!("Times as fast as released: {case}"), times)
        }));
    }
    Part {
        text: format!(
            "{leases} leases; medians (min to max)\n\n{}\n\n{}",
            table(["Test runs, ns less their clock", "dhcp-fastpath", "The released commit"], rows),
            table(["Other test runs", ""], other_rows),
        ),
        json: json!({
            "test_runs": {
                "leases": leases,
                "clock_ns": clock,
                "reflector_ns": reflector,
                "ours_ns": by_case(ours),
                "released_ns": released.map(by_case),
                "random_renewal_in_16_subnets_ns": in_few,
                "two_cores_over_one": two_cores,
            },
            "other_traffic_ns": {"ours": other, "empty_program": other_empty},
        }),
        targets,
    }
}

impl Requests {
    fn new(leases: u32) -> Self {
        let of_one_client = |request: Request| {
            let turns = || (1..=REPEATS).map(|turn| (request.anew(), turn));
            [
                turns().map(|(request, _)| repeated(request)).collect(),
                turns().map(|(request, turn)| variant(request, turn)).collect(),
            ]
        };
        let random = || (0..RUNS_A_ROUND).map(|_| renewal(fastrand::u32(..leases)));
        let changing: Vec<_> = random().collect();
        // A lease has room for one memo, but each of a client's lookups gets its own. So none may recur.
        let new_lookup = |_| firmware(2).with(IDLE_OPTION, fastrand::u32(..).to_be_bytes());
        let [same_lookups, _] = of_one_client(firmware(2));
        Self {
            hot: of_one_client(renewal(0)),
            pxe: [
                same_lookups,
                (0..RUNS_A_ROUND).map(new_lookup).map(|it| it.arriving()).collect(),
            ],
            random: [
                random().map(repeated).collect(),
                changing.iter().zip(1..).map(|(it, turn)| variant(it.clone(), turn)).collect(),
            ],
            spread: (1..leases)
                .step_by(HOSTS_A_SUBNET as usize)
                .map(renewal)
                .map(repeated)
                .collect(),
            restoring: changing.into_iter().map(repeated).collect(),
        }
    }

    fn time(&self, program: &Xdp) -> [f64; CASES.len()] {
        let Self { hot, pxe, random, spread, restoring } = self;
        let cases = [&hot[0], &hot[1], &random[0], &random[1], spread, &pxe[0], &pxe[1]];
        let times = cases.map(|frames| time(program, frames, XDP_TX));
        time(program, restoring, XDP_TX);
        times
    }
}

fn repeated(request: Request) -> Vec<u8> {
    variant(request, 0)
}

/// The frame with `number` in an option that means nothing, and with any `secs`.
pub fn variant(request: Request, number: u16) -> Vec<u8> {
    Request { secs: fastrand::u16(..8), ..request }
        .with(IDLE_OPTION, number.to_be_bytes())
        .arriving()
}

/// The mean of all but the slowest hundredth of the runs, which an interrupt has hit. It is in
/// nanoseconds, and includes the test run's own clock.
pub fn time(program: &Xdp, frames: &[Vec<u8>], action: u32) -> f64 {
    let runs = frames.iter().cycle().take(RUNS_A_ROUND).map(|frame| test_run(program, frame));
    let mut times: Vec<_> =
        runs.inspect(|run| assert_eq!(run.action, action)).map(|run| run.took).collect();
    times.sort_unstable();
    times.truncate(RUNS_A_ROUND * 99 / 100);
    times.iter().sum::<Duration>().as_nanos() as f64 / times.len() as f64
}

/// For a frame that passes unchanged, and so can be timed by a repeated run.
fn passing_time(program: &Xdp, frame: &[u8]) -> f64 {
    let options =
        TestRunOptions { data_in: Some(frame), repeat: 1_000_000, ..TestRunOptions::new() };
    let result = program.test_run(options).unwrap();
    assert_eq!(result.return_value, XDP_PASS);
    result.duration.as_nanos() as f64
}

/// Runs a second, with a core for each frame, by the kernel's timing of the program alone.
fn rate(program: &Xdp, frames: &[Vec<u8>]) -> f64 {
    let run = |core: usize, frame: &[u8]| {
        take_core(core);
        let (start, mut runs, mut took) = (Instant::now(), 0.0, Duration::ZERO);
        while start.elapsed() < Duration::from_millis(100) {
            let batch = (0..100).map(|_| test_run(program, frame));
            took += batch.inspect(|run| assert_eq!(run.action, XDP_TX)).map(|run| run.took).sum();
            runs += 100.0;
        }
        runs / took.as_secs_f64()
    };
    std::thread::scope(|scope| {
        let threads = (0..).zip(frames).map(|(core, frame)| scope.spawn(move || run(core, frame)));
        threads.collect::<Vec<_>>().into_iter().map(|thread| thread.join().unwrap()).sum()
    })
}
