//! The second half of the decision: from a plan, the lease and the time to the reply.

use super::{Kind, Work};
use crate::grant::{Claim, may_answer};
use crate::maps::{Control, Echoes, Terms};
use crate::reason::{Outcome, Reason, require};
use crate::verifier::{barrier, chunk, copy};
use crate::wire::{
    Append, BOOT_REPLY, COOKIE, Destination, HEADER_LEN, IP_LEN, MAX_OPTIONS_LEN, Request, UDP_LEN,
    UNSET, code,
};

/// It reads nothing of the config maps, nor of the request's index.
#[inline(always)]
pub fn answer(work: &mut Work, control: &Control, now_ms: u64) -> Outcome {
    work.reply.options_len = work.terms.options_len;
    if work.terms.kind != Kind::INFORM {
        work.granted = grant(work, control, now_ms)?;
        push_own(work);
    }
    // Option 82 comes last, because some relays strip whatever follows it.
    let Echoes([client_id, selection, relay]) = work.echoes;
    echo(work, client_id);
    echo(work, selection);
    echo(work, relay);
    let room = usize::from(work.terms.max_size) - IP_LEN - UDP_LEN - HEADER_LEN;
    require((work.reply.options_len as usize) < room.min(MAX_OPTIONS_LEN), Reason::ReplySize)?;
    finish(work);

    require(!work.terms.is(Terms::DRIFTED), Reason::Drift)?;
    may_answer(control, now_ms)
}

#[inline(always)]
fn grant(work: &Work, control: &Control, now_ms: u64) -> Result<u32, Reason> {
    let (lease, terms @ Terms { ordinary, kind, .. }) = (&work.lease, &work.terms);
    // An offer grants nothing.
    if terms.is(Terms::OFFERED) {
        return Ok(*ordinary);
    }
    let claim = Claim {
        kind: *kind,
        ordinary: *ordinary,
        left: lease.seconds_left(now_ms),
        lifetime: lease.lifetime,
        afresh_to_kea: terms.is(Terms::AFRESH_TO_KEA),
    };
    claim.grant(control, now_ms)
}

/// The times, and the names.
#[inline(always)]
fn push_own(work: &mut Work) {
    let reply = &mut work.reply;
    let (renew, rebind) = work.terms.timers.for_lease(work.granted);
    reply.push_numbers([
        (code::LEASE_TIME, Some(work.granted)),
        (code::RENEWAL_TIME, renew),
        (code::REBINDING_TIME, rebind),
    ]);
    if work.terms.is(Terms::NAMED) {
        reply.push_start(&work.lease.names, work.lease.names_len() as u32);
    }
}

/// Copies one of the request's options, byte for byte.
#[inline(always)]
fn echo(work: &mut Work, data_at: u16) {
    if data_at != 0 {
        let (options, at) = (&work.request.frame.options, usize::from(data_at) - 2);
        let [_, len] = chunk(options, at);
        work.reply.push_from(options, at, usize::from(len) + 2);
    }
}

#[inline(always)]
fn finish(work: &mut Work) {
    let Request { frame, arrival, .. } = &work.request;
    let (asked, header) = (&frame.dhcp, &mut work.reply.frame.dhcp);
    (header.op, header.htype, header.hlen) = (BOOT_REPLY, asked.htype, asked.hlen);
    (header.xid, header.secs, header.flags) = (asked.xid, [0; 2], asked.flags);
    (header.chaddr, header.cookie) = (asked.chaddr, COOKIE);
    copy(&mut header.chaddr_rest, &[0; 10]);
    header.ciaddr = asked.ciaddr;
    // Kea answers an INFORM straight to the client, as if no relay had seen it.
    (header.hops, header.giaddr, header.yiaddr) = match work.terms.kind {
        Kind::INFORM => (0, UNSET, UNSET),
        _ => (asked.hops, asked.giaddr, work.state.address),
    };
    // Or LLVM keeps those fields for the checksum, on a stack that Linux 6.1 finds too large.
    barrier();
    let to = Destination::of(frame, arrival, header);
    work.reply.finish(frame, arrival, to);
}
