//! `status --survive`: gathers every node's prospects, and says what they come to.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, Write};
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use dhcp_datapath::v6;
use dhcp_ebpf::v6::maps::Lease;
use dhcp_engine::outlook::{Cause, Fate, Prospects, Survival};
use dhcp_engine::{Family, KeaState, Seconds};
use serde::Serialize;

use super::{View, print};
use crate::cli::nodes::{Nodes, UNKNOWN_SIBLINGS};
use crate::status::{Status, routes_of};
use crate::text::{colon_hex, count, or_dash, sections, span, table};

const SHOWN: usize = 10;
/// As many as a node remembers with the largest `--max-leases`.
const MAX_LEASES: usize = 1 << 26;

#[derive(Serialize)]
pub struct Verdict {
    #[serde(flatten)]
    ipv4: Forecast,
    #[serde(skip)]
    serves_ipv4: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    ipv6: Option<Forecast>,
}

#[derive(Serialize)]
struct Forecast {
    survives: bool,
    outage_seconds: u32,
    nodes: usize,
    clients: usize,
    /// When the first client would lose its address.
    first_loss_seconds: Option<u32>,
    /// When the answer will be yes for good, at the latest. `None` if that takes a change.
    yes_in_seconds: Option<u32>,
    /// What keeps a node from answering, or from being counted.
    obstacles: Vec<String>,
    /// The first to go comes first.
    losses: Vec<Loss>,
}

#[derive(Serialize)]
struct Loss {
    address: IpAddr,
    #[serde(skip_serializing_if = "Option::is_none")]
    prefix_length: Option<u32>,
    mac: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    duid: Option<String>,
    after_seconds: u32,
    cause: Cause,
}

/// Of the families that any node serves.
pub fn forecast(fleet: &Nodes, own: Status, outage: Duration, pin_path: &Path) -> Result<Verdict> {
    let (mut leases, outage) = (HashMap::new(), Seconds::rounded_up(outage).0);
    if own.ipv6.is_some() {
        leases.extend(v6::LeaseMaps::pinned(pin_path)?.iter().map(|it| (it.address.into(), it)));
    }
    let statuses = fleet.statuses(own);
    let is_served = |family| statuses.iter().flatten().any(|it| it.of(family).is_some());
    let of = |family| Forecast::of(family, fleet, &statuses, outage, &leases);
    Ok(Verdict {
        ipv4: of(Family::V4),
        serves_ipv4: is_served(Family::V4),
        ipv6: is_served(Family::V6).then(|| of(Family::V6)),
    })
}

impl Forecast {
    /// `leases` are those of DHCPv6 in this node's map, which alone tell their DUIDs.
    fn of(
        family: Family,
        fleet: &Nodes,
        statuses: &[Result<Status>],
        outage: u32,
        leases: &HashMap<IpAddr, Lease>,
    ) -> Self {
        let mut survival = Survival::default();
        let mut obstacles =
            Vec::from_iter((!fleet.are_all_known).then(|| UNKNOWN_SIBLINGS.to_owned()));
        let silent =
            |error: &anyhow::Error| Some(format!("SILENT, so its part is unknown: {error:#}"));
        for (address, status) in fleet.addresses.iter().zip(statuses) {
            let obstacle = match status.as_ref().map(|status| status.of(family)) {
                Ok(Some(status)) => gather(fleet, address, status, &mut survival)
                    .unwrap_or_else(|error| silent(&error)),
                Ok(None) => Some(format!("it serves no {family} address")),
                Err(error) => silent(error),
            };
            obstacles.extend(obstacle.map(|obstacle| format!("{address}: {obstacle}")));
        }

        let mut fates = Vec::from_iter(survival.fates(outage));
        fates.sort_by_key(|fate| fate.lasts);
        let safe_in = fates.iter().try_fold(0, |latest, fate| Some(fate.safe_in?.max(latest)));
        // A DHCPv6 client renews all its leases at once, so the first to go stands for it.
        let mut met = HashSet::new();
        fates.retain(|fate| {
            leases.get(&fate.address).is_none_or(|it| met.insert(it.client.as_slice()))
        });
        let loss = |&Fate { address, mac, lasts, cause, .. }| {
            let lease = leases.get(&address);
            Some(Loss {
                address,
                prefix_length: lease.map(|it| it.prefix_len).filter(|&len| len != 0),
                mac: mac.map(|mac| colon_hex(&mac)).unwrap_or_default(),
                duid: lease.map(|it| colon_hex(it.client.as_slice())),
                after_seconds: lasts,
                cause: cause?,
            })
        };
        let losses = Vec::from_iter(fates.iter().filter_map(loss));
        Self {
            survives: losses.is_empty() && obstacles.is_empty(),
            outage_seconds: outage,
            nodes: fleet.addresses.len(),
            clients: fates.len(),
            first_loss_seconds: fates.first().map(|fate| fate.lasts),
            yes_in_seconds: safe_in.filter(|_| obstacles.is_empty()),
            obstacles,
            losses,
        }
    }
}

