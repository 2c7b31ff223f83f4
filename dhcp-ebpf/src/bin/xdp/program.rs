//! A packet's way through the hook.

#![allow(unsafe_code)]

use dhcp_ebpf::decide::{self, Kind, Work};
use dhcp_ebpf::limit::{self, CLIENT_BUCKETS};
use dhcp_ebpf::maps::{Control, Lease};
use dhcp_ebpf::reason::{Outcome, Reason, index_of, require};
use dhcp_ebpf::verifier::{barrier, copy, reload};
use dhcp_ebpf::wire::{Arrival, Layers, Packet, recognise, same_mac};

use crate::clock;
use crate::maps::{self, Kernel, lookup};
use crate::observe;
use crate::packet::Hook;
use crate::remember;

pub enum Verdict {
    /// The packet is the reply now.
    Answered,
    /// It is unchanged, and the daemon should get it.
    Missed,
    Dropped,
}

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
    let Some(work) = maps::scratch.get_ptr_mut(0) else { return Verdict::Missed };
    // SAFETY: the value is this CPU's own, and the program runs to its end before the next packet.
    let work = unsafe { &mut *work };
    work.request_digest = packet.copy_to(&mut work.request, arrival);
    let now_ms = clock::lately_ms(work);
    observe::before(packet, now_ms);
    barrier();

    // Kept in memory, so that the verifier checks the rest once, and not once for each reason.
    work.outcome = index_of(answer(packet, work, control, now_ms + clock::MAX_LAG_MS)) as u32;
    barrier();
    let verdict = if work.is(Ok(())) { Verdict::Answered } else { miss(packet, work, control) };
    observe::after(packet, work, control, now_ms);
    verdict
}

#[inline(never)]
fn miss(packet: &impl Hook, work: &mut Work, control: &Control) -> Verdict {
    let now_ns = clock::now_ns();
    if work.is(Err(Reason::NoRoom)) {
        aya_log_ebpf::debug!(packet, "no room for a reply of {} bytes", work.reply.frame_len());
    }
    evict_if_released(work, now_ns);
    let Err(limit) = admit(work, control, now_ns) else { return Verdict::Missed };
    work.outcome = index_of(Err(limit)) as u32;
    Verdict::Dropped
}

#[inline(always)]
fn answer(packet: &impl Hook, work: &mut Work, control: &Control, now_ms: u64) -> Outcome {
    decide::begin(work, control);
    if !(remember::recall(work, control) && now_ms < control.sync_deadline_ms) {
        plan_anew(work, control, now_ms)?;
    }
    barrier();
    decide::answer(work, control, now_ms)?;
    barrier();
    require(work.generation > reload(&control.retired), Reason::Changing)?;
    require(packet.can_send(work.reply.ip_len() as u32), Reason::NoRoom)?;
    require(packet.replace(&mut work.reply, work.request.arrival.link_len), Reason::NoRoom)?;
    note_answer(work, now_ms);
    Ok(())
}

#[inline(always)]
fn plan_anew(work: &mut Work, control: &Control, now_ms: u64) -> Outcome {
    barrier();
    // A plan that fails may leave anything in `sname` and `file`.
    (work.subnet, work.known_client, work.reply.names_sum) = (0, 0, 1);
    decide::plan::<false>(work, &Kernel, control, now_ms)?;
    barrier();
    remember::remember(work, now_ms);
    Ok(())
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

#[inline(always)]
fn admit(work: &Work, control: &Control, now_ns: u64) -> Outcome {
    let client = maps::miss_buckets.get_ptr_mut(limit::bucket_of(&work.request.frame.dhcp));
    let (Some(client), Some(node)) = (client, maps::miss_buckets.get_ptr_mut(CLIENT_BUCKETS))
    else {
        return Ok(());
    };
    // SAFETY: two different map values. If CPUs race for one, a miss goes uncharged.
    let (client, node) = unsafe { (&mut *client, &mut *node) };
    limit::admit(control, client, node, work.known_client != 0, now_ns)
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    // The verifier refuses this loop, so a program that could panic does not load.
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
