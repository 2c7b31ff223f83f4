//! 5,000 new clients that boot together, through a node and straight to Kea.
//!
//! Unlike those of `newcomers.rs` they do not wait for each other, so what is dropped costs a retry.

use std::{
    collections::VecDeque,
    io::Read,
    net::Ipv4Addr,
    time::{Duration, Instant},
};

use dhcp_lab::{Client, Frame, Lab, MessageType, Request, SERVED};
use nix::sys::socket::{setsockopt, sockopt};
use serde_json::{Value, json};
use socket2::Socket;

use crate::{
    Args,
    links::{LINKS, RECEIVER, RELAY, SENDER},
    meters::udp_drops,
    newcomers::Ways,
    report::{Part, Spread, Target, table},
};

const CLIENTS: u32 = 5000;
/// The seconds within which they all start. The target is for the first.
const WITHIN: [f64; 2] = [5.0, 1.0];
/// How long a client waits before its first retry (RFC 2131, 4.1).
const RETRY: Duration = Duration::from_secs(4);
const GIVE_UP: Duration = Duration::from_secs(30);

pub fn measure(args: &Args) -> Part {
    let figures = WITHIN.map(|within| {
        let lab = Lab::new();
        let ways = Ways::start(&lab);
        let round = |round: u32| {
            let first = 2 * round * CLIENTS;
            let direct = boot(&ways.to_kea, LINKS[0].address, first, within);
            let before = udp_drops(ways.kea.process());
            let through_us = boot(&ways.to_node, SERVED, first + CLIENTS, within);
            let drops = udp_drops(ways.kea.process()) - before;
            [direct[0], through_us[0], direct[1], through_us[1], drops]
        };
        Spread::of_columns(&Vec::from_iter((0..args.pick(5, 1)).map(round)))
    });
    let cases = WITHIN.iter().zip(figures);
    let names = [
        "A second, straight to Kea 2.2",
        "A second, through a node",
        "Retries, straight to Kea",
        "Retries, through a node",
        "Requests from the node that Kea's socket dropped",
    ];
    let row = |(i, name): (usize, &str)| {
        [name.into(), figures[0][i].to_string(), figures[1][i].to_string()]
    };
    let [slow, fast] = WITHIN.map(|within| format!("Within {within} s"));
    let json = cases.map(|(within, [direct, through_us, retries, our_retries, drops])| {
        json!({
            "within_seconds": within,
            "per_second_direct": direct.median,
            "per_second_through_us": through_us.median,
            "retries_direct": retries.median,
            "retries_through_us": our_retries.median,
            "dropped_by_keas_socket": drops.median,
        })
    });
    let rows = names.into_iter().enumerate().map(row);
    Part {
        text: table(["5,000 clients boot", &slow, &fast], rows).to_string(),
        json: json!({"boot": json.collect::<Value>()}),
        targets: vec![Target::at_least(
            95.0,
            "5,000 clients that boot within 5 s, % of Kea's own rate",
            figures[0][1].median / figures[0][0].median * 100.0,
        )],
    }
}

/// Returns how many got an ACK a second, up to the last one, and how many requests were repeated.
fn boot(mut socket: &Socket, server: Ipv4Addr, first: u32, within: f64) -> [f64; 2] {
    setsockopt(socket, sockopt::RcvBufForce, &(32 << 20)).unwrap();
    socket.set_read_timeout(Some(Duration::from_millis(1))).unwrap();
    let client = |n: u32| Client { gateway: RELAY, ..Client::new(first + n) };
    // Of each client that has started: the request that awaits an answer, and when it was sent.
    let mut awaited = Vec::<Option<(Request, Instant)>>::new();
    let mut timers = VecDeque::new();
    let (start, mut acks, mut retries, mut buffer) = (Instant::now(), 0, 0, [0; 1500]);

    while acks < CLIENTS && start.elapsed() < GIVE_UP {
        let started = awaited.len() as u32;
        let due = start.elapsed().as_secs_f64() / within * f64::from(CLIENTS);
        let (n, request) = if started < CLIENTS && f64::from(started) <= due {
            awaited.push(None);
            (started, client(started).discover())
        } else if let Some((n, at)) =
            timers.pop_front_if(|it: &mut (u32, Instant)| it.1.elapsed() > RETRY)
        {
            let Some((request, _)) = awaited[n as usize].take_if(|it| it.1 == at) else { continue };
            retries += 1;
            (n, request)
        } else {
            let length = socket.read(&mut buffer).unwrap_or(0);
            let Some(reply) = Frame::decode(&buffer[..length]) else { continue };
            let n = reply.xid().wrapping_sub(first);
            let Some(slot @ Some(_)) = awaited.get_mut(n as usize) else { continue };
            if reply.is(MessageType::Ack) {
                (*slot, acks) = (None, acks + 1);
                continue;
            }
            let is_offer = reply.is(MessageType::Offer);
            (n, if is_offer { client(n).select(&reply) } else { client(n).discover() })
        };
        let (request, now) = (Request { xid: first + n, ..request }, Instant::now());
        socket.send(&request.frame(SENDER, RECEIVER, server)).unwrap();
        awaited[n as usize] = Some((request, now));
        timers.push_back((n, now));
    }
    [f64::from(acks) / start.elapsed().as_secs_f64(), f64::from(retries)]
}
