//! Loops in which a round can miss.

use core::ops::ControlFlow::{self, Break};

use crate::maps::plain;
use crate::reason::{Outcome, Reason, index_of, outcome_at};
use crate::verifier::{reload, repeat, repeat_hot};

/// Whether to go on, or why the request misses.
pub type Step = Result<ControlFlow<()>, Reason>;

plain! {
    /// Why a loop has ended, as in [`index_of`]. In map memory it adds no states for the verifier.
    pub struct Fault(u32);
}

/// As [`repeat_hot`], up to the first miss.
#[inline(always)]
pub fn try_repeat<const INLINE: usize, S: AsMut<Fault>>(
    state: &mut S,
    times: usize,
    step: impl Fn(&mut S, usize) -> Step,
) -> Outcome {
    state.as_mut().0 = 0;
    let inner = &mut *state;
    let round = {
        #[inline(always)]
        move |i| {
            step(inner, i).unwrap_or_else(|reason| {
                inner.as_mut().0 = index_of(Err(reason)) as u32;
                Break(())
            })
        }
    };
    if INLINE == 0 {
        repeat(times, round)
    } else {
        repeat_hot::<INLINE>(times, round)
    }
    outcome_at(reload(&state.as_mut().0) as usize).unwrap_or(Err(Reason::Changing))
}
