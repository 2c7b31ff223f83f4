//! A cache of the first half of the decision. A client sends the same request again and again, and
//! its plan follows from those bytes, the lease and the config alone.
//!
//! A memo's check covers all three, so nothing has to be told of a change: the check no longer fits.
//! It also fails for a memo that two CPUs have written at once.

#![allow(unsafe_code)]

use core::ops::ControlFlow::{Break, Continue};

use dhcp_ebpf::decide::{Work, read_lease};
use dhcp_ebpf::digest::mix;
use dhcp_ebpf::maps::{
    Boot, Control, Kind, Lease, LooseMemo, MAX_PLANNED_OPTIONS, MEMOS_A_PLAN, Plan, Setup,
};
use dhcp_ebpf::reason::Reason;
use dhcp_ebpf::verifier::{barrier, copy, opaque, opaque_word, reload, repeat, set_chunk};
use dhcp_ebpf::wire::code::port;
use dhcp_ebpf::wire::{Frame, HEADER_LEN, UDP_LEN, UNSET, same_mac};
use zerocopy::{IntoBytes, transmute_ref};

use crate::maps::{self, Kernel};

/// Options are taken this many bytes at a time.
const STRIDE: usize = 32;
/// How many places of `plans` a plan may have.
const PLACES: usize = 4;
/// A place that was written this long ago may be given to another plan.
const KEPT_FOR_S: u32 = 600;
/// The stamp while a plan is being written.
const BUSY: u64 = u64::MAX;

#[unsafe(no_mangle)]
static SETUP: Setup = Setup { secret: [0; _], plan_mask: 0 };

