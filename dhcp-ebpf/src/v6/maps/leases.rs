//! The maps that hold leases.

use core::mem::offset_of;

use super::{Duid, Ipv6};
use crate::digest;
use crate::maps::{Lifetime, plain};
use crate::verifier::{opaque_word, reload};

pub const MAX_ANSWERS: usize = 1 << 18;
pub const MAX_ANSWER_OPTIONS: usize = 444;

plain! {
    /// Value of `leases`, whose key is the address or the prefix. Fields that a lease of DHCPv4 has
    /// too mean the same as [there](crate::maps::Lease). It is the only one that Kea has for its IA.
    pub struct Lease {
        pub answered_at: u32,
        pub seal: u32,
        pub granted_until: u32,
        pub ordinary: u32,
        pub address: Ipv6,
        pub expires_ms: u64,
        pub subnet: u32,
        /// Kea's valid lifetime for the lease: the hold, if it has one.
        pub lifetime: u32,
        /// If not 0, the fingerprint of the only request that may be answered.
        pub witnessed: u64,
        /// If not 0, the key in `answers` of what that request gets.
        pub answer: u64,
        pub client: Duid,
        pub iaid: [u8; 4],
        /// Of a delegated prefix, or 0 for an address.
        pub prefix_len: u32,
    }

    /// Value of `answers`, whose key is its digest: what Kea has answered a witnessed request.
    pub struct Answer {
        pub len: u32,
        /// As on the wire: all but the two DUIDs and the IAs.
        pub options: [u8; MAX_ANSWER_OPTIONS],
    }
}

/// Key of `clients`, whose value is the address of that IA's one lease. Keys may collide, as the
/// lease says whose it is.
#[inline(always)]
pub fn ia_key(client: &Duid, iaid: [u8; 4], is_prefix: bool) -> u64 {
    let words: [u64; 4] = zerocopy::transmute!(*client);
    let ia = u64::from(u32::from_be_bytes(iaid)) << 1 | u64::from(is_prefix);
    words.into_iter().fold(digest::mix(0, ia), digest::mix) | 1
}

impl Lease {
    #[inline(always)]
    pub fn digest(&self) -> u32 {
        let words: &[u64; size_of::<Lease>() / 8] = zerocopy::transmute_ref!(self);
        let sealed = words.iter().skip(offset_of!(Lease, address) / 8);
        let sum = sealed.fold(0, |sum, word| opaque_word(digest::mix(sum, reload(word))));
        (sum >> 32) as u32 ^ sum as u32
    }

    pub fn sealed(self) -> Self {
        Self { seal: self.digest(), ..self }
    }

    #[inline(always)]
    pub fn ia_key(&self) -> u64 {
        ia_key(&self.client, self.iaid, self.prefix_len != 0)
    }

    /// Whole seconds that may still be granted: the time left, less a margin of 1 to 2 s.
    #[inline(always)]
    pub fn seconds_left(&self, now_ms: u64) -> u64 {
        if self.lifetime == Lifetime::INFINITE {
            return Lifetime::INFINITE.into();
        }
        (self.expires_ms.saturating_sub(now_ms) / 1000).saturating_sub(1)
    }
}
