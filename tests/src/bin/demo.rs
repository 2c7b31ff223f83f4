//! A real dhclient, behind a real relay, gets a lease from Kea and renews it from the kernel.

use std::{fmt::Display, net::Ipv4Addr, time::Instant};

use clap::Parser;
use dhcp_lab::*;

const LIFETIME: u32 = 12;
const HOLD: u32 = 4 * LIFETIME;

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
    site: Site,
}

fn main() {
    let args = Args::parse();
    let start = Instant::now();
    println!(
        "dhclient ── dhcrelay ── node with XDP on {SERVED} ── Kea, with leases of {LIFETIME} s\n"
    );
    let site = Site::start(LIFETIME, &["--manifests", &site::manifests()]);
    let _relay = site.lab.relay(SERVED);
    let demo =
        Demo { start, client: RealClient::start(&site.lab, Program::Dhclient, "lan13"), site };
    let Site { node, kea, .. } = &demo.site;

    println!("1. A new client is forwarded: Kea alone decides who has which address.");
    let address = demo.client.address();
    demo.say(format_args!("Kea leased {address} for {} s", demo.lease_in_kea(address).lifetime));

    println!(
        "\n2. Renewals earn a hold: Kea is asked for a longer lease, and the kernel grants {LIFETIME} s at a time from it."
    );
    while demo.lease_in_kea(address).lifetime < HOLD {
        demo.watch_renewal(address);
    }
    demo.watch_renewal(address);

    println!(
        "\n3. Kea and the daemon are stopped (SIGSTOP). Only the XDP program is left to answer."
    );
    let expiry = demo.lease_in_kea(address).expiry;
    kea.process().freeze();
    node.daemon().freeze();
    for _ in 0..3 {
        let ack = demo.next_ack();
        assert!(ack.expiry() <= expiry);
        let (granted, left) = (ack.lease_time(), expiry - ack.at);
        demo.say(format_args!(
            "renewed for {granted} s by the kernel; Kea's lease has {left:.0} s left"
        ));
    }
    kea.process().thaw();
    node.daemon().thaw();

    println!(
        "\n4. What the kernel answered from:\n\n$ bpftool map dump pinned {}/leases",
        node.pin_path.display()
    );
    println!("{}", node.dump("leases"));

    if args.keep {
        demo.explore();
    } else {
        println!("`cargo xtask demo --keep` leaves the lab up to explore.");
    }
}

impl Demo {
    fn say(&self, text: impl Display) {
        println!("   {:>3} s  {text}", self.start.elapsed().as_secs());
    }

    fn lease_in_kea(&self, address: Ipv4Addr) -> KeaLease {
        self.site.kea.lease_of(address).expect("Kea has the lease")
    }

    fn next_ack(&self) -> Frame {
        self.client.wire.take();
        self.client.renew();
        self.client.wire.expect("an ACK", |frame| frame.is(MessageType::Ack))
    }

    fn watch_renewal(&self, address: Ipv4Addr) {
        let requests = || self.site.kea.statistic("pkt4-request-received");
        let before = requests();
        let granted = self.next_ack().lease_time();
        if requests() == before {
            self.say(format_args!("renewed for {granted} s by the kernel; Kea saw nothing"));
        } else {
            let hold = self.lease_in_kea(address).lifetime;
            self.say(format_args!(
                "renewed for {granted} s by Kea, which now holds the address for {hold} s"
            ));
        }
    }

    fn explore(&self) {
        let Site { node, kea, lab } = &self.site;
        println!(
            "Kea and the daemon run again. This shell is on the node; leaving it removes the lab. Try:\n"
        );
        println!("  dhcp-fastpath status");
        println!("  dhcp-fastpath leases");
        println!("  bpftool map dump pinned $DHCP_FASTPATH_PIN_PATH/subnets");
        println!("  tail {}/*/*.log", lab.dir().display());
        println!("  kill -STOP {0}; kill -CONT {0}    # Kea", kea.process().id());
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
