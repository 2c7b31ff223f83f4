//! A cache of the first half of the decision. A client sends the same request again and again, and
//! its plan follows from those bytes, the lease and the config alone.
//!
//! A memo's check covers all three, so nothing has to be told of a change: the check no longer fits.
//! It also fails for a memo that two CPUs have written at once.

#![allow(unsafe_code)]

use core::mem::offset_of;
use core::ops::ControlFlow::{Break, Continue};

use dhcp_ebpf::decide::{Maps, Work};
use dhcp_ebpf::digest::mix;
use dhcp_ebpf::maps::{
    Boot, Control, Kind, Lease, LooseMemo, MAX_PLANNED_OPTIONS, MEMOS_A_PLAN, Plan,
};
use dhcp_ebpf::verifier::{barrier, copy, opaque, opaque_word, reload, repeat_hot, set_chunk};
use dhcp_ebpf::wire::code::port;
use dhcp_ebpf::wire::{Arrival, Frame, Header, IP_LEN, LINK_ROOM, UDP_LEN, UNSET, same_mac};
use zerocopy::{IntoBytes, transmute_ref};

use crate::common::packet::Hook;
use crate::keyed::{self, Keyed, SETUP};
use crate::maps::{self, Kernel};

/// Options are taken this many bytes at a time.
const STRIDE: usize = 32;
/// How many places of `plans` a plan may have.
const PLACES: usize = 4;
/// A place that was written this long ago may be given to another plan.
const KEPT_FOR_S: u32 = 600;
/// The stamp while a plan is being written.
const BUSY: u64 = u64::MAX;

/// Copies the lease that the request names, if any. This comes first, so that the CPU has other
/// work while it waits for that memory.
#[inline(always)]
pub fn fetch_lease(packet: &impl Hook, arrival: Arrival, work: &mut Work) {
    const CIADDR_AT: usize = IP_LEN + UDP_LEN + offset_of!(Header, ciaddr);
    if let Some(&address) = packet.part((opaque(arrival.link_len as usize) & 31) + CIADDR_AT)
        && address != UNSET
    {
        work.has_lease = Kernel.read_lease(address, &mut work.lease).into();
    }
    barrier();
}

/// Puts the request's plan into `work`, if it has one. Any lease that it finds is in `work` too,
/// though perhaps torn. `work.request_digest` must be that of the options.
#[inline(always)]
pub fn recall(work: &mut Work, control: &Control) -> bool {
    if work.request_digest == 0 {
        return false;
    }
    work.request_digest = with_headers(work, control);
    let address = match loose_memo(work) {
        // SAFETY: a map value, which the check vouches for.
        Some(loose) => unsafe {
            copy(&mut work.memo, &(*loose).memo);
            reload(&(*loose).address)
        },
        None => work.request.frame.dhcp.ciaddr,
    };
    if address == UNSET {
        work.has_lease = 0;
    } else {
        if address != work.request.frame.dhcp.ciaddr {
            work.has_lease = Kernel.read_lease(address, &mut work.lease).into();
        }
        if reload(&work.has_lease) == 0 {
            return false;
        }
        if !same_mac(work.lease.mac, work.request.frame.dhcp.chaddr) {
            return false;
        }
        if names_its_lease(work) {
            copy(&mut work.memo, &work.lease.memo);
        }
    }
    barrier();

    let Some(plan) = maps::plans.get(work.memo.plan.into()) else { return false };
    let stamp = reload(&plan.stamp);
    if work.memo.check != check(work, stamp) {
        return false;
    }
    barrier();
    copy(&mut work.terms, &plan.terms);
    // Most replies have neither, like the one before them.
    if reload(&plan.names_sum) | work.reply.names_sum != 0 {
        work.reply.frame.dhcp.set_boot(&plan.boot);
        work.reply.names_sum = plan.names_sum;
    }
    work.reply.frame.dhcp.siaddr = plan.boot.next_server;
    let len = work.terms.options_len as usize;
    for (i, part) in plan.options.as_chunks::<{ 2 * STRIDE }>().0.iter().enumerate() {
        if i == 0 || len > i * 2 * STRIDE {
            copy(&mut work.reply.frame.options.as_chunks_mut().0[i], part);
        }
    }
    barrier();
    if reload(&plan.stamp) != stamp {
        return false;
    }
    (work.echoes, work.subnet, work.known_client) =
        (work.memo.echoes, work.terms.subnet, work.has_lease);
    work.state.kind = work.terms.kind;
    work.state.address = if address == UNSET { work.request.frame.dhcp.ciaddr } else { address };
    true
}

