//! The maps that hold kea-dhcp6's config. As for DHCPv4, every key carries a generation.
//!
//! Sets of option codes are [`Bits`], in which [`OTHER_CODES`] stands for all above 254.

use super::Ipv6;
use crate::bits::Bits;
use crate::maps::{Lifetime, Timers, plain};

pub const MAX_SPECIAL_POOLS: usize = 8;
pub const MAX_OPTION_BYTES: usize = 1024;
pub const MAX_TESTS: usize = 12;
pub const OTHER_CODES: u8 = 255;

plain! {
    /// Value of `settings`: what holds for a whole generation.
    pub struct Settings {
        /// Identifies the running config that this was compiled from.
        pub kea_config_digest: u64,
        /// All that the classes ask of a request. Which of them it passes is its key in `classes`.
        pub tests: [Test; MAX_TESTS],
        pub test_count: u32,
        /// Not 0 if some subnet is selected by its `interface-id`.
        pub has_interface_ids: u32,
        /// The prefix lengths that occur in `links`, longest first and ended by 0.
        pub link_prefixes: [u8; 16],
        /// The codes that the config defines. Kea may drop a request that has one in another form.
        pub defined: Bits,
    }

    /// Passes if the client's option `code` has `bytes[..len]` at `offset`, and has from `min_len` to
    /// `max_len` bytes. So with `len` 0 it can ask whether the option is there.
    pub struct Test {
        pub code: u16,
        pub offset: u16,
        pub min_len: u16,
        pub max_len: u16,
        pub len: u64,
        /// Padded with zeros.
        pub bytes: [u8; 32],
    }

    /// Value of `classes`, whose [key](crate::maps::Key) has a bit for each test that a request passes.
    /// There is none where only Kea can tell what follows.
    pub struct Classes {
        /// A bit for each guard that such a request is certain to pass. Bit 0, no guard, is always set.
        pub passes: u64,
        /// Id of the [`OptionSet`] of all its classes, or 0.
        pub options: u32,
        /// Not 0 if one of its classes sets a lifetime. These then replace the subnet's.
        pub sets_valid: u16,
        pub sets_preferred: u16,
        pub valid: Lifetime,
        pub preferred: Lifetime,
    }

    /// Key of `links`: a subnet's prefix; or an address of a `relay` list, with [`LinkKey::RELAY`]; or
    /// the digest of an `interface-id` in the first 8 bytes, with [`LinkKey::INTERFACE_ID`].
    pub struct LinkKey {
        pub generation: u32,
        pub network: Ipv6,
        pub prefix: u32,
    }

    /// Value of `links`: the subnet that Kea tries first.
    pub struct Link {
        pub subnet: u32,
        /// That subnet's [`Subnet::link`].
        pub link: u32,
    }

    /// Value of `subnets`, with everything inherited from the shared network and the globals.
    pub struct Subnet {
        pub id: u32,
        pub network: Ipv6,
        pub prefix: u32,
        /// The lowest subnet id of the shared network, or else `id`.
        pub link: u32,
        pub times: Times,
        /// Id of the subnet's [`OptionSet`]. Never 0.
        pub options: u32,
        /// [`Subnet::PERSONAL`] and the other marks.
        pub marks: u32,
        /// Not 0: every request misses, because the subnet is forwarded whole.
        pub forwarded: u16,
        pub pool_count: u16,
        /// The bits that [`Classes::passes`] must all have.
        pub guard: u64,
        /// Options that may differ from Kea's. A reply that would involve one misses.
        pub drift: Bits,
        /// Only the pools that have a guard, options or an excluded prefix.
        pub pools: [Pool; MAX_SPECIAL_POOLS],
    }

    pub struct Pool {
        pub first: Ipv6,
        pub last: Ipv6,
        pub guard: u64,
        /// It replaces the subnet's, and so includes what that holds.
        pub options: u32,
        /// As in [`Lease`](super::Lease).
        pub prefix_len: u32,
    }

    /// What the four times of a lease follow from.
    pub struct Times {
        pub valid: Lifetime,
        /// All 0 if it is unset, and so five eighths of the valid one.
        pub preferred: Lifetime,
        /// Here the shares are of the preferred lifetime.
        pub timers: Timers,
    }

    /// Value of `options`: the options of some classes, or all that a subnet or pool inherits. The
    /// fields are as [for DHCPv4](crate::maps::OptionSet).
    pub struct OptionSet {
        pub codes: Bits,
        pub beats_classes: Bits,
        pub always_send: Bits,
        pub never_send: Bits,
        pub len: u64,
        /// As on the wire, in ascending order of code.
        pub bytes: [u8; MAX_OPTION_BYTES + 32],
    }
}

impl LinkKey {
    pub const RELAY: u32 = 129;
    pub const INTERFACE_ID: u32 = 130;

    /// [`LinkKey::network`] for the `interface-id` whose [digest](crate::digest::of) from 0 this is.
    #[inline(always)]
    pub fn interface_id(digest: u64) -> Ipv6 {
        zerocopy::transmute!([digest.to_le(), 0])
    }
}

impl Subnet {
    /// Some client here may have options or classes of its own, so a request without a lease misses.
    pub const PERSONAL: u32 = 1;
    /// As [for DHCPv4](crate::maps::Subnet::AFRESH_TO_KEA).
    pub const AFRESH_TO_KEA: u32 = 2;
    pub const RAPID_COMMIT: u32 = 4;
    /// In [`Subnet::drift`], the code that every reply involves.
    pub const EVERY_REPLY: u8 = 0;

    #[inline(always)]
    pub fn is(&self, mark: u32) -> bool {
        self.marks & mark != 0
    }
}

/// The four times of one IA, as a client is told them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Told {
    pub valid: u32,
    pub preferred: u32,
    pub renew: u32,
    pub rebind: u32,
}

impl Times {
    /// For a lease of `valid` seconds. They are Kea's, unless those would outlast the lease.
    #[inline(always)]
    pub fn told(&self, valid: u32, asked_preferred: u32) -> Told {
        let share = |time: u32, ppm: u32| match time {
            Lifetime::INFINITE => time,
            _ => ((u64::from(time) * u64::from(ppm) + 500_000) / 1_000_000) as u32,
        };
        let preferred = match self.preferred.given(Some(asked_preferred)) {
            given if given == 0 || given > valid => (u64::from(valid) * 5 / 8) as u32,
            given => given,
        };
        let timer = |fixed, ppm, usual| match fixed {
            0 => share(preferred, ppm),
            _ if fixed < valid => fixed,
            _ => share(preferred, usual),
        };
        let rebind = timer(self.timers.rebind, self.timers.rebind_ppm, 800_000);
        let renew = match self.timers.renew {
            // Beside a T2 that is Kea's own, Kea's rule below takes care of it.
            fixed if fixed != 0 && self.timers.rebind < valid => fixed,
            fixed => timer(fixed, self.timers.renew_ppm, 500_000),
        };
        Told { valid, preferred, renew: if renew < rebind { renew } else { 0 }, rebind }
    }
}
