//! A packet's way through the hook.

#![allow(unsafe_code)]

use dhcp_ebpf::decide::{self, Kind, Work};
use dhcp_ebpf::limit;
use dhcp_ebpf::maps::{Answered, Control, Lease};
use dhcp_ebpf::reason::{Outcome, Reason, index_of};
use dhcp_ebpf::verifier::{barrier, copy};
use dhcp_ebpf::wire::{Arrival, Layers, Packet, recognise, same_mac};

use crate::common::packet::Hook;
use crate::common::{Verdict, admit, clock, observe, send};
use crate::copy_in::CopyIn;
use crate::maps::{self, Kernel, lookup};
use crate::remember;

/// `None` for a packet that is not ours.
#[inline(always)]
pub fn arrival(
    packet: &(impl Hook + Packet),
    layers: Layers,
) -> Option<(Arrival, &'static Control)> {
    let control = maps::control.get(0)?;
    let on_link = |key| lookup(&maps::on_link, &key).copied();
    Some((recognise(packet, layers, control, packet.interface(), on_link)?, control))
}

#[inline(always)]
pub fn serve(packet: &impl Hook, arrival: Arrival, control: &Control) -> Verdict {
    let Some(scratch) = maps::scratch.get_ptr_mut(0) else { return Verdict::Missed };
    // SAFETY: the value is this CPU's own, and the program runs to its end before the next packet.
    let work = unsafe { &mut *scratch };
    decide::begin(work, control);
    remember::fetch_lease(packet, arrival, work);
    work.request_digest = packet.copy_to(&mut work.request, arrival);
    let now_ms = clock::lately_ms(work);
    let latest_ms = now_ms + clock::MAX_LAG_MS;
    observe::before(packet, now_ms);
    barrier();

    let is_planned = remember::recall(work, control) && latest_ms < control.sync_deadline_ms;
    let planned = if is_planned { index_of(Ok(())) as u32 } else { plan_anew(latest_ms) };
    // SAFETY: as above. `plan_anew` has had a reference of its own.
    let work = unsafe { &mut *scratch };
    // Kept in memory, so that the verifier checks the rest once, and not once for each reason.
    work.outcome = planned;
    if work.is(Ok(())) {
        work.outcome = index_of(answer(packet, work, control, latest_ms)) as u32;
    }
    barrier();
    let verdict = if work.is(Ok(())) { Verdict::Answered } else { miss(packet, work, control) };
    observe::after(packet, work, now_ms);
    if work.is(Ok(())) {
        record(work, control, now_ms);
    }
    verdict
}

#[inline(always)]
fn record(work: &Work, control: &Control, at_ms: u64) {
    let header = &work.request.frame.dhcp;
    observe::record(control, |place| {
        *place = Answered {
            at_ms,
            address: work.state.address,
            relay: header.giaddr,
            subnet: work.subnet,
            lease_time: work.granted,
            mac: header.chaddr,
            is_offer: (work.state.kind == Kind::DISCOVER).into(),
        }
    });
}

#[inline(never)]
fn miss(packet: &impl Hook, work: &mut Work, control: &Control) -> Verdict {
    let now_ns = clock::now_ns();
    if work.is(Err(Reason::NoRoom)) {
        aya_log_ebpf::debug!(packet, "no room for a reply of {} bytes", work.reply.frame_len());
    }
    evict_if_released(work, now_ns);
    admit(work, control, limit::bucket_of(&work.request.frame.dhcp), now_ns)
}

#[inline(always)]
fn answer(packet: &impl Hook, work: &mut Work, control: &Control, now_ms: u64) -> Outcome {
    barrier();
    decide::answer(work, control, now_ms)?;
    barrier();
    send(packet, work, control)?;
    note_answer(work, now_ms);
    Ok(())
}

/// Returns the outcome as in [`index_of`].
///
/// The verifier checks an exported function once, by itself. Any other it checks again for each
/// state of its caller, which takes Linux 6.1 and 6.12 past their limit. The price is that such a
/// function takes only numbers.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn plan_anew(now_ms: u64) -> u32 {
    let (Some(work), Some(control)) = (maps::scratch.get_ptr_mut(0), maps::control.get(0)) else {
        return index_of(Err(Reason::Changing)) as u32;
    };
    // SAFETY: as in `serve`, which does not use its reference again.
    let work = unsafe { &mut *work };
    // A plan that fails may leave anything in `sname` and `file`.
    (work.subnet, work.known_client, work.reply.names_sum) = (0, 0, 1);
    let planned = decide::plan::<false>(work, &Kernel, control, now_ms);
    if planned.is_ok() {
        barrier();
        remember::remember(work, now_ms);
    }
    index_of(planned) as u32
}

/// It writes only what has risen, so that a busy lease stays shared between the CPUs' caches.
#[inline(always)]
fn note_answer(work: &Work, now_ms: u64) {
    let (now, until) = ((now_ms / 1000) as u32, work.granted_until(now_ms));
    let is_new = remember::is_new_to(&work.lease, work);
    if work.granted != 0
        && (work.lease.answered_at != now || work.lease.granted_until < until || is_new)
        && let Some(lease) = maps::leases.get_ptr_mut(work.state.address)
    {
        // SAFETY: a map value. These fields are outside the seal, so a racing write leaves it whole.
        unsafe {
            (*lease).answered_at = now;
            if is_new {
                copy(&mut (*lease).memo, &work.memo);
            }
            // The daemon or another CPU may have raised it since `work.lease` was copied.
            if (*lease).granted_until < until {
                (*lease).granted_until = until;
            }
        }
    }
}

/// The daemon evicts too, but may be gone, and a declined address must not be offered again.
#[inline(always)]
fn evict_if_released(work: &mut Work, now_ns: u64) {
    if work.state.kind == Kind::RELEASE
        && let Some(lease) = lookup(&maps::leases, &work.state.address)
        && same_mac(lease.mac, work.request.frame.dhcp.chaddr)
    {
        // So that strangers cannot keep this from Kea.
        work.known_client = 1;
        if lease.is(Lease::RESERVED) {
            // If the map is full, the daemon has found it so too, and has stopped the offers.
            let _ = maps::withheld.insert(work.state.address, (now_ns / 1_000_000_000) as u32, 0);
        }
        // It fails only if the lease is gone already.
        let _ = maps::leases.remove(work.state.address);
    }
}
