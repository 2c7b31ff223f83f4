//! `dhcp-fastpath explain`: runs the kernel's decision on the pinned maps, and says what it did.

mod v4;
mod v6;

use std::io::{self, Write};
use std::net::IpAddr;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use dhcp_ebpf::maps::Control;
use dhcp_ebpf::reason::Reason;
use dhcp_engine::Family;
use dhcp_engine::history::Selector;
use serde::Serialize;

use super::families::{Families, Item};
use super::leases::{self, Held};
use super::{Pins, describe, exit_code, print_json};
use crate::capture;
use crate::report::Report;
use crate::text::{Plain, span, table};

const WHY_NO_LEASE: &str = "Kea has none, or gave it through another node since the last sync; or \
    it is flushed, or one of several that this MAC has; or the address is reserved for another client, \
    or the client has another reserved";
const WHY_NO_LEASE6: &str = "Kea has none, or gave it through another node since the last sync; or \
    it is flushed, outside the pools, or one of several in its IA; or some client here has a \
    reservation, which only Kea's answer to it can show";
const WOULD_EARN_A_HOLD: &str =
    "this request would go to Kea and earn a hold, from which later ones are answered";

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  dhcp-fastpath explain 198.18.13.57\n  dhcp-fastpath explain 52:54:00:12:34:56 --arch 7\n  dhcp-fastpath explain 2001:db8:1300:100::/56\n  dhcp-fastpath explain boot.pcap\n\n\
    For an address or a MAC it makes up a renewal, or with --arch or --user-class a DISCOVER. \
    In DHCPv6 it makes up a Renew, a Rebind, a Solicit and an Information-request. Exits with 3 if any request misses."
)]
pub struct Args {
    /// An address, a delegated prefix, a MAC, a DUID, a host name, or a pcap or pcapng file
    #[arg(value_name = "ADDRESS|PREFIX|MAC|DUID|NAME|FILE")]
    subject: String,
    /// The firmware's architecture (option 93, or 61 in DHCPv6): 0 is BIOS, 7 UEFI x86-64, 11 UEFI arm64, 16 HTTP boot
    #[arg(long, env = "DHCP_FASTPATH_ARCH", value_name = "N")]
    arch: Option<u16>,
    /// The user class (option 77, or 15 in DHCPv6), such as iPXE
    #[arg(long, env = "DHCP_FASTPATH_USER_CLASS", value_name = "TEXT")]
    user_class: Option<String>,
    /// The relay's address, or in DHCPv6 its link address [default: one in the subnet of the client's lease]
    #[arg(long, env = "DHCP_FASTPATH_RELAY", value_name = "IP")]
    relay: Option<IpAddr>,
    /// Print JSON
    #[arg(long, env = "DHCP_FASTPATH_JSON", value_parser = clap::builder::BoolishValueParser::new())]
    json: bool,
    #[command(flatten)]
    families: Families,
    #[command(flatten)]
    pins: Pins,
}

#[derive(Serialize)]
struct Explanation {
    request: String,
    hit: bool,
    reason: Option<&'static str>,
    /// The reason in words, and then what else is known to bear on it.
    why: Vec<String>,
    subnet: Option<u32>,
    #[serde(flatten)]
    leases: Leases,
    /// Those that set something. Classes that only guard, and DHCPv6's, are not named in the maps.
    classes: Vec<String>,
    reply: Vec<Part>,
    /// Of a miss: what the config gives such a request. Kea has the last word.
    forecast: Vec<Part>,
    /// In hex.
    reply_frame: Option<String>,
}

#[derive(Serialize)]
enum Leases {
    #[serde(rename = "lease")]
    V4(Option<leases::v4::Shown>),
    #[serde(rename = "leases")]
    V6(Vec<leases::v6::Shown>),
}

/// A header field or an option of the reply.
#[derive(Serialize)]
struct Part {
    name: String,
    code: Option<u16>,
    value: String,
    from: String,
}

