//! Readiness controls the anycast route. So a node withdraws only when a sibling can do better, and
//! the nodes never withdraw all at once.

use std::fmt;
use std::time::Duration;

use crate::Instant;
use crate::siblings::{Pulse, Siblings};

/// A sibling's answer from this soon after our first failed probe may be Kea's last.
const SAME_MOMENT: Duration = Duration::from_secs(1);
/// A sibling must go on getting answers for this long. When Kea returns, one node is always first.
const PROOF: Duration = Duration::from_secs(3);
/// A sibling that reaches Kea has an answer that is younger, even if it loses some probes.
const FRESH: Duration = Duration::from_secs(6);
/// Time for Kubernetes to show that the node before this one has withdrawn.
const TURN: Duration = Duration::from_secs(8);

/// Why a node should get no traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unready {
    Draining,
    Starting,
    CutOff,
    CannotRideOut,
}

/// A node's own state, while Kea gives it no DHCP answer.
#[derive(Clone, Copy)]
pub(crate) struct Silence {
    pub since: Instant,
    /// Kubernetes or a standby says that a peer serves.
    pub kea_is_reported_up: bool,
    pub can_ride_out: bool,
}

#[derive(Default)]
pub(crate) struct Readiness {
    /// When a sibling first got an answer during our silence.
    outdone_since: Option<Instant>,
    /// Since when Kubernetes has shown both Kea and an unheard sibling as ready.
    suspected_since: Option<Instant>,
    pub unready: Option<Unready>,
    /// Kea is taken to be assigning, so this is no outage to ride out.
    pub is_cut_off: bool,
}

impl Readiness {
    pub fn judge(&mut self, silence: Option<Silence>, siblings: &Siblings, now: Instant) {
        let Some(silence) = silence else { return *self = Self::default() };
        let answered = |(pulse, sent): (Pulse, Instant)| {
            let at = sent - Duration::from_millis(pulse.answered_ms_ago?);
            (at > silence.since + SAME_MOMENT && now < at + FRESH).then_some((pulse, at))
        };
        let answers = || siblings.pulses(now).filter_map(answered);
        let latest = answers().map(|(_, at)| at).max();
        self.outdone_since = latest.map(|at| self.outdone_since.unwrap_or(at));
        let is_outdone =
            latest.zip(self.outdone_since).is_some_and(|(at, since)| at >= since + PROOF);

        let rank = siblings.rank_if_any_is_hidden(now).filter(|_| silence.kea_is_reported_up);
        self.suspected_since = rank.map(|_| self.suspected_since.unwrap_or(now));
        let turn = rank.zip(self.suspected_since).map(|(rank, since)| since + PROOF + TURN * rank);
        let may_be_outdone = turn.is_some_and(|turn| now >= turn);
        let another_rides_out = siblings.pulses(now).any(|(it, _)| it.ready && it.leases > 0);

        self.is_cut_off = is_outdone || may_be_outdone;
        let causes = [
            (is_outdone && answers().any(|(pulse, _)| pulse.ready), Unready::CutOff),
            (!silence.can_ride_out && another_rides_out, Unready::CannotRideOut),
            (may_be_outdone, Unready::CutOff),
        ];
        self.unready = causes.into_iter().find_map(|(holds, cause)| holds.then_some(cause));
    }
}

impl fmt::Display for Unready {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Draining => "draining",
            Self::Starting => "the first sync has not been tried",
            Self::CutOff => "cut off from Kea",
            Self::CannotRideOut => "Kea is down, and a sibling can answer where this node cannot",
        })
    }
}
