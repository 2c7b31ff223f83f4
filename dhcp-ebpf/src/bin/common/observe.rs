//! Counters, the trace, the history and the audit log.

#![allow(unsafe_code)]

use aya_ebpf::bindings::BPF_NOEXIST;
use dhcp_ebpf::maps::{Control, QueueDrops, SUBNET_HIT_PLACES, SubnetOutcome, Traced};
use dhcp_ebpf::reason::{OUTCOMES, index_of};
use dhcp_ebpf::verifier::{barrier, opaque};

use super::maps;
use super::packet::Hook;
use crate::family::{Answered, RECENT_HITS, Work};

/// Keeps the request for the trace, as a reply will overwrite it.
#[inline(always)]
pub fn before(packet: &impl Hook, now_ms: u64) {
    if let Some(traced) = traced(now_ms) {
        traced.len = packet.copy_raw(&mut traced.frame);
        traced.at_ms = now_ms;
    }
}

#[inline(always)]
pub fn after(packet: &impl Hook, work: &Work, now_ms: u64) {
    count(work.outcome as usize, work.subnet);
    // A trace that began since `before` has not seen the request.
    if let Some(traced) = traced(now_ms).filter(|traced| traced.at_ms == now_ms) {
        trace(packet, work, traced);
    }
}

/// Adds a hit to the history and to the audit log. `fill` must write every field.
#[inline(always)]
pub fn record(control: &Control, fill: impl FnOnce(&mut Answered)) {
    let Some(recent) = maps::recent_hits.get_ptr_mut(0) else { return };
    // SAFETY: this CPU's own value.
    let recent = unsafe { &mut *recent };
    let count = recent.count;
    let place = &mut recent.hits[count as usize % RECENT_HITS];
    fill(place);
    let answered = &*place;
    // A reader takes all below the count for complete.
    barrier();
    recent.count = count + 1;
    if control.audit != 0 && maps::audit.push(answered, 0).is_err() {
        note_drop(|drops| &mut drops.audit);
    }
}

#[inline(never)]
fn trace(packet: &impl Hook, work: &Work, traced: &mut Traced) {
    traced.interface = packet.interface();
    (traced.sender, traced.outcome) = (Traced::CLIENT, work.outcome);
    push_traced(traced);
    if work.is(Ok(())) {
        (traced.sender, traced.len) = (Traced::KERNEL, packet.copy_raw(&mut traced.frame));
        push_traced(traced);
    }
}

/// This CPU's record, if a trace is listening.
#[inline(always)]
fn traced(now_ms: u64) -> Option<&'static mut Traced> {
    (now_ms < *maps::trace_until.get(0)?).then_some(())?;
    // SAFETY: this CPU's own value, and each caller is done with it before the next asks.
    maps::trace_scratch.get_ptr_mut(0).map(|traced| unsafe { &mut *traced })
}

#[inline(always)]
fn push_traced(traced: &Traced) {
    if maps::trace.push(traced, 0).is_err() {
        note_drop(|drops| &mut drops.trace);
    }
}

#[inline(always)]
fn note_drop(field: fn(&mut QueueDrops) -> &mut u64) {
    if let Some(drops) = maps::queue_drops.get_ptr_mut(0) {
        // SAFETY: this CPU's own value.
        *field(unsafe { &mut *drops }) += 1;
    }
}

#[inline(always)]
fn count(index: usize, subnet: u32) {
    let index = opaque(index);
    if index < OUTCOMES
        && let Some(counters) = maps::counters.get_ptr_mut(0)
    {
        // SAFETY: this CPU's own value.
        unsafe { (*counters).by_outcome()[index] += 1 };
    }
    if index == index_of(Ok(()))
        && let Some(place) = maps::subnet_hits.get_ptr_mut(subnet % SUBNET_HIT_PLACES)
    {
        // SAFETY: this CPU's own value.
        let place = unsafe { &mut *place };
        if place.hits == 0 || place.subnet == u64::from(subnet) {
            (place.subnet, place.hits) = (subnet.into(), place.hits + 1);
            return;
        }
    }
    if subnet != 0 {
        let key = SubnetOutcome { subnet, outcome: index as u32 };
        match maps::subnet_counters.get_ptr_mut(key) {
            // SAFETY: this CPU's own value.
            Some(count) => unsafe { *count += 1 },
            // A full map leaves the request counted only in the node's total.
            None => drop(maps::subnet_counters.insert(key, 1, BPF_NOEXIST.into())),
        }
    }
}
