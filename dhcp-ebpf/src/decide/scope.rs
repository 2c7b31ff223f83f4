//! The pool or subnet whose options and guards apply.

use core::ops::ControlFlow::{Break, Continue};

use super::{Kind, Work};
use crate::bits::Bits;
use crate::maps::{MAX_SPECIAL_POOLS, Subnet, plain};
use crate::reason::{Outcome, Reason, require};
use crate::verifier::{copy, opaque, repeat};

plain! {
    pub struct Scope {
        guard: Bits,
        /// Id of its [`OptionSet`](crate::maps::OptionSet).
        pub options: u32,
        /// As in [`Subnet`].
        pub additional: u32,
    }
}

#[inline(always)]
pub fn enter(work: &mut Work, subnet: &Subnet) {
    copy(&mut work.scope.guard, &subnet.guard);
    (work.scope.options, work.scope.additional) = (subnet.options, subnet.additional);
    if subnet.pool_count != 0 && work.state.kind != Kind::INFORM {
        repeat(subnet.pool_count as usize, |i| {
            let pool = &subnet.pools[opaque(i) % MAX_SPECIAL_POOLS];
            let [first, last] = [pool.first, pool.last].map(u32::from_be_bytes);
            if !(first..=last).contains(&u32::from_be_bytes(work.state.address)) {
                return Continue(());
            }
            // A reserved address is its client's whatever pool it lies in.
            if work.reservation.host.address != work.state.address {
                copy(&mut work.scope.guard, &pool.guard);
            }
            (work.scope.options, work.scope.additional) = (pool.options, pool.additional);
            Break(())
        });
    }
}

#[inline(always)]
pub fn check_guards(work: &Work, subnet: &Subnet) -> Outcome {
    let rules = &work.classes.rules;
    require(rules.meets(&subnet.guard) && rules.meets(&work.scope.guard), Reason::Class)?;
    require(!rules.meets(&subnet.doubt), Reason::Class)
}
