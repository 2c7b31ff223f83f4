//! The program's own time, by test runs on fresh requests.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use aya::programs::{TestRun, TestRunOptions, Xdp};
use dhcp_datapath::REFERENCE_PROGRAMS;
use dhcp_lab::bytecode::{Bytecode, XDP_PASS, XDP_TX, test_run};
use dhcp_lab::{Client, Lab, Request};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::Args;
use crate::report::{Part, Spread, Target, table};

const CLASSES: u32 = 64;
/// The leases fill 10.0.0.0/12, with this many in each /24.
const HOSTS_A_SUBNET: u32 = 245;
const RUNS_A_ROUND: usize = 20_000;

pub fn measure(args: &Args) -> Part {
    let (lab, leases) = (&Lab::new(), args.pick(1_000_000, 100_000));
    // The same leases in few subnets tell the cost of the leases from that of the config.
    let [bytecode, in_few_subnets] = [4096, 16].map(|subnets| {
        let mut bytecode = Bytecode::load(lab, &config(subnets), leases);
        (0..leases).for_each(|n| bytecode.lease(&client(n), address(n), 86_400, 86_400));
        bytecode
    });
    let mut reference = aya::Ebpf::load(REFERENCE_PROGRAMS).unwrap();
    reference
        .programs_mut()
        .for_each(|(_, program)| <&mut Xdp>::try_from(program).unwrap().load().unwrap());
    let [reflect, pass] =
        ["reflect", "pass"].map(|name| <&Xdp>::try_from(reference.program(name).unwrap()).unwrap());

    let renewal = |n| client(n).renew(address(n)).arriving();
    let hot = [renewal(0)];
    let pxe = [firmware(0, CLASSES as u16 - 1).arriving()];
    let ours = &bytecode.program;
    let dns_query = Request { port: 53, ..client(0).renew(address(0)) }.arriving();
    let spread: Vec<_> = (0..leases).step_by(HOSTS_A_SUBNET as usize).map(renewal).collect();
    let both = [renewal(0), renewal(1)];
    let round = |_| {
        let random: Vec<_> = (0..RUNS_A_ROUND).map(|_| renewal(fastrand::u32(..leases))).collect();
        let [one, two] = [&hot[..], &both].map(|frames| rates(ours, frames));
        [
            time(pass, &hot, XDP_PASS),
            time(reflect, &hot, XDP_TX),
            time(ours, &hot, XDP_TX),
            time(ours, &random, XDP_TX),
            time(&in_few_subnets.program, &random, XDP_TX),
            time(ours, &spread, XDP_TX),
            time(ours, &pxe, XDP_TX),
            passing_time(ours, &dns_query),
            passing_time(pass, &dns_query),
            two[0] / one[0],
            rates(reflect, &both)[0] / rates(reflect, &hot)[0],
            two[1] / one[1],
        ]
    };
    let figures = Spread::of_columns(&(0..args.pick(21, 3)).map(round).collect::<Vec<_>>());
    let [
        empty,
        reflector,
        hot,
        random,
        random_in_few,
        spread,
        pxe,
        other,
        other_empty,
        two_cores,
        two_cores_reflector,
        two_cores_program,
    ] = figures.map(|figure| figure.median);
    let names = [
        "An empty program: the test run's own clock, ns",
        "The reflector, ns",
        "A hot renewal, ns",
        &format!("A random one of {leases} leases, ns"),
        "The same in 16 subnets, ns",
        "One lease from each subnet in turn, ns",
        "A PXE lookup, ns",
        "Other traffic, by a repeated run, ns",
        "The same with an empty program, ns",
        "Runs on two cores, times one",
        "The same with the reflector",
        "Ours again, by the time in the program alone",
    ];
    let rows = names.iter().zip(figures).map(|(name, figure)| {
        [name.to_string(), format!("{figure:.*}", if name.ends_with("ns") { 0 } else { 2 })]
    });
    Part {
        text: table(["Test runs", "Median (min to max)"], rows).to_string(),
        json: json!({
            "test_runs": {
                "leases": leases,
                "empty_program_ns": empty,
                "reflector_ns": reflector,
                "hot_renewal_ns": hot,
                "random_renewal_ns": random,
                "random_renewal_in_16_subnets_ns": random_in_few,
                "one_in_each_subnet_ns": spread,
                "pxe_lookup_ns": pxe,
                "two_cores_over_one": two_cores,
                "two_cores_over_one_reflector": two_cores_reflector,
                "two_cores_over_one_in_program": two_cores_program,
            },
            "other_traffic_ns": {"ours": other, "empty_program": other_empty},
        }),
        targets: vec![
            Target::at_most(
                5.0,
                "A hot renewal's test run, times the reflector's",
                hot / reflector,
            ),
            Target::at_most(200.0, "The same less the test run's clock, ns", hot - empty),
            Target::at_most(
                2.5,
                format!("A random one of {leases}, times the hot one"),
                (random - empty) / (hot - empty),
            ),
            Target::at_most(
                2.5,
                "The same in 16 subnets, not 4096",
                (random_in_few - empty) / (hot - empty),
            ),
            Target::at_most(2.0, "A PXE lookup, times a renewal", (pxe - empty) / (hot - empty)),
            Target::at_most(
                10.0,
                "Other traffic, ns more than an empty program",
                other - other_empty,
            ),
            Target::at_least(1.8, "Test runs on two cores, times one", two_cores),
            Target::at_least(1.8, "The same by the time in the program alone", two_cores_program),
        ],
    }
}

