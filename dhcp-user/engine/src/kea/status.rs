//! What a peer's answer to `status-get` means for a node.

use std::time::Duration;

use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PeerStatus {
    /// Its HA state, if it is one of a pair.
    pub ha_state: Option<String>,
    pub serves: bool,
    /// How long ago it heard from its partner, if the partner was then serving.
    pub partner_served: Option<Duration>,
    /// Why the kernel must not answer from its leases, with the cure.
    pub unfit: Option<&'static str>,
    pub life: Option<Life>,
}

/// Which run of a peer this is, and which of its configs. Kea counts in whole seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Life {
    pub pid: u64,
    pub uptime: Duration,
    pub since_reload: Duration,
}

impl Life {
    fn read(status: &Value) -> Option<Self> {
        let time = |name: &str| status[name].as_u64().map(Duration::from_secs);
        Some(Self {
            pid: status["pid"].as_u64()?,
            uptime: time("uptime")?,
            since_reload: time("reload")?,
        })
    }
}

impl PeerStatus {
    pub fn read(status: &Value) -> Self {
        let pairs = status["high-availability"].as_array();
        let each = || pairs.into_iter().flatten().map(|pair| (pair, &pair["ha-servers"]));
        let is_filled = |scopes: &Value| scopes.as_array().is_some_and(|all| !all.is_empty());
        // In these states both peers go on assigning, and neither tells the other.
        let is_split = each().any(|(pair, servers)| {
            let state = servers["local"]["state"].as_str();
            pair["ha-mode"] == "load-balancing"
                && matches!(state, Some("terminated" | "communication-recovery"))
        });
        let unfit = if is_split {
            Some("the load-balancing peers no longer share their leases; repair the pair")
        } else if status["dhcp-state"]["disabled-by-user"] == true {
            Some("DHCP is disabled in Kea; `dhcp-enable` undoes that")
        } else {
            None
        };
        let mut serving_partners = each().map(|(_, servers)| &servers["remote"]).filter(|remote| {
            is_filled(&remote["last-scopes"]) && remote["last-state"] != "unavailable"
        });
        Self {
            ha_state: each()
                .find_map(|(_, servers)| servers["local"]["state"].as_str())
                .map(String::from),
            serves: pairs.is_none()
                || each().any(|(_, servers)| is_filled(&servers["local"]["scopes"])),
            partner_served: serving_partners
                .find_map(|remote| remote["age"].as_u64())
                .map(Duration::from_secs),
            unfit,
            life: Life::read(status),
        }
    }

    /// In any other state an idle peer may have an empty or half-copied lease table.
    pub fn has_leases(&self) -> bool {
        self.serves || self.ha_state.as_deref() == Some("hot-standby")
    }

    /// A backup server knows nothing of the others, so its answer says nothing about an outage.
    pub fn is_backup(&self) -> bool {
        self.ha_state.as_deref() == Some("backup")
    }
}
