//! The maps that hold Kea's config. Every key carries a generation, so that the daemon can write a
//! whole new config beside the old one and switch with one store.

use super::{Classifier, Ipv4, plain};
use crate::bits::Bits;

pub const MAX_SUBNETS: usize = 16_384;
pub const MAX_LINKS: usize = 4 * MAX_SUBNETS;
pub const MAX_OPTION_SETS: usize = 4 * MAX_SUBNETS;
pub const MAX_SPECIAL_POOLS: usize = 8;
pub const MAX_OPTION_BYTES: usize = 1024;

/// The [`OptionSet`] id that means "none".
pub const NO_OPTIONS: u32 = 0;

plain! {
    /// Key of `subnets` (Kea's subnet id), `options` (a set's id), `classes` (a rule's number) and
    /// `lengths` (the code of an option with sub-options, which has their [`Lengths`] by code).
    pub struct Key {
        pub generation: u32,
        pub id: u32,
    }

    /// Value of `settings`: what holds for a whole generation.
    pub struct Settings {
        /// Identifies the running config that this was compiled from.
        pub kea_config_digest: u64,
        pub classifier: Classifier,
        /// By option code. A request with an option of another length misses, as Kea may drop it.
        pub lengths: [Lengths; 256],
        /// The prefix lengths that occur in `links`, longest first and ended by 0.
        pub link_prefixes: [u8; 32],
    }

    /// The lengths at which Kea is certain to accept an option: `min` to `max`, and with no bit of
    /// `align` set (3 for a list of addresses). `min` above `max` accepts none.
    pub struct Lengths {
        pub min: u8,
        pub max: u8,
        pub align: u8,
    }

    /// Key of `links`: a subnet's prefix, or a /32 from a `relay` list.
    pub struct LinkKey {
        pub generation: u32,
        pub network: Ipv4,
        pub prefix: u32,
    }

    /// Value of `links`: the subnet that Kea tries first for an address.
    pub struct Link {
        pub subnet: u32,
        /// That subnet's [`Subnet::link`].
        pub link: u32,
        /// Kea is certain to select `subnet` if one of these rules matches.
        pub selected: Bits,
        /// Kea is certain to select some subnet of `link` if one of these rules matches.
        pub reachable: Bits,
    }

    /// Value of `subnets`, with everything inherited from the shared network and the globals.
    pub struct Subnet {
        pub id: u32,
        pub network: Ipv4,
        pub prefix: u32,
        /// The lowest subnet id of the shared network, or else `id`.
        pub link: u32,
        pub lifetime: Lifetime,
        pub timers: Timers,
        pub boot: Boot,
        /// Id of the subnet's [`OptionSet`]. Never [`NO_OPTIONS`].
        pub options: u32,
        pub match_client_id: u8,
        pub echo_client_id: u8,
        /// [`Subnet::PERSONAL`] and the other marks.
        pub needs_lease: u8,
        /// Not 0: every request misses, because the subnet is forwarded whole.
        pub forwarded: u8,
        pub pool_count: u32,
        /// Stands for the additional classes that are evaluated here, or is 0 for none.
        pub additional: u32,
        /// One of these rules must match: the class guards of the subnet and its shared network.
        pub guard: Bits,
        /// None of these rules may match. Only a config that was taken over from layout 1 has any.
        pub doubt: Bits,
        /// Options that may differ from Kea's. A reply that would involve one misses.
        pub drift: Bits,
        /// Only the pools that have a guard, options or additional classes of their own.
        pub pools: [Pool; MAX_SPECIAL_POOLS],
    }

    pub struct Pool {
        pub first: Ipv4,
        pub last: Ipv4,
        /// These two replace the subnet's, and so include what those hold.
        pub options: u32,
        pub additional: u32,
        pub guard: Bits,
    }

    /// `valid-lifetime` and the bounds on what a client may ask for. In a class, all 0 is unset.
    pub struct Lifetime {
        pub default: u32,
        pub min: u32,
        pub max: u32,
    }

    /// T1 and T2: a fixed time if not 0, or else millionths of the lease time.
    pub struct Timers {
        pub renew: u32,
        pub rebind: u32,
        pub renew_ppm: u32,
        pub rebind_ppm: u32,
    }

    /// `siaddr`, `sname` and `file`, padded with zeros. In a class, a field of zeros is unset.
    pub struct Boot {
        pub next_server: Ipv4,
        pub server_name: [u8; 64],
        pub file: [u8; 128],
    }

    /// Value of `options`: the options of a class or a reservation, or all that a subnet or pool inherits.
    pub struct OptionSet {
        /// The codes in `bytes`.
        pub codes: Bits,
        /// Codes that a class cannot override: those of a reservation, pool, subnet or shared
        /// network. One that is not among `codes` is left to Kea, so a reply that involves it misses.
        pub beats_classes: Bits,
        /// Codes with `always-send`, at any level that this set inherits from.
        pub always_send: Bits,
        /// Codes with `never-send`, likewise.
        pub never_send: Bits,
        pub len: u64,
        /// Options as on the wire (code, length, data), each code at most once. The room
        /// past [`MAX_OPTION_BYTES`] lets a copy run over their end.
        pub bytes: [u8; MAX_OPTION_BYTES + 32],
    }
}

