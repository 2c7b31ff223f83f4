//! Which subnet a forwarded request names, so that Kea selects the one that it would have selected
//! by itself. Kea ignores its `relay` lists once a subnet is named, so they are resolved here.

use dhcp_ebpf::bits::Bits;
use dhcp_ebpf::maps::{Ipv4, Subnet, UNGUARDED};
use dhcp_ebpf::wire::code::message;
use dhcp_ebpf::wire::{BROADCAST, UNSET};

use super::{Errand, Node};
use crate::forward::{self, Message, Selection};
use crate::host;
use crate::leases::LeaseMap;

/// Kea's silence for this long means that the subnet does not admit the client.
const SILENCE_MS: u64 = 500;

impl<M: LeaseMap> Node<M> {
    /// An address in the client's subnet. A DISCOVER gets several, to try in order, if class guards
    /// that only Kea can evaluate decide between them. `rules` are the request's, if known.
    pub(super) fn link_addresses(&self, request: &Message, rules: Option<Bits>) -> Vec<Ipv4> {
        let (header, arrived) = (&request.header, &self.work.request);
        let candidates = self.relay_candidates(header.giaddr, rules);
        let Some(last) = candidates.last() else {
            let choices =
                [header.giaddr, arrived.arrival.on_link, header.ciaddr, arrived.frame.ip.source];
            let is_usable = |&address: &Ipv4| address != UNSET && address != BROADCAST;
            return choices.into_iter().find(is_usable).into_iter().collect();
        };
        if request.kind() == Some(message::DISCOVER) {
            return candidates.into_iter().map(Subnet::first_host).collect();
        }
        let home =
            request.requested_address().and_then(|at| host::subnet_of(&self.site.tables, at));
        let nearest = home.and_then(|home| {
            let holding = candidates.iter().find(|subnet| subnet.id == home.id);
            holding.or_else(|| candidates.iter().rfind(|subnet| subnet.link == home.link))
        });
        vec![nearest.unwrap_or(last).first_host()]
    }

    /// The subnets that Kea may select for a relay in a `relay` list, in its order.
    fn relay_candidates(&self, giaddr: Ipv4, rules: Option<Bits>) -> Vec<&Subnet> {
        let Some(ids) = self.site.relays.get(&giaddr.into()) else { return Vec::new() };
        let listing =
            ids.iter().filter_map(|id| self.site.tables.subnets.get(id)).map(|subnet| &**subnet);
        let holding = host::subnet_of(&self.site.tables, giaddr);
        let mut candidates = Vec::new();
        for subnet in listing.chain(holding.filter(|subnet| !ids.contains(&subnet.id))) {
            if rules.unwrap_or(UNGUARDED).meets(&subnet.guard) {
                candidates.push(subnet);
                break;
            }
            let exact = self.site.subnets.get(&subnet.id).is_some_and(|facts| facts.guard_is_exact);
            if rules.is_none() || !exact {
                candidates.push(subnet);
            }
        }
        candidates
    }

    pub(super) fn selection(&self, link: Ipv4) -> Selection {
        // Until Kea's config has been read it may ignore the sub-option, and never the option.
        if self.site.ignores_link_selection || self.site.subnets.is_empty() {
            Selection::Subnet(link)
        } else {
            Selection::Link(link)
        }
    }

    /// The DISCOVERs that Kea has left unanswered, each for its next subnet. To be called about
    /// once a second.
    pub fn retries(&mut self, now_ms: u64) -> Vec<Message> {
        let mut retries = Vec::new();
        self.pending.for_each(|xid, errand| {
            if let Errand::Client(forwarded) = errand
                && now_ms >= forwarded.asked_ms + SILENCE_MS
                && let Some(next) = forwarded.untried.next()
            {
                forwarded.asked_ms = now_ms;
                let mut out = forward::for_kea(&forwarded.request, next, forwarded.server_id, None);
                out.header.xid = xid;
                retries.push(out);
            }
        });
        retries
    }
}
