//! What the daemon says of itself. It is kept in the map `report`, and `status --json` shows it.
//!
//! Instants are on the boot-time clock. Fields may be added, and none is ever removed.

use anyhow::{Context, Result};
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use dhcp_config::resources::Finding;
use dhcp_datapath::{Attachment, NodeMaps};
use dhcp_engine::node::{Counts, KeaState, NoHolds, PoolUse};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub version: String,
    pub state: KeaState,
    pub ready: bool,
    pub max_leases: u32,
    pub interfaces: Vec<Attachment>,
    pub peers: Vec<PeerReport>,
    pub sync: SyncReport,
    pub forwarder: Counts,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub subnets: Vec<SubnetReport>,
    pub findings: Vec<Finding>,
    /// What keeps requests from hitting and concerns no one object, with its cure.
    pub advice: Vec<String>,
}

impl Report {
    pub fn read(maps: &NodeMaps) -> Result<Self> {
        // The daemon may be writing its pages just now.
        let read = (0..20).find_map(|_| serde_json::from_slice(&maps.report()).ok());
        read.context("the daemon has left no report in the maps; see its log")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PeerReport {
    pub api: String,
    pub serving: bool,
    pub ha_state: Option<String>,
    pub error: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SyncReport {
    pub completed: u64,
    pub failed: u64,
    /// Why the last one failed, if it did.
    pub error: Option<String>,
    // The rest is of the last complete sync.
    pub last_began_ms: Option<u64>,
    pub last_took_ms: u64,
    pub kea_leases: u64,
    /// How many leases did not fit the map.
    pub overflow: u64,
    /// Identifies the running config that it read. It outlives a restart.
    pub kea_config_digest: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SubnetReport {
    pub id: u32,
    pub prefix: Ipv4Net,
    pub pools: PoolUse,
    /// Why it is forwarded whole.
    pub forwarded: Option<String>,
    /// Why only witnessed requests hit.
    pub witnessed_only: Option<String>,
    pub no_holds: Option<NoHolds>,
    /// Some of its answers are stopped by drift.
    pub drift: bool,
}
