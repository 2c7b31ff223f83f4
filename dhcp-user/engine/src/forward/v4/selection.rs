//! Which subnet a forwarded request names, so that Kea selects the one that it would have selected
//! by itself. Kea ignores its `relay` lists once a subnet is named, so they are resolved here.

use dhcp_config::site::Site;
use dhcp_ebpf::bits::Bits;
use dhcp_ebpf::maps::{Ipv4, Subnet, UNGUARDED};
use dhcp_ebpf::wire::code::{self, message, relay};
use dhcp_ebpf::wire::{BROADCAST, Request, UNSET};

use super::{Message, Selection};
use crate::host;

/// An address in the client's subnet. A DISCOVER gets several, to try in order, if class guards
/// that only Kea can evaluate decide between them. `rules` are the request's, if known.
pub fn subnets_for(
    request: &Message,
    arrived: &Request,
    rules: Option<Bits>,
    site: &Site,
) -> Vec<Ipv4> {
    let header = &request.header;
    let candidates = relay_candidates(header.giaddr, rules, site);
    let Some(last) = candidates.last() else {
        let choices =
            [header.giaddr, arrived.arrival.on_link, header.ciaddr, arrived.frame.ip.source];
        let is_usable = |&address: &Ipv4| address != UNSET && address != BROADCAST;
        return choices.into_iter().find(is_usable).into_iter().collect();
    };
    if request.kind() == Some(message::DISCOVER) {
        return candidates.into_iter().map(Subnet::first_host).collect();
    }
    let home = request.requested_address().and_then(|at| host::subnet_of(&site.tables, at));
    let nearest = home.and_then(|home| {
        let holding = candidates.iter().find(|subnet| subnet.id == home.id);
        holding.or_else(|| candidates.iter().rfind(|subnet| subnet.link == home.link))
    });
    vec![nearest.unwrap_or(last).first_host()]
}

/// The subnets that Kea may select for a relay in a `relay` list, in its order.
fn relay_candidates(giaddr: Ipv4, rules: Option<Bits>, site: &Site) -> Vec<&Subnet> {
    // The maps of an earlier daemon may have 0.0.0.0 for a relay.
    let listed = site.relays.get(&giaddr.into()).filter(|_| giaddr != UNSET);
    let Some(ids) = listed else { return Vec::new() };
    let listing = ids.iter().filter_map(|id| site.tables.subnets.get(id)).map(|subnet| &**subnet);
    let holding = host::subnet_of(&site.tables, giaddr);
    let mut candidates = Vec::new();
    for subnet in listing.chain(holding.filter(|subnet| !ids.contains(&subnet.id))) {
        if rules.unwrap_or(UNGUARDED).meets(&subnet.guard) {
            candidates.push(subnet);
            break;
        }
        let exact = site.subnets.get(&subnet.id).is_some_and(|facts| facts.guard_is_exact);
        if rules.is_none() || !exact {
            candidates.push(subnet);
        }
    }
    candidates
}

/// The address that Kea will go by, where we name `ours`.
pub fn as_kea_selects(request: &Message, ours: Ipv4) -> Ipv4 {
    let named =
        [request.relay_address(relay::LINK_SELECTION), request.fixed(code::SUBNET_SELECTION)];
    named.into_iter().flatten().find(|&address| address != UNSET).unwrap_or(ours)
}

/// How Kea is told of the subnet that holds `address`.
pub fn naming(address: Ipv4, site: &Site) -> Selection {
    // Until Kea's config has been read it may ignore the sub-option, and never the option.
    if site.ignores_link_selection || site.subnets.is_empty() {
        Selection::Subnet(address)
    } else {
        Selection::Link(address)
    }
}