/// The mean of all but the slowest hundredth of the runs, which an interrupt has hit. It is in
/// nanoseconds, and includes the test run's own clock.
fn time(program: &Xdp, frames: &[Vec<u8>], action: u32) -> f64 {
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

/// Runs a second, with a core for each frame: by the wall clock, which is mostly the system call's
/// time, and by the kernel's timing of the program alone.
fn rates(program: &Xdp, frames: &[Vec<u8>]) -> [f64; 2] {
    let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap();
    let cores = (0..CpuSet::count()).filter(|&core| allowed.is_set(core).unwrap()).cycle();
    let run = |core: usize, frame: &[u8]| {
        let mut only = CpuSet::new();
        only.set(core).unwrap();
        sched_setaffinity(Pid::from_raw(0), &only).unwrap();
        let (start, mut runs, mut took) = (Instant::now(), 0.0, Duration::ZERO);
        while start.elapsed() < Duration::from_millis(100) {
            let batch = (0..100).map(|_| test_run(program, frame));
            took += batch.inspect(|run| assert_eq!(run.action, XDP_TX)).map(|run| run.took).sum();
            runs += 100.0;
        }
        [start.elapsed(), took].map(|time| runs / time.as_secs_f64())
    };
    std::thread::scope(|scope| {
        let threads = cores.zip(frames).map(|(core, frame)| scope.spawn(move || run(core, frame)));
        let each = threads.collect::<Vec<_>>().into_iter().map(|thread| thread.join().unwrap());
        each.fold([0.0; 2], |sum, rates| [sum[0] + rates[0], sum[1] + rates[1]])
    })
}

fn address(n: u32) -> Ipv4Addr {
    in_subnet(n / HOSTS_A_SUBNET, 10 + n % HOSTS_A_SUBNET)
}

fn in_subnet(subnet: u32, host: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(10 << 24 | subnet << 8 | host)
}

/// A client with dhclient's options.
fn client(n: u32) -> Client {
    let client = Client::new(n).with(55, [1, 28, 2, 3, 15, 6, 119, 12, 44, 47, 26, 121, 42]);
    Client { gateway: in_subnet(n / HOSTS_A_SUBNET, 1), ..client.with(12, format!("node-{n}")) }
}

/// The same machine's DISCOVER, with the options of UEFI firmware.
fn firmware(n: u32, architecture: u16) -> Request {
    let asked = [
        1, 2, 3, 4, 5, 6, 12, 13, 15, 17, 18, 22, 23, 28, 40, 41, 42, 43, 50, 51, 54, 58, 59, 60,
        66, 67, 97,
    ];
    let discover = client(n)
        .discover()
        .without(12)
        .with(57, [5, 192])
        .with(55, asked)
        .with(97, [0; 17])
        .with(94, [1, 3, 16]);
    discover
        .with(93, architecture.to_be_bytes())
        .with(60, format!("PXEClient:Arch:{architecture:05}:UNDI:003016"))
}

fn config(subnets: u32) -> Value {
    let mut config = dhcp_lab::site::config(1200);
    let class = |n: u32| {
        let test = match n % 2 {
            0 => format!("option[93].hex == 0x{n:04x}"),
            _ => format!("substring(option[60].hex,0,20) == 'PXEClient:Arch:{n:05}'"),
        };
        json!({"name": format!("arch-{n}"), "test": test, "boot-file-name": format!("boot-{n}.efi")})
    };
    let subnet = |n: u32| {
        let (first, last) = (n * 4096 / subnets, (n + 1) * 4096 / subnets - 1);
        let mut subnet = config["subnet4"][0].clone();
        subnet["id"] = (n + 1).into();
        subnet["subnet"] = format!("{}/{}", in_subnet(first, 0), 12 + subnets.ilog2()).into();
        subnet["pools"] =
            json!([{"pool": format!("{} - {}", in_subnet(first, 10), in_subnet(last, 254))}]);
        subnet["option-data"][0]["data"] = json!(in_subnet(first, 1));
        subnet
    };
    config["subnet4"] = (0..subnets).map(subnet).collect();
    config["client-classes"] = (0..CLASSES).map(class).collect();
    config
}