impl Subnet {
    /// Something that is not in the maps depends on who asks (a hosts database, a hook), so a request
    /// hits only if the client has a lease in `leases`, even an INFORM.
    pub const PERSONAL: u8 = 1;
    /// A client that starts afresh needs its lease from Kea. It may just have released it through
    /// another node, and a pool here is so full that Kea soon reuses an address.
    pub const AFRESH_TO_KEA: u8 = 2;
    /// Kea looks among the reservations of the link, and among the global ones.
    pub const HOSTS: u8 = 4;
    pub const GLOBAL_HOSTS: u8 = 8;
    /// Kea makes up a host name for a client that sends none.
    pub const GENERATES_NAMES: u8 = 16;
    /// In [`Subnet::drift`], the code that every reply involves. It stands for the header's fields.
    pub const EVERY_REPLY: u8 = 0;

    #[inline(always)]
    pub fn is(&self, mark: u8) -> bool {
        self.needs_lease & mark != 0
    }

    #[inline(always)]
    pub fn mask(&self) -> Ipv4 {
        mask(self.prefix).to_be_bytes()
    }

    /// Its first and last address.
    pub fn range(&self) -> (Ipv4, Ipv4) {
        (self.network, (u32::from_be_bytes(self.network) | !mask(self.prefix)).to_be_bytes())
    }

    pub fn first_host(&self) -> Ipv4 {
        (u32::from_be_bytes(self.network) | u32::from(self.prefix < 32)).to_be_bytes()
    }

    #[inline(always)]
    pub fn contains(&self, address: Ipv4) -> bool {
        network(address, self.prefix) == u32::from_be_bytes(self.network)
    }
}

#[inline(always)]
fn mask(prefix: u32) -> u32 {
    (0xffff_ffff_0000_0000_u64 >> (prefix & 63)) as u32
}

/// The first `prefix` bits of `address`.
#[inline(always)]
pub fn network(address: Ipv4, prefix: u32) -> u32 {
    u32::from_be_bytes(address) & mask(prefix)
}

impl OptionSet {
    #[inline(always)]
    pub fn left_to_kea(&self) -> Bits {
        self.beats_classes & !self.codes
    }
}

impl Lifetime {
    pub const INFINITE: u32 = u32::MAX;

    /// What Kea gives a request whose option 51 is `asked`.
    #[inline(always)]
    pub fn given(&self, asked: Option<u32>) -> u32 {
        match asked {
            None | Some(0) => self.default,
            Some(asked) => asked.max(self.min).min(self.max),
        }
    }
}

impl Timers {
    /// Options 58 and 59 for a lease of `time`. Kea sends each only if 0 < T1 < T2 < `time`.
    #[inline(always)]
    pub fn for_lease(&self, time: u32) -> (Option<u32>, Option<u32>) {
        let below = |fixed: u32, ppm: u32, ceiling: u32| {
            let share = || ((u64::from(time) * u64::from(ppm) + 500_000) / 1_000_000) as u32;
            let timer = if fixed != 0 || ppm == 0 { fixed } else { share() };
            (timer > 0 && timer < ceiling).then_some(timer)
        };
        let rebind = below(self.rebind, self.rebind_ppm, time);
        (below(self.renew, self.renew_ppm, rebind.unwrap_or(time)), rebind)
    }
}
