//! What the programs of both families share. Each object has its own copy of these maps, and names
//! its own types in `crate::family`.

#![allow(unsafe_code)]

pub mod clock;
pub mod maps;
pub mod observe;
pub mod packet;
pub mod tc;
pub mod xdp;

use dhcp_ebpf::limit::{self, CLIENT_BUCKETS};
use dhcp_ebpf::maps::Control;
use dhcp_ebpf::reason::{Outcome, Reason, index_of, require};
use dhcp_ebpf::verifier::reload;

use crate::family::Work;
use packet::Hook;

pub enum Verdict {
    /// The packet is the reply now.
    Answered,
    /// It is unchanged, and the daemon should get it.
    Missed,
    Dropped,
}

/// Turns the packet into the finished reply.
#[inline(always)]
pub fn send(packet: &impl Hook, work: &mut Work, control: &Control) -> Outcome {
    require(work.generation > reload(&control.retired), Reason::Changing)?;
    require(packet.can_send(work.reply.ip_len() as u32), Reason::NoRoom)?;
    require(packet.replace(&mut work.reply, work.request.arrival.link_len), Reason::NoRoom)
}

/// Charges a miss to the client's `bucket` and to the node's.
#[inline(always)]
pub fn admit(work: &mut Work, control: &Control, bucket: u32, now_ns: u64) -> Verdict {
    let client = maps::miss_buckets.get_ptr_mut(bucket);
    let (Some(client), Some(node)) = (client, maps::miss_buckets.get_ptr_mut(CLIENT_BUCKETS))
    else {
        return Verdict::Missed;
    };
    // SAFETY: two different map values. If CPUs race for one, a miss goes uncharged.
    let (client, node) = unsafe { (&mut *client, &mut *node) };
    let admitted = limit::admit(control, client, node, work.known_client != 0, now_ns);
    let Err(limit) = admitted else { return Verdict::Missed };
    work.outcome = index_of(Err(limit)) as u32;
    Verdict::Dropped
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    // The verifier refuses this loop, so a program that could panic does not load.
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
