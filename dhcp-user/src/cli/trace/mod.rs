//! `dhcp-fastpath trace`. `tcpdump` cannot see what XDP answers or drops.

mod source;
mod v4;
mod v6;

use std::collections::VecDeque;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use dhcp_datapath::NodeMaps;
use dhcp_datapath::clock::wall_time;
use dhcp_ebpf::maps::{Order, Traced};
use dhcp_ebpf::reason::{Reason, outcome_at};
use dhcp_engine::Family;
use dhcp_engine::history::{Client, HostName, Selector};
use ipnet::IpNet;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use pcap_file::pcap::{PcapPacket, PcapWriteError, PcapWriter};

use super::Pins;
use super::families::{Families, Item};
use crate::text::json_line;
use source::Sources;

const POLL_MS: u8 = 10;
/// How many shown requests are remembered, so that their replies are shown too.
const REMEMBERED: usize = 1024;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  dhcp-fastpath trace 52:54:00:12:34:56\n  dhcp-fastpath trace --family both --json\n  dhcp-fastpath trace --reason no_lease --pcap misses.pcap\n  dhcp-fastpath trace --duration 1m --pcap - | wireshark -k -i -"
)]
pub struct Args {
    /// Show only these addresses, prefixes, MACs, DUIDs or host names
    #[arg(value_name = "ADDRESS|PREFIX|MAC|DUID|NAME")]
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
    families: Families,
    #[command(flatten)]
    pins: Pins,
}

fn outcomes() -> PossibleValuesParser {
    PossibleValuesParser::new(
        ["hit"].into_iter().chain(Reason::ALL.iter().map(|reason| reason.label())),
    )
}

/// What the queue says of a message.
struct Stamp {
    time: String,
    /// `client`, `kernel` or `kea`.
    from: &'static str,
    /// Of a request: `hit`, or the reason of the miss.
    outcome: Option<&'static str>,
}

/// A message, and what the filters go by.
struct Seen {
    line: Item<v4::Line, v6::Line>,
    exchange: Exchange,
    /// Its leases and its relay.
    addresses: Vec<IpNet>,
    name: HostName,
    outcome: Option<&'static str>,
}

/// A transaction id, and whose it is.
type Exchange = ([u8; 4], Client);

pub fn run(args: &Args) -> Result<()> {
    let families = args.families.choose(&args.pins, &args.only, args.json)?;
    // Every node has these, whatever it serves.
    let mut orders = NodeMaps::pinned(&args.pins.pin_path)?.orders;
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
    let served = args.pins.served()?.into_iter();
    let mut sources = Sources::start(served.filter(|(family, _)| families.contains(family)))?;
    let (mut shown, mut asked) = (0, VecDeque::new());
    eprintln!("Tracing; Ctrl-C ends it.");
    while args.count.is_none_or(|count| shown < count)
        && args.duration.is_none_or(|time| start.elapsed() < time)
    {
        ensure!(orders.get(Order::Tracer)? == own_id, "a later trace on this node has taken over");
        let Some((family, traced)) = sources.next()? else {
            if wait_unless_unread() {
                continue;
            }
            break;
        };
        let frame = traced.frame.get(..traced.len as usize).unwrap_or_default();
        let seen = match family {
            Family::V4 => v4::read(frame, Stamp::of(&traced)),
            Family::V6 => v6::read(frame, Stamp::of(&traced)),
        };
        if !args.wants(&seen, &mut asked) {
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
        let line = match &seen.line {
            line if args.json => json_line(line)?,
            Item::V4(line) => line.text(),
            Item::V6 { ipv6 } => ipv6.text(),
        };
        writeln!(lines, "{line}")?;
        shown += 1;
    }
    sources.stop()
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
    fn wants(&self, seen: &Seen, asked: &mut VecDeque<Exchange>) -> bool {
        let exchange = seen.exchange;
        let matches = |it: &Selector| it.matches(exchange.1, seen.addresses.clone(), seen.name);
        let selected = self.only.is_empty() || self.only.iter().any(matches);
        let Some(outcome) = seen.outcome else {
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

impl Stamp {
    fn of(traced: &Traced) -> Self {
        let outcome =
            outcome_at(traced.outcome as usize).filter(|_| traced.sender == Traced::CLIENT);
        Self {
            time: humantime::format_rfc3339_millis(wall_time(traced.at_ms)).to_string(),
            from: match traced.sender {
                Traced::CLIENT => "client",
                Traced::KERNEL => "kernel",
                _ => "kea",
            },
            outcome: outcome.map(|outcome| outcome.map_or_else(Reason::label, |()| "hit")),
        }
    }
}

fn text(
    [time, from, xid, client, message]: [&str; 5],
    details: impl Iterator<Item = Option<String>>,
    outcome: Option<&str>,
) -> String {
    let outcome = outcome.map(|outcome| match outcome {
        "hit" => "=> hit".into(),
        reason => format!("=> miss: {reason}"),
    });
    let details = Vec::from_iter(details.flatten().chain(outcome)).join(" ");
    format!("{time} {from:<6} {xid} {client} {message} {details}")
}
