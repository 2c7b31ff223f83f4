//! Memory, sync and restart, with two sizes of lease table.

use std::{
    fmt::Write,
    net::Ipv4Addr,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use dhcp_lab::{
    Api, Client, Daemon, Kea, KeaSetup, Lab, MessageType, Node, Server, Site, Version,
    bytecode::{self, XDP_TX, test_run},
    now, wait_until,
};
use serde_json::{Value, json};

use crate::{
    Args,
    contenders::config,
    generator::Generator,
    links::RELAY,
    meters::{pinned_memory, process_cpu, process_memory},
    population::LEASE_FILE_HEADER,
    report::{Part, Spread, Target, quantile, table},
};

const HOSTS_A_SUBNET: u32 = 62_500;
/// They renew straight at Kea, to show how a sync delays it.
const BYSTANDERS: u32 = 100;

struct Figures {
    leases: u32,
    /// In bytes.
    daemon: f64,
    kernel: f64,
    /// In seconds.
    sync: Spread,
    kea_cpu_a_sync: f64,
    kea_p99: f64,
    restart: Spread,
}

pub fn measure(args: &Args) -> Part {
    let reference = at_the_reference_site();
    let sizes = args.pick([100_000, 1_000_000], [10_000, 100_000]);
    let [small, large] = sizes.map(|leases| with_leases(leases, args.pick(3, 1), args.pick(3, 1)));

    let rows = [&small, &large].map(|it| {
        [
            it.leases.to_string(),
            format!("{:.0}", it.daemon / 1e6),
            format!("{:.0}", it.kernel / 1e6),
            format!("{:.1}", it.sync),
            format!("{:.1}", it.kea_cpu_a_sync),
            format!("{:.0}", it.kea_p99 * 1e3),
            format!("{:.2}", it.restart),
        ]
    });
    let header = [
        "Leases",
        "Daemon MB",
        "Kernel MB",
        "Sync s",
        "Kea's CPU s",
        "Kea's p99 meanwhile, ms",
        "Restart s",
    ];
    let json = [&small, &large].map(|it| {
        json!({
            "leases": it.leases,
            "daemon_bytes": it.daemon,
            "kernel_bytes": it.kernel,
            "sync_seconds": it.sync.median,
            "kea_cpu_seconds_per_sync": it.kea_cpu_a_sync,
            "kea_p99_during_sync_seconds": it.kea_p99,
            "restart_seconds": it.restart.median,
        })
    });
    let (leases, memory) = (large.leases, |it: &Figures| it.daemon + it.kernel);
    Part {
        text: format!(
            "{}\n\nSyncs are from Kea 2.2 over its unix socket.\nAt the reference site the daemon takes {:.0} MB, and the maps {:.0} MB.",
            table(header, rows.into_iter()),
            reference[0] / 1e6,
            reference[1] / 1e6,
        ),
        json: json!({
            "scale": json,
            "reference_site": {"daemon_bytes": reference[0], "kernel_bytes": reference[1]},
        }),
        targets: vec![
            Target::at_most(30.0, "The daemon at the reference site, MB", reference[0] / 1e6),
            Target::at_most(
                450.0,
                format!("Bytes a lease at {leases}, kernel and daemon"),
                memory(&large) / f64::from(leases),
            ),
            Target::at_most(
                1.0,
                format!("Seconds from a restart to forwarding, at {leases}"),
                large.restart.median,
            ),
            Target::at_most(
                11.0,
                "Growth of sync time with ten times the leases",
                large.sync.median / small.sync.median,
            ),
            Target::at_most(
                12.0,
                "Growth of memory with ten times the leases",
                memory(&large) / memory(&small),
            ),
            Target::at_most(50.0, "Kea's p99 during a sync, ms", large.kea_p99 * 1e3),
        ],
    }
}

/// The memory of the daemon and of the maps, with a hundred clients on each LAN.
fn at_the_reference_site() -> [f64; 2] {
    let Site { node, kea: _kea, lab: _lab } = Site::start(1200, &["--sync-interval", "500ms"]);
    for (n, lan) in (0..500).zip(dhcp_lab::site::LANS.cycle()) {
        node.lease(&Client::new(n).on_lan(lan));
    }
    node.wait_for_sync();
    memory(&node)
}

fn memory(node: &Node) -> [f64; 2] {
    [process_memory(node.daemon()), pinned_memory(node).values().sum()]
}

fn with_leases(leases: u32, restarts: u32, syncs: usize) -> Figures {
    let lab = Lab::new();
    let mut kea =
        KeaSetup { api: Api::Unix, ..KeaSetup::default() }.start(&lab, large_config(leases));
    kea.kill();
    kea.host.write("leases.csv", lease_file(leases));
    let bystanders = Generator::for_kea(&lab, std::slice::from_mut(&mut kea), BYSTANDERS);
    bystanders.warm_up();

    let mut node = Node::new(&lab);
    let max_leases = (leases + BYSTANDERS).to_string();
    let kea_cpu = process_cpu(kea.process().id());
    let (synced, mut latencies) = (AtomicBool::new(false), Vec::new());
    thread::scope(|scope| {
        scope.spawn(|| {
            // The bound ends this if the daemon fails to start.
            while !synced.load(Ordering::Relaxed) && latencies.len() < 10_000 {
                latencies.extend(bystanders.latencies(100.0, 20));
            }
        });
        node.start(&[&kea], &["--max-leases", &max_leases]);
        synced.store(true, Ordering::Relaxed);
    });
    assert_eq!(node.metric("leases", ""), f64::from(leases + BYSTANDERS), "leases in the map");
    // Whatever the program keeps of a renewal counts too.
    let program = bytecode::open(&node.pin_path);
    for n in 0..leases {
        assert_eq!(test_run(&program, &client(n).renew(address(n)).arriving()).action, XDP_TX);
    }
    let [daemon, kernel] = memory(&node);
    let sync_time = |earlier: usize| {
        if earlier > 0 {
            node.restart();
        }
        node.metric("sync_duration_seconds", "")
    };
    let sync = Spread::of(&(0..syncs).map(sync_time).collect::<Vec<_>>());
    let kea_cpu_a_sync = (process_cpu(kea.process().id()) - kea_cpu) / syncs as f64;

    node.kill();
    let restarts: Vec<_> = (0..restarts).map(|_| restart(&node, &kea, &max_leases)).collect();
    Figures {
        leases,
        daemon,
        kernel,
        sync,
        kea_cpu_a_sync,
        kea_p99: quantile(&latencies, 0.99),
        restart: Spread::of(&restarts),
    }
}

/// The time from starting a daemon on the pinned maps to an OFFER for a new client.
fn restart(node: &Node, kea: &Kea, max_leases: &str) -> f64 {
    let last = max_leases.parse::<u32>().unwrap() - BYSTANDERS - 1;
    node.hit(&client(last).renew(address(last)));

    let mut command = node.run_command();
    command.args(["--kea", &kea.host.address.to_string(), "--kea-api", &kea.api_url()]);
    let (start, wire) = (Instant::now(), &node.endpoint().wire);
    let _daemon = node.host.spawn("daemon", command.args(["--max-leases", max_leases]));
    let mut newcomers = (1 << 24..).map(|n| Client { gateway: RELAY, ..Client::new(n) });
    wait_until("an OFFER", || {
        (0..1000).any(|_| {
            node.tell(&newcomers.next().unwrap().discover());
            wire.find(Duration::from_millis(1), |frame| frame.is(MessageType::Offer)).is_some()
        })
    });
    start.elapsed().as_secs_f64()
}

fn address(n: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits((10 << 24 | (n / HOSTS_A_SUBNET) << 16) + 256 + n % HOSTS_A_SUBNET)
}

fn subnet_id(n: u32) -> u32 {
    2 + n / HOSTS_A_SUBNET
}

fn client(n: u32) -> Client {
    Client::new(n).with(12, format!("node-{n}"))
}

fn large_config(leases: u32) -> Value {
    let mut config = config(Version::V2_2, false, 1);
    let subnets = (0..leases).step_by(HOSTS_A_SUBNET as usize).map(|n| {
        let pool = format!("{} - {}", address(n), address(n + HOSTS_A_SUBNET - 1));
        json!({"id": subnet_id(n), "subnet": format!("10.{}.0.0/16", n / HOSTS_A_SUBNET), "pools": [{"pool": pool}]})
    });
    config["subnet4"].as_array_mut().unwrap().extend(subnets);
    config
}

fn lease_file(leases: u32) -> String {
    let mut file = LEASE_FILE_HEADER.to_owned();
    let expiry = now() as u64 + 86_400;
    for n in 0..leases {
        let (address, mac, subnet) = (address(n), Client::new(n).mac, subnet_id(n));
        writeln!(file, "{address},{mac},01:{mac},86400,{expiry},{subnet},0,0,node-{n},0,").unwrap();
    }
    file
}
