//! `status --all`: a line for each node, then what is wrong and what they disagree on.

use std::collections::BTreeMap;
use std::io::{self, Write};

use dhcp_engine::Family;
use serde::Serialize;

use super::{View, print};
use crate::cli::nodes::{Nodes, UNKNOWN_SIBLINGS};
use crate::status::Status;
use crate::text::{or_dash, sections, some_of, span, table};

#[derive(Serialize)]
pub struct Fleet {
    well: bool,
    siblings_known: bool,
    nodes: Vec<Node>,
    #[serde(flatten)]
    ipv4: Comparison,
    #[serde(skip_serializing_if = "Option::is_none")]
    ipv6: Option<Comparison>,
}

#[derive(Serialize)]
struct Comparison {
    disagreements: Vec<String>,
}

#[derive(Serialize)]
struct Node {
    address: String,
    /// Why it is unwell or silent.
    trouble: Option<String>,
    status: Option<Status>,
}

type Property = (&'static str, fn(&Status) -> String);

/// What should be the same on every node.
const PROPERTIES: [Property; 8] = [
    ("Kea's state", |it| it.report.state.label().into()),
    ("Kea's config", |it| format!("{:016x}", it.report.sync.kea_config_digest)),
    ("the served addresses", |it| format!("{:?}", it.served)),
    ("the number of served subnets", |it| {
        it.subnets.iter().filter(|subnet| subnet.report.forwarded.is_none()).count().to_string()
    }),
    ("the number of nodes", |it| (it.report.siblings.len() + 1).to_string()),
    ("the mode", |it| mode(it).into()),
    ("--max-leases", |it| it.report.max_leases.to_string()),
    ("the release", |it| it.report.version.clone()),
];

pub fn survey(fleet: &Nodes, own: Status) -> Fleet {
    let node = |(address, status): (&String, anyhow::Result<Status>)| Node {
        address: address.clone(),
        trouble: match &status {
            Ok(status) => status.families().find_map(|(family, status)| {
                Some(format!("{}{}", family.pick("", "IPv6: "), trouble(status)?))
            }),
            Err(error) => Some(format!("SILENT: {error:#}")),
        },
        status: status.ok(),
    };
    let mut nodes = Vec::from_iter(fleet.addresses.iter().zip(fleet.statuses(own)).map(node));
    nodes.sort_by(|a, b| a.address.cmp(&b.address));
    Fleet {
        well: nodes.iter().all(|node| node.trouble.is_none()),
        siblings_known: fleet.are_all_known,
        ipv4: compare(&nodes, Family::V4).unwrap_or(Comparison { disagreements: Vec::new() }),
        ipv6: compare(&nodes, Family::V6),
        nodes,
    }
}

/// `None` if no node serves the family.
fn compare(nodes: &[Node], family: Family) -> Option<Comparison> {
    nodes.iter().find_map(|node| node.part(family))?;
    let disagreement = |(what, of): &Property| {
        let sides = by_text(nodes, family, |status| vec![of(status)]);
        let sides =
            Vec::from_iter(sides.iter().map(|(value, who)| format!("{value} on {}", some_of(who))));
        (sides.len() > 1).then(|| format!("the nodes disagree on {what}: {}", sides.join("; ")))
    };
    let without = nodes.iter().filter(|node| node.status.is_some() && node.part(family).is_none());
    let without = Vec::from_iter(without.map(|node| node.address.clone()));
    let unserved = (!without.is_empty()).then(|| {
        format!("no {family} address is served on {}; give one with --server-ip", some_of(&without))
    });
    let disagreements = unserved.into_iter().chain(PROPERTIES.iter().filter_map(disagreement));
    Some(Comparison { disagreements: disagreements.collect() })
}

fn trouble(status: &Status) -> Option<String> {
    let report = &status.report;
    let unheard = report.siblings.iter().filter(|it| !it.heard).map(|it| it.address.clone());
    let unheard = Vec::from_iter(unheard);
    status
        .own_trouble()
        .or_else(|| report.not_ready.as_ref().map(|why| format!("not ready: {why}")))
        .or_else(|| {
            (!unheard.is_empty()).then(|| format!("it does not hear {}", some_of(&unheard)))
        })
}

fn mode(status: &Status) -> &'static str {
    match (status.bypass, status.shadow) {
        (true, _) => "bypass",
        (_, true) => "shadow",
        _ => "answering",
    }
}

