//! Which subnet Kea selects for a request, and which one an address belongs to.
//!
//! Kea takes the subnet with the lowest id that admits the client: first among those with the relay's
//! interface id, then among those that list the link address, then among those whose prefix holds it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::net::Ipv6Addr;

use dhcp_ebpf::digest;
use dhcp_ebpf::v6::maps::{Ipv6, Link, LinkKey};
use ipnet::Ipv6Net;

use super::Site;
use super::inherit::Placed;

/// A prefix that belongs to a subnet.
#[derive(Clone, Copy)]
pub struct Claim {
    pub prefix: Ipv6Net,
    pub subnet: u32,
}

pub fn interface_key(id: &[u8]) -> (Ipv6, u32) {
    (LinkKey::interface_id(digest::of(0, id)), LinkKey::INTERFACE_ID)
}

/// Forwards the subnets whose `claims` overlap another subnet's. `what` names them, as in "its prefix".
pub fn forward_overlapping(mut claims: Vec<Claim>, what: &str, site: &mut Site) {
    claims.sort_by_key(|it| (it.prefix.network(), it.prefix.prefix_len(), it.subnet));
    // Prefixes nest, so one that overlaps any before it lies inside the last outermost one.
    let mut outer: Option<Claim> = None;
    for claim in claims {
        match outer.filter(|outer| outer.prefix.contains(&claim.prefix)) {
            Some(outer) if outer.subnet == claim.subnet => {}
            Some(outer) => {
                for (own, Claim { subnet, prefix }) in [(claim, outer), (outer, claim)] {
                    let why = format!("{what} overlaps {prefix} of subnet {subnet}");
                    site.forward_subnet(own.subnet, why);
                }
            }
            None => outer = Some(claim),
        }
    }
}

/// Disjoint ranges, in which the narrowest claim wins.
pub fn ranges(mut claims: Vec<Claim>) -> BTreeMap<Ipv6Addr, (Ipv6Addr, u32)> {
    claims.sort_by_key(|it| (it.prefix.prefix_len(), Reverse(it.subnet)));
    let mut ranges = BTreeMap::<Ipv6Addr, (Ipv6Addr, u32)>::new();
    for Claim { prefix, subnet } in claims {
        let (first, last) = (prefix.network(), prefix.broadcast());
        let around = ranges.range(..=first).next_back().filter(|(_, (end, _))| *end >= last);
        if let Some((&start, &(end, other))) = around {
            if other == subnet {
                continue;
            }
            if start < first {
                ranges.insert(start, ((first.to_bits() - 1).into(), other));
            }
            if last < end {
                ranges.insert((last.to_bits() + 1).into(), (end, other));
            }
        }
        ranges.insert(first, (last, subnet));
    }
    ranges
}

/// Fills in `links`, what `settings` says of it, and [`Facts::selected_by`](super::Facts).
pub fn fill(mut subnets: Vec<Placed<'_>>, site: &mut Site) {
    subnets.sort_by_key(|placed| placed.subnet.id);
    let lengths = common_lengths(site);
    let mut links = HashMap::new();
    for placed in &subnets {
        let Some(subnet) = site.tables.subnets.get(&placed.subnet.id) else { continue };
        let link = Link { subnet: subnet.id, link: subnet.link };
        let own = lengths.contains(&subnet.prefix).then_some((subnet.network, subnet.prefix));
        let relays = placed.relays().iter().map(|relay| (relay.octets(), LinkKey::RELAY));
        let id = placed.interface_id().map(|id| interface_key(id.as_bytes()));
        for key in own.into_iter().chain(relays).chain(id) {
            links.entry(key).or_insert(link);
        }
        if own.is_none() {
            let why = format!("too few subnets are a /{}, among too many lengths", subnet.prefix);
            site.forward_subnet(link.subnet, why);
        }
    }
    for placed in &subnets {
        let Some(facts) = site.subnets.get_mut(&placed.subnet.id) else { continue };
        let link = site.tables.subnets.get(&placed.subnet.id).map(|subnet| subnet.link);
        let leads_here = |key| links.get(&key).is_none_or(|it: &Link| Some(it.link) == link);
        let (first, last) = (facts.prefix.network().to_bits(), facts.prefix.broadcast().to_bits());
        let within = (first..=last).take(64).filter(|at| *at != first || first == last);
        let mut addresses =
            placed.relays().iter().map(Ipv6Addr::octets).chain(within.map(u128::to_be_bytes));
        let address = addresses.find(|address| leads_here((*address, LinkKey::RELAY)));
        let id = placed.interface_id().filter(|id| leads_here(interface_key(id.as_bytes())));
        std::sync::Arc::make_mut(facts).selected_by =
            (address.unwrap_or(first.to_be_bytes()), id.unwrap_or_default().into());
    }
    let settings = &mut site.tables.settings;
    settings.has_interface_ids = links.keys().any(|key| key.1 == LinkKey::INTERFACE_ID).into();
    settings.link_prefixes.iter_mut().zip(lengths).for_each(|(slot, length)| *slot = length as u8);
    site.tables.links = links;
}

/// The prefix lengths that most subnets have, as many as fit, longest first.
fn common_lengths(site: &Site) -> Vec<u32> {
    let mut counts = BTreeMap::<u32, usize>::new();
    for subnet in site.tables.subnets.values().filter(|subnet| subnet.prefix != 0) {
        *counts.entry(subnet.prefix).or_default() += 1;
    }
    let mut lengths = Vec::from_iter(counts.keys().copied());
    lengths.sort_by_key(|length| Reverse(counts[length]));
    lengths.truncate(site.tables.settings.link_prefixes.len() - 1);
    lengths.sort_by_key(|length| Reverse(*length));
    lengths
}
