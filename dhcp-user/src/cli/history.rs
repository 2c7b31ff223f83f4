//! `dhcp-fastpath history`: what every node remembers of a client, in order.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use dhcp_datapath::{LeaseMaps, v6};
use dhcp_engine::Family;
use dhcp_engine::history::Selector;
use serde::Serialize;

use super::families::Families;
use super::nodes::{Nodes, UNKNOWN_SIBLINGS};
use super::{Pins, exit_code, leases, print_json};
use crate::history::{Event, Kind, MAX_CLIENTS, Recalled};
use crate::status::routes_of;
use crate::text::{Plain, colon_hex, or_dash, sections, span, table};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  dhcp-fastpath history 198.18.13.57\n  dhcp-fastpath history web-1\n  dhcp-fastpath history 2001:db8:1300:100::/56\n\n\
    Exits with 3 if a node is silent, or none remembers the client."
)]
pub struct Args {
    /// An address, a delegated prefix, a MAC, a DUID or a host name
    #[arg(value_name = "ADDRESS|PREFIX|MAC|DUID|NAME", value_parser = parse_client)]
    client: (String, Selector),
    /// Print JSON
    #[arg(long, env = "DHCP_FASTPATH_JSON", value_parser = clap::builder::BoolishValueParser::new())]
    json: bool,
    #[command(flatten)]
    families: Families,
    #[command(flatten)]
    pins: Pins,
}

/// With a spelling that fits into a URL.
fn parse_client(text: &str) -> Result<(String, Selector), &'static str> {
    match text.parse()? {
        Selector::Addresses(net) if net.addr().is_ipv4() && net.prefix_len() < 32 => {
            Err("expected one address; `trace` follows a subnet")
        }
        selector @ Selector::Mac(mac) => Ok((colon_hex(&mac), selector)),
        selector @ Selector::Duid(client) => Ok((client.to_string(), selector)),
        selector => Ok((text.trim().into(), selector)),
    }
}

/// It is of DHCPv4, and has that of DHCPv6 inside.
#[derive(Default, Serialize)]
struct Story {
    events: Vec<Told>,
    nodes: Vec<Source>,
    siblings_known: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    ipv6: Option<Box<Story>>,
}

#[derive(Serialize)]
struct Told {
    node: String,
    #[serde(flatten)]
    event: Event,
}

#[derive(Serialize)]
struct Source {
    address: String,
    since: Option<String>,
    lost_hits: u64,
    error: Option<String>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let (families, mut stories) =
        (args.families.choose(&args.pins, &[args.client.1], false)?, Vec::new());
    let nodes = Nodes::new(&args.pins.report()?)?;
    for family in families {
        stories.push((family, Story::of(args, &nodes, family)?));
    }
    let is_known = stories.iter().any(|(_, story)| !story.events.is_empty());
    let is_whole = stories.iter().flat_map(|(_, story)| &story.nodes).all(|it| it.error.is_none());

    if args.json {
        let mut whole = Story { siblings_known: nodes.are_all_known, ..Story::default() };
        for (family, story) in stories {
            match family {
                Family::V4 => whole = story,
                Family::V6 => whole.ipv6 = Some(Box::new(story)),
            }
        }
        print_json(&whole)?;
    } else {
        sections(&mut io::stdout(), stories, |out, family, story| story.print(out, family))?;
    }
    Ok(exit_code(is_known && is_whole))
}

/// The MACs or the DUIDs of the leases in this node's map that `selector` matches.
fn holders(selector: Selector, family: Family, pin_path: &Path) -> Result<BTreeSet<String>> {
    Ok(match family {
        Family::V4 => {
            let leases = Selector::leases(&[selector], LeaseMaps::pinned(pin_path)?.iter());
            leases.iter().map(|lease| colon_hex(&lease.mac)).collect()
        }
        Family::V6 => {
            let leases = leases::v6::matching(&[selector], &v6::LeaseMaps::pinned(pin_path)?);
            leases.iter().map(|lease| colon_hex(lease.client.as_slice())).collect()
        }
    })
}

