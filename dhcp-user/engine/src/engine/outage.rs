//! What this node could do for each of Kea's leases, were Kea to go down now.

use std::net::Ipv4Addr;

use dhcp_ebpf::maps::{Lease, Lifetime};
use dhcp_ebpf::wire::code;

use super::Engine;
use crate::leases::{LeaseMap, Record};
use crate::outlook::{self, Cause, Prospect, Prospects};
use crate::{Instant, Seconds, host};

/// The forwarder waits meanwhile, for about a microsecond each.
const PAGE: usize = 1024;

impl<M: LeaseMap> Engine<M> {
    /// One page, from the address `first` on.
    pub fn prospects(&self, first: Ipv4Addr, now: Instant) -> Prospects {
        let mut records = self.leases.within((first, Ipv4Addr::BROADCAST));
        let page = records.by_ref().take(PAGE).filter(|(_, record)| record.is_taken(now));
        let leases = page.filter_map(|(address, it)| self.prospect(address, it, now)).collect();
        Prospects { leases, next: records.next().map(|(address, _)| address) }
    }

    /// A declined address has no MAC, and no client.
    fn prospect(&self, address: Ipv4Addr, record: &Record, now: Instant) -> Option<Prospect> {
        let mac = record.holder().mac?;
        let seconds = |until: Instant| (until - now).as_secs().try_into().unwrap_or(u32::MAX);
        let tables = &self.publisher.site().tables;
        let subnet = host::subnet_of(tables, address);
        let entry = self.leases.map.get(address.octets());
        let by_kernel = Instant::from_seconds(entry.map_or(0, |entry| entry.granted_until));
        let granted_until = record.granted_until().max(by_kernel);
        let is_hold = record.ordinary.0 != 0;
        let may_be_hold = is_hold
            || subnet.is_some_and(|it| {
                record.lifetime.0 > it.lifetime.default && it.lifetime.default != Lifetime::INFINITE
            });

        let obstacle = match subnet.filter(|subnet| subnet.forwarded == 0) {
            None => Some(Cause::Forwarded),
            Some(subnet) if !subnet.drift.is_empty() => Some(Cause::Drift),
            Some(subnet)
                if record.differs()
                    || self.forwarder.never_hits(address)
                    || self.publisher.site().is_barred(subnet.id, address) =>
            {
                Some(Cause::NeverHits)
            }
            Some(_) => None,
        };
        let longest = subnet.and_then(|it| {
            self.holds.longest(it, Some(address), it.lifetime, self.syncer.freshness(now)).ok()
        });
        let unrecorded_until = self.siblings.forgot_at() + record.ordinary.duration();
        Some(Prospect {
            address,
            mac,
            lifetime: record.lifetime,
            in_kea: seconds(record.expires),
            told: seconds(if may_be_hold {
                granted_until.min(record.expires)
            } else {
                record.expires
            }),
            has_left: is_hold && granted_until.max(unrecorded_until) <= now,
            in_map: entry.map(|it| it.seconds_left(now.as_millis()).try_into().unwrap_or(u32::MAX)),
            obstacle,
            learnt: entry.as_ref().map_or(0, learnt),
            longest_hold: longest.unwrap_or_default(),
            t1: subnet.map_or(Seconds(0), outlook::t1),
        })
    }
}

/// What a request must repeat in order to hit. A reservation's name needs no answer of Kea's.
fn learnt(entry: &Lease) -> u64 {
    let is_named = entry.is(Lease::RESERVED) && entry.names[0] != code::CLIENT_FQDN;
    entry.witnessed ^ if is_named { 0 } else { entry.names_digest }
}
