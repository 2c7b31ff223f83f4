//! The status in words.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::net::Ipv4Addr;

use dhcp_engine::KeaState;

use super::{Requests, Status, Subnet};
use crate::cli::describe;
use crate::text::{Plain, percent, span, table};

impl Status {
    pub(super) fn print(&self, out: &mut impl Write) -> io::Result<()> {
        for (label, text) in self.summary() {
            writeln!(out, "{label:<9} {}", Plain(&text))?;
        }
        let header = ["SUBNET", "ID", "LEASES", "POOL USE", "HITS", "RIDE-OUT", "TOP MISSES"];
        writeln!(out, "\n{}", table(header, self.subnets.iter().map(Subnet::row)))?;
        let notes = self.notes();
        if !notes.is_empty() {
            writeln!(out)?;
        }
        notes.iter().try_for_each(|note| writeln!(out, "- {}", Plain(note)))
    }

    fn summary(&self) -> Vec<(&'static str, String)> {
        let report = &self.report;
        let daemon = match (self.daemon_running, report.ready) {
            (false, _) => {
                "DOWN; the kernel grants what is left until the deadline. The rest is its last report".into()
            }
            (true, false) => format!("running, NOT READY: {}", report.not_ready.as_deref().unwrap_or_default()),
            (true, true) => "running, ready".into(),
        };
        let served: Vec<_> = self.served.iter().map(Ipv4Addr::to_string).collect();
        let mut lines = vec![
            ("Daemon", format!("{daemon} ({})", report.version)),
            ("Serving", served.join(", ")),
        ];
        lines.extend(report.interfaces.iter().map(|link| {
            let mode = link.mode.map_or("NOT ATTACHED".into(), |mode| format!("{mode} mode"));
            ("XDP", format!("{}: {mode}", link.interface))
        }));
        let meaning = match (report.state, self.no_ride_out) {
            (KeaState::RideOut, Some(why)) => {
                format!("no Kea peer answers DHCP, and this node CANNOT ride it out: {why}")
            }
            (state, _) => state.meaning().into(),
        };
        lines.push(("Kea", format!("{}: {meaning}", report.state.label())));
        lines.extend(report.peers.iter().map(|peer| {
            let role =
                peer.error.as_deref().unwrap_or(if peer.serving { "serving" } else { "idle" });
            let ha_state = peer.ha_state.as_ref().map(|state| format!(" ({state})"));
            ("", format!("{} {role}{}", peer.api, ha_state.unwrap_or_default()))
        }));

        let last = report.sync.last_began.map_or("none yet".into(), |began| {
            format!("{} ago", span(self.now_ms.saturating_sub(began.as_millis()) / 1000))
        });
        let deadline = self.sync_deadline_ms.checked_sub(self.now_ms);
        let deadline = deadline
            .map_or("deadline PASSED, so everything goes to Kea".into(), |left| {
                format!("deadline in {}", span(left / 1000))
            });
        let every = span(report.sync_interval_seconds);
        lines.push(("Sync", format!("{last}, every {every}; {deadline}")));
        if let Some(period) = report.watch.period_seconds {
            let bound = span(period + 2);
            lines.push(("Watch", format!("a lease that is deleted in Kea stops within {bound}")));
        } else if let Some(error) = &report.watch.error {
            lines.push((
                "Watch",
                format!("OFF, so a deleted lease stops only at the next sync: {error}"),
            ));
        }
        lines.extend(self.siblings());
        let (leases, room, in_kea) = (self.leases, report.max_leases, report.sync.kea_leases);
        lines.push((
            "Leases",
            format!("{leases} of {room} in the map; Kea had {in_kea} at the last sync"),
        ));
        let (hits, share) = (self.requests.hits, self.requests.hit_share());
        let misses: u64 = self.requests.misses.values().sum();
        lines.push(("Requests", format!("{hits} hits ({share}), {misses} misses")));
        if self.shadow {
            let counts = &report.forwarder;
            let differed = counts.shadow_differed;
            let all = counts.shadow_agreed + differed;
            let held_back =
                format!("{all} would have hit, and {differed} of them would have differed");
            let (same, other) = (counts.witness_agreed, counts.witness_differed);
            let witnessed =
                format!("given a hold, {same} answers would have equalled Kea's, and {other} not");
            lines.extend([("Shadow", held_back), ("", witnessed)]);
        }
        lines
    }

    fn siblings(&self) -> Vec<(&'static str, String)> {
        let report = &self.report;
        let summary = match (report.in_touch, report.siblings.len()) {
            (true, 0) => "none".into(),
            (false, 0) => "UNKNOWN".into(),
            (true, count) => {
                let ready = report.siblings.iter().filter(|sibling| sibling.ready).count();
                format!("{count}, all heard; {ready} ready")
            }
            (false, count) => format!("{count}, NOT ALL HEARD, so no hold can be given back"),
        };
        let unheard = report.siblings.iter().filter_map(|sibling| {
            Some(("", format!("{}: {}", sibling.address, sibling.error.as_ref()?)))
        });
        [("Siblings", summary)].into_iter().chain(unheard).collect()
    }

    /// Whatever keeps the hit share low, in words.
    fn notes(&self) -> Vec<String> {
        let report = &self.report;
        let mut notes: Vec<_> =
            report.sync.error.iter().map(|error| format!("cannot sync: {error}")).collect();
        notes.extend(
            report
                .interfaces
                .iter()
                .filter_map(|link| Some(format!("{}: {}", link.interface, link.problem.as_ref()?))),
        );
        notes.extend(report.advice.iter().cloned());
        notes.extend(report.findings.iter().map(ToString::to_string));

        let mut by_cause = BTreeMap::<String, Vec<String>>::new();
        for Subnet { report, .. } in &self.subnets {
            let causes = [
                report.forwarded.as_ref().map(|why| format!("forwarded whole: {why}")),
                report
                    .witnessed_only
                    .as_ref()
                    .map(|why| format!("only witnessed requests hit: {why}")),
                report.no_holds.filter(|why| why.is_node_wide()).map(|why| why.meaning().into()),
            ];
            causes.into_iter().flatten().for_each(|cause| {
                by_cause.entry(cause).or_default().push(report.prefix.to_string())
            });
        }
        notes.extend(by_cause.into_iter().map(|(cause, subnets)| match subnets.len() {
            ..=3 => format!("{}: {cause}", subnets.join(", ")),
            count => format!("{count} subnets: {cause}"),
        }));
        let commonest = self.requests.commonest.iter().take(3);
        notes.extend(commonest.map(|(reason, count)| {
            let cure = describe::cure(*reason).unwrap_or("`trace --reason` shows the requests");
            format!("{count} missed as {}: {}. {cure}", reason.label(), reason.meaning())
        }));
        notes
    }
}

impl Subnet {
    fn row(&self) -> [String; 7] {
        let pools = self.report.pools;
        let top: Vec<_> = self
            .requests
            .commonest
            .iter()
            .take(2)
            .map(|(reason, count)| format!("{} {count}", reason.label()))
            .collect();
        [
            self.report.prefix.to_string(),
            self.report.id.to_string(),
            self.leases.to_string(),
            format!("{} of {}", percent(pools.taken, pools.size), pools.size),
            self.requests.hit_share(),
            self.ride_out_min_seconds
                .zip(self.ride_out_median_seconds)
                .map_or("-".into(), |(min, median)| {
                    format!("{}, median {}", span(min), span(median))
                }),
            top.join(", "),
        ]
    }
}

impl Requests {
    fn hit_share(&self) -> String {
        percent(self.hits, self.hits + self.misses.values().sum::<u64>())
    }
}
