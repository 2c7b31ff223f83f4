//! What the probes say of Kea, and what the kernel does about it.

use serde::{Deserialize, Serialize};

use super::Node;
use crate::leases::LeaseMap;

/// One silent round may be one lost packet.
const SILENT_ROUNDS: u32 = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum KeaState {
    #[default]
    Starting,
    Normal,
    /// A peer answers, but none is serving.
    Failover,
    /// No peer answers either probe.
    RideOut,
    /// The same, though Kubernetes reports a peer ready.
    CutOff,
    /// DHCP answers, and the control API does not.
    ApiDown,
}

impl KeaState {
    pub const ALL: [Self; 6] =
        [Self::Starting, Self::Normal, Self::Failover, Self::RideOut, Self::CutOff, Self::ApiDown];

    pub fn label(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Normal => "normal",
            Self::Failover => "failover",
            Self::RideOut => "ride-out",
            Self::CutOff => "cut-off",
            Self::ApiDown => "api-down",
        }
    }

    pub fn meaning(self) -> &'static str {
        match self {
            Self::Starting => "no peer has answered yet",
            Self::Normal => "a Kea peer is serving",
            Self::Failover => {
                "no Kea peer is serving; renewals go to the standby so that it takes over, and the kernel answers rebinds"
            }
            Self::RideOut => "no Kea peer answers; the kernel grants what is left of each hold",
            Self::CutOff => {
                "no Kea peer answers though Kubernetes reports one ready, so this node is not ready; check its network"
            }
            Self::ApiDown => {
                "Kea answers DHCP but not its control API, so after the sync deadline everything goes to Kea"
            }
        }
    }
}

/// The result of one round of probes by the control API.
#[derive(Clone, Copy, Debug, Default)]
pub struct Probes {
    pub any_answers: bool,
    pub any_serves: bool,
    /// A peer has the whole lease table, so that a sync can go on.
    pub any_has_leases: bool,
    /// Kubernetes reports a peer ready.
    pub reported_ready: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Health {
    pub state: KeaState,
    /// The last sync that was tried did complete.
    pub sync_works: bool,
    /// Kea has answered a request or a probe in this round of probes.
    pub(super) heard_dhcp: bool,
    silent_rounds: u32,
    probed_ms: u64,
}

impl Health {
    pub fn begin_round(&mut self) {
        self.heard_dhcp = false;
    }
}

impl<M: LeaseMap> Node<M> {
    pub fn probed(&mut self, probes: Probes, now_ms: u64) {
        let health = &mut self.health;
        let round_ms = now_ms.saturating_sub(std::mem::replace(&mut health.probed_ms, now_ms));
        let silent = !probes.any_answers && !health.heard_dhcp;
        health.silent_rounds = if silent { health.silent_rounds.saturating_add(1) } else { 0 };
        health.state = match probes {
            Probes { any_serves: true, .. } => KeaState::Normal,
            // A standby answers no DHCP, so what does is a peer whose control API is down.
            Probes { any_has_leases: true, .. } if health.heard_dhcp => KeaState::Normal,
            _ if health.heard_dhcp => KeaState::ApiDown,
            Probes { any_answers: true, .. } => KeaState::Failover,
            _ if health.silent_rounds < SILENT_ROUNDS => return,
            Probes { reported_ready: true, .. } => KeaState::CutOff,
            Probes { reported_ready: false, .. } => KeaState::RideOut,
        };
        let state = health.state;
        self.control.ride_out = (state == KeaState::RideOut).into();
        self.control.failover = (state == KeaState::Failover).into();

        // Kea assigns nothing now, so this round makes the maps no staler. It earns no more than
        // its own length, as the silence may be two lost probes. Past the deadline the maps were
        // stale before the outage began, and must not come back.
        let frozen =
            state == KeaState::RideOut || (state == KeaState::Failover && !probes.any_has_leases);
        if frozen && now_ms < self.control.sync_deadline_ms {
            let moved_ms = self.control.sync_deadline_ms.saturating_add(round_ms);
            self.control.sync_deadline_ms = moved_ms.min(now_ms + self.sync_window_ms());
        }
    }
}