/// Whether it is a MAC or a DUID as a node spells them, and so can go into a URL.
fn names_a_client(text: &String) -> bool {
    matches!(parse_client(text), Ok((same, Selector::Mac(_) | Selector::Duid(_))) if same == *text)
}

impl Story {
    fn of(args: &Args, nodes: &Nodes, family: Family) -> Result<Self> {
        let (client, selector) = &args.client;
        let mut story = Self::gather(nodes, family, client);

        // A new client has no address and a hit no name, so the rest goes by the MAC or the DUID.
        if !matches!(selector, Selector::Mac(_) | Selector::Duid(_)) {
            let mut clients = holders(*selector, family, &args.pins.pin_path)?;
            clients.extend(story.events.iter().map(|it| it.event.client().into()));
            clients.retain(names_a_client);
            if !clients.is_empty() {
                let all = [client.clone()].into_iter().chain(clients).take(MAX_CLIENTS);
                story = Self::gather(nodes, family, &Vec::from_iter(all).join(","));
            }
        }
        // A DHCPv6 request is about all of its client's leases, and is noted under the first.
        if let (Selector::Addresses(net), Family::V4) = (selector, family) {
            story.events.retain(|it| it.event.address.is_none_or(|at| net.contains(&at)));
        }
        Ok(story)
    }

    fn gather(nodes: &Nodes, family: Family, clients: &str) -> Self {
        let mut story = Self { siblings_known: nodes.are_all_known, ..Self::default() };
        let path = format!("{}/history/{clients}", routes_of(family));
        let answers = nodes.ask_each::<Recalled>(&nodes.addresses, &path);
        for (address, answer) in nodes.addresses.iter().cloned().zip(answers) {
            story.nodes.push(match answer {
                Ok(Recalled { since, lost_hits, events }) => {
                    story.events.extend(
                        events.into_iter().map(|event| Told { node: address.clone(), event }),
                    );
                    Source { address, since: Some(since), lost_hits, error: None }
                }
                Err(error) => {
                    Source { address, since: None, lost_hits: 0, error: Some(format!("{error:#}")) }
                }
            });
        }
        story.events.sort_by(|a, b| a.event.time.cmp(&b.event.time));
        story.nodes.sort_by(|a, b| a.address.cmp(&b.address));
        story
    }

    fn print(&self, out: &mut impl Write, family: Family) -> io::Result<()> {
        let rows = self.events.iter().map(|Told { node, event }| {
            [
                event.time.clone(),
                node.clone(),
                event.client().into(),
                or_dash(event.address),
                or_dash(event.relay),
                in_words(event),
            ]
        });
        match self.events[..] {
            [] => writeln!(out, "No node remembers this client.\n"),
            _ => writeln!(
                out,
                "{}\n",
                table(
                    ["TIME", "NODE", family.pick("MAC", "DUID"), "ADDRESS", "RELAY", "EVENT"],
                    rows
                )
            ),
        }?;
        for Source { address, since, lost_hits, error } in &self.nodes {
            let reach = match (since, lost_hits) {
                (None, _) => format!("is SILENT: {}", or_dash(error.as_ref())),
                (Some(since), 0) => format!("reaches back to {since}"),
                (Some(since), lost) => {
                    format!("reaches back to {since}, less {lost} hits that came too fast")
                }
            };
            writeln!(out, "- {}", Plain(&format!("{address} {reach}")))?;
        }
        if self.siblings_known { Ok(()) } else { writeln!(out, "- {UNKNOWN_SIBLINGS}") }
    }
}

fn in_words(event: &Event) -> String {
    let message = or_dash(event.message.as_ref());
    let time =
        event.lease_seconds.map(|time| format!(" for {}", span(time.into()))).unwrap_or_default();
    let reason = event.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
    match event.event {
        Kind::Hit => format!("hit: {message}{time}"),
        Kind::Miss => format!("miss: {message}{reason}"),
        Kind::Reply => format!("Kea: {message}{time}"),
        Kind::Silence => format!("Kea: NO ANSWER to the {message}"),
        Kind::Dropped => format!("DROPPED{reason}"),
    }
}
