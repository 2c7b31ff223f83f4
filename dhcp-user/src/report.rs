//! What the daemon says of itself. It is kept in the map `report`, and `status --json` shows it.
//!
//! Instants are on the boot-time clock. Fields may be added, and none is ever removed.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use dhcp_config::resources::Finding;
use dhcp_datapath::{Attachment, NodeMaps};
use dhcp_ebpf::maps::Control;
use dhcp_engine::forward::Counts;
use dhcp_engine::siblings::SiblingReport;
use dhcp_engine::{Instant, KeaState, PeerReport, SubnetReport, SyncReport, WatchReport};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub version: String,
    pub state: KeaState,
    pub ready: bool,
    /// Why it is not.
    pub not_ready: Option<String>,
    pub max_leases: u32,
    pub miss_limit: u32,
    pub interfaces: Vec<Attachment>,
    pub peers: Vec<PeerReport>,
    /// It is alone, or hears every sibling.
    pub in_touch: bool,
    pub siblings: Vec<SiblingReport>,
    /// What this node, or one that has left, granted before then is not on record.
    pub grants_known_since_ms: Option<Instant>,
    pub watch: WatchReport,
    /// Kea gets DHCP that has not passed a node.
    pub bypassed: bool,
    /// Between two full syncs, as things stand.
    pub sync_interval_seconds: u64,
    pub sync: SyncReport,
    pub forwarder: Counts,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub subnets: Vec<SubnetReport>,
    pub findings: Vec<Finding>,
    /// What keeps requests from hitting and concerns no one object, with its cure.
    pub advice: Vec<String>,
}

impl Report {
    /// Why the leases in the map would help no client in an outage.
    pub fn why_no_ride_out(&self, control: &Control, now_ms: u64) -> Option<&'static str> {
        let causes = [
            (self.interfaces.iter().all(|it| it.mode.is_none()), "no program is attached"),
            (control.shadow == Control::SHADOW, "it runs with --shadow"),
            (now_ms >= control.sync_deadline_ms, "its sync deadline had passed"),
        ];
        causes.into_iter().find_map(|(holds, cause)| holds.then_some(cause))
    }

    pub fn read(maps: &NodeMaps) -> Result<Self> {
        // The daemon may be writing its pages just now.
        let read = (0..20).find_map(|_| serde_json::from_slice(&maps.report()).ok());
        read.context("the daemon has left no report in the maps; see its log")
    }
}
