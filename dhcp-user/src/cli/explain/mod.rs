//! `dhcp-fastpath explain`: runs the kernel's decision on the pinned maps, and says what it did.

mod forecast;
mod reply;
mod requests;

use std::cell::OnceCell;
use std::collections::HashMap;
use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use dhcp_ebpf::decide::{Work, decide};
use dhcp_ebpf::maps::{Class, Control, Mac};
use dhcp_ebpf::reason::Reason;
use dhcp_ebpf::wire::{UNSET, layers, recognise};
use serde::Serialize;
use zerocopy::FromZeros;

use super::leases::Shown;
use super::{Pins, describe, print_json};
use crate::report::Report;
use crate::text::{Plain, colon_hex, span, table, until_nul};
use dhcp_config::site::Tables;
use dhcp_datapath::clock::now_ms;
use dhcp_datapath::{ConfigMaps, LeaseMaps, NodeMaps};
use dhcp_engine::forward::{Message, message_in, reply_of};
use dhcp_engine::history::Selector;
use dhcp_engine::host::{self, HostMaps};
use dhcp_engine::leases::LeaseMap;

const WHY_NO_LEASE: &str = "Kea has none, or gave it through another node since the last sync; or \
    it is flushed, or one of several that this MAC has; or the address is reserved for another client, \
    or the client has another reserved";
const WOULD_EARN_A_HOLD: &str =
    "this request would go to Kea and earn a hold, from which later ones are answered";

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  dhcp-fastpath explain 198.18.13.57\n  dhcp-fastpath explain 52:54:00:12:34:56 --arch 7\n  dhcp-fastpath explain boot.pcap\n\n\
    For an address or a MAC it makes up a renewal, or with --arch or --user-class a DISCOVER. Exits with 3 if any request misses."
)]
pub struct Args {
    /// An address, a MAC, a host name, or a pcap or pcapng file
    #[arg(value_name = "ADDRESS|MAC|NAME|FILE")]
    subject: String,
    /// The firmware's architecture (option 93): 0 is BIOS, 7 UEFI x86-64, 11 UEFI arm64, 16 HTTP boot
    #[arg(long, env = "DHCP_FASTPATH_ARCH", value_name = "N")]
    arch: Option<u16>,
    /// The user class (option 77), such as iPXE
    #[arg(long, env = "DHCP_FASTPATH_USER_CLASS", value_name = "TEXT")]
    user_class: Option<String>,
    /// The relay's address [default: one in the subnet of the client's lease]
    #[arg(long, env = "DHCP_FASTPATH_RELAY", value_name = "IP")]
    relay: Option<Ipv4Addr>,
    /// Print JSON
    #[arg(long, env = "DHCP_FASTPATH_JSON", value_parser = clap::builder::BoolishValueParser::new())]
    json: bool,
    #[command(flatten)]
    pins: Pins,
}

struct Pinned {
    control: Control,
    tables: Tables,
    leases: LeaseMaps,
    report: Report,
    subnet_by_mac: OnceCell<HashMap<Mac, u32>>,
}

#[derive(Serialize)]
struct Explanation {
    request: String,
    hit: bool,
    reason: Option<&'static str>,
    /// The reason in words, and then what else is known to bear on it.
    why: Vec<String>,
    subnet: Option<u32>,
    lease: Option<Shown>,
    /// Those that set something. Classes that only guard are not named in the maps.
    classes: Vec<String>,
    reply: Vec<reply::Part>,
    /// Of a miss: what the config gives such a request. Kea has the last word.
    forecast: Vec<reply::Part>,
    /// In hex.
    reply_frame: Option<String>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let node = Pinned::open(&args.pins.pin_path)?;
    let frames = match args.subject.parse() {
        Ok(Selector::Name(_)) if Path::new(&args.subject).is_file() => {
            requests::captured(args, Path::new(&args.subject), &node)?
        }
        Ok(selector) => requests::made_up(args, selector, &node)?,
        Err(_) => {
            ensure!(
                Path::new(&args.subject).exists(),
                "{} is not an address, a MAC, a host name or a file",
                args.subject
            );
            requests::captured(args, Path::new(&args.subject), &node)?
        }
    };
    let explanations: Vec<_> = frames.iter().filter_map(|frame| node.explain(frame)).collect();
    if args.json {
        print_json(&explanations)?;
    } else {
        explanations.iter().try_for_each(|explanation| explanation.print(&mut io::stdout()))?;
    }
    Ok(ExitCode::from(if explanations.iter().all(|explanation| explanation.hit) { 0 } else { 3 }))
}

impl Pinned {
    fn open(pin_path: &Path) -> Result<Self> {
        let maps = NodeMaps::pinned(pin_path)?;
        let control = maps.control()?;
        Ok(Self {
            control,
            tables: ConfigMaps::pinned(pin_path)?.read(control.generation)?,
            leases: LeaseMaps::pinned(pin_path)?,
            report: Report::read(&maps).unwrap_or_default(),
            subnet_by_mac: OnceCell::new(),
        })
    }

    fn subnet_of_mac(&self, mac: Mac) -> Option<u32> {
        let index = || self.leases.iter().map(|lease| (lease.mac, lease.subnet)).collect();
        self.subnet_by_mac.get_or_init(index).get(&mac).copied()
    }

