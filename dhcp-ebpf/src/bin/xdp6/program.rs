//! A packet's way through the hook.

#![allow(unsafe_code)]

use core::ops::ControlFlow::Continue;

use dhcp_ebpf::limit;
use dhcp_ebpf::maps::Control;
use dhcp_ebpf::reason::{Outcome, Reason, index_of};
use dhcp_ebpf::v6::decide::{self, Kind, Work};
use dhcp_ebpf::v6::maps::Answered;
use dhcp_ebpf::v6::wire::{Arrival, UNSET, recognise, same_duid};
use dhcp_ebpf::verifier::{barrier, copy, repeat, repeat_hot, zero};
use dhcp_ebpf::wire::Packet;

use crate::common::packet::Hook;
use crate::common::{Verdict, admit, clock, observe, send};
use crate::maps::{self, Kernel, lookup};

/// `None` for a packet that is not ours.
#[inline(always)]
pub fn arrival(packet: &(impl Hook + Packet)) -> Option<(Arrival, &'static Control)> {
    let control = maps::control.get(0)?;
    Some((recognise(packet, control, maps::identity.get(0)?, packet.interface())?, control))
}

#[inline(always)]
pub fn serve(packet: &impl Hook, arrival: Arrival, control: &Control) -> Verdict {
    let Some(scratch) = maps::scratch.get_ptr_mut(0) else { return Verdict::Missed };
    // SAFETY: the value is this CPU's own, and the program runs to its end before the next packet.
    let work = unsafe { &mut *scratch };
    work.request.arrival = arrival;
    barrier();
    work.request.ip_len =
        packet.load_frame::<true>(&mut work.request.frame, work.request.arrival.link_len);
    let now_ms = clock::lately_ms(work);
    observe::before(packet, now_ms);

    let decided = decide(now_ms + clock::MAX_LAG_MS);
    // SAFETY: as above. Each stage has had a reference of its own.
    let work = unsafe { &mut *scratch };
    work.outcome = decided;
    barrier();
    if work.is(Ok(())) {
        work.outcome = index_of(send(packet, work, control)) as u32;
    }
    barrier();
    let verdict = if work.is(Ok(())) {
        note_answer(now_ms);
        Verdict::Answered
    } else {
        miss(work, control)
    };
    // SAFETY: as above.
    observe::after(packet, unsafe { &*scratch }, now_ms);
    verdict
}

/// The kernel's [`decide::decide`]. Returns the outcome as in [`index_of`].
#[inline(always)]
fn decide(now_ms: u64) -> u32 {
    match plan_reply(now_ms) {
        planned if planned == index_of(Ok(())) as u32 => write_reply(),
        missed => missed,
    }
}

// The verifier checks an exported function once, by itself, and any other again for each state of
// its caller. Such a function takes only numbers.

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn plan_reply(now_ms: u64) -> u32 {
    stage(
        #[inline(always)]
        |work, control| {
            decide::read(work, control, now_ms)?;
            barrier();
            decide::plan(work, &Kernel, control, maps::identity.get(0).ok_or(Reason::Changing)?)
        },
    )
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn write_reply() -> u32 {
    stage(
        #[inline(always)]
        |work, control| {
            decide::compose(work, &Kernel)?;
            barrier();
            decide::answer(work, control)
        },
    )
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn note_answer(now_ms: u64) -> u32 {
    stage(
        #[inline(always)]
        |work, control| {
            let work = &*work;
            repeat_hot::<2>(
                work.lease_count.max(1) as usize,
                #[inline(always)]
                move |i| {
                    observe::record(
                        control,
                        #[inline(always)]
                        |place| describe(place, work, i, now_ms),
                    );
                    if work.lease_count != 0 {
                        note_grant(work, i, now_ms + clock::MAX_LAG_MS);
                    }
                    Continue(())
                },
            );
            Ok(())
        },
    )
}

#[inline(always)]
fn stage(run: impl FnOnce(&mut Work, &Control) -> Outcome) -> u32 {
    let (Some(work), Some(control)) = (maps::scratch.get_ptr_mut(0), maps::control.get(0)) else {
        return index_of(Err(Reason::Changing)) as u32;
    };
    // SAFETY: as in `serve`, which does not use its reference again.
    index_of(run(unsafe { &mut *work }, control)) as u32
}

#[inline(always)]
fn describe(answered: &mut Answered, work: &Work, i: usize, at_ms: u64) {
    (answered.at_ms, answered.subnet) = (at_ms, work.subnet);
    answered.is_offer = (work.kind == Kind::DISCOVER).into();
    copy(&mut answered.relay, &work.request.link_address);
    copy(&mut answered.client, &work.request.client);
    if work.lease_count == 0 {
        copy(&mut answered.address, &UNSET);
        (answered.lease_time, answered.prefix_len) = (zero(), zero());
    } else {
        let lease = work.lease(i);
        copy(&mut answered.address, &lease.address);
        (answered.lease_time, answered.prefix_len) = (work.granted(i), lease.prefix_len);
    }
}

/// It writes only what has risen, so that a busy lease stays shared between the CPUs' caches.
#[inline(always)]
fn note_grant(work: &Work, i: usize, now_ms: u64) {
    let (now, until, read) = ((now_ms / 1000) as u32, work.granted_until(i, now_ms), work.lease(i));
    let address = &read.address;
    if (read.answered_at != now || read.granted_until < until)
        && let Some(lease) = maps::leases.get_ptr_mut(address)
    {
        // SAFETY: a map value. These fields are outside the seal, so a racing write leaves it whole.
        unsafe {
            (*lease).answered_at = now;
            // The daemon or another CPU may have raised it since it was read.
            if (*lease).granted_until < until {
                (*lease).granted_until = until;
            }
        }
    }
}

#[inline(never)]
fn miss(work: &mut Work, control: &Control) -> Verdict {
    if work.kind == Kind::RELEASE {
        evict(work);
    }
    admit(work, control, limit::bucket_for(work.request.sender()), clock::now_ns())
}

/// The daemon evicts too, but may be gone, and a declined address must not be offered again.
#[inline(always)]
fn evict(work: &mut Work) {
    repeat(work.request.ia_count as usize, |i| {
        let address = &work.request.ia(i).address;
        if lookup(&maps::leases, address)
            .is_some_and(|it| same_duid(&it.client, &work.request.client))
        {
            // It fails only if the lease is gone already.
            let _ = maps::leases.remove(address);
            // So that strangers cannot keep this from Kea.
            work.known_client = 1;
        }
        Continue(())
    });
}
