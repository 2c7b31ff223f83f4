//! What a new config of 16,000 subnets costs a node: in the delay of misses, and in memory.
//!
//! Printing such a config blocks a Kea for seconds, with or without us. So the config comes from a
//! second Kea, and what is measured is the daemon's own doing.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use dhcp_lab::{Client, Daemon, Kea, Lab, Node, Server, now, site, sleep_until, wait_until};
use serde_json::json;

use crate::{
    Args,
    meters::{map_memory, process_memory},
    report::{Part, Target, quantile, table},
};

const SUBNETS: u32 = 16_000;
const REQUESTS_A_SECOND: f64 = 200.0;
const MIB: f64 = 1_048_576.0;

/// One forwarded request.
struct Sample {
    sent: f64,
    took: f64,
    /// Of the daemon and the maps.
    memory: f64,
}

pub fn measure(args: &Args) -> Part {
    let (lab, mut config) = (Lab::new(), site::large_config(1200, SUBNETS, 0));
    let [answers, configures] = [site::config(1200), config.clone()].map(|it| Kea::start(&lab, it));
    let mut node = Node::new(&lab);
    let flags = ["--kea", &answers.host.address.to_string(), "--kea-api", &configures.api_url()];
    node.launch(node.run_command().args(flags));

    let (done, mut compiling) = (AtomicBool::new(false), Vec::new());
    let samples = thread::scope(|scope| {
        let sampler = scope.spawn(|| sample(&node, &done));
        sleep_until(now() + 5.0);
        compiling.push((0.0, now()));
        for change in 0..args.pick(3, 1) {
            let (reads, syncs) = (configs_read(&node), node.metric("syncs_total", "ok"));
            // Every subnet inherits this, so no entry of the maps stays as it is.
            config["option-data"][0]["data"] = format!("198.18.20.{change}").into();
            configures.reconfigure(config.clone()).unwrap();
            wait_until("config-get", || configs_read(&node) > reads);
            // Kea answers this once it has printed the config.
            configures.command("version-get", json!(null));
            let began = now();
            wait_until("the sync", || node.metric("syncs_total", "ok") > syncs);
            compiling.push((began, now()));
        }
        done.store(true, Ordering::Relaxed);
        sampler.join().unwrap()
    });

    let within = |spans: &[(f64, f64)]| {
        let inside =
            |sample: &&Sample| spans.iter().any(|span| (span.0..span.1).contains(&sample.sent));
        Vec::from_iter(samples.iter().filter(inside).map(|sample| sample.took * 1e3))
    };
    let [at_rest, meanwhile] = [&compiling[..1], &compiling[1..]].map(within);
    let peak = samples.iter().map(|sample| sample.memory).fold(0.0, f64::max) / MIB;
    let rows =
        [("At rest", &at_rest), ("While a config is compiled", &meanwhile)].map(|(name, times)| {
            let [p50, p99, max] =
                [0.5, 0.99, 1.0].map(|share| format!("{:.1}", quantile(times, share)));
            [name.to_owned(), times.len().to_string(), p50, p99, max]
        });
    let [at_rest, meanwhile] = [&at_rest, &meanwhile].map(|times| quantile(times, 0.99));
    let metrics = node.metrics().len();
    Part {
        text: format!(
            "{}\n\nDaemon and maps take at most {peak:.0} MiB, and /metrics is {} kB.",
            table(
                ["Forwarded requests", "Count", "p50 ms", "p99 ms", "Slowest ms"],
                rows.into_iter()
            ),
            metrics / 1000,
        ),
        json: json!({"large_config": {
            "p99_at_rest_seconds": at_rest / 1e3,
            "p99_while_compiling_seconds": meanwhile / 1e3,
            "peak_bytes": peak * MIB,
            "metrics_bytes": metrics,
        }}),
        targets: vec![
            Target::at_most(
                20.0,
                "A miss's p99 while 16,000 subnets compile, ms more",
                meanwhile - at_rest,
            ),
            Target::at_most(256.0, "Daemon and maps through that change, MiB", peak),
        ],
    }
}

fn configs_read(node: &Node) -> f64 {
    node.metric("config_reads_total", "")
}

/// Sends DISCOVERs at a steady pace, whether or not the last has been answered.
fn sample(node: &Node, done: &AtomicBool) -> Vec<Sample> {
    let (start, mut sent) = (now(), Vec::new());
    // The bound ends this if the other thread fails.
    for n in (0..100_000).take_while(|_| !done.load(Ordering::Relaxed)) {
        sleep_until(start + f64::from(n) / REQUESTS_A_SECOND);
        let discover = Client::new(n).discover();
        sent.push((discover.xid, now(), 0.0));
        node.tell(&discover);
        if n % 4 == 0 {
            sent[n as usize].2 = process_memory(node.daemon()) + map_memory(node.daemon());
        }
    }
    let (wire, last) = (&node.endpoint().wire, sent.last().unwrap().0);
    wire.find(Duration::from_secs(10), |frame| frame.is_reply() && frame.xid() == last);
    let replies = wire.take().into_iter().filter(|frame| frame.is_reply());
    let answered: std::collections::HashMap<_, _> = replies.map(|it| (it.xid(), it.at)).collect();
    let sample = |(xid, sent, memory)| {
        let took = answered.get(&xid).map_or(f64::INFINITY, |at| at - sent);
        Sample { sent, took, memory }
    };
    sent.into_iter().map(sample).collect()
}
