//! What this node could do for each of Kea's leases, were Kea to go down now.

use std::net::IpAddr;

use dhcp_ebpf::maps::Lifetime;

use super::Engine;
use crate::config::View;
use crate::leases::Record;
use crate::outlook::{Cause, Prospect, Prospects};
use crate::{Family, Instant, Protocol, Seconds};

/// The forwarder waits meanwhile, for about a microsecond each.
const PAGE: usize = 1024;

impl<P: Protocol> Engine<P> {
    /// One page, from the address `first` on.
    pub fn prospects(&self, first: IpAddr, now: Instant) -> Prospects {
        let mut records = self.leases.within((first, P::FAMILY.all().1));
        let page = records.by_ref().take(PAGE).filter(|(_, record)| record.is_taken(now));
        let leases = page.filter_map(|(address, it)| self.prospect(address, it, now)).collect();
        Prospects { leases, next: records.next().map(|(address, _)| address) }
    }

    /// A declined address has no client.
    fn prospect(&self, address: IpAddr, record: &Record, now: Instant) -> Option<Prospect> {
        let holder = record.holder();
        let ia = if P::FAMILY == Family::V6 { holder.id } else { 0 };
        (holder.mac.is_some() || ia != 0).then_some(())?;
        let seconds = |until: Instant| (until - now).as_secs().try_into().unwrap_or(u32::MAX);
        let site = self.publisher.site();
        let (subnet, entry) = (site.subnet_at(address), self.leases.store.get(address));
        let stored = entry.as_ref().map(P::describe);
        let by_kernel = Instant::from_seconds(stored.map_or(0, |entry| entry.granted_until));
        let granted_until = record.granted_until().max(by_kernel);
        let is_hold = record.ordinary.0 != 0;
        let may_be_hold = is_hold
            || subnet.is_some_and(|it| {
                record.lifetime.0 > it.lifetime.default && it.lifetime.default != Lifetime::INFINITE
            });

        let obstacle = match subnet.filter(|subnet| !subnet.is_forwarded) {
            None => Some(Cause::Forwarded),
            Some(subnet) if !subnet.drift.is_empty() => Some(Cause::Drift),
            Some(subnet)
                if record.differs()
                    || self.forwarder.never_hits(address)
                    || site.is_barred(subnet.id, address) =>
            {
                Some(Cause::NeverHits)
            }
            Some(_) => None,
        };
        let longest = subnet.and_then(|it| {
            self.holds.longest(&it, Some(address), it.lifetime, self.syncer.freshness(now)).ok()
        });
        let unrecorded_until = self.siblings.forgot_at() + record.ordinary.duration();
        Some(Prospect {
            address,
            mac: holder.mac,
            ia,
            lifetime: record.lifetime,
            in_kea: seconds(record.expires),
            told: seconds(if may_be_hold {
                granted_until.min(record.expires)
            } else {
                record.expires
            }),
            has_left: is_hold && granted_until.max(unrecorded_until) <= now,
            in_map: entry.map(|it| P::seconds_left(&it, now).try_into().unwrap_or(u32::MAX)),
            obstacle,
            learnt: stored.map_or(0, |entry| entry.learnt),
            longest_hold: longest.unwrap_or_default(),
            t1: subnet.map_or(Seconds(0), |it| it.t1.max(Seconds(1))),
        })
    }
}
