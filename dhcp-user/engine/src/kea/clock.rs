//! Turns times on Kea's clock into times on this node's.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::{Instant, Seconds};

/// The latest that Kea's clock can have shown, paired with the earliest that ours did. That makes
/// every expiry early, whatever the skew.
#[derive(Clone, Copy, Debug)]
pub struct KeaClock {
    /// Since 1970.
    keas: Duration,
    ours: Instant,
}

impl KeaClock {
    /// For a command that was sent at `asked`, and answered by `latest` on Kea's clock.
    pub fn new(latest: SystemTime, asked: Instant) -> Self {
        Self { keas: latest.duration_since(UNIX_EPOCH).unwrap_or_default(), ours: asked }
    }

    /// The same from the answer's `Date`, which is rounded down.
    pub fn from_date(date: SystemTime, asked: Instant) -> Self {
        Self::new(date + Duration::from_secs(1), asked)
    }

    /// When a lease that Kea last wrote at `cltt` ends, or long ago if it may be over.
    pub fn expiry(self, cltt: i64, lifetime: Seconds) -> Instant {
        let end = u64::try_from(cltt.saturating_add(lifetime.0.into())).unwrap_or(0);
        match Duration::from_secs(end).saturating_sub(self.keas).min(lifetime.duration()) {
            Duration::ZERO => Instant::LONG_AGO,
            left => self.ours + left,
        }
    }
}
