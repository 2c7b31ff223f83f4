//! What the probes say of Kea, and what the kernel does about it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Node;
use crate::leases::LeaseMap;

/// One silent round may be one lost packet.
const SILENT_ROUNDS: u32 = 2;
/// A standby must hear its serving partner for this long, and we not, to prove the fault ours.
/// Until then the partner may only have a new address.
const PROOF_MS: u64 = 30_000;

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
    /// No serving peer answers, though Kubernetes or the standby reports one.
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
                "no serving Kea peer answers though Kubernetes or the standby reports one, so this node is not ready; check its network"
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
    /// How long ago a peer heard from a partner that was serving.
    pub partner_served: Option<Duration>,
    /// Kubernetes reports a peer ready.
    pub reported_ready: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Health {
    pub state: KeaState,
    /// The last sync that was tried did complete.
    pub sync_works: bool,
    /// The longest that Kea has taken over a page of leases.
    pub slowest_page_ms: u64,
    /// Kea has answered a request or a probe in this round of probes.
    pub(super) heard_dhcp: bool,
    silent_rounds: u32,
    probed_ms: Option<u64>,
    /// Since when only a peer's word has shown that its partner serves.
    hearsay_since_ms: Option<u64>,
}

impl Health {
    pub fn begin_round(&mut self) {
        self.heard_dhcp = false;
    }
}

impl<M: LeaseMap> Node<M> {
    pub fn probed(&mut self, probes: Probes, now_ms: u64) {
        let health = &mut self.health;
        let round_ms = now_ms.saturating_sub(health.probed_ms.replace(now_ms).unwrap_or(now_ms));
        let silent = !probes.any_answers && !health.heard_dhcp;
        health.silent_rounds = if silent { health.silent_rounds.saturating_add(1) } else { 0 };
        let since_ms = health.hearsay_since_ms.take().unwrap_or(now_ms);
        let is_hearsay =
            probes.partner_served.is_some() && !probes.any_serves && !health.heard_dhcp;
        health.hearsay_since_ms = is_hearsay.then_some(since_ms);
        let past_proof = Duration::from_millis(now_ms.saturating_sub(since_ms + PROOF_MS));
        health.state = match probes {
            Probes { any_serves: true, .. } => KeaState::Normal,
            // A standby answers no DHCP, so what does is a peer whose control API is down.
            Probes { any_has_leases: true, .. } if health.heard_dhcp => KeaState::Normal,
            _ if health.heard_dhcp => KeaState::ApiDown,
            Probes { partner_served: Some(ago), .. } if ago < past_proof => KeaState::CutOff,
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
        let none_can_serve = !probes.any_has_leases && probes.partner_served.is_none();
        let frozen = state == KeaState::RideOut || (state == KeaState::Failover && none_can_serve);
        if frozen && now_ms < self.control.sync_deadline_ms {
            let moved_ms = self.control.sync_deadline_ms.saturating_add(round_ms);
            self.control.sync_deadline_ms = moved_ms.min(now_ms + self.sync_window_ms());
        }
    }
}

#[cfg(test)]
mod tests {
    use dhcp_ebpf::maps::Control;
    use zerocopy::FromZeros;

    use super::*;
    use crate::leases::{Leases, MemoryLeases};
    use crate::node::Policy;

    /// The state and the deadline after each of 20 rounds with an idle peer, from 100 s on.
    fn rounds(partner_served: impl Fn(u64) -> Option<u64>) -> Vec<(KeaState, u64)> {
        let policy = Policy { max_hold: 0, hold_pool_limit: 0.5, sync_interval: None };
        let control = Control { sync_deadline_ms: 120_000, ..Control::new_zeroed() };
        let leases = Leases::new(MemoryLeases::default(), 1);
        let mut node = Node::new(policy, control, Default::default(), leases);
        let round = |second| {
            let partner_served = partner_served(second).map(Duration::from_secs);
            let probes = Probes { any_answers: true, partner_served, ..Probes::default() };
            node.probed(probes, (100 + second) * 1000);
            (node.health.state, node.control.sync_deadline_ms / 1000)
        };
        (0..40).step_by(2).map(round).collect()
    }

    #[test]
    fn while_no_peer_can_serve_each_round_moves_the_deadline_by_its_length() {
        let rounds = rounds(|_| None);
        assert_eq!([rounds[0], rounds[7]], [(KeaState::Failover, 120), (KeaState::Failover, 134)]);
    }

    #[test]
    fn a_peer_that_still_hears_its_serving_partner_shows_this_node_to_be_cut_off() {
        assert_eq!(rounds(|_| Some(1))[19], (KeaState::CutOff, 120));
        assert_eq!(rounds(Some)[19], (KeaState::Failover, 120));
        let just_back = rounds(|second| (second > 30).then_some(1));
        assert_eq!(just_back[19].0, KeaState::Failover);
    }
}