    fn explain(&self, frame: &[u8]) -> Option<Explanation> {
        let (mut work, now, layers) = (host::new_work(), now_ms(), layers(frame)?);
        // No interface has this index, so the frame's MACs do not matter.
        // The frame has come in on none of the node's interfaces, and is for none of their MACs.
        let control = Control { interfaces: FromZeros::new_zeroed(), ..self.control };
        let arrival = recognise(frame, layers, &control, u32::MAX, |_| None)?;
        work.request.load(frame, arrival);
        let maps = HostMaps { tables: &self.tables, leases: Some(&self.leases) };
        let outcome = decide(&mut work, &maps, &self.control, now);

        let classes = classes_of(&work, &maps);
        let has_reply = matches!(outcome, Ok(()) | Err(Reason::Drift | Reason::Shadow));
        let reply = has_reply.then(|| reply_of(&work)).flatten();
        let of_address = || host::link_of(&self.tables, work.state.address).map(|link| link.subnet);
        let subnet = Some(work.subnet).filter(|&id| id != 0).or_else(of_address);
        let request = message_in(frame, layers.udp_at);
        let forecast = request.as_ref().zip(subnet).filter(|_| !has_reply);
        let forecast =
            forecast.and_then(|(request, subnet)| self.forecast((frame, arrival), request, subnet));
        Some(Explanation {
            forecast: forecast.unwrap_or_default(),
            request: request
                .map_or("a packet that is not DHCP".into(), |request| summary(&request)),
            hit: outcome.is_ok(),
            reason: outcome.err().map(Reason::label),
            why: outcome.err().map(|reason| self.why(reason, subnet)).unwrap_or_default(),
            subnet,
            lease: self.leases.get(work.state.address).map(|lease| Shown::of(&lease, now)),
            classes: classes.iter().map(|class| until_nul(&class.name)).collect(),
            reply: reply
                .map(|message| reply::parts(&message, &work, &classes, &self.tables))
                .unwrap_or_default(),
            reply_frame: outcome.is_ok().then(|| hex::encode(work.reply.bytes())),
        })
    }

    fn why(&self, reason: Reason, subnet: Option<u32>) -> Vec<String> {
        let report = &self.report;
        let subnet = report.subnets.iter().find(|report| Some(report.id) == subnet);
        let mut why = vec![reason.meaning().to_owned()];
        match reason {
            Reason::NoLease | Reason::NotServed | Reason::NotWitnessed => match subnet {
                None => why.push("Kea has no subnet for this address or relay".into()),
                Some(subnet) if subnet.forwarded.is_some() => why.extend(subnet.forwarded.clone()),
                Some(subnet) if subnet.witnessed_only.is_some() => {
                    why.extend(subnet.witnessed_only.clone())
                }
                Some(_) if reason == Reason::NoLease => why.push(WHY_NO_LEASE.into()),
                Some(_) => {}
            },
            Reason::LeaseShort => why.push(match subnet.and_then(|subnet| subnet.no_holds) {
                Some(obstacle) => obstacle.meaning().into(),
                None => WOULD_EARN_A_HOLD.into(),
            }),
            Reason::SyncDeadline => why.extend(report.sync.error.clone()),
            Reason::Class | Reason::Drift => {
                why.extend(report.advice.iter().cloned());
                why.extend(report.findings.iter().map(ToString::to_string));
            }
            _ => why.extend(describe::cure(reason).map(String::from)),
        }
        why
    }
}

/// Those that set something.
fn classes_of<'m>(work: &Work, maps: &'m HostMaps<'_>) -> Vec<&'m Class> {
    let matched = (work.classes.rules & maps.tables.settings.classifier.effective).iter();
    let mut classes: Vec<_> = matched.filter_map(|rule| work.class(rule, maps)).collect();
    classes.dedup();
    classes
}

fn summary(request: &Message) -> String {
    let header = &request.header;
    let parts = [
        Some(describe::kind(request)),
        (header.chaddr != [0; 6]).then(|| format!("from {}", colon_hex(&header.chaddr))),
        request.requested_address().map(|address| format!("for {}", Ipv4Addr::from(address))),
        (header.giaddr != UNSET).then(|| format!("via {}", Ipv4Addr::from(header.giaddr))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

impl Explanation {
    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(
            out,
            "{}: {}",
            self.request,
            self.reason.map_or("HIT".into(), |reason| format!("MISS ({reason})"))
        )?;
        self.why.iter().try_for_each(|why| writeln!(out, "  - {}", Plain(why)))?;
        if let Some(lease) = &self.lease {
            writeln!(
                out,
                "  Lease    {} left of {}",
                span(lease.left_seconds),
                span(lease.hold_seconds.into())
            )?;
        }
        if !self.classes.is_empty() {
            writeln!(out, "  Classes  {}", Plain(&self.classes.join(", ")))?;
        }
        if !self.forecast.is_empty() {
            writeln!(out, "  Kea will answer. By its config, expect:")?;
        }
        for (title, parts) in [("REPLY", &self.reply), ("FORECAST", &self.forecast)] {
            if parts.is_empty() {
                continue;
            }
            let rows =
                parts.iter().map(|part| [part.name.clone(), part.value.clone(), part.from.clone()]);
            table([title, "VALUE", "FROM"], rows)
                .lines()
                .try_for_each(|line| writeln!(out, "  {line}"))?;
        }
        writeln!(out)
    }
}
