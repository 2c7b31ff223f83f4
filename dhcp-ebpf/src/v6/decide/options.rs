//! The reply's options, but for the DUIDs and the IAs.

use core::mem::offset_of;
use core::ops::ControlFlow::{Break, Continue};

use zerocopy::transmute_ref;

use super::{Maps, Work};
use crate::bits::Bits;
use crate::maps::{Key, NO_OPTIONS, plain};
use crate::reason::{Outcome, Reason, require};
use crate::v6::maps::{
    Answer, MAX_ANSWER_OPTIONS, MAX_OPTION_BYTES, OTHER_CODES, OptionSet, Subnet,
};
use crate::v6::wire::{OPTION_HEADER_LEN, code};
use crate::verifier::{barrier, chunk, copy, repeat, repeat_hot};
use crate::wire::{Append, STRIDE};

const PADDED_LEN: usize = size_of::<Answer>().next_power_of_two() + STRIDE;

plain! {
    /// With room for a copy to run over its end.
    pub struct PaddedAnswer {
        answer: Answer,
        room: [u8; PADDED_LEN - size_of::<Answer>()],
    }
}

/// The options with which Kea has answered this very request.
#[inline(always)]
pub fn push_answer(work: &mut Work, maps: &impl Maps) -> Outcome {
    require(maps.read_answer(work.answer_key, &mut work.answer.answer), Reason::NotWitnessed)?;
    let bytes: &[u8; PADDED_LEN] = transmute_ref!(&work.answer);
    let len = MAX_ANSWER_OPTIONS.min(work.answer.answer.len as usize);
    work.reply.push_from(bytes, offset_of!(Answer, options), len);
    work.involved.insert(Subnet::EVERY_REPLY);
    Ok(())
}

/// The configured options, by Kea's precedence: pool, subnet, shared network, class, global.
#[inline(always)]
pub fn push_configured(work: &mut Work, maps: &impl Maps) -> Outcome {
    let set = |work: &Work, id| maps.options(&Key { generation: work.generation, id });
    let scope = set(work, work.options).ok_or(Reason::Changing)?;
    copy(&mut work.involved, &scope.always_send);
    note_requested(work);
    if work.classes.options == NO_OPTIONS {
        choose(work, scope);
    } else {
        let classes = set(work, work.classes.options).ok_or(Reason::Changing)?;
        work.involved.include(&classes.always_send);
        choose(work, scope);
        work.wanted.exclude(&classes.never_send);
        require(!needs_kea(work, classes), Reason::Class)?;
        copy(&mut work.picked, &classes.codes);
        work.picked.exclude(&scope.beats_classes);
        push_picked(work, classes);
    }
    require(!needs_kea(work, scope), Reason::NotServed)?;
    copy(&mut work.picked, &scope.codes);
    push_picked(work, scope);
    Ok(())
}

#[inline(always)]
fn note_requested(work: &mut Work) {
    work.involved.insert(Subnet::EVERY_REPLY);
    let Some(list) = work.request.option(code::OPTION_REQUEST) else { return };
    work.cursor = list.at() as u32;
    repeat_hot::<12>(
        list.len() / 2,
        #[inline(always)]
        |i| {
            let code = chunk(&work.request.frame.message, work.cursor as usize + i * 2);
            work.involved.insert(code::masked(u16::from_be_bytes(code)));
            Continue(())
        },
    );
}

#[inline(always)]
fn choose(work: &mut Work, scope: &OptionSet) {
    copy(&mut work.wanted, &work.involved);
    work.wanted.exclude(&scope.never_send);
    // Kea adds a vendor's options to the reply if the request names that vendor.
    if work.request.has(code::VENDOR_CLASS) | work.request.has(code::VENDOR_OPTIONS) {
        work.involved.insert(code::member(code::VENDOR_OPTIONS));
    }
    barrier();
}

/// Whether the reply involves an option that the set leaves to Kea, or one that has no bit of its own.
#[inline(always)]
fn needs_kea(work: &mut Work, set: &OptionSet) -> bool {
    copy(&mut work.picked, &set.beats_classes);
    work.picked.exclude(&set.codes);
    work.picked.words[3] |= set.codes.words[3] & const { Bits::of(&[OTHER_CODES]).words[3] };
    work.involved.meets(&work.picked)
}

/// Appends the options of `set` that are in `work.picked` and still wanted.
#[inline(always)]
fn push_picked(work: &mut Work, set: &OptionSet) {
    work.picked.keep(&work.wanted);
    work.wanted.exclude(&work.picked);
    if !set.codes.meets(&!work.picked) {
        return work.reply.push_from(&set.bytes, 0, set.len as usize);
    }
    // Each round skips an option, or copies a stride of one.
    (work.cursor, work.copy_end) = (0, 0);
    repeat(MAX_OPTION_BYTES, |_| {
        let at = work.cursor as usize;
        if work.cursor == work.copy_end {
            if at >= set.len as usize {
                return Break(());
            }
            let header = u32::from_be_bytes(chunk(&set.bytes, at));
            work.copy_end += OPTION_HEADER_LEN as u32 + (header & 0xffff);
            if !work.picked.contains(code::masked((header >> 16) as u16)) {
                work.cursor = work.copy_end;
                return Continue(());
            }
        }
        work.cursor += work.reply.push_stride(&set.bytes, at, work.copy_end - work.cursor);
        Continue(())
    });
}
