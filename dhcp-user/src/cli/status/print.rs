//! The status in words.

use std::io::{self, Write};

use dhcp_engine::KeaState;

use super::View;
use crate::report::Unanswered;
use crate::status::{Status, Subnet};
use crate::text::{Plain, or_dash, percent, sections, span, table};

const UNANSWERED_SHOWN: usize = 10;

impl View for Status {
    fn is_well(&self) -> bool {
        self.trouble().is_none()
    }

    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        sections(out, self.families(), |out, _, status| status.print_own(out))
    }
}

impl Status {
    fn print_own(&self, out: &mut impl Write) -> io::Result<()> {
        for (label, text) in self.summary() {
            writeln!(out, "{label:<9} {}", Plain(&text))?;
        }
        let header = ["SUBNET", "ID", "LEASES", "POOL USE", "HITS", "RIDE-OUT", "TOP MISSES"];
        writeln!(out, "\n{}", table(header, self.subnets.iter().map(Subnet::row)))?;
        unanswered(out, self.report.unanswered_clients, self.unanswered())?;
        list(out, &[self.faults(), self.on_misses()].concat())
    }

    pub(super) fn unanswered(&self) -> impl Iterator<Item = (u64, &Unanswered)> {
        self.report.unanswered.iter().map(|client| (self.age(client.asked_ms.as_millis()), client))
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
        let served: Vec<_> = self.served.iter().map(ToString::to_string).collect();
        let mut lines = vec![
            ("Daemon", format!("{daemon} ({})", report.version)),
            ("Serving", served.join(", ")),
        ];
        lines.extend(self.orders.bypass_since_ms.map(|since| {
            let age = span(self.age(since));
            ("Bypass", format!("ON for {age}: the kernel answers nothing until `bypass off`"))
        }));
        lines.extend(report.interfaces.iter().map(|link| {
            let mode = link.mode.map_or("NOT ATTACHED".into(), |mode| format!("{mode} mode"));
            let why = link.why_not_native.as_ref().map(|why| format!(" ({why})"));
            ("XDP", format!("{}: {mode}{}", link.interface, why.unwrap_or_default()))
        }));
        let meaning = match (report.state, &self.no_ride_out) {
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
        let misses = self.requests.missed();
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
            let renewals = counts.shadow_renewals;
            let share = percent(counts.shadow_settled_thousandths, renewals.saturating_mul(1000));
            let settled = format!(
                "once holds have settled, {share} of renewals would hit, going by the {renewals} so far"
            );
            lines.push(("Shadow", held_back));
            lines.extend((renewals > 0).then_some(("", settled)));
            lines.push(("", witnessed));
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
}

impl Subnet {
    fn row(&self) -> [String; 7] {
        let pools = self.report.pools;
        let top: Vec<_> = self
            .requests
            .commonest()
            .iter()
            .take(2)
            .map(|(reason, count)| format!("{} {count}", reason.label()))
            .collect();
        [
            self.report.prefix.to_string(),
            self.report.id.to_string(),
            self.leases.to_string(),
            match pools.size {
                // Nobody reads the twenty digits of an IPv6 pool.
                size @ 0x1_0000_0000.. => {
                    format!("{} of 2^{:.0}", percent(pools.taken, size), (size as f64).log2())
                }
                size => format!("{} of {size}", percent(pools.taken, size)),
            },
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

/// The latest few of `all`, each with its age in seconds.
pub(super) fn unanswered<'a>(
    out: &mut impl Write,
    total: usize,
    all: impl Iterator<Item = (u64, &'a Unanswered)>,
) -> io::Result<()> {
    let mut latest = Vec::from_iter(all);
    latest.sort_by_key(|(age, _)| *age);
    latest.truncate(UNANSWERED_SHOWN);
    if latest.is_empty() {
        return Ok(());
    }
    let rows = latest.iter().map(|(age, client)| {
        let last = format!("{} {} ago", client.message, span(*age));
        [
            client.duid.as_ref().unwrap_or(&client.mac).clone(),
            or_dash(client.address),
            or_dash(client.relay),
            last,
            client.cause.clone(),
        ]
    });
    let header = ["UNANSWERED", "ADDRESS", "RELAY", "LAST REQUEST", "LIKELY CAUSE"];
    writeln!(out, "\n{}", table(header, rows))?;
    match total.saturating_sub(latest.len()) {
        0 => Ok(()),
        more => writeln!(out, "and {more} more"),
    }
}

pub(super) fn list(out: &mut impl Write, notes: &[String]) -> io::Result<()> {
    if !notes.is_empty() {
        writeln!(out)?;
    }
    notes.iter().try_for_each(|note| writeln!(out, "- {}", Plain(note)))
}