/// Adds one node's leases of one family. Returns what stands in its way, if anything.
fn gather(
    fleet: &Nodes,
    address: &str,
    status: &Status,
    survival: &mut Survival,
) -> Result<Option<String>> {
    let report = &status.report;
    let is_cut_off = (report.state == KeaState::CutOff).then_some("it is cut off from Kea");
    let cannot = status.no_ride_out.as_deref().or(is_cut_off);
    let mut next = Some(status.family().all().0);
    while let Some(first) = next {
        let page: Prospects =
            fleet.ask(address, &format!("{}/prospects/{first}", routes_of(status.family())))?;
        let goes_on = page.next.is_none_or(|next| next > first && survival.count() < MAX_LEASES);
        ensure!(goes_on, "its list of leases does not end; check that this is a node's --listen");
        for mut prospect in page.leases {
            prospect.obstacle = cannot.map(|_| Cause::NodeCannotAnswer).or(prospect.obstacle);
            survival.add(prospect);
        }
        next = page.next;
    }
    survival.add_node(Seconds(report.sync_interval_seconds.try_into().unwrap_or(u32::MAX)));
    let is_blind = report.sync.completed == 0;
    Ok(cannot.map(|why| format!("it could not ride out an outage: {why}")).or_else(|| {
        is_blind
            .then(|| "it has not synced since its start, so it may not know every client".into())
    }))
}

impl Verdict {
    fn families(&self) -> impl Iterator<Item = (Family, &Forecast)> {
        let ipv4 = self.serves_ipv4.then_some((Family::V4, &self.ipv4));
        ipv4.into_iter().chain(self.ipv6.as_ref().map(|it| (Family::V6, it)))
    }
}

impl View for Verdict {
    fn is_well(&self) -> bool {
        self.families().all(|(_, it)| it.survives)
    }

    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        match self
            .ipv6
            .as_ref()
            .filter(|_| self.serves_ipv4)
            .map(|it| (self.ipv4.survives, it.survives))
        {
            Some((true, true)) => writeln!(out, "YES for IPv4 and IPv6.\n"),
            Some((true, false)) => writeln!(out, "NO for IPv6, though yes for IPv4.\n"),
            Some((false, true)) => writeln!(out, "NO for IPv4, though yes for IPv6.\n"),
            Some((false, false)) => writeln!(out, "NO for IPv4 and IPv6.\n"),
            None => Ok(()),
        }?;
        sections(out, self.families(), |out, family, it| it.print(out, family))
    }
}

impl Forecast {
    fn print(&self, out: &mut impl Write, family: Family) -> io::Result<()> {
        let (outage, clients) = (span(self.outage_seconds.into()), count(self.clients, "client"));
        let nodes = count(self.nodes, "node");
        match (self.survives, self.losses.len()) {
            (true, _) => writeln!(
                out,
                "YES: every client would outlast {outage} without Kea ({clients}, {nodes})."
            ),
            (_, 0) => writeln!(
                out,
                "NO: it is not certain that every client would outlast {outage} without Kea."
            ),
            (_, lost) => writeln!(
                out,
                "NO: {lost} of {clients} could lose their address in {outage} without Kea."
            ),
        }?;
        if let Some(first) = self.first_loss_seconds {
            writeln!(
                out,
                "The first could lose it after {}. New clients get no address meanwhile.",
                span(first.into())
            )?;
        }
        match (self.survives, self.yes_in_seconds) {
            (true, _) => return Ok(()),
            (_, Some(wait)) => writeln!(
                out,
                "It will be yes within {}, unless new clients come.",
                span(wait.into())
            ),
            (_, None) => writeln!(out, "Waiting will not make it yes for good."),
        }?;

        let mut causes = BTreeMap::<Cause, usize>::new();
        self.losses.iter().for_each(|loss| *causes.entry(loss.cause).or_default() += 1);
        let causes = causes.iter().map(|(cause, &n)| {
            format!("{}, {}: {}", count(n, "client"), cause.label(), cause.meaning())
        });
        print::list(out, &Vec::from_iter(self.obstacles.iter().cloned().chain(causes)))?;
        let rows = self.losses.iter().take(SHOWN).map(|loss| {
            [
                format!(
                    "{}{}",
                    loss.address,
                    loss.prefix_length.map(|len| format!("/{len}")).unwrap_or_default()
                ),
                family.pick(loss.mac.clone(), or_dash(loss.duid.as_ref())),
                span(loss.after_seconds.into()),
                loss.cause.label().into(),
            ]
        });
        if !self.losses.is_empty() {
            writeln!(
                out,
                "\n{}",
                table(["ADDRESS", family.pick("MAC", "DUID"), "LOST AFTER", "CAUSE"], rows)
            )?;
        }
        match self.losses.len().saturating_sub(SHOWN) {
            0 => Ok(()),
            more => writeln!(out, "and {more} more, which --json lists"),
        }
    }
}
