//! The options in a request that Kea takes apart. It drops the request, or the rest of its options,
//! if one of them is malformed.

use core::ops::ControlFlow::{Break, Continue};

use super::{Maps, Work};
use crate::bits::Bits;
use crate::maps::{Key, Lengths, MAX_CONTAINERS, Settings};
use crate::reason::{Outcome, Reason, require};
use crate::verifier::{chunk, copy, opaque, repeat};
use crate::wire::code;

/// An enterprise number and a length (RFC 3925).
const VENDOR_HEADER: usize = 5;
/// Kea has definitions for this vendor's sub-options.
const CABLELABS: u32 = 4491;
/// In `work.cursor`.
const MALFORMED: u32 = u32::MAX;

#[inline(always)]
pub fn check(work: &mut Work, maps: &impl Maps, settings: &Settings) -> Outcome {
    let [first, second] = settings.classifier.containers;
    let has = |code| work.request.has(code);
    if !(has(code::VENDOR_CLASS) | has(code::VENDOR_OPTIONS) | has(first) | has(second)) {
        return Ok(());
    }
    work.cursor = 0;
    repeat(MAX_CONTAINERS + 2, |i| {
        let code = match i {
            ..MAX_CONTAINERS => settings.classifier.containers[opaque(i) % MAX_CONTAINERS],
            _ => code::VENDOR_CLASS + (i - MAX_CONTAINERS) as u8,
        };
        if is_sound(work, maps, code) {
            return Continue(());
        }
        work.cursor = MALFORMED;
        Break(())
    });
    require(work.cursor != MALFORMED, Reason::OptionLayout)
}

#[inline(always)]
fn is_sound(work: &mut Work, maps: &impl Maps, code: u8) -> bool {
    let Some(option) = work.request.option(code) else { return true };
    (work.cursor, work.copy_end) = (option.at as u32, (option.at + option.len) as u32);
    // The sub-options that may not come, or not again.
    copy(&mut work.picked, &Bits::NONE);
    work.picked.insert(code::PAD);
    work.picked.insert(code::END);
    if code == code::VENDOR_CLASS || code == code::VENDOR_OPTIONS {
        let [a, b, c, d, len] = chunk(&work.request.frame.options, option.at);
        if usize::from(len) + VENDOR_HEADER != option.len || len == 0 {
            return false;
        }
        if code == code::VENDOR_CLASS {
            return true;
        }
        if u32::from_be_bytes([a, b, c, d]) == CABLELABS {
            // A list of addresses.
            work.picked.insert(2);
        }
        work.cursor += VENDOR_HEADER as u32;
    }
    let Some(lengths) = maps.lengths(&Key { generation: work.generation, id: code.into() }) else {
        return false;
    };
    repeat(128, |_| {
        let [code, len] = chunk(&work.request.frame.options, work.cursor as usize);
        let Lengths { min, max, align } = lengths[usize::from(code)];
        let fits = len >= min && len <= max && len & align == 0;
        if work.cursor >= work.copy_end || !fits || work.picked.contains(code) {
            return Break(());
        }
        work.picked.insert(code);
        work.cursor += 2 + u32::from(len);
        Continue(())
    });
    work.cursor == work.copy_end
}
