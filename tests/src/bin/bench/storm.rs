//! A storm of misses, while settled clients renew.

use std::{
    io::IoSlice,
    os::fd::AsRawFd,
    thread,
    time::{Duration, Instant},
};

use dhcp_ebpf::flood::{CHADDR, UDP_CHECKSUM};
use dhcp_lab::{Client, Daemon, Kea, Lab, Node, SERVED, Server, Version};
use nix::sys::socket::{MsgFlags, MultiHeaders, sendmmsg};
use serde_json::json;
use socket2::Socket;

use crate::{
    Args,
    contenders::{Kind, config},
    generator::{Generator, LOST},
    links::{LINKS, RECEIVER, RELAY, SENDER},
    meters::process_memory,
    report::{Part, Target, table},
};

const MISSES_A_SECOND: f64 = 200_000.0;
const RENEWALS_A_SECOND: f64 = 1000.0;
const BATCH: usize = 64;

struct Storm {
    name: &'static str,
    has_random_macs: bool,
    flags: &'static [&'static str],
    /// The limit that it meets and that one's burst in seconds, unless the limit adapts.
    limit: Option<(f64, f64)>,
}

const STORMS: [Storm; 3] = [
    Storm { name: "one client", has_random_macs: false, flags: &[], limit: Some((20.0, 5.0)) },
    Storm { name: "random MACs", has_random_macs: true, flags: &[], limit: None },
    Storm {
        name: "the same, --miss-limit 1000",
        has_random_macs: true,
        flags: &["--miss-limit", "1000"],
        limit: Some((1000.0, 1.0)),
    },
];

pub fn measure(args: &Args) -> Part {
    let seconds = args.pick(15.0, 2.0);
    let lab = Lab::new();
    let mut kea = Kea::start(&lab, config(Version::V2_2, false, 1));
    Generator::for_kea(&lab, std::slice::from_mut(&mut kea), 2000).warm_up();
    let mut node = Node::new(&lab);
    let settled = Generator::new(&lab, &node.host, Kind::Us, 2000);
    let (socket, interfaces) = (settled.spare_link(), LINKS.map(|it| ["--interface", it.name]));

    let (mut rows, mut json, mut targets) = (Vec::new(), Vec::new(), Vec::new());
    for Storm { name, has_random_macs: is_random, flags, limit } in STORMS {
        node.start(&[&kea], &[interfaces.as_flattened(), flags].concat());
        // Kea's own count of requests lacks those that its socket has dropped.
        let counts =
            || [node.metric("forwarded_total", ""), kea.statistic("pkt4-offer-sent") as f64];
        let (start, before) = (Instant::now(), counts());
        let count = (RENEWALS_A_SECOND * seconds) as usize;
        let memory = process_memory(node.daemon());
        let (rate, latencies) = thread::scope(|scope| {
            let storm = scope.spawn(|| blow(&socket, is_random, seconds));
            let latencies = settled.latencies_while(RENEWALS_A_SECOND, count, |sent| {
                if sent == count / 2 && !is_random {
                    // It panics unless each step works at the first try.
                    node.lease(&Client { gateway: RELAY, ..Client::new(2) });
                }
            });
            (storm.join().unwrap(), latencies)
        });
        let growth = process_memory(node.daemon()) - memory;
        let after = counts();
        // Less the new client's DISCOVER and REQUEST, and its OFFER.
        let newcomers = f64::from(!is_random);
        let (sent_on, offers) =
            (after[0] - before[0] - 2.0 * newcomers, after[1] - before[1] - newcomers);
        let allowed = limit.map(|(rate, burst)| rate * (start.elapsed().as_secs_f64() + burst));
        let lost = latencies.iter().filter(|&&latency| latency == LOST).count();

        rows.push([
            name.into(),
            format!("{rate:.0}"),
            format!("{lost} of {count}"),
            allowed.map_or("adapts".into(), |allowed| format!("{allowed:.0}")),
            format!("{sent_on:.0}"),
            format!("{offers:.0}"),
            format!("{:.0}", growth / 1e3),
        ]);
        json.push(json!({
            "name": name,
            "misses_per_second": rate,
            "renewals_lost": lost,
            "allowed_to_reach_kea": allowed,
            "sent_to_kea": sent_on,
            "answered_by_kea": offers,
            "daemon_growth_bytes": growth,
        }));
        let of = |what| format!("Storm, {name}: {what}");
        targets.extend([
            Target::at_least(
                99.0,
                of("% of 200,000 a second sent"),
                rate / MISSES_A_SECOND * 100.0,
            ),
            Target::at_most(0.0, of("renewals lost"), lost as f64),
            match allowed {
                Some(allowed) => Target::at_most(
                    100.0,
                    of("% of the limit that Kea got"),
                    sent_on / allowed * 100.0,
                ),
                None => Target::at_most(
                    2.0,
                    of("sent to Kea, times what it answered"),
                    sent_on / offers,
                ),
            },
            Target::at_most(1.0, of("the daemon's growth, MB"), growth / 1e6),
        ]);
    }
    let header = [
        "Storm",
        "Misses/s",
        "Renewals lost",
        "Limit",
        "Sent to Kea",
        "Kea answered",
        "Daemon's growth, kB",
    ];
    Part {
        text: format!(
            "{}\n\nEach lasted {seconds} s. During the first, a new client got a lease at its first try.",
            table(header, rows.into_iter())
        ),
        json: json!({"storms": json}),
        targets,
    }
}

/// Sends DISCOVERs, and returns how many a second.
fn blow(socket: &Socket, is_random: bool, seconds: f64) -> f64 {
    let mut frame =
        Client { gateway: RELAY, ..Client::new(1) }.discover().frame(SENDER, RECEIVER, SERVED);
    frame[UDP_CHECKSUM..][..2].fill(0);
    let (mut frames, mut headers) =
        (vec![frame; BATCH], MultiHeaders::<()>::preallocate(BATCH, None));
    let (start, mut sent) = (Instant::now(), 0.0);
    while start.elapsed().as_secs_f64() < seconds {
        thread::sleep(
            Duration::from_secs_f64(sent / MISSES_A_SECOND).saturating_sub(start.elapsed()),
        );
        if is_random {
            frames.iter_mut().for_each(|frame| fastrand::fill(&mut frame[CHADDR + 1..][..5]));
        }
        let batch: Vec<_> = frames.iter().map(|frame| [IoSlice::new(frame)]).collect();
        let result = sendmmsg(
            socket.as_raw_fd(),
            &mut headers,
            &batch,
            [None; BATCH],
            [],
            MsgFlags::empty(),
        );
        sent += result.map_or(0, Iterator::count) as f64;
    }
    sent / start.elapsed().as_secs_f64()
}
