//! How much of a lease may be granted, and when the kernel may answer at all. Both families go by this.

use crate::maps::{Control, Kind};
use crate::reason::{Outcome, Reason, require};

/// Below this a lease is not worth sending, even in an outage.
const MIN_GRANT: u64 = 2;

/// A request for one lease. Times are in seconds.
pub struct Claim {
    pub kind: Kind,
    pub ordinary: u32,
    /// Of Kea's lease: what may still be granted, and its whole length.
    pub left: u64,
    pub lifetime: u32,
    /// The subnet has the mark of this name.
    pub afresh_to_kea: bool,
}

impl Claim {
    /// The lease time to grant at `now_ms`. It never ends later than Kea's lease.
    #[inline(always)]
    pub fn grant(self, control: &Control, now_ms: u64) -> Result<u32, Reason> {
        let Self { kind, ordinary, left, lifetime, afresh_to_kea } = self;
        let granted = left.min(ordinary.into());
        let daemon_is_gone = control.daemon_is_gone(now_ms);
        require(control.failover == 0 || daemon_is_gone || kind != Kind::RENEW, Reason::Failover)?;
        require(granted >= MIN_GRANT, Reason::LeaseShort)?;
        if control.kea_answers(now_ms) {
            // 75% is the share that Kea's own lease cache uses.
            require(granted * 4 >= u64::from(ordinary) * 3, Reason::LeaseShort)?;
            let renews = kind == Kind::RENEW || kind == Kind::REBIND;
            require(!renews || left * 2 > u64::from(lifetime), Reason::Refill)?;
            // A client that starts afresh may have released this lease through another node.
            let to_kea = afresh_to_kea | (control.shadow == Control::AFRESH_TO_KEA);
            require(kind != Kind::CONFIRM || !to_kea, Reason::Refill)?;
        }
        Ok(granted as u32)
    }
}

/// Whether a finished reply may go out.
#[inline(always)]
pub fn may_answer(control: &Control, now_ms: u64) -> Outcome {
    match control.shadow {
        0 | Control::AFRESH_TO_KEA => Ok(()),
        // This late, so that the client counts as known when the miss is limited.
        Control::IN_DOUBT => require(!control.kea_answers(now_ms), Reason::SyncDeadline),
        _ => Err(Reason::Shadow),
    }
}

/// When a lease that is granted at `now_ms` ends, in seconds. It is 0 for a reply that grants nothing.
#[inline(always)]
pub fn ends_at(kind: Kind, granted: u32, now_ms: u64) -> u32 {
    if granted == 0 || kind == Kind::DISCOVER {
        return 0;
    }
    (now_ms.div_ceil(1000) + u64::from(granted)).min(u32::MAX.into()) as u32
}