/// Puts the request's plan into `work`, if it has one. Any lease that it finds is in `work` too.
#[inline(always)]
pub fn recall(work: &mut Work, control: &Control) -> Result<bool, Reason> {
    work.request_digest = digest(work, control);
    let address = match loose_memo(work) {
        // SAFETY: a map value, which the check vouches for.
        Some(loose) => unsafe {
            copy(&mut work.memo, &(*loose).memo);
            reload(&(*loose).address)
        },
        None => work.request.frame.dhcp.ciaddr,
    };
    if address != UNSET {
        work.state.address = address;
        read_lease(work, &Kernel)?;
        if work.has_lease == 0 || !same_mac(work.lease.mac, work.request.frame.dhcp.chaddr) {
            return Ok(false);
        }
        if names_its_lease(work) {
            copy(&mut work.memo, &work.lease.memo);
        }
    }
    barrier();

    let Some(plan) = maps::plans.get(work.memo.plan.into()) else { return Ok(false) };
    let stamp = reload(&plan.stamp);
    if work.request_digest == 0 || work.memo.check != check(work, stamp) {
        return Ok(false);
    }
    barrier();
    copy(&mut work.terms, &plan.terms);
    work.reply.frame.dhcp.set_boot(&plan.boot);
    let len = work.terms.options_len as usize;
    for (i, part) in plan.options.as_chunks::<{ 2 * STRIDE }>().0.iter().enumerate() {
        if i == 0 || len > i * 2 * STRIDE {
            copy(&mut work.reply.frame.options.as_chunks_mut().0[i], part);
        }
    }
    barrier();
    if reload(&plan.stamp) != stamp {
        return Ok(false);
    }
    (work.echoes, work.subnet, work.known_client) = (work.memo.echoes, work.terms.subnet, work.has_lease);
    work.state.kind = work.terms.kind;
    work.state.address = if address == UNSET { work.request.frame.dhcp.ciaddr } else { address };
    Ok(true)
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
    repeat(PLACES, |i| {
        work.memo.plan = ((first + i as u64) & reload(&SETUP.plan_mask)) as u16;
        let Some(plan) = maps::plans.get_ptr_mut(work.memo.plan.into()) else { return Break(()) };
        // SAFETY: a map value. Its stamp orders all access to it.
        let Some(stamp) = find_or_write(unsafe { &mut *plan }, work, now) else { return Continue(()) };
        work.memo.check = check(work, stamp);
        Break(())
    });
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

#[inline(always)]
fn check(work: &Work, stamp: u64) -> u64 {
    let [_, rest]: &[u64; 2] = transmute_ref!(&work.memo);
    let lease = if work.has_lease != 0 { u64::from(work.lease.seal) | 1 << 32 } else { 0 };
    mix(mix(mix(work.request_digest, *rest), lease), stamp)
}

/// Of all that a plan depends on but the lease, or 0 if the request is too long. It is NH, as in
/// RFC 4418: without the secret, two requests agree in it by a chance of at most 1 in 2^32.
#[inline(always)]
fn digest(work: &mut Work, control: &Control) -> u64 {
    let (request, number) = (&mut work.request, |bytes| u64::from(u32::from_ne_bytes(bytes)));
    let Frame { ip, udp, dhcp, options, .. } = &mut request.frame;
    let len = usize::from(u16::from_be_bytes(udp.len)).wrapping_sub(UDP_LEN + HEADER_LEN);
    if len > MAX_PLANNED_OPTIONS {
        return 0;
    }
    set_chunk(options, len, [0; STRIDE]);
    let ([a, b, c, d, e, f], arrival) = (dhcp.chaddr, &request.arrival);
    let ([g, h], [i, j], [k, l]) = (ip.total_len, udp.destination, udp.len);
    let pair = |low, high| number(low) | number(high) << 32;
    let fields = [
        u64::from_ne_bytes([a, b, c, d, e, f, g, h]),
        pair([dhcp.op, dhcp.htype, dhcp.hlen, ip.version_and_len], [i, j, k, l]),
        pair(dhcp.ciaddr, dhcp.giaddr),
        pair(arrival.served, arrival.on_link),
        pair(dhcp.cookie, work.generation.to_ne_bytes()),
        u64::from(request.ip_len) | u64::from(arrival.tag_hidden) << 32,
        u64::from(control.max_hold) | u64::from(control.max_hold_leases) << 32,
    ];
    let term = |i: usize, word: u64| {
        let word = word.wrapping_add(reload(&SETUP.secret[i]));
        (word >> 32) * u64::from(word as u32)
    };
    let mut sum = 0_u64;
    for (i, word) in fields.into_iter().enumerate() {
        sum = opaque_word(sum.wrapping_add(term(i, word)));
    }
    let strides = options.as_chunks::<STRIDE>().0.iter().take(MAX_PLANNED_OPTIONS / STRIDE);
    for (i, stride) in strides.enumerate() {
        if opaque(len) <= i * STRIDE {
            break;
        }
        for (j, word) in stride.as_chunks().0.iter().enumerate() {
            sum = opaque_word(sum.wrapping_add(term(8 + i * STRIDE / 8 + j, u64::from_ne_bytes(*word))));
        }
    }
    sum | 1
}

/// It only spreads the plans. Two that share a place are still told apart.
#[inline(always)]
fn place_of(work: &Work) -> u64 {
    let (terms, frame): (&[[u8; 8]; 4], _) = (transmute_ref!(&work.terms), &work.reply.frame);
    let words = |bytes: &[u8]| {
        let words = bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word));
        words.fold(0_u64, |sum, word| sum.rotate_left(7).wrapping_add(word))
    };
    let mut sum = mix(mix(words(&terms[0]), words(&terms[3])), words(&frame.dhcp.file[..64]));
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
    plan.boot.next_server = header.siaddr;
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
        words.fold(0, |all, (a, b)| opaque_word(all | u64::from_ne_bytes(*a) ^ u64::from_ne_bytes(*b)))
    };
    let (Boot { next_server, server_name, file }, frame) = (&plan.boot, &work.reply.frame);
    let mut all = differences(plan.terms.as_bytes(), work.terms.as_bytes())
        | differences(server_name, &frame.dhcp.sname)
        | differences(file, &frame.dhcp.file);
    let strides = plan.options.as_chunks::<STRIDE>().0.iter().zip(frame.options.as_chunks::<STRIDE>().0);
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
