//! Addresses as two words. On bytes, `==` would call `bcmp`, a loop.

use zerocopy::transmute;

use crate::v6::maps::{Duid, Ipv6};

pub const UNSET: Ipv6 = [0; 16];

#[inline(always)]
fn words(address: &Ipv6) -> [u64; 2] {
    transmute!(*address)
}

#[inline(always)]
pub fn same(a: &Ipv6, b: &Ipv6) -> bool {
    let ([a, b], [c, d]) = (words(a), words(b));
    (a ^ c) | (b ^ d) == 0
}

#[inline(always)]
pub fn is_unset(address: &Ipv6) -> bool {
    same(address, &UNSET)
}

#[inline(always)]
pub fn is_link_local(address: &Ipv6) -> bool {
    u16::from_be_bytes([address[0], address[1]]) & 0xffc0 == 0xfe80
}

#[inline(always)]
pub fn is_at_most(a: &Ipv6, b: &Ipv6) -> bool {
    let ([a, b], [c, d]) = (words(a), words(b));
    if a == c { u64::from_be(b) <= u64::from_be(d) } else { u64::from_be(a) < u64::from_be(c) }
}

/// The first `prefix` bits of `address`.
#[inline(always)]
pub fn network(address: &Ipv6, prefix: u32) -> Ipv6 {
    // Two shifts, as 64 is too far for one.
    let mask = |bits: u32| (!(u64::MAX >> (bits / 2) >> (bits - bits / 2))).to_be();
    let ([high, low], in_high) = (words(address), prefix.min(64));
    transmute!([high & mask(in_high), low & mask((prefix - in_high).min(64))])
}

#[inline(always)]
pub fn same_duid(a: &Duid, b: &Duid) -> bool {
    let ([a, b, c, d], [e, f, g, h]): ([u64; 4], [u64; 4]) = (transmute!(*a), transmute!(*b));
    (a ^ e) | (b ^ f) | (c ^ g) | (d ^ h) == 0
}
