//! `dhcp-fastpath trace`. `tcpdump` cannot see what XDP answers or drops.

use std::collections::VecDeque;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, IsTerminal, Write};
use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use dhcp_ebpf::maps::{Mac, Order, Traced};
use dhcp_ebpf::reason::{Reason, outcome_at};
use dhcp_ebpf::wire::{Header, UNSET, code, udp_layers};
use dhcp_engine::history::{HostName, Selector};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use pcap_file::pcap::{PcapPacket, PcapWriteError, PcapWriter};
use serde::Serialize;
use zerocopy::FromZeros;

use super::{Pins, describe};
use crate::text::{colon_hex, json_line, until_nul};
use dhcp_datapath::NodeMaps;
use dhcp_datapath::clock::{now_ms, wall_time};
use dhcp_engine::forward::Message;
use dhcp_engine::forward::message_in;

/// How long the kernel goes on tracing after it was last asked to.
const LINGER_MS: u64 = 1000;
const POLL_MS: u8 = 10;
/// How many shown requests are remembered, so that their replies are shown too.
const REMEMBERED: usize = 1024;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  dhcp-fastpath trace 52:54:00:12:34:56\n  dhcp-fastpath trace --reason no_lease --pcap misses.pcap\n  dhcp-fastpath trace --duration 1m --pcap - | wireshark -k -i -"
)]
pub struct Args {
    /// Show only these addresses, subnets, MACs or host names
    #[arg(value_name = "ADDRESS|PREFIX|MAC|NAME")]
    only: Vec<Selector>,
    /// Show only requests with this outcome, and their replies; repeatable
    #[arg(long, env = "DHCP_FASTPATH_REASON", value_delimiter = ',', value_parser = outcomes())]
    reason: Vec<String>,
    /// Also write the frames to this file, for tshark or Wireshark; with - they go to standard output, and the lines to standard error
    #[arg(long, env = "DHCP_FASTPATH_PCAP", value_name = "FILE")]
    pcap: Option<PathBuf>,
    /// End after this many messages
    #[arg(long, short, env = "DHCP_FASTPATH_COUNT", value_name = "N")]
    count: Option<u64>,
    /// End after this long
    #[arg(long, env = "DHCP_FASTPATH_DURATION", value_name = "TIME", value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
    /// Print one line of JSON for each message
    #[arg(long, env = "DHCP_FASTPATH_JSON", value_parser = clap::builder::BoolishValueParser::new())]
    json: bool,
    #[command(flatten)]
    pins: Pins,
}

fn outcomes() -> PossibleValuesParser {
    PossibleValuesParser::new(
        ["hit"].into_iter().chain(Reason::ALL.iter().map(|reason| reason.label())),
    )
}

#[derive(Serialize)]
struct Line {
    time: String,
    /// `client`, `kernel` or `kea`.
    from: &'static str,
    message: String,
    xid: String,
    mac: String,
    address: Option<Ipv4Addr>,
    relay: Option<Ipv4Addr>,
    host_name: Option<String>,
    lease_seconds: Option<u32>,
    file: Option<String>,
    /// Of a request: `hit`, or the reason of the miss.
    outcome: Option<&'static str>,
}

pub fn run(args: &Args) -> Result<()> {
    let NodeMaps { mut queues, mut orders, .. } = NodeMaps::pinned(&args.pins.pin_path)?;
    let open = |path: &PathBuf| {
        open_pcap(path).with_context(|| format!("cannot write --pcap {}", path.display()))
    };
    let mut pcap = args.pcap.as_ref().map(open).transpose()?;
    let mut lines: Box<dyn Write> = match args.pcap.as_deref().is_some_and(is_stdout) {
        true => Box::new(io::stderr()),
        false => Box::new(io::stdout()),
    };

    // An earlier trace may have lost its terminal without being told, so the latest one wins.
    let (own_id, start) = (RandomState::new().hash_one(()), Instant::now());
    orders.set(Order::Tracer, own_id)?;
    while queues.next_traced().is_some() {}
    let (mut dropped, mut shown, mut asked) = (queues.drops().trace, 0, VecDeque::new());
    queues.trace_until(now_ms() + LINGER_MS)?;
    eprintln!("Tracing; Ctrl-C ends it.");
    while args.count.is_none_or(|count| shown < count)
        && args.duration.is_none_or(|time| start.elapsed() < time)
    {
        ensure!(orders.get(Order::Tracer)? == own_id, "a later trace on this node has taken over");
        if !queues.is_traced(now_ms()) {
            eprintln!("Messages may be missing: the trace was held up for over a second.");
        }
        queues.trace_until(now_ms() + LINGER_MS)?;
        let total = queues.drops().trace;
        if total > dropped {
            eprintln!(
                "{} messages were dropped: they came faster than they could be shown.",
                total - dropped
            );
            dropped = total;
        }
        let Some(traced) = queues.next_traced() else {
            if wait_unless_unread() {
                continue;
            }
            break;
        };
        let frame = traced.frame.get(..traced.len as usize).unwrap_or_default();
        let message = udp_layers(frame).and_then(|layers| message_in(frame, layers.udp_at));
        let line = Line::of(&traced, message.as_ref());
        let message = message.unwrap_or(Message::new(Header::new_zeroed()));
        if !args.wants(&line, &message, &mut asked) {
            continue;
        }
        if let Some(pcap) = &mut pcap {
            let time = wall_time(traced.at_ms).duration_since(UNIX_EPOCH)?;
            match pcap.write_packet(&PcapPacket::new(time, traced.len, frame)?) {
                // As itself, so that a closed pipe is known for one.
                Err(PcapWriteError::Io(error) | PcapWriteError::FieldWriteFailed(_, error)) => {
                    return Err(error.into());
                }
                written => written?,
            };
        }
        writeln!(lines, "{}", if args.json { json_line(&line)? } else { line.text() })?;
        shown += 1;
    }
    queues.trace_until(0)
}

