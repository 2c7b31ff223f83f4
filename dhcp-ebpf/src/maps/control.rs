//! The maps that hold this node's own state.

use super::{Ipv4, Lifetime, Mac, plain};
use crate::wire::same_mac;

pub const MAX_SERVED: usize = 8;
pub const MAX_INTERFACES: usize = 8;
pub const SUBNET_HIT_PLACES: u32 = 4096;

/// The daemon counts as gone when its heartbeat is this old.
pub const HEARTBEAT_STALE_MS: u64 = 3000;

/// Key of `orders`, whose values are numbers. Each has a place of its own, so that two commands
/// cannot undo each other.
#[derive(Clone, Copy, Debug)]
#[repr(u32)]
pub enum Order {
    /// Since when `bypass` is on, in milliseconds, or 0.
    Bypass,
    /// When `sync` was last run, in milliseconds.
    Sync,
    /// The last order of each kind to the whole fleet that this node has taken.
    FleetBypass,
    FleetSync,
    /// Stands for the latest `trace`. An earlier one ends when it sees this change.
    Tracer,
}

/// With room for later kinds.
pub const MAX_ORDERS: usize = 16;

plain! {
    /// The one value of `control`. Only the daemon writes it, and `bypass` while the daemon is down.
    pub struct Control {
        /// [`LAYOUT_VERSION`](super::LAYOUT_VERSION). It stays the first field in every layout.
        pub layout_version: u32,
        /// The config in force, or 0 before the first.
        pub generation: u32,
        /// Generations up to this one are being deleted, so a reply built from them is dropped.
        pub retired: u32,
        /// [`Control::SHADOW`], [`Control::IN_DOUBT`] or [`Control::AFRESH_TO_KEA`]. A program that
        /// knows only "not 0" misses more, and no worse.
        pub shadow: u8,
        /// Kea cannot refill, so grant what is left of a hold.
        pub ride_out: u8,
        /// No peer is serving, so pass renewals on.
        pub failover: u8,
        /// Whether `on_link` has entries.
        pub on_link: u8,
        /// Past this, everything misses.
        pub sync_deadline_ms: u64,
        pub heartbeat_ms: u64,
        /// Misses a second that reach the daemon, from one client and from all. 0 is no limit.
        pub client_miss_limit: u32,
        pub miss_limit: u32,
        /// Not 0: every hit goes into the queue `audit`.
        pub audit: u8,
        /// Not 0: `withheld` is complete, so a reserved address may be offered without a lease.
        pub offers: u8,
        /// Not 0: Kea has leases with a client id in a subnet without `match-client-id`.
        pub stale_ids: u8,
        /// The longest hold is this many leases, or `max_hold` seconds if that is longer.
        pub max_hold_leases: u8,
        pub max_hold: u32,
        /// Padded by repeating the first.
        pub served: [Ipv4; MAX_SERVED],
        pub interfaces: [Interface; MAX_INTERFACES],
    }

    pub struct Interface {
        pub index: u32,
        pub mac: Mac,
        /// The NIC strips VLAN tags before XDP sees them, and tagged frames do arrive.
        pub hides_tags: u8,
        /// For a bond, how many bonds are served. Else 0.
        pub bonds: u8,
    }

    /// Key of `on_link`, whose value is an address in the subnet of that link's clients.
    pub struct OnLinkKey {
        pub interface: u32,
        /// 0 for untagged frames.
        pub vlan: u32,
    }

    /// Key of `subnet_counters`, whose value counts requests, per CPU.
    pub struct SubnetOutcome {
        pub subnet: u32,
        /// As in [`index_of`](crate::reason::index_of).
        pub outcome: u32,
    }

    /// Value of `subnet_hits`, per CPU. A subnet's place is its id modulo [`SUBNET_HIT_PLACES`]. If
    /// another has taken that, its hits are in `subnet_counters`, which is slower.
    pub struct SubnetHits {
        pub subnet: u64,
        pub hits: u64,
    }

    /// Value of `report`: a page of the daemon's own status, as JSON padded with zeros.
    pub struct ReportPage {
        pub text: [u8; 4096],
    }
}

impl Control {
    /// Every answer is held back.
    pub const SHADOW: u8 = 1;
    /// Kea has changed since the last sync, so answers are held back for as long as Kea gives them.
    pub const IN_DOUBT: u8 = 2;
    /// As [`Subnet::AFRESH_TO_KEA`](super::Subnet::AFRESH_TO_KEA), for all subnets: a RELEASE may
    /// pass another node unheard, or a subnet has yet to get that mark.
    pub const AFRESH_TO_KEA: u8 = 3;

    #[inline(always)]
    pub fn serves(&self, address: Ipv4) -> bool {
        self.served.iter().any(|served| u32::from_ne_bytes(*served) == u32::from_ne_bytes(address))
    }

    /// The interface that a frame for the MAC `to` has come in on. On a bond, XDP is told the
    /// member's index. So any other index stands for the bond, also that of a member yet to join.
    #[inline(always)]
    pub fn interface(&self, index: u32, to: Mac) -> Option<&Interface> {
        let is_its_bond =
            |it: &&Interface| it.bonds == 1 || (it.bonds != 0 && same_mac(it.mac, to));
        let all = || self.interfaces.iter();
        // Not `or_else`, which LLVM may leave as a call.
        match all().find(|it| it.index == index) {
            None => all().find(is_its_bond),
            found => found,
        }
    }

    /// The ordinary time of a request whose option 51 is `asked`. It is what Kea would give, unless
    /// that is so long that no hold could outlast it.
    #[inline(always)]
    pub fn ordinary(&self, lifetime: &Lifetime, asked: Option<u32>) -> u32 {
        let (given, longest) = (lifetime.given(asked), self.longest_hold(lifetime));
        if longest > lifetime.default {
            given.min(lifetime.default.max(longest / 4))
        } else {
            given
        }
    }

    #[inline(always)]
    pub fn longest_hold(&self, lifetime: &Lifetime) -> u32 {
        max_hold(self.max_hold, self.max_hold_leases, lifetime.default).min(lifetime.max)
    }

    /// Whether a miss can expect an answer.
    #[inline(always)]
    pub fn kea_answers(&self, now_ms: u64) -> bool {
        !self.daemon_is_gone(now_ms) && self.ride_out == 0 && self.failover == 0
    }

    #[inline(always)]
    pub fn daemon_is_gone(&self, now_ms: u64) -> bool {
        now_ms > self.heartbeat_ms.saturating_add(HEARTBEAT_STALE_MS)
    }
}

/// `seconds`, or so many `leases` of `lease` seconds if that is longer. It is never infinite.
#[inline(always)]
pub fn max_hold(seconds: u32, leases: u8, lease: u32) -> u32 {
    let longer = (u64::from(lease) * u64::from(leases)).max(seconds.into());
    longer.min((Lifetime::INFINITE - 1).into()) as u32
}
