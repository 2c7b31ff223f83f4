//! What a node says of itself. Taking a snapshot is quick. Turning it into words takes long at a
//! large site, and is for another thread.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use dhcp_config::resources::{Finding, FindingKind, Resources};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::address::Range;
use crate::config::{Limits, View};
use crate::forward::Counts;
use crate::history::UnansweredClient;
use crate::holds::Holds;
use crate::publish::Coverage;
use crate::siblings::{Name, SiblingReport};
use crate::sync::{Freshness, Timing};
use crate::witness::Drift;
use crate::{Instant, KeaState, NoHolds, PeerReport, PoolUse, SyncReport, Unready, WatchReport};

pub struct Snapshot {
    pub now: Instant,
    pub state: KeaState,
    pub unready: Option<Unready>,
    pub peers: Vec<PeerReport>,
    pub sync: SyncReport,
    pub deadline: Instant,
    pub counts: Counts,
    pub max_leases: u32,
    /// What this node, or one that has left, granted before then is not on record.
    pub grants_known_since: Instant,
    pub in_touch: bool,
    pub(crate) knows_siblings: bool,
    pub siblings: Vec<SiblingReport>,
    pub watch: WatchReport,
    /// Between two full syncs, as things stand.
    pub sync_interval: Duration,
    /// Kea gets DHCP that has not passed a node.
    pub is_bypassed: bool,
    pub miss_limit: u32,
    /// What its siblings know it as.
    pub own_name: Option<Name>,
    pub is_shadow: bool,
    /// The latest first.
    pub unanswered: Vec<UnansweredClient>,
    /// The served addresses that no request is known to have come to.
    pub unreached: Vec<IpAddr>,
    /// The ways to a Kea that says that it serves, and answers no DHCP.
    pub(crate) silent_paths: Option<String>,
    pub(crate) site: Arc<dyn View>,
    pub(crate) coverage: Coverage,
    pub(crate) disagreements: Arc<[Finding]>,
    pub(crate) drifts: Vec<(u32, Drift)>,
    pub(crate) holds: Holds,
    pub(crate) freshness: Freshness,
    pub(crate) is_in_doubt: bool,
    pub(crate) timing: Timing,
    pub(crate) unusable_peers: Vec<String>,
    /// What keeps a Kea on this machine from answering.
    pub(crate) local_faults: Vec<String>,
}

/// `status --json` shows these fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SubnetReport {
    pub id: u32,
    pub prefix: IpNet,
    pub pools: PoolUse,
    /// Why it is forwarded whole.
    pub forwarded: Option<String>,
    /// Why only witnessed requests hit.
    pub witnessed_only: Option<String>,
    pub no_holds: Option<NoHolds>,
    /// The first and last address of each range whose class guard no request is certain to pass.
    pub barred: Vec<Range>,
    /// Some of its answers are stopped by drift.
    pub drift: bool,
}

impl Snapshot {
    /// More would not be read, and would not fit the map `report`.
    pub const MAX_FINDINGS: usize = 1000;

    pub fn subnets(&self) -> Vec<SubnetReport> {
        let subnets = self.site.subnets().map(|subnet| {
            let Limits { forwarded, witnessed_only, barred } = self.site.limits(subnet.id);
            SubnetReport {
                id: subnet.id,
                prefix: subnet.prefix,
                pools: self.holds.pool_use(subnet.id),
                forwarded,
                witnessed_only,
                no_holds: self.holds.longest(&subnet, None, subnet.lifetime, self.freshness).err(),
                barred,
                drift: !subnet.drift.is_empty(),
            }
        });
        subnets.collect()
    }

    /// `first` are those of the driver's own.
    pub fn findings(&self, first: Vec<Finding>, subnets: &[SubnetReport]) -> Vec<Finding> {
        let resources = match &self.coverage {
            Coverage::Only(resources) => resources,
            Coverage::All | Coverage::Unknown => &Resources::default(),
        };
        let object_of = resources.objects_by_prefix();
        let witnessed = self.drifts.iter().filter_map(|(id, drift)| {
            let object = object_of(self.site.subnet(*id)?.prefix);
            Some(object.finding(FindingKind::Drift, drift.to_string()))
        });
        let without_holds = subnets.iter().filter_map(|subnet| {
            let why = subnet.no_holds?;
            let kind = match why {
                NoHolds::NoRoom => FindingKind::NoRoomForHolds,
                NoHolds::PoolTooFull => FindingKind::PoolTooFull,
                _ => return None,
            };
            Some(object_of(subnet.prefix).finding(kind, why.meaning()))
        });
        let of_resources = resources.findings.iter().chain(&*self.disagreements).cloned();
        let of_kea = first.into_iter().chain(self.site.findings().iter().cloned());
        let all = of_kea.chain(of_resources).chain(witnessed).chain(without_holds);
        all.take(Self::MAX_FINDINGS).collect()
    }

    /// What keeps requests from hitting and concerns no one object, with its cure.
    pub fn advice(&self, cure_for_unknown_siblings: &str) -> Vec<String> {
        let site = &self.site;
        let mut advice = Vec::from_iter(site.advice().take(Self::MAX_FINDINGS));
        // A sync that works takes a moment, which is not worth a warning.
        if self.is_in_doubt && self.sync.error.is_some() {
            advice.push(
                "Kea has restarted or changed, so everything goes to it until a sync completes"
                    .into(),
            );
        }
        advice.extend(self.unusable_peers.iter().chain(&self.local_faults).cloned());
        advice.extend(self.advice_on_fleet());
        // At a start they may be on their way.
        if !self.knows_siblings && self.unready != Some(Unready::Starting) {
            advice.push(format!(
                "this node does not know its siblings, so syncs are frequent, clients that boot go \
                 to Kea, and only pools under 50% earn holds; {cure_for_unknown_siblings}"
            ));
        }
        if self.counts.doubtful_naks > 0 && !site.is_from_kea() {
            advice.push(
                "NAKs to relays are dropped until Kea's config has been read, so a client that has \
                 moved waits longer; check --kea-api"
                    .into(),
            );
        }
        if self.sync.overflow > 0 {
            let room = self.max_leases;
            advice.push(format!(
                "the map is full at {room} leases, so the rest go to Kea; raise --max-leases"
            ));
        }
        if self.sync.completed > 0 && self.timing.interval >= self.timing.window {
            let window = humantime::format_duration(self.timing.window);
            advice.push(format!(
                "the kernel answers for only {window} after a sync; lower --sync-interval"
            ));
        }
        advice
    }

    fn advice_on_fleet(&self) -> impl Iterator<Item = String> {
        let silent = self.silent_paths.as_ref().map(|paths| {
            format!(
                "Kea's control API says that it serves, but no DHCP comes back; check the path for \
                 UDP port {} between {paths}, both ways, and Kea's lease database",
                self.site.family().server_port()
            )
        });
        let bypassed = self.is_bypassed.then(|| {
            format!("Kea sends more {} than the nodes get, so some DHCP bypasses them: syncs are frequent, \
             and only pools under 50% earn holds. Point every relay at the served address", self.site.family().pick("ACKs", "Replies"))
        });
        silent.into_iter().chain(bypassed)
    }
}