enum Subject {
    Client(Selector),
    Capture(Vec<Vec<u8>>),
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let path = Path::new(&args.subject);
    let selector = args.subject.parse().ok();
    let selector = selector.filter(|it| !matches!(it, Selector::Name(_)) || !path.is_file());
    let of_client = selector.and_then(Selector::family);
    ensure!(
        of_client.zip(args.relay).is_none_or(|(family, relay)| family == Family::of(relay)),
        "--relay is not of the same family as {}",
        args.subject
    );
    // A relay tells the family of a MAC, a name or a capture.
    let relay = args.relay.map(|relay| Selector::Addresses(relay.into()));
    let families = args.families.choose(&args.pins, relay.or(selector).as_slice(), args.json)?;
    let subject = match selector {
        Some(selector) => Subject::Client(selector),
        None if path.exists() => Subject::Capture(capture::read(path)?),
        None => bail!("{} is not an address, a MAC, a host name or a file", args.subject),
    };

    let mut all = Vec::new();
    for family in &families {
        all.extend(match family {
            Family::V4 => v4::explain(args, &subject)?,
            Family::V6 => v6::explain(args, &subject, families.len() == 1)?,
        });
    }
    match subject {
        _ if !all.is_empty() => {}
        Subject::Capture(_) => bail!("{} has no DHCP request", path.display()),
        Subject::Client(_) => bail!(
            "{} is not an address, a MAC, a file, or the host name of a lease in the map; `history` may know its MAC",
            args.subject
        ),
    }
    if args.json {
        print_json(&Vec::from_iter(all.iter().map(|it| match it.leases {
            Leases::V4(_) => Item::V4(it),
            Leases::V6(_) => Item::V6 { ipv6: it },
        })))?;
    } else {
        all.iter().try_for_each(|explanation| explanation.print(&mut io::stdout()))?;
    }
    Ok(exit_code(all.iter().all(|explanation| explanation.hit)))
}

fn why(family: Family, report: &Report, reason: Reason, subnet: Option<u32>) -> Vec<String> {
    let subnet = report.subnets.iter().find(|report| Some(report.id) == subnet);
    let mut why = vec![reason.meaning().to_owned()];
    match reason {
        Reason::NoLease | Reason::NotServed | Reason::NotWitnessed => match subnet {
            None => why.push("Kea has no subnet for this address or relay".into()),
            Some(subnet) if subnet.forwarded.is_some() => why.extend(subnet.forwarded.clone()),
            Some(subnet) if subnet.witnessed_only.is_some() => {
                why.extend(subnet.witnessed_only.clone())
            }
            Some(_) if reason == Reason::NoLease => {
                why.push(family.pick(WHY_NO_LEASE, WHY_NO_LEASE6).into())
            }
            Some(_) if family == Family::V6 => {
                why.extend(describe::cure(family, reason).map(String::from))
            }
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
        _ => why.extend(describe::cure(family, reason).map(String::from)),
    }
    why
}

/// For a forecast: the node's state as if nothing kept the kernel from answering.
fn unhindered(control: &Control) -> Control {
    Control { shadow: 0, failover: 0, ride_out: 1, sync_deadline_ms: u64::MAX, ..*control }
}

/// What firmware of this architecture calls itself. IANA's 15 to 20 boot over HTTP.
fn vendor_class(arch: u16) -> String {
    let vendor = if (15..=20).contains(&arch) { "HTTPClient" } else { "PXEClient" };
    format!("{vendor}:Arch:{arch:05}:UNDI:003016")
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
        let left = |it: &Held| {
            format!("{} left of {}", span(it.left_seconds), span(it.hold_seconds.into()))
        };
        match &self.leases {
            Leases::V4(lease) => {
                lease.iter().try_for_each(|it| writeln!(out, "  Lease    {}", left(&it.held)))
            }
            Leases::V6(all) => all
                .iter()
                .try_for_each(|it| writeln!(out, "  Lease    {}: {}", it.leased, left(&it.held))),
        }?;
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
