//! `status --survive`: gathers every node's prospects, and says what they come to.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use dhcp_engine::outlook::{Cause, Fate, Prospects, Survival};
use dhcp_engine::{KeaState, Seconds};
use serde::Serialize;

use super::{View, print};
use crate::cli::nodes::{Nodes, UNKNOWN_SIBLINGS};
use crate::status::Status;
use crate::text::{colon_hex, count, span, table};

const SHOWN: usize = 10;
/// As many as a node remembers with the largest `--max-leases`.
const MAX_LEASES: usize = 1 << 26;

#[derive(Serialize)]
pub struct Forecast {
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
    mac: String,
    after_seconds: u32,
    cause: Cause,
}

pub fn forecast(fleet: &Nodes, own: Status, outage: Duration) -> Forecast {
    let (outage, mut survival) = (Seconds::rounded_up(outage).0, Survival::default());
    let mut obstacles = Vec::from_iter((!fleet.are_all_known).then(|| UNKNOWN_SIBLINGS.to_owned()));
    for (address, status) in fleet.addresses.iter().zip(fleet.statuses(own)) {
        let obstacle =
            match status.and_then(|status| gather(fleet, address, &status, &mut survival)) {
                Ok(obstacle) => obstacle,
                Err(error) => Some(format!("SILENT, so its part is unknown: {error:#}")),
            };
        obstacles.extend(obstacle.map(|obstacle| format!("{address}: {obstacle}")));
    }

    let loss = |Fate { address, mac, lasts, cause, .. }| {
        Some(Loss {
            address,
            mac: mac.map(|mac| colon_hex(&mac)).unwrap_or_default(),
            after_seconds: lasts,
            cause: cause?,
        })
    };
    let mut losses = Vec::from_iter(survival.fates(outage).filter_map(loss));
    losses.sort_by_key(|loss| loss.after_seconds);
    let safe_in =
        survival.fates(outage).try_fold(0, |latest, fate| Some(fate.safe_in?.max(latest)));
    Forecast {
        survives: losses.is_empty() && obstacles.is_empty(),
        outage_seconds: outage,
        nodes: fleet.addresses.len(),
        clients: survival.fates(outage).count(),
        first_loss_seconds: survival.fates(outage).map(|fate| fate.lasts).min(),
        yes_in_seconds: safe_in.filter(|_| obstacles.is_empty()),
        obstacles,
        losses,
    }
}

/// Adds one node's leases. Returns what stands in its way, if anything.
fn gather(
    fleet: &Nodes,
    address: &str,
    status: &Status,
    survival: &mut Survival,
) -> Result<Option<String>> {
    let report = &status.report;
    let is_cut_off = (report.state == KeaState::CutOff).then_some("it is cut off from Kea");
    let cannot = status.no_ride_out.as_deref().or(is_cut_off);
    let mut next = Some(dhcp_engine::Family::V4.all().0);
    while let Some(first) = next {
        let page: Prospects = fleet.ask(address, &format!("/prospects/{first}"))?;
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

impl View for Forecast {
    fn is_well(&self) -> bool {
        self.survives
    }

    fn print(&self, out: &mut impl Write) -> io::Result<()> {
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
                loss.address.to_string(),
                loss.mac.clone(),
                span(loss.after_seconds.into()),
                loss.cause.label().into(),
            ]
        });
        if !self.losses.is_empty() {
            writeln!(out, "\n{}", table(["ADDRESS", "MAC", "LOST AFTER", "CAUSE"], rows))?;
        }
        match self.losses.len().saturating_sub(SHOWN) {
            0 => Ok(()),
            more => writeln!(out, "and {more} more, which --json lists"),
        }
    }
}
