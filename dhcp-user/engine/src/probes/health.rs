//! From what each round of probes has found, to the state that Kea is taken to be in.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::dhcp::Dhcp;
use crate::Instant;

/// A standby must hear its serving partner for this long, and we not, to prove the fault ours.
/// Until then the partner may only have a new address.
const PROOF: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum KeaState {
    #[default]
    Starting,
    Normal,
    /// A peer answers, but none is serving.
    Failover,
    /// No peer answers DHCP.
    RideOut,
    /// No peer answers DHCP here, though a sibling, Kubernetes or the standby says that one serves.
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
            Self::RideOut => {
                "no Kea peer answers DHCP; where the kernel can answer, it grants what is left of each hold"
            }
            Self::CutOff => {
                "Kea answers no DHCP here, though a sibling, Kubernetes or the standby says that it serves; check this node's network"
            }
            Self::ApiDown => {
                "Kea answers DHCP but not its control API, so after the sync deadline everything goes to Kea"
            }
        }
    }
}

/// The result of one round of probes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Found {
    pub any_answers: bool,
    pub any_serves: bool,
    /// A peer has the whole lease table, so that a sync can go on.
    pub any_has_leases: bool,
    /// How long ago a peer heard from a partner that was serving.
    pub partner_served: Option<Duration>,
    pub dhcp: Dhcp,
    /// By what the siblings and Kubernetes say.
    pub is_cut_off: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Health {
    pub state: KeaState,
    judged: Option<Instant>,
    /// Since when only a peer's word has shown that its partner serves.
    hearsay_since: Option<Instant>,
}

impl Health {
    /// Returns for how long this round shows that Kea has assigned nothing. That is never more than
    /// its own length, as the silence may be lost probes.
    pub fn judge(&mut self, found: Found, now: Instant) -> Duration {
        let round = now - self.judged.replace(now).unwrap_or(now);
        let since = self.hearsay_since.take().unwrap_or(now);
        let is_hearsay =
            found.partner_served.is_some() && !found.any_serves && found.dhcp != Dhcp::Answers;
        self.hearsay_since = is_hearsay.then_some(since);
        self.state = match found {
            // A standby answers no DHCP, so what does is a peer whose control API is down.
            Found { dhcp: Dhcp::Answers, any_has_leases: true, .. } => KeaState::Normal,
            Found { dhcp: Dhcp::Answers, .. } => KeaState::ApiDown,
            Found { dhcp: Dhcp::Unsure, .. } => return Duration::ZERO,
            Found { is_cut_off: true, .. } => KeaState::CutOff,
            // It hangs, or has lost its lease database.
            Found { any_serves: true, .. } => KeaState::RideOut,
            _ if self.is_contradicted(found, now) => KeaState::CutOff,
            Found { any_answers: true, .. } => KeaState::Failover,
            Found { any_answers: false, .. } => KeaState::RideOut,
        };
        match self.state {
            KeaState::RideOut => round,
            KeaState::Failover if !found.any_has_leases && found.partner_served.is_none() => round,
            _ => Duration::ZERO,
        }
    }

    /// Whether a standby has gone on hearing its partner serve, long after we have stopped.
    pub fn is_contradicted(&self, found: Found, now: Instant) -> bool {
        let heard = found.partner_served.zip(self.hearsay_since);
        heard.is_some_and(|(ago, since)| ago < now - (since + PROOF))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The state after each of 20 rounds with an idle peer, and the seconds that the round earned.
    fn rounds(partner_served: impl Fn(u64) -> Option<u64>) -> Vec<(KeaState, u64)> {
        let mut health = Health::default();
        let round = |second| {
            let partner_served = partner_served(second).map(Duration::from_secs);
            let found =
                Found { any_answers: true, partner_served, dhcp: Dhcp::Silent, ..Found::default() };
            let frozen = health.judge(found, Instant::from_millis((100 + second) * 1000));
            (health.state, frozen.as_secs())
        };
        (0..40).step_by(2).map(round).collect()
    }

    #[test]
    fn while_no_peer_can_serve_each_round_earns_its_length() {
        let rounds = rounds(|_| None);
        assert_eq!([rounds[0], rounds[7]], [(KeaState::Failover, 0), (KeaState::Failover, 2)]);
    }

    #[test]
    fn a_peer_that_still_hears_its_serving_partner_shows_this_node_to_be_cut_off() {
        assert_eq!(rounds(|_| Some(1))[19], (KeaState::CutOff, 0));
        assert_eq!(rounds(Some)[19], (KeaState::Failover, 0));
        let just_back = rounds(|second| (second > 30).then_some(1));
        assert_eq!(just_back[19].0, KeaState::Failover);
    }
}
