//! A dual-stack client, behind a real relay, gets its leases from Kea and renews them from the kernel.

use std::{fmt::Display, time::Instant};

use clap::Parser;
use dhcp_lab::*;

const LIFETIME: u32 = 12;
const HOLD: u32 = 4 * LIFETIME;
const FAMILIES: [Family; 2] = [Family::V4, Family::V6];

#[derive(Parser)]
#[command(name = "cargo xtask demo")]
struct Args {
    /// Leave the lab up at the end, and open a shell on the node
    #[arg(long)]
    keep: bool,
}

struct Demo {
    start: Instant,
    client: RealClient,
    client6: v6::RealClient,
    /// For each family: how many answers have been shown, and how many requests Kea had by then.
    shown: [usize; 2],
    requests: [u64; 2],
    _relays: [Process; 2],
    node: Node,
    keas: [Kea; 2],
    lab: Lab,
}

/// A lease, as the client was told it or as Kea records it.
#[derive(Clone, Copy)]
struct Term {
    seconds: u32,
    end: f64,
}

fn main() {
    let args = Args::parse();
    println!(
        "dhclient ── dhcrelay ── node with XDP on {SERVED} and {} ── Kea, with leases of {LIFETIME} s\n",
        v6::SERVED
    );
    let mut demo = Demo::start();

    println!("1. A new client is forwarded: Kea alone decides who has which address.");
    let (address, leases) = (demo.client.address(), demo.client6.first_reply().leases());
    demo.say(Family::V4, format_args!("Kea leased {address} for {LIFETIME} s"));
    let (address, prefix) = (leases[0].address, leases[1].address);
    demo.say(
        Family::V6,
        format_args!("Kea leased {address} and {prefix}/56 for {} s", leases[0].valid),
    );
    demo.requests = FAMILIES.map(|family| demo.requests_at_kea(family));

    println!(
        "\n2. Renewals earn a hold: Kea is asked for a longer lease, and the kernel grants {LIFETIME} s at a time from it."
    );
    let mut has_hit = [false; 2];
    while has_hit != [true; 2] {
        let (family, is_hit) = demo.watch_renewal();
        has_hit[family as usize] = is_hit && demo.in_kea(family).seconds == HOLD;
    }

    println!(
        "\n3. Kea and the daemon are stopped (SIGSTOP). Only the XDP program is left to answer."
    );
    demo.outlast_kea();

    println!(
        "\n4. What the kernel answered from:\n\n$ bpftool map dump pinned {}/leases",
        demo.node.pin_path.display()
    );
    println!("{}", demo.node.dump("leases"));
    println!("\n$ dhcp-fastpath leases\n{}", run(&mut demo.node.cli("leases")));

    if args.keep {
        demo.explore();
    } else {
        println!("`cargo xtask demo --keep` leaves the lab up to explore.");
    }
}

impl Demo {
    fn start() -> Self {
        let (start, lab) = (Instant::now(), Lab::dual_stack());
        let keas = [
            Kea::start(&lab, site::config(LIFETIME)),
            KeaSetup::dhcp6(Version::V2_2).start(&lab, v6::site::config(LIFETIME)),
        ];
        let mut node = Node::new(&lab);
        // `dhclient -6` asks for 7,500 s, and is given no more than a quarter of the longest hold.
        let flags = ["--manifests", &site::manifests(), "--max-hold", &format!("{HOLD}s")];
        node.start(&keas.each_ref(), &flags);
        let _relays = [lab.relay(SERVED), lab.relay6(v6::SERVED)];
        let client = RealClient::start(&lab, Program::Dhclient, "lan13");
        let client6 = v6::RealClient::start(client.host.clone(), Program::Dhclient);
        Self { start, client, client6, shown: [1; 2], requests: [0; 2], _relays, node, keas, lab }
    }

    fn say(&self, family: Family, text: impl Display) {
        let name = ["IPv4", "IPv6"][family as usize];
        println!("   {:>3} s  {name}  {text}", self.start.elapsed().as_secs());
    }