/// Keeps the plan that `work` has just made.
#[inline(always)]
pub fn remember(work: &mut Work, now_ms: u64) {
    // The offer of a reserved address depends on `withheld` too.
    let rests_on_lease = work.has_lease != 0;
    if work.request_digest == 0
        || work.terms.options_len as usize > MAX_PLANNED_OPTIONS
        || !(rests_on_lease || (work.terms.kind == Kind::INFORM && !names_its_lease(work)))
    {
        return;
    }
    set_chunk(&mut work.reply.frame.options, work.terms.options_len as usize, [0; STRIDE]);
    let (first, now) = (place_of(work), (now_ms / 1000) as u32);
    (work.memo.check, work.memo.echoes) = (0, work.echoes);
    repeat_hot::<1>(
        PLACES,
        #[inline(always)]
        |i| {
            work.memo.plan = ((first + i as u64) & reload(&SETUP.plan_mask)) as u16;
            let Some(plan) = maps::plans.get_ptr_mut(work.memo.plan.into()) else {
                return Break(());
            };
            // SAFETY: a map value. Its stamp orders all access to it.
            let Some(stamp) = find_or_write(unsafe { &mut *plan }, work, now) else {
                return Continue(());
            };
            work.memo.check = check(work, stamp);
            Break(())
        },
    );
    if let Some(loose) = loose_memo(work) {
        // SAFETY: a map value.
        let loose = unsafe { &mut *loose };
        copy(&mut loose.memo, &work.memo);
        loose.address = if rests_on_lease { work.state.address } else { UNSET };
    }
}

/// Whether the lease should get `work.memo`.
#[inline(always)]
pub fn is_new_to(lease: &Lease, work: &Work) -> bool {
    names_its_lease(work) && lease.memo.check != work.memo.check
}

/// A renewal's memo is in its lease. Others are in `memos`, and so do not displace that.
#[inline(always)]
fn names_its_lease(work: &Work) -> bool {
    let Frame { udp, dhcp, .. } = &work.request.frame;
    dhcp.ciaddr != UNSET && udp.destination == port::SERVER.to_be_bytes()
}

#[inline(always)]
fn loose_memo(work: &Work) -> Option<*mut LooseMemo> {
    (!names_its_lease(work)).then_some(())?;
    let mask = (reload(&SETUP.plan_mask) + 1) * u64::from(MEMOS_A_PLAN) - 1;
    maps::memos.get_ptr_mut((work.request_digest >> 32 & mask) as u32)
}

/// Besides the seal, it covers each field of the lease that the answer reads. So those are whole.
#[inline(always)]
fn check(work: &Work, stamp: u64) -> u64 {
    const SHORT_NAMES: usize = 3;
    let (lease, mut digest) = (&work.lease, Keyed(work.request_digest));
    if work.has_lease != 0 {
        let names = lease.names.as_chunks().0;
        let name = |digest: &mut Keyed, i: usize| {
            digest.add(keyed::LEASE + i, u64::from_ne_bytes(names[i]))
        };
        (0..SHORT_NAMES).for_each(|i| name(&mut digest, i));
        if lease.names_len() > SHORT_NAMES * 8 {
            (SHORT_NAMES..names.len() - 1).for_each(|i| name(&mut digest, i));
        }
        name(&mut digest, names.len() - 1);
        digest.add(keyed::LEASE + 8, u64::from(lease.seal) << 32 | u64::from(lease.lifetime));
        digest.add(keyed::LEASE + 9, lease.expires_ms);
    }
    let [_, rest]: &[u64; 2] = transmute_ref!(&work.memo);
    mix(digest.0 ^ rest, stamp)
}

