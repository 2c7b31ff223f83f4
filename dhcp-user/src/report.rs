//! What the daemon says of itself. It is kept in the map `report`, and `status --json` shows it.
//!
//! Instants are on the boot-time clock. Fields may be added, and none is ever removed.

use std::collections::BTreeMap;
use std::net::IpAddr;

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
    /// Where its listener is reached: as its siblings know it, or else its `--listen`.
    pub address: String,
    /// Where it takes orders to the whole fleet from, with `--kubernetes`.
    pub orders_namespace: Option<String>,
    pub runs_in_shadow: bool,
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
    /// How many clients have lately got no answer, and the latest of them.
    pub unanswered_clients: usize,
    pub unanswered: Vec<Unanswered>,
    /// When each reason's count last rose, since the daemon started.
    pub last_missed_ms: BTreeMap<String, Instant>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unanswered {
    /// Empty for a DHCPv6 client whose DUID has none.
    pub mac: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub duid: Option<String>,
    pub address: Option<IpAddr>,
    pub relay: Option<IpAddr>,
    /// Of its last request.
    pub message: String,
    pub asked_ms: Instant,
    pub requests: u32,
    pub cause: String,
}

impl Report {
    /// Why the leases in the map would help no client in an outage.
    pub fn why_no_ride_out(&self, control: &Control, now_ms: u64) -> Option<&'static str> {
        let causes = [
            (self.interfaces.iter().all(|it| it.mode.is_none()), "no program is attached"),
            (control.shadow == Control::SHADOW && self.runs_in_shadow, "it runs with --shadow"),
            (control.shadow == Control::SHADOW, "bypass is on"),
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
