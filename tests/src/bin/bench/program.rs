//! The program's own time, by test runs on fresh requests.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use aya::programs::Xdp;
use dhcp_fastpath::datapath::REFERENCE_PROGRAMS;
use dhcp_lab::bytecode::{Bytecode, XDP_PASS, XDP_TX, test_run};
use dhcp_lab::{Client, Lab, Request};
use serde_json::{Value, json};

use crate::report::median;

const SUBNETS: u32 = 4096;
const CLASSES: u32 = 64;
const HOSTS_A_SUBNET: u32 = 245;
const RUNS_A_ROUND: usize = 20_000;

/// Medians over the rounds. Times are nanoseconds a packet, and include the test run's own clock.
pub struct ProgramTimes {
    pub leases: u32,
    pub reflector: f64,
    pub hot: f64,
    pub random: f64,
    pub pxe: f64,
    /// A program that does nothing, and so the cost of that clock.
    pub empty: f64,
    /// Test runs a second on two cores, over those on one.
    pub two_cores: f64,
}

pub fn measure(lab: &Lab, leases: u32, rounds: u32) -> ProgramTimes {
    let mut bytecode = Bytecode::load(lab, &config(), leases);
    (0..leases).for_each(|n| bytecode.lease(&client(n), address(n), 86_400, 86_400));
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
    let rounds: Vec<[f64; 6]> = (0..rounds)
        .map(|_| {
            let random: Vec<_> =
                (0..RUNS_A_ROUND).map(|_| renewal(fastrand::u32(..leases))).collect();
            [
                time(reflect, &hot, XDP_TX),
                time(ours, &hot, XDP_TX),
                time(ours, &random, XDP_TX),
                time(ours, &pxe, XDP_TX),
                time(pass, &hot, XDP_PASS),
                rate(ours, &[renewal(0), renewal(1)]) / rate(ours, &hot),
            ]
        })
        .collect();
    let [reflector, hot, random, pxe, empty, two_cores] =
        std::array::from_fn(|i| median(&rounds.iter().map(|round| round[i]).collect::<Vec<_>>()));
    ProgramTimes { leases, reflector, hot, random, pxe, empty, two_cores }
}

/// The mean of all but the slowest hundredth of the runs, which an interrupt has hit.
fn time(program: &Xdp, frames: &[Vec<u8>], action: u32) -> f64 {
    let runs = frames.iter().cycle().take(RUNS_A_ROUND).map(|frame| test_run(program, frame));
    let mut times: Vec<_> =
        runs.inspect(|run| assert_eq!(run.action, action)).map(|run| run.took).collect();
    times.sort_unstable();
    times.truncate(RUNS_A_ROUND * 99 / 100);
    times.iter().sum::<Duration>().as_nanos() as f64 / times.len() as f64
}

/// Runs a second, with one thread for each frame.
fn rate(program: &Xdp, frames: &[Vec<u8>]) -> f64 {
    const RUNS: usize = 5 * RUNS_A_ROUND;
    let start = Instant::now();
    std::thread::scope(|scope| {
        for frame in frames {
            scope.spawn(move || {
                (0..RUNS).for_each(|_| assert_eq!(test_run(program, frame).action, XDP_TX))
            });
        }
    });
    (RUNS * frames.len()) as f64 / start.elapsed().as_secs_f64()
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

fn config() -> Value {
    let mut config = dhcp_lab::site::config(1200);
    let class = |n: u32| {
        let test = match n % 2 {
            0 => format!("option[93].hex == 0x{n:04x}"),
            _ => format!("substring(option[60].hex,0,20) == 'PXEClient:Arch:{n:05}'"),
        };
        json!({"name": format!("arch-{n}"), "test": test, "boot-file-name": format!("boot-{n}.efi")})
    };
    let subnet = |n: u32| {
        let mut subnet = config["subnet4"][0].clone();
        subnet["id"] = (n + 1).into();
        subnet["subnet"] = format!("{}/24", in_subnet(n, 0)).into();
        subnet["pools"] =
            json!([{"pool": format!("{} - {}", in_subnet(n, 10), in_subnet(n, 254))}]);
        subnet["option-data"][0]["data"] = json!(in_subnet(n, 1));
        subnet
    };
    config["subnet4"] = (0..SUBNETS).map(subnet).collect();
    config["client-classes"] = (0..CLASSES).map(class).collect();
    config
}