fn is_stdout(path: &Path) -> bool {
    path == Path::new("-")
}

/// Without a buffer, so that a reader sees each frame at once.
fn open_pcap(path: &Path) -> Result<PcapWriter<File>> {
    let file = match is_stdout(path) {
        true => File::from(io::stdout().as_fd().try_clone_to_owned()?),
        false => File::create(path)?,
    };
    ensure!(!file.is_terminal(), "it is a terminal; pipe it, and run `kubectl exec` without -t");
    Ok(PcapWriter::new(file)?)
}

/// Waits for a moment. Returns false if the reader of standard output has gone.
fn wait_unless_unread() -> bool {
    let stdout = io::stdout();
    poll(&mut [PollFd::new(stdout.as_fd(), PollFlags::empty())], PollTimeout::from(POLL_MS))
        != Ok(1)
}

impl Args {
    fn wants(&self, line: &Line, message: &Message, asked: &mut VecDeque<([u8; 4], Mac)>) -> bool {
        let (header, name) = (&message.header, HostName::in_options(message.options()));
        let addresses = [line.address.map_or(UNSET, |address| address.octets()), header.giaddr];
        let selected = self.only.is_empty()
            || self.only.iter().any(|it| {
                it.matches(
                    dhcp_engine::history::Client::Mac(header.chaddr),
                    addresses.map(|it| std::net::IpAddr::from(it).into()),
                    name,
                )
            });
        let exchange = (header.xid, header.chaddr);
        let Some(outcome) = line.outcome else {
            return (selected && self.reason.is_empty()) || asked.contains(&exchange);
        };
        asked.retain(|&earlier| earlier != exchange);
        let wanted = selected
            && (self.reason.is_empty() || self.reason.iter().any(|reason| reason == outcome));
        if wanted {
            asked.push_front(exchange);
            asked.truncate(REMEMBERED);
        }
        wanted
    }
}

impl Line {
    fn of(traced: &Traced, message: Option<&Message>) -> Self {
        let blank = Message::new(Header::new_zeroed());
        let (kind, message) = message
            .map_or(("(not DHCP)".into(), &blank), |message| (describe::kind(message), message));
        let (header, set) =
            (&message.header, |address| Some(Ipv4Addr::from(address)).filter(|_| address != UNSET));
        let outcome =
            outcome_at(traced.outcome as usize).filter(|_| traced.sender == Traced::CLIENT);
        Self {
            time: humantime::format_rfc3339_millis(wall_time(traced.at_ms)).to_string(),
            from: match traced.sender {
                Traced::CLIENT => "client",
                Traced::KERNEL => "kernel",
                _ => "kea",
            },
            message: kind,
            xid: hex::encode(header.xid),
            mac: colon_hex(&header.chaddr),
            address: set(header.yiaddr).or(message.requested_address().map(Into::into)),
            relay: set(header.giaddr),
            host_name: message
                .has(code::HOST_NAME)
                .then(|| String::from_utf8_lossy(&message.get(code::HOST_NAME)).into()),
            lease_seconds: message.lease_time(),
            file: Some(until_nul(&header.file)).filter(|file| !file.is_empty()),
            outcome: outcome.map(|outcome| outcome.map_or_else(Reason::label, |()| "hit")),
        }
    }

    fn text(&self) -> String {
        let details = [
            self.address.map(|address| address.to_string()),
            self.relay.map(|relay| format!("via {relay}")),
            self.host_name.as_ref().map(|name| format!("name {name:?}")),
            self.lease_seconds.map(|time| format!("for {time}s")),
            self.file.as_ref().map(|file| format!("file {file:?}")),
            self.outcome.map(|outcome| {
                if outcome == "hit" { "=> hit".into() } else { format!("=> miss: {outcome}") }
            }),
        ];
        let details: Vec<_> = details.into_iter().flatten().collect();
        format!(
            "{} {:<6} {} {} {} {}",
            self.time,
            self.from,
            self.xid,
            self.mac,
            self.message,
            details.join(" ")
        )
    }
}
