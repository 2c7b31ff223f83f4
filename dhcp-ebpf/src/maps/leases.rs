//! The maps that hold leases.

use core::mem::offset_of;

use super::{Boot, Ipv4, Lifetime, Mac, Memo, plain};
use crate::digest;
use crate::verifier::{opaque_word, reload};

pub const MAX_CLIENT_ID: usize = 32;
pub const MAX_NAMES: usize = 64;
pub const MAX_ANSWERS: usize = 65_536;
/// With this much, an entry of `answers` takes 512 bytes of the kernel's memory.
pub const MAX_ANSWER_OPTIONS: usize = 248;

plain! {
    /// Value of `leases`, whose key is the address.
    pub struct Lease {
        /// When the kernel last answered from this lease, in seconds of the boot-time clock.
        /// The kernel writes it, so the seal leaves it out.
        pub answered_at: u32,
        /// A digest of all from `address` on. The kernel reuses a deleted hash element at once, so
        /// a reader can see parts of two leases; the seal tells.
        pub seal: u32,
        /// When the longest lease that this node knows the client to have been told ends, in
        /// seconds of the boot-time clock, rounded up. The kernel and the daemon only ever raise it.
        pub granted_until: u32,
        /// What the client was told, if the lease is a hold that the fleet has asked for. Else 0.
        /// Only the daemon uses it.
        pub ordinary: u32,
        /// Of the last renewal that the kernel has answered. Only the kernel writes it.
        pub memo: Memo,
        pub address: Ipv4,
        pub subnet: u32,
        /// No later than Kea's expiry, but for Kea's rounding down to the second.
        pub expires_ms: u64,
        /// Kea's lifetime for the lease: the hold, if it has one.
        pub lifetime: u32,
        /// The [`Subnet::link`](super::Subnet::link) under which `clients` may list this lease.
        pub link: u32,
        /// If not 0, the fingerprint of the only request that may be answered.
        pub witnessed: u64,
        /// The digest of a request's options 12 and 81 to which `names` is Kea's answer, or 0. With
        /// [`Lease::HAS_ANSWER`] it is the key in `answers`.
        pub names_digest: u64,
        pub mac: Mac,
        pub client_id_len: u8,
        /// [`Lease::SHARES_MAC`] and the other marks.
        pub shares_mac: u8,
        /// Padded with zeros.
        pub client_id: [u8; MAX_CLIENT_ID],
        /// Options 12 and 81 as on the wire, padded with zeros. The last byte is their length.
        pub names: [u8; MAX_NAMES],
    }

    /// Value of `answers`, whose key is its digest: what Kea has answered a witnessed request, where
    /// the config maps would give something else.
    pub struct Answer {
        pub boot: Boot,
        pub len: u32,
        /// As on the wire, but for those that the kernel derives from the lease and the request.
        pub options: [u8; MAX_ANSWER_OPTIONS],
    }

    /// Key of `clients`, whose value is the address of the MAC's one lease on the link.
    pub struct ClientKey {
        pub link: u32,
        pub mac: Mac,
        pub zero: u16,
    }
}

impl Lease {
    /// Kea has another lease for this MAC on this link, so only the client id tells them apart.
    pub const SHARES_MAC: u8 = 1;
    /// Kea renews it only for a request that finds the reservation of this address.
    pub const RESERVED: u8 = 2;
    /// The witnessed request gets an [`Answer`] of its own.
    pub const HAS_ANSWER: u8 = 4;

    #[inline(always)]
    pub fn is(&self, mark: u8) -> bool {
        self.shares_mac & mark != 0
    }

    #[inline(always)]
    pub fn digest(&self) -> u32 {
        let words: &[u64; size_of::<Lease>() / 8] = zerocopy::transmute_ref!(self);
        // Each word has a multiplier of its own, so that the products need not wait for each other.
        let mut sum = 0_u64;
        for (i, word) in words.iter().enumerate().skip(offset_of!(Lease, address) / 8) {
            let word = reload(word);
            let product = (word ^ word >> 32).wrapping_mul(digest::mix(0, i as u64) | 1);
            sum = opaque_word(sum.wrapping_add(product));
        }
        (sum >> 32) as u32 ^ sum as u32
    }

    pub fn sealed(self) -> Self {
        Self { seal: self.digest(), ..self }
    }

    pub fn client_id(&self) -> &[u8] {
        self.client_id.get(..self.client_id_len.into()).unwrap_or_default()
    }

    pub fn client_key(&self) -> ClientKey {
        ClientKey { link: self.link, mac: self.mac, zero: 0 }
    }

    #[inline(always)]
    pub fn names_len(&self) -> usize {
        usize::from(self.names[MAX_NAMES - 1]) % MAX_NAMES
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
