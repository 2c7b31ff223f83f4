//! Which classes a request is in, and what they change.

use core::ops::ControlFlow::Continue;

use super::{Maps, Work};
use crate::maps::Key;
use crate::reason::{Outcome, Reason, require};
use crate::v6::maps::{MAX_TESTS, OTHER_CODES, Settings, Subnet, Test};
use crate::v6::steps::try_repeat;
use crate::v6::wire::{Request, code};
use crate::verifier::{copy, opaque, opaque_word, word};

/// Sets `work.passed` and `work.classes`.
#[inline(always)]
pub fn classify(work: &mut Work, maps: &impl Maps, settings: &Settings) -> Outcome {
    if settings.test_count != 0 {
        try_repeat::<0, _>(work, settings.test_count as usize, move |work, i| {
            let test = settings.tests.get(opaque(i)).ok_or(Reason::Class)?;
            // The index does not tell such codes apart.
            require(
                test.code < OTHER_CODES.into() || !work.request.has(OTHER_CODES.into()),
                Reason::Class,
            )?;
            work.passed |=
                u32::from(passes(&work.request, test)) << (i % MAX_TESTS.next_power_of_two());
            Ok(Continue(()))
        })?;
    }
    let classes = maps.classes(&Key { generation: work.generation, id: work.passed });
    copy(&mut work.classes, classes.ok_or(Reason::Class)?);
    Ok(())
}

#[inline(always)]
fn passes(request: &Request, test: &Test) -> bool {
    let Some(data) = request.option(code::masked(test.code).into()) else { return false };
    let (offset, len) = (usize::from(test.offset), usize::from(test.len as u8));
    let is_long_enough = data.len() >= test.min_len.into() && data.len() >= offset + len;
    if !is_long_enough || data.len() > test.max_len.into() {
        return false;
    }
    let mut difference = 0;
    for (i, wanted) in test.bytes.as_chunks().0.iter().enumerate() {
        if i * 8 >= opaque(len) {
            break;
        }
        let sent = word(&request.frame.message, data.at() + offset + i * 8, len - i * 8);
        difference = opaque_word(difference | sent ^ u64::from_le_bytes(*wanted));
    }
    difference == 0
}

/// Takes what the answer needs of a subnet. The guards of one that was entered before still count.
#[inline(always)]
pub fn enter(work: &mut Work, subnet: &Subnet) {
    (work.marks, work.options) = (subnet.marks, subnet.options);
    work.guard |= subnet.guard;
    copy(&mut work.drift, &subnet.drift);
    copy(&mut work.times, &subnet.times);
    if work.classes.sets_valid != 0 {
        copy(&mut work.times.valid, &work.classes.valid);
    }
    if work.classes.sets_preferred != 0 {
        copy(&mut work.times.preferred, &work.classes.preferred);
    }
    // Past a guard that the request may fail, Kea could be in another subnet.
    work.knows_times = passes_guards(work).into();
}

#[inline(always)]
pub fn passes_guards(work: &Work) -> bool {
    work.guard & !work.classes.passes == 0
}
