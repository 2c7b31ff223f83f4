//! Which reserved addresses the kernel must not offer.
//!
//! It offers one without a lease, so it must be told of every lease that Kea has there and the map
//! lacks: a declined one, a stranger's, or one that only a sibling has seen.

use std::net::Ipv4Addr;

use super::{LeaseMap, Leases, Range};
use crate::Instant;

/// Whether `withheld` is complete.
#[derive(Clone, Copy, Default)]
pub(super) struct Withholding {
    /// `None` until this daemon has a view of its own.
    is_complete: Option<bool>,
    /// Since the last full sync began, some address may have been left out.
    has_gap: bool,
}

impl<M: LeaseMap> Leases<M> {
    /// As [`Control::offers`](dhcp_ebpf::maps::Control::offers), unless an earlier daemon's word stands.
    pub fn may_offer(&self) -> Option<bool> {
        self.withholding.is_complete
    }

    pub(super) fn withhold(&mut self, address: Ipv4Addr, now: Instant) {
        if !self.map.set_withheld(address.octets(), Some(now.as_seconds())) {
            self.stop_offers();
        }
    }

    /// Until a full sync that begins later has ended.
    pub fn stop_offers(&mut self) {
        self.withholding = Withholding { is_complete: Some(false), has_gap: true };
    }

    pub(super) fn begin_withholding(&mut self) {
        self.withholding.has_gap = false;
    }

    /// A sync that began at `began` has read `range`.
    pub fn lift_withholding(&mut self, (first, last): Range, began: Instant) {
        for (address, since) in self.map.all_withheld() {
            let is_taken = self.record(address.into()).is_some_and(|record| record.is_taken(began));
            let is_needed = is_taken && !self.is_mapped(address.into());
            if (first..=last).contains(&Ipv4Addr::from(address))
                && !is_needed
                && since < began.as_seconds()
            {
                self.map.set_withheld(address, None);
            }
        }
    }

    /// It has read all addresses.
    pub(super) fn complete_withholding(&mut self) {
        self.withholding.is_complete = Some(!self.withholding.has_gap);
    }
}
