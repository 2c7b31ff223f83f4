//! Turns times on Kea's clock into times on this node's.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// The latest that Kea's clock can have shown, paired with the earliest that ours did. That makes
/// every expiry early, whatever the skew.
#[derive(Clone, Copy, Debug)]
pub struct KeaClock {
    kea_ms: i128,
    our_ms: u64,
}

impl KeaClock {
    /// From the `Date` of the answer to a command that was sent at `asked_ms`.
    pub fn new(date: Option<SystemTime>, asked_ms: u64) -> Self {
        // A `Date` is rounded down. Without one, as on a unix socket, Kea shares our clock.
        let bound = date.map_or_else(SystemTime::now, |date| date + Duration::from_secs(1));
        let kea_ms = bound.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i128;
        Self { kea_ms, our_ms: asked_ms }
    }

    /// When a lease that Kea last wrote at `cltt` ends, or 0 if it may be over.
    pub fn expiry_ms(self, cltt: i64, lifetime: u32) -> u64 {
        let lifetime_ms = i128::from(lifetime) * 1000;
        let left_ms = (i128::from(cltt) * 1000 + lifetime_ms - self.kea_ms).clamp(0, lifetime_ms);
        if left_ms > 0 { self.our_ms + left_ms as u64 } else { 0 }
    }
}