    fn in_kea(&self, family: Family) -> Term {
        let kea = &self.keas[family as usize];
        let (seconds, end) = match family {
            Family::V4 => kea.lease_of(self.client.address()).map(|it| (it.lifetime, it.expiry)),
            Family::V6 => kea.leases6().first().map(|it| (it.lifetime, it.expiry)),
        }
        .expect("Kea has the lease");
        Term { seconds, end }
    }

    fn requests_at_kea(&self, family: Family) -> u64 {
        let name = ["pkt4-request-received", "pkt6-renew-received"][family as usize];
        self.keas[family as usize].statistic(name)
    }

    /// Waits until the client has renewed in either family.
    fn next_renewal(&mut self) -> (Family, Term) {
        let family = wait_for("a renewal", || {
            let answers = [self.client.accepted().len(), self.client6.replies().len()];
            FAMILIES.into_iter().find(|&it| answers[it as usize] > self.shown[it as usize])
        });
        self.shown[family as usize] += 1;
        let (at, seconds) = match family {
            Family::V4 => (self.client.wire.frames().iter())
                .rfind(|frame| frame.is(MessageType::Ack))
                .map(|ack| (ack.at, ack.lease_time())),
            Family::V6 => self.client6.replies().last().map(|it| (it.at, it.leases()[0].valid)),
        }
        .expect("the answer was on the wire");
        (family, Term { seconds, end: at + f64::from(seconds) })
    }

    /// Shows the next renewal, and returns whether the kernel answered it.
    fn watch_renewal(&mut self) -> (Family, bool) {
        let (family, Term { seconds, .. }) = self.next_renewal();
        let requests = self.requests_at_kea(family);
        let is_hit = std::mem::replace(&mut self.requests[family as usize], requests) == requests;
        let whom = if is_hit {
            "the kernel; Kea saw nothing".into()
        } else {
            format!("Kea, which now holds the lease for {} s", self.in_kea(family).seconds)
        };
        self.say(family, format_args!("renewed for {seconds} s by {whom}"));
        (family, is_hit)
    }

    /// Goes on until the client has renewed in both families after its own leases would have ended.
    fn outlast_kea(&mut self) {
        let held = FAMILIES.map(|family| self.in_kea(family));
        self.keas.iter().for_each(|kea| kea.process().freeze());
        self.node.freeze();
        let (outlasted, mut renewed_at) = (now() + f64::from(LIFETIME), [0.0; 2]);
        while renewed_at.iter().any(|&at| at < outlasted) {
            let (family, Term { seconds, end }) = self.next_renewal();
            let held = held[family as usize];
            assert!(end <= held.end);
            renewed_at[family as usize] = now();
            let left = held.end - now();
            self.say(
                family,
                format_args!(
                    "renewed for {seconds} s by the kernel; Kea's lease has {left:.0} s left"
                ),
            );
        }
        assert!(!self.client.has_lost_a_lease() && !self.client6.has_lost_a_lease());
        self.keas.iter().for_each(|kea| kea.process().thaw());
        self.node.thaw();
    }

    fn explore(&self) {
        let Self { node, keas, lab, .. } = self;
        println!(
            "Kea and the daemon run again. This shell is on the node; leaving it removes the lab. Try:\n"
        );
        println!("  dhcp-fastpath status");
        println!("  dhcp-fastpath leases");
        println!("  bpftool map dump pinned $DHCP_FASTPATH_PIN_PATH/subnets");
        println!("  tail {}/*/*.log", lab.dir().display());
        let [four, six] = keas.each_ref().map(|kea| kea.process().id());
        println!("  kill -STOP {four} {six}; kill -CONT {four} {six}    # Kea");
        println!("  nsenter --net={} ip address    # the client\n", self.client.host.netns_path());
        let path = [tools::product().with_file_name(""), tools::file("bin")]
            .map(|dir| dir.display().to_string());
        let mut shell = node.host.command("bash");
        shell
            .args(["--norc", "-i"])
            .env("PS1", "node# ")
            .env("DHCP_FASTPATH_PIN_PATH", &node.pin_path);
        shell.env(
            "PATH",
            format!("{}:{}", path.join(":"), std::env::var("PATH").unwrap_or_default()),
        );
        shell.status().expect("cannot start bash");
    }
}