/// Each text that `of` gives for any node, in the order met, with the nodes that have it.
fn by_text(
    nodes: &[Node],
    family: Family,
    of: impl Fn(&Status) -> Vec<String>,
) -> Vec<(String, Vec<String>)> {
    let mut all = BTreeMap::<String, (usize, Vec<String>)>::new();
    for node in nodes {
        for text in node.part(family).into_iter().flat_map(&of) {
            let place = all.len();
            all.entry(text).or_insert((place, Vec::new())).1.push(node.address.clone());
        }
    }
    let mut all = Vec::from_iter(all);
    all.sort_by_key(|(_, (place, _))| *place);
    all.into_iter().map(|(text, (_, nodes))| (text, nodes)).collect()
}

impl View for Fleet {
    fn is_well(&self) -> bool {
        self.well
    }

    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        let has_ipv4 = self.nodes.iter().any(|node| node.part(Family::V4).is_some());
        let ipv4 = has_ipv4.then_some((Family::V4, &self.ipv4));
        let families = ipv4.into_iter().chain(self.ipv6.as_ref().map(|it| (Family::V6, it)));
        sections(out, families, |out, family, it| self.print_part(out, family, it))
    }
}

impl Fleet {
    fn print_part(
        &self,
        out: &mut impl Write,
        family: Family,
        compared: &Comparison,
    ) -> io::Result<()> {
        let header = ["NODE", "DAEMON", "KERNEL", "KEA", "SYNCED", "HEARS", "LEASES", "HITS"];
        writeln!(out, "{}", table(header, self.nodes.iter().map(|node| node.row(family))))?;
        let statuses = || self.nodes.iter().filter_map(|node| node.part(family));
        let unanswered =
            statuses().map(|it| it.report.unanswered_clients).fold(0, usize::saturating_add);
        print::unanswered(out, unanswered, statuses().flat_map(Status::unanswered))?;

        let mut notes =
            Vec::from_iter(self.nodes.iter().filter_map(|node| node.trouble_in(family)));
        notes.extend((!self.siblings_known).then(|| UNKNOWN_SIBLINGS.into()));
        notes.extend(compared.disagreements.iter().cloned());
        notes.extend(by_text(&self.nodes, family, Status::faults).into_iter().map(
            |(fault, who)| {
                if who.len() == self.nodes.len() {
                    fault
                } else {
                    format!("{}: {fault}", some_of(&who))
                }
            },
        ));
        print::list(out, &notes)
    }
}

impl Node {
    fn part(&self, family: Family) -> Option<&Status> {
        self.status.as_ref()?.of(family)
    }

    fn trouble_in(&self, family: Family) -> Option<String> {
        let why =
            if self.status.is_some() { trouble(self.part(family)?) } else { self.trouble.clone() };
        Some(format!("{}: {}", self.address, why?))
    }

    fn row(&self, family: Family) -> [String; 8] {
        let Some(status) = self.part(family) else {
            let daemon = if self.status.is_some() { "NOT SERVING" } else { "SILENT" };
            return [&*self.address, daemon, "-", "-", "-", "-", "-", "-"].map(String::from);
        };
        let report = &status.report;
        let daemon = match (status.daemon_running, report.ready) {
            (false, _) => "DOWN",
            (true, false) => "NOT READY",
            (true, true) => "ready",
        };
        let is_stopped = status.no_ride_out.is_some() && !status.bypass && !status.shadow;
        let synced =
            report.sync.last_began.map(|at| format!("{} ago", span(status.age(at.as_millis()))));
        let heard = report.siblings.iter().filter(|sibling| sibling.heard).count();
        [
            self.address.clone(),
            daemon.into(),
            if is_stopped { "STOPPED" } else { mode(status) }.into(),
            report.state.label().into(),
            or_dash(synced),
            format!("{heard} of {}", report.siblings.len()),
            status.leases.to_string(),
            status.requests.hit_share(),
        ]
    }
}
