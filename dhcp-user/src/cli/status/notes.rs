//! What is wrong with a node, and the cure.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use dhcp_config::resources::{Finding, FindingKind};
use dhcp_ebpf::reason::Reason;
use dhcp_engine::KeaState;

use super::findings;
use crate::cli::describe;
use crate::status::{Status, Subnet};
use crate::text::some_of;

/// In seconds. A reason that has not come up for so long needs no advice.
const LATELY: u64 = 600;

impl Status {
    /// Each cause once: those of the whole node, then those of objects, then by how many subnets.
    pub(super) fn faults(&self) -> Vec<String> {
        let report = &self.report;
        let mut notes =
            Vec::from_iter(report.sync.error.iter().map(|error| format!("cannot sync: {error}")));
        let problem = |link: &dhcp_datapath::Attachment| {
            Some(format!("{}: {}", link.interface, link.problem.as_ref()?))
        };
        notes.extend(report.interfaces.iter().filter_map(problem));
        // The subnets have these too, and no limit on their number.
        let is_of_holds = |it: &Finding| {
            matches!(it.kind, FindingKind::NoRoomForHolds | FindingKind::PoolTooFull)
        };
        notes.extend(findings::by_cause(report.findings.iter().filter(|it| !is_of_holds(it))));

        let mut by_cause = BTreeMap::<String, Vec<String>>::new();
        for Subnet { report, .. } in &self.subnets {
            let causes = [
                report.forwarded.as_ref().map(|why| format!("forwarded whole: {why}")),
                report
                    .witnessed_only
                    .as_ref()
                    .map(|why| format!("only witnessed requests hit: {why}")),
                report
                    .no_holds
                    .filter(|why| *why != dhcp_engine::NoHolds::Forwarded)
                    .map(|why| why.meaning().into()),
            ];
            for cause in causes.into_iter().flatten() {
                by_cause.entry(cause).or_default().push(report.prefix.to_string());
            }
        }
        let mut by_cause = Vec::from_iter(by_cause);
        by_cause.sort_by_key(|(_, subnets)| Reverse(subnets.len()));
        notes.extend(by_cause.into_iter().map(|(cause, subnets)| match subnets.len() {
            ..=3 => format!("{}: {cause}", some_of(&subnets)),
            count => format!("{count} subnets: {cause}"),
        }));
        notes.extend(report.advice.iter().cloned());
        notes
    }

    /// The commonest reasons among those that still apply. Their counts are since the maps were made.
    pub(super) fn on_misses(&self) -> Vec<String> {
        let current = self.requests.commonest().into_iter().filter(|it| self.still_applies(it.0));
        let advise = |(reason, count): (Reason, u64)| {
            let cure = describe::cure(self.family(), reason)
                .unwrap_or("`trace --reason` shows the requests");
            format!("{count} missed as {}: {}. {cure}", reason.label(), reason.meaning())
        };
        current.take(3).map(advise).collect()
    }

    fn still_applies(&self, reason: Reason) -> bool {
        let report = &self.report;
        let last = report.last_missed_ms.get(reason.label());
        last.is_some_and(|at| self.age(at.as_millis()) < LATELY)
            && match reason {
                Reason::SyncDeadline => {
                    report.sync.error.is_some() || self.now_ms >= self.sync_deadline_ms
                }
                Reason::Shadow => self.shadow || self.bypass,
                Reason::Failover => report.state == KeaState::Failover,
                Reason::VlanOffload => report.interfaces.iter().any(|it| it.problem.is_some()),
                Reason::Drift => self.subnets.iter().any(|it| it.report.drift),
                _ => true,
            }
    }
}
