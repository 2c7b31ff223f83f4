//! Moves every client in a folder of captures onto the reference site, and compares the kernel's
//! answers to its requests with Kea's.

use std::{
    collections::BTreeMap,
    fs,
    net::Ipv4Addr,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use dhcp_fastpath::capture;
use dhcp_lab::*;

/// Kea ignores some requests, such as those of a client without any identity.
const REPLY_PATIENCE: Duration = Duration::from_secs(2);

/// Compares our answers with Kea's for the clients in a folder of captures
#[derive(Parser)]
struct Args {
    /// A folder of .pcap and .pcapng files
    dir: PathBuf,
}

fn main() -> ExitCode {
    match replay(&Args::parse().dir) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn replay(dir: &Path) -> Result<()> {
    let clients = read_clients(dir)?;
    ensure!(!clients.is_empty(), "no capture in {} has a DHCP request", dir.display());

    let mut config = site::config(1200);
    config["multi-threading"] = serde_json::json!({"enable-multi-threading": false});
    let Site { node, kea, .. } = &Site::with_config(config, &Comparison::FLAGS);
    let comparison = Comparison::new(node, kea);
    let mut total = Tally::default();
    for ((name, captured), lan) in clients.iter().zip(site::LANS.cycle()) {
        let gateway = site::gateway(lan);
        let Some(ack) = lease(node, &captured[0], gateway) else {
            println!("{name}: Kea gives it no lease");
            continue;
        };
        let mut tally = Tally::default();
        for request in requests_of(captured, ack.yiaddr(), gateway) {
            let judge = || comparison.judge(std::slice::from_ref(&request)).remove(0);
            let mut verdict = judge();
            // As in life, a miss goes to Kea, and the same request may hit the next time.
            if matches!(verdict, Verdict::Missed(_)) && expects_reply(&request) {
                node.try_ask(&request, REPLY_PATIENCE);
                verdict = judge();
            }
            if let Verdict::Differs(differences) = &verdict {
                println!("{name}: {request:02x?}\n  {}", differences.join("\n  "));
            }
            tally.add(&verdict);
            total.add(&verdict);
        }
        println!("{name}: {tally}");
        // The pools are small, and the same client may be in another capture.
        node.tell(
            &in_state(&captured[0], MessageType::Release, ack.yiaddr()).with(54, SERVED.octets()),
        );
    }
    println!("\n{} clients: {total}", clients.len());
    ensure!(total.different == 0, "{} answers differ from Kea's", total.different);
    Ok(())
}

/// The requests of each client, by file and MAC.
fn read_clients(dir: &Path) -> Result<BTreeMap<String, Vec<Request>>> {
    let mut clients = BTreeMap::<_, Vec<_>>::new();
    for entry in fs::read_dir(dir).with_context(|| format!("cannot list {}", dir.display()))? {
        let path = entry?.path();
        if !path.extension().is_some_and(|kind| kind == "pcap" || kind == "pcapng" || kind == "cap")
        {
            continue;
        }
        let frames: Vec<_> =
            capture::read(&path)?.iter().filter_map(|f| Frame::decode(f)).collect();
        let file = path.file_name().unwrap_or_default().display();
        let mut requests = frames.iter().filter(|frame| !frame.is_reply()).peekable();
        if requests.peek().is_none() {
            println!("{file}: no DHCP request");
        }
        for frame in requests {
            clients.entry(format!("{file} {}", frame.client())).or_default().push(frame.into());
        }
    }
    Ok(clients)
}

/// Takes the client that sent `captured` from DISCOVER to ACK.
fn lease(node: &Node, captured: &Request, gateway: Ipv4Addr) -> Option<Frame> {
    let new = |kind| in_state(captured, kind, Ipv4Addr::UNSPECIFIED).relayed_by(gateway);
    let offer = node.try_ask(&new(MessageType::Discover), REPLY_PATIENCE)?;
    let select =
        new(MessageType::Request).with(50, offer.yiaddr().octets()).with(54, SERVED.octets());
    node.try_ask(&select, REPLY_PATIENCE).filter(|reply| reply.is(MessageType::Ack))
}

/// The captured requests with our addresses, and the states that the capture may lack.
fn requests_of(captured: &[Request], address: Ipv4Addr, gateway: Ipv4Addr) -> Vec<Request> {
    let new = |kind, ciaddr| in_state(&captured[0], kind, ciaddr);
    let none = Ipv4Addr::UNSPECIFIED;
    let mut requests = vec![
        new(MessageType::Discover, none).relayed_by(gateway),
        new(MessageType::Request, none).with(50, address.octets()).relayed_by(gateway),
        new(MessageType::Request, address),
        new(MessageType::Request, address).relayed_by(gateway),
        new(MessageType::Inform, address),
    ];
    requests.extend(captured.iter().cloned().map(|mut request| {
        for (code, value) in &mut request.options {
            match code {
                50 | 118 => *value = address.octets().into(),
                54 => *value = SERVED.octets().into(),
                _ => {}
            }
        }
        if request.ciaddr.is_unspecified() {
            return request.relayed_by(gateway);
        }
        let request = Request { ciaddr: address, ..request };
        if request.giaddr.is_unspecified() {
            request.unrelayed()
        } else {
            request.relayed_by(gateway)
        }
    }));
    // A RELEASE or a DECLINE ends the lease.
    requests.sort_by_key(|request| !expects_reply(request));
    requests
}

/// A request with the options of `captured`, less those that tell its state or its subnet.
fn in_state(captured: &Request, kind: MessageType, ciaddr: Ipv4Addr) -> Request {
    let request = [50, 54, 82, 118].into_iter().fold(captured.clone(), Request::without);
    Request { port: 67, ciaddr, ..request.with(53, [kind.into()]) }.unrelayed()
}

fn expects_reply(request: &Request) -> bool {
    let asking = [MessageType::Discover, MessageType::Request, MessageType::Inform];
    asking.iter().any(|&kind| request.options.contains(&(53, vec![kind.into()])))
}