/// Adds all else that a plan depends on, but for the lease.
#[inline(always)]
fn with_headers(work: &Work, control: &Control) -> u64 {
    const X: u8 = 0xff;
    /// By the word, from the IP header on.
    const READ: [(usize, [u8; 8]); 6] = [
        // The version and the lengths.
        (0, [X, 0, X, X, 0, 0, 0, 0]),
        // The destination's address and port.
        (2, [X, X, X, X, 0, 0, X, X]),
        // UDP's length, `op`, `htype` and `hlen`.
        (3, [X, X, 0, 0, X, X, X, 0]),
        // From `ciaddr` to `chaddr`.
        (5, [X; 8]),
        (6, [X; 8]),
        (7, [X; 8]),
    ];
    let (request, mut digest) = (&work.request, Keyed(work.request_digest));
    let words = request.frame.as_bytes()[LINK_ROOM..].as_chunks().0;
    for (i, (word, mask)) in READ.into_iter().enumerate() {
        digest.add(keyed::HEADERS + i, u64::from_ne_bytes(words[word]) & u64::from_ne_bytes(mask));
    }
    let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
    let arrival = &request.arrival;
    let small = request.ip_len
        | u32::from(arrival.tag_hidden) << 16
        | u32::from(control.stale_ids) << 17
        | u32::from(control.max_hold_leases) << 24;
    digest.add(keyed::HEADERS + 6, pair(u32::from_ne_bytes(arrival.on_link), work.generation));
    digest.add(keyed::HEADERS + 7, pair(small, control.max_hold));
    digest.0 | 1
}

/// It only spreads the plans. Two that share a place are still told apart.
#[inline(always)]
fn place_of(work: &Work) -> u64 {
    let (terms, frame): (&[[u8; 8]; 4], _) = (transmute_ref!(&work.terms), &work.reply.frame);
    let words = |bytes: &[u8]| {
        let words = bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word));
        words.fold(0_u64, |sum, word| sum.rotate_left(7).wrapping_add(word))
    };
    let mut sum = mix(mix(words(&terms[0]), words(&terms[3])), work.reply.names_sum.into());
    sum ^= words(&frame.options[..STRIDE]);
    if work.terms.options_len as usize > STRIDE {
        sum = mix(sum, words(&frame.options[STRIDE..2 * STRIDE]));
    }
    mix(sum, 0)
}

/// The place's stamp, if it has this plan now.
#[inline(always)]
fn find_or_write(plan: &mut Plan, work: &Work, now: u32) -> Option<u64> {
    let stamp = reload(&plan.stamp);
    let (generation, written) = ((stamp >> 32) as u32, stamp as u32);
    barrier();
    if generation == work.generation && is_same(plan, work) {
        barrier();
        return (reload(&plan.stamp) == stamp).then_some(stamp);
    }
    let is_old = generation == work.generation && written + KEPT_FOR_S < now;
    (generation < work.generation || is_old).then_some(())?;
    swap(&mut plan.stamp, stamp, BUSY).then_some(())?;
    let header = &work.reply.frame.dhcp;
    copy(&mut plan.terms, &work.terms);
    (plan.boot.next_server, plan.names_sum) = (header.siaddr, work.reply.names_sum);
    copy(&mut plan.boot.server_name, &header.sname);
    copy(&mut plan.boot.file, &header.file);
    copy(&mut plan.options, work.reply.frame.options.first_chunk()?);
    let stamp = u64::from(work.generation) << 32 | u64::from(now);
    swap(&mut plan.stamp, BUSY, stamp).then_some(stamp)
}

#[inline(always)]
fn is_same(plan: &Plan, work: &Work) -> bool {
    let differences = |ours: &[u8], theirs: &[u8]| {
        let words = ours.as_chunks().0.iter().zip(theirs.as_chunks().0);
        words.fold(0, |all, (a, b)| {
            opaque_word(all | u64::from_ne_bytes(*a) ^ u64::from_ne_bytes(*b))
        })
    };
    let (Boot { next_server, server_name, file }, frame) = (&plan.boot, &work.reply.frame);
    let mut all = differences(plan.terms.as_bytes(), work.terms.as_bytes());
    if plan.names_sum | work.reply.names_sum != 0 {
        all |= differences(server_name, &frame.dhcp.sname) | differences(file, &frame.dhcp.file);
    }
    let strides =
        plan.options.as_chunks::<STRIDE>().0.iter().zip(frame.options.as_chunks::<STRIDE>().0);
    for (i, (ours, theirs)) in strides.enumerate() {
        if opaque(work.terms.options_len as usize) <= i * STRIDE {
            break;
        }
        all |= differences(ours, theirs);
    }
    all == 0 && *next_server == frame.dhcp.siaddr
}

/// Stores `new` if `place` holds `old`, as one step with full ordering.
#[inline(always)]
fn swap(place: &mut u64, old: u64, new: u64) -> bool {
    let found: u64;
    // SAFETY: `place` is aligned and writable. Rust has no such operation for this target.
    unsafe {
        core::arch::asm!(
            "r0 = cmpxchg_64({place} + 0, r0, {new})",
            place = in(reg) place,
            new = in(reg) new,
            inout("r0") old => found,
            options(nostack),
        );
    }
    found == old
}
