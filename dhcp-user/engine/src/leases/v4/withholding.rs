//! Which reserved addresses the kernel must not offer.
//!
//! It offers one without a lease, so it must be told of every lease that Kea has there and the map
//! lacks: a declined one, a stranger's, or one that only a sibling has seen.

use std::net::IpAddr;

use super::{LeaseMap, Leases, V4};
use crate::Instant;
use crate::address::Range;

/// Whether `withheld` is complete.
#[derive(Clone, Copy, Default)]
pub(super) struct Withholding {
    /// `None` until this daemon has a view of its own.
    pub is_complete: Option<bool>,
    /// Since the last full sync began, some address may have been left out.
    pub has_gap: bool,
}

impl<M: LeaseMap> Leases<V4<M>> {
    /// A sync that began at `began` has read `range`.
    pub(super) fn lift_withholding(&mut self, (first, last): Range, began: Instant) {
        for (address, since) in self.store.map.all_withheld() {
            let is_taken = self.record(address.into()).is_some_and(|record| record.is_taken(began));
            let is_needed = is_taken && !self.is_mapped(address.into());
            if (first..=last).contains(&IpAddr::from(address))
                && !is_needed
                && since < began.as_seconds()
            {
                self.store.map.set_withheld(address, None);
            }
        }
    }
}
