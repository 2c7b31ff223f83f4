//! `dhcp-fastpath history`: what every node remembers of a client, in order.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use dhcp_datapath::{LeaseMaps, NodeMaps};
use dhcp_engine::history::Selector;
use serde::Serialize;

use super::nodes::{Nodes, UNKNOWN_SIBLINGS};
use super::{Pins, exit_code, print_json};
use crate::history::{Event, Kind, MAX_CLIENTS, Recalled};
use crate::report::Report;
use crate::text::{Plain, colon_hex, or_dash, span, table};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  dhcp-fastpath history 198.18.13.57\n  dhcp-fastpath history web-1\n\n\
    Exits with 3 if a node is silent, or none remembers the client."
)]
pub struct Args {
    /// An address, a MAC or a host name
    #[arg(value_name = "ADDRESS|MAC|NAME", value_parser = parse_client)]
    client: (String, Selector),
    /// Print JSON
    #[arg(long, env = "DHCP_FASTPATH_JSON", value_parser = clap::builder::BoolishValueParser::new())]
    json: bool,
    #[command(flatten)]
    pins: Pins,
}

/// With a spelling that fits into a URL.
fn parse_client(text: &str) -> Result<(String, Selector), &'static str> {
    match text.parse()? {
        Selector::Addresses(net) if net.prefix_len() < 32 => {
            Err("expected one address; `trace` follows a subnet")
        }
        selector @ Selector::Mac(mac) => Ok((colon_hex(&mac), selector)),
        selector => Ok((text.trim().into(), selector)),
    }
}

#[derive(Default, Serialize)]
struct Story {
    events: Vec<Told>,
    nodes: Vec<Source>,
    siblings_known: bool,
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
    let (client, selector) = &args.client;
    let nodes = Nodes::new(&Report::read(&NodeMaps::pinned(&args.pins.pin_path)?)?)?;
    let mut story = Story::gather(&nodes, client);

    // A DISCOVER has no address and a hit no name, so the rest of the story goes by the MAC.
    if !matches!(selector, Selector::Mac(_)) {
        let leases = Selector::leases(&[*selector], LeaseMaps::pinned(&args.pins.pin_path)?.iter());
        let mut macs = BTreeSet::from_iter(leases.iter().map(|lease| colon_hex(&lease.mac)));
        let told = story.events.iter().map(|it| it.event.mac.clone());
        macs.extend(told.filter(
            |mac| matches!(parse_client(mac), Ok((same, Selector::Mac(_))) if same == *mac),
        ));
        if !macs.is_empty() {
            let all = Vec::from_iter([client.clone()].into_iter().chain(macs).take(MAX_CLIENTS));
            story = Story::gather(&nodes, &all.join(","));
        }
    }
    if let Selector::Addresses(net) = selector {
        story.events.retain(|it| it.event.address.is_none_or(|at| net.contains(&at)));
    }

    if args.json {
        print_json(&story)?;
    } else {
        story.print(&mut io::stdout())?;
    }
    Ok(exit_code(!story.events.is_empty() && story.nodes.iter().all(|node| node.error.is_none())))
}

impl Story {
    fn gather(nodes: &Nodes, clients: &str) -> Self {
        let mut story = Self { siblings_known: nodes.are_all_known, ..Self::default() };
        let answers = nodes.ask_each::<Recalled>(&nodes.addresses, &format!("/history/{clients}"));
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

    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        let rows = self.events.iter().map(|Told { node, event }| {
            [
                event.time.clone(),
                node.clone(),
                event.mac.clone(),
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
                table(["TIME", "NODE", "MAC", "ADDRESS", "RELAY", "EVENT"], rows)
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
