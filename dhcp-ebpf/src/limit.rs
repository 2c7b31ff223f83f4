//! The limits on misses, which keep a storm from reaching Kea. Hits are never limited.
//!
//! A bucket is one word: the instant at which it would be empty again (GCRA).

use crate::digest;
use crate::maps::Control;
use crate::reason::{Outcome, Reason};
use crate::wire::Header;

/// Clients share this many buckets, by MAC or DUID. The node's own bucket comes after them.
pub const CLIENT_BUCKETS: u32 = 1 << 16;

const SECOND_NS: u64 = 1_000_000_000;

#[inline(always)]
pub fn bucket_of(header: &Header) -> u32 {
    let [a, b, c, d, e, f] = header.chaddr;
    // InfiniBand clients have no MAC, and must not all share one bucket.
    let client = if header.hlen == 0 {
        u32::from_ne_bytes(header.xid).into()
    } else {
        u64::from_le_bytes([a, b, c, d, e, f, 0, 0])
    };
    bucket_for(client)
}

/// The bucket of the client that this number stands for.
#[inline(always)]
pub fn bucket_for(client: u64) -> u32 {
    let mixed = digest::mix(digest::mix(0, client), 0);
    mixed as u32 % CLIENT_BUCKETS
}

/// Takes a miss from both buckets, or from neither. A `known` client, one whose lease is in the
/// map, may overdraw the node's bucket, so that a flood of strangers cannot starve its refills
/// or its RELEASE.
#[inline(always)]
pub fn admit(
    control: &Control,
    client: &mut u64,
    node: &mut u64,
    known: bool,
    now_ns: u64,
) -> Outcome {
    let take = |empty_at: u64, rate: u32, burst_ns: u64| match SECOND_NS.checked_div(rate.into()) {
        None => Some(0),
        Some(cost) => Some(empty_at.max(now_ns) + cost).filter(|&at| at <= now_ns + burst_ns),
    };
    let burst_ns = if known { 2 * SECOND_NS } else { SECOND_NS };
    let for_client = take(*client, control.client_miss_limit, 5 * SECOND_NS);
    let for_node = take(*node, control.miss_limit, burst_ns);
    (*client, *node) = (for_client.ok_or(Reason::ClientLimit)?, for_node.ok_or(Reason::MissLimit)?);
    Ok(())
}
