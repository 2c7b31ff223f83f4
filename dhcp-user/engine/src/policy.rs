//! What the operator has chosen.

use std::net::IpAddr;
use std::time::Duration;

use dhcp_ebpf::maps::{Control, LAYOUT_VERSION, max_hold};

use crate::{Seconds, address};

/// The flags of `run` that bear on a decision.
#[derive(Clone, Debug)]
pub struct Policy {
    /// Those of the engine's family.
    pub served: Vec<IpAddr>,
    pub max_hold: MaxHold,
    /// The share of a pool, from 0 to 1, above which its holds drain.
    pub hold_pool_limit: Option<f64>,
    pub sync_interval: Option<Duration>,
    pub max_leases: u32,
    /// No other node forwards to this Kea.
    pub alone: bool,
    pub shadow: bool,
    pub audit: bool,
    pub on_link: bool,
    pub client_miss_limit: u32,
    /// `None` follows what Kea can answer.
    pub miss_limit: Option<u32>,
    pub drain: Duration,
    /// Where Kea must reply to, if a Kea on this machine has its port.
    pub relay_port: Option<u16>,
}

/// The longest hold: `time`, or so many `leases` if that is longer.
#[derive(Clone, Copy, Debug)]
pub struct MaxHold {
    time: Seconds,
    leases: u8,
}

impl MaxHold {
    pub const DEFAULT: Self = Self { time: Seconds(4 * 3600), leases: 4 };

    /// 0 turns holds off.
    pub fn given(time: Seconds) -> Self {
        Self { time, leases: 0 }
    }

    /// For leases of this `valid-lifetime`.
    pub fn of(self, lease: Seconds) -> Seconds {
        Seconds(max_hold(self.time.0, self.leases, lease.0))
    }
}

/// As with no flag given.
impl Default for Policy {
    fn default() -> Self {
        Self {
            served: Vec::new(),
            max_hold: MaxHold::DEFAULT,
            hold_pool_limit: None,
            sync_interval: None,
            max_leases: 65_536,
            alone: false,
            shadow: false,
            audit: false,
            on_link: false,
            client_miss_limit: 20,
            miss_limit: None,
            drain: Duration::from_secs(5),
            relay_port: None,
        }
    }
}

impl Policy {
    /// How many of Kea's leases a node remembers, whether or not they are in the map.
    pub fn max_records(&self) -> usize {
        (self.max_leases as usize * 4).max(1 << 20)
    }

    pub(crate) fn adapts_miss_limit(&self) -> bool {
        self.miss_limit.is_none() && !self.shadow
    }

    /// The limits on misses from one client and from all. `adapted` is what Kea can answer.
    pub(crate) fn miss_limits(&self, adapted: u32) -> (u32, u32) {
        if self.shadow {
            (0, 0)
        } else {
            (self.client_miss_limit, self.miss_limit.unwrap_or(adapted))
        }
    }

    /// `inherited`, with the fields that only the flags set.
    pub(crate) fn control(&self, inherited: Control) -> Control {
        // Shadow mode must change nothing that Kea sees.
        let limit = |given| if self.shadow { 0 } else { given };
        let max_hold = if self.shadow { MaxHold::given(Seconds(0)) } else { self.max_hold };
        let served = |i| self.served.get(i).or(self.served.first()).copied().map(address::v4);
        Control {
            layout_version: LAYOUT_VERSION,
            shadow: if self.shadow { Control::SHADOW } else { 0 },
            audit: self.audit.into(),
            max_hold: max_hold.time.0,
            max_hold_leases: max_hold.leases,
            on_link: self.on_link.into(),
            client_miss_limit: limit(self.client_miss_limit),
            miss_limit: limit(self.miss_limit.unwrap_or(0)),
            served: std::array::from_fn(|i| served(i).unwrap_or_default()),
            ..inherited
        }
    }
}
