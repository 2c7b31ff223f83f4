//! The reply's options.

use core::ops::ControlFlow::{Break, Continue};

use super::{Maps, Work};
use crate::bits::Bits;
use crate::maps::{Key, MAX_NAMES, MAX_OPTION_BYTES, OptionSet, Subnet, Terms};
use crate::reason::{Outcome, Reason, require};
use crate::verifier::{chunk, copy, first_bytes, opaque, opaque_word, repeat, repeat_hot, word};
use crate::wire::{Append, code};

/// What Kea sends without being asked.
const UNASKED: Bits =
    Bits::of(&[Subnet::EVERY_REPLY, code::ROUTERS, code::DNS_SERVERS, code::DOMAIN_NAME]);

/// The options that come with a lease, but for the times.
#[inline(always)]
pub fn push_lease(work: &mut Work, subnet: &Subnet) {
    work.reply.push_option(code::SUBNET_MASK, subnet.mask());
    // Kea does not replace what it has derived by a configured option.
    work.wanted.remove(code::SUBNET_MASK);
    let reserved = work.reservation.host.name_len;
    // A witnessed answer can have a host name that the client did not send.
    let is_learnt = work.names != 0 || work.lease.witnessed != 0;
    // So that machines with reserved names can share a plan.
    if is_learnt || (reserved != 0 && has_reserved_name(work)) {
        work.terms.marks |= Terms::NAMED;
    } else if let Some(name) =
        work.reservation.host.text.first_chunk::<MAX_NAMES>().filter(|_| reserved != 0)
    {
        work.reply.push_start(name, reserved.into());
    }
    let has_name = if is_learnt { work.lease.names[0] == code::HOST_NAME } else { reserved != 0 };
    if has_name {
        work.wanted.remove(code::HOST_NAME);
    }
}

#[inline(always)]
fn has_reserved_name(work: &Work) -> bool {
    let (host, lease) = (&work.reservation.host, &work.lease);
    let len = usize::from(host.name_len);
    let mut difference = (len ^ lease.names_len()) as u64;
    let words = host.text.as_chunks::<8>().0.iter().zip(lease.names.as_chunks::<8>().0);
    for (i, (ours, theirs)) in words.enumerate() {
        if i * 8 >= opaque(len) {
            break;
        }
        let both = u64::from_le_bytes(*ours) ^ u64::from_le_bytes(*theirs);
        difference = opaque_word(difference | first_bytes(both, len - i * 8));
    }
    work.has_lease != 0 && difference == 0
}

/// The boot fields and options with which Kea has answered this very request.
#[inline(always)]
pub fn push_answer(work: &mut Work, maps: &impl Maps) -> Outcome {
    require(maps.read_answer(work.lease.names_digest, &mut work.answer), Reason::NotWitnessed)?;
    let (reply, answer) = (&mut work.reply, &work.answer);
    reply.frame.dhcp.set_boot(&answer.boot);
    reply.push_start(&answer.options, answer.len);
    copy(&mut work.involved, &UNASKED);
    Ok(())
}

/// The configured options that are still in `work.wanted`, by Kea's precedence: reservation, pool,
/// subnet, shared network, class, global.
#[inline(always)]
pub fn push_configured(work: &mut Work, maps: &impl Maps) -> Outcome {
    let scope = maps.options(&Key { generation: work.generation, id: work.scope.options });
    let scope = scope.ok_or(Reason::Changing)?;

    work.involved = UNASKED | scope.always_send;
    if let Some(list) = work.request.option(code::PARAMETER_LIST) {
        work.cursor = list.at as u32;
        repeat_hot::<8>(
            list.len.div_ceil(4),
            #[inline(always)]
            |i| {
                let (at, left) = (work.cursor as usize + i * 4, list.len - i * 4);
                // Past the list's end these are 0, which is in the set already.
                let codes = word(&work.request.frame.options, at, left) as u32;
                work.involved.insert_four(codes);
                Continue(())
            },
        );
    }
    // Kea adds a vendor's options to the reply if the request names that vendor.
    if work.request.has(code::VENDOR_CLASS) | work.request.has(code::VENDOR_OPTIONS) {
        work.involved.insert(code::VENDOR_CLASS);
    }
    work.wanted.exclude(&scope.never_send);
    copy(&mut work.picked, &Bits::NONE);
    for_class_sets(work, maps, |work, set| {
        work.involved.include(&set.always_send);
        work.wanted.exclude(&set.never_send);
        work.picked.include(&set.left_to_kea());
    })?;
    require(!work.involved.meets(&work.picked), Reason::Class)?;
    copy(&mut work.picked, &scope.beats_classes);
    work.picked.exclude(&scope.codes);
    require(!work.involved.meets(&work.picked), Reason::NotServed)?;
    work.wanted.keep(&work.involved);

    for_class_sets(work, maps, |work, set| {
        copy(&mut work.picked, &set.codes);
        work.picked.exclude(&scope.beats_classes);
        work.picked.include(&set.beats_classes);
        push_picked(work, set);
    })?;
    copy(&mut work.picked, &scope.codes);
    push_picked(work, scope);
    Ok(())
}

#[inline(always)]
fn for_class_sets(
    work: &mut Work,
    maps: &impl Maps,
    mut visit: impl FnMut(&mut Work, &OptionSet),
) -> Outcome {
    if work.classes.option_set_count != 0 {
        repeat(work.classes.option_set_count as usize, |i| {
            match maps.options(&Key { generation: work.generation, id: work.classes.option_set(i) })
            {
                Some(set) => visit(work, set),
                None => work.scope.options = 0,
            }
            Continue(())
        });
    }
    require(work.scope.options != 0, Reason::Changing)
}

/// Appends the options of `set` that are in `work.picked` and still wanted.
#[inline(always)]
fn push_picked(work: &mut Work, set: &OptionSet) {
    work.picked.keep(&work.wanted);
    work.wanted.exclude(&work.picked);
    if !set.codes.meets(&!work.picked) {
        return work.reply.push_from(&set.bytes, 0, set.len as usize);
    }
    // Each round skips an option or copies a stride of one, as one more nested loop would take more
    // stack than Linux 6.1 allows.
    (work.cursor, work.copy_end) = (0, 0);
    repeat(MAX_OPTION_BYTES, |_| {
        let at = work.cursor as usize;
        if work.cursor == work.copy_end {
            let [code, len] = chunk(&set.bytes, at);
            if at >= set.len as usize {
                return Break(());
            }
            work.copy_end += 2 + u32::from(len);
            if !work.picked.contains(code) {
                work.cursor = work.copy_end;
                return Continue(());
            }
        }
        work.cursor += work.reply.push_stride(&set.bytes, at, work.copy_end - work.cursor);
        Continue(())
    });
}
