//! What the daemon says of itself. It is kept in the map `report`, and `status --json` shows it.
//!
//! Instants are on the boot-time clock. Fields may be added, and none is ever removed.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use dhcp_config::resources::Finding;
use dhcp_datapath::{Attachment, NodeMaps};
use dhcp_engine::forward::Counts;
use dhcp_engine::{KeaState, PeerReport, SubnetReport, SyncReport};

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
    /// Whether the program is on any interface. If not, the maps help no client.
    pub fn has_program(&self) -> bool {
        self.interfaces.iter().any(|interface| interface.mode.is_some())
    }

    pub fn read(maps: &NodeMaps) -> Result<Self> {
        // The daemon may be writing its pages just now.
        let read = (0..20).find_map(|_| serde_json::from_slice(&maps.report()).ok());
        read.context("the daemon has left no report in the maps; see its log")
    }
}
