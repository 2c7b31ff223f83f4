//! What the forwarder and the witness have done since the daemon started.

use serde::{Deserialize, Serialize};

/// `status --json` shows these fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    pub forwarded: u64,
    pub answered: u64,
    pub unanswered: u64,
    // One for each of `Dropped`.
    pub stale_requests: u64,
    pub corrupt_requests: u64,
    pub malformed_requests: u64,
    pub looping_requests: u64,
    pub unroutable_requests: u64,
    pub unsolicited_replies: u64,
    pub foreign_replies: u64,
    pub oversized_replies: u64,
    pub doubtful_naks: u64,

    pub holds_asked: u64,
    pub holds_given_back: u64,
    /// To Kea, as the kernel may have answered just after a release through another node.
    pub requests_repeated: u64,
    pub witness_agreed: u64,
    pub witness_differed: u64,
    /// In shadow mode: requests that would have hit, by whether Kea then answered the same.
    pub shadow_agreed: u64,
    pub shadow_differed: u64,
    /// In shadow mode: the renewals that Kea has acknowledged, and the thousandths of them that would
    /// hit once their holds had stopped growing.
    pub shadow_renewals: u64,
    pub shadow_settled_thousandths: u64,
}

/// Why a message was not passed on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dropped {
    StaleRequest,
    CorruptRequest,
    MalformedRequest,
    LoopingRequest,
    /// No subnet can be named for it.
    UnroutableRequest,
    UnsolicitedReply,
    ForeignReply,
    OversizedReply,
    DoubtfulNak,
}

impl Dropped {
    pub const ALL: [Self; 9] = [
        Self::StaleRequest,
        Self::CorruptRequest,
        Self::MalformedRequest,
        Self::LoopingRequest,
        Self::UnroutableRequest,
        Self::UnsolicitedReply,
        Self::ForeignReply,
        Self::OversizedReply,
        Self::DoubtfulNak,
    ];

    pub fn label(self) -> &'static str {
        match self {
            Self::StaleRequest => "stale_request",
            Self::CorruptRequest => "corrupt_request",
            Self::MalformedRequest => "malformed_request",
            Self::LoopingRequest => "looping_request",
            Self::UnroutableRequest => "unroutable_request",
            Self::UnsolicitedReply => "unsolicited_reply",
            Self::ForeignReply => "foreign_reply",
            Self::OversizedReply => "oversized_reply",
            Self::DoubtfulNak => "doubtful_nak",
        }
    }
}

impl Counts {
    pub fn dropped(mut self, why: Dropped) -> u64 {
        *self.dropped_mut(why)
    }

    pub(super) fn dropped_mut(&mut self, why: Dropped) -> &mut u64 {
        match why {
            Dropped::StaleRequest => &mut self.stale_requests,
            Dropped::CorruptRequest => &mut self.corrupt_requests,
            Dropped::MalformedRequest => &mut self.malformed_requests,
            Dropped::LoopingRequest => &mut self.looping_requests,
            Dropped::UnroutableRequest => &mut self.unroutable_requests,
            Dropped::UnsolicitedReply => &mut self.unsolicited_replies,
            Dropped::ForeignReply => &mut self.foreign_replies,
            Dropped::OversizedReply => &mut self.oversized_replies,
            Dropped::DoubtfulNak => &mut self.doubtful_naks,
        }
    }
}
