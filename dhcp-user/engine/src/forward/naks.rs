//! NAKs to relays, held until a probe has shown that they are not our doing.
//!
//! We tell Kea which subnet a relay stands for. If Kea's config has just changed, we may have named
//! the wrong one, and its NAK would make the client drop a good lease. A client that gets no answer
//! only asks again.

use std::time::Duration;

use super::{Dropped, Forwarder, Protocol};
use crate::{Action, Instant};

const CAPACITY: usize = 1024;
/// Without a word from the control API by then, nothing speaks against a NAK. A peer that is gone
/// can hold up a verdict for two timeouts.
const LONGEST_WAIT: Duration = Duration::from_secs(4);

pub struct HeldNak<C> {
    pub action: Action<C>,
    pub since: Instant,
    /// The digest of the config by which its request was forwarded.
    pub config: u64,
}

/// What is known of Kea's config.
#[derive(Clone, Copy)]
pub enum ConfigCheck {
    /// It is another than the one in force.
    Outdated,
    /// At this time it was the one in force, which has this digest.
    Current { at: Instant, digest: u64 },
}

impl<P: Protocol> Forwarder<P> {
    pub(super) fn hold_nak(&mut self, nak: HeldNak<P::Config>) -> Result<(), Dropped> {
        if self.naks.len() >= CAPACITY {
            return Err(Dropped::DoubtfulNak);
        }
        self.naks.push(nak);
        Ok(())
    }

    pub fn holds_naks(&self) -> bool {
        !self.naks.is_empty()
    }

    pub fn settle_naks(
        &mut self,
        check: ConfigCheck,
        now: Instant,
        actions: &mut Vec<Action<P::Config>>,
    ) {
        let is_settled = |nak: &mut HeldNak<_>| match check {
            ConfigCheck::Outdated => true,
            ConfigCheck::Current { at, .. } => at >= nak.since || now >= nak.since + LONGEST_WAIT,
        };
        for nak in self.naks.extract_if(.., is_settled) {
            if matches!(check, ConfigCheck::Current { digest, .. } if digest == nak.config) {
                self.counts.answered += 1;
                actions.push(nak.action);
            } else {
                self.counts.doubtful_naks += 1;
            }
        }
    }
}
