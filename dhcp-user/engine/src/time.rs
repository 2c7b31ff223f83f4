//! Instants and lease times.

use std::ops::{Add, Sub};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A moment on the node's boot-time clock, to the millisecond, as the maps store it.
///
/// Its arithmetic saturates, since Kea and clients choose some of the operands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Instant(u64);

impl Instant {
    pub const LONG_AGO: Self = Self(0);
    pub const NEVER: Self = Self(u64::MAX);

    pub const fn from_millis(since_boot: u64) -> Self {
        Self(since_boot)
    }

    pub const fn as_millis(self) -> u64 {
        self.0
    }

    pub(crate) fn from_seconds(since_boot: u32) -> Self {
        Self(u64::from(since_boot) * 1000)
    }

    /// Rounded up.
    pub(crate) fn as_seconds(self) -> u32 {
        Seconds::rounded_up(self - Self::LONG_AGO).0
    }
}

impl Sub<Duration> for Instant {
    type Output = Self;

    fn sub(self, time: Duration) -> Self {
        Self(self.0.saturating_sub(time.as_millis().try_into().unwrap_or(u64::MAX)))
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, time: Duration) -> Self {
        Self(self.0.saturating_add(time.as_millis().try_into().unwrap_or(u64::MAX)))
    }
}

/// The time from an earlier instant, or zero from a later one.
impl Sub for Instant {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

/// A lease time, as in option 51.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Seconds(pub u32);

impl Seconds {
    /// The longest that is not "for ever".
    pub const MAX_FINITE: Self = Self(u32::MAX - 1);

    pub fn rounded_up(time: Duration) -> Self {
        Self(time.as_millis().div_ceil(1000).try_into().unwrap_or(u32::MAX))
    }

    pub fn duration(self) -> Duration {
        Duration::from_secs(self.0.into())
    }
}
