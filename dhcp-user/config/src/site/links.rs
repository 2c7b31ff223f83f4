//! Which subnet Kea selects for an address.
//!
//! Kea takes the subnet with the lowest id that admits the client, first among those that list the
//! relay and then among those whose prefix holds the address.

use std::collections::{BTreeSet, HashMap};
use std::net::Ipv4Addr;

use dhcp_ebpf::bits::Bits;
use dhcp_ebpf::maps::Link;
use ipnet::Ipv4Net;

use super::Site;

/// The prefix length of the entries for relays.
pub const RELAY_PREFIX: u32 = 32;

/// For each subnet that its prefix alone does not single out, why.
pub fn unclear(prefixes: impl Iterator<Item = (u32, Ipv4Net)>) -> HashMap<u32, String> {
    let mut sorted: Vec<_> = prefixes.map(|(id, prefix)| (prefix, id)).collect();
    sorted.sort_by_key(|&(prefix, id)| (prefix.network(), prefix.prefix_len(), id));
    let mut causes = HashMap::new();
    // Prefixes nest, so one that overlaps any before it lies inside the last outermost one.
    let mut outer: Option<(Ipv4Net, u32)> = None;
    for (prefix, id) in sorted {
        match outer.filter(|(outer, _)| outer.contains(&prefix)) {
            Some((outer, outer_id)) => {
                causes.insert(id, format!("it overlaps subnet {outer_id} ({outer})"));
                causes.insert(outer_id, format!("it overlaps subnet {id} ({prefix})"));
            }
            None => outer = Some((prefix, id)),
        }
        if !(1..RELAY_PREFIX).contains(&prefix.prefix_len().into()) {
            causes.insert(id, format!("its prefix is a /{}", prefix.prefix_len()));
        }
    }
    causes
}

/// Fills in `links` and `link_prefixes` from the subnets and relays.
pub fn fill(site: &mut Site, unclear: &HashMap<u32, String>) {
    // Kea reads these lists only for a request that has a `giaddr`.
    site.relays.remove(&Ipv4Addr::UNSPECIFIED);
    let tables = &mut site.tables;
    let subnets = &tables.subnets;
    for subnet in subnets.values().filter(|subnet| (1..RELAY_PREFIX).contains(&subnet.prefix)) {
        let selected = if unclear.contains_key(&subnet.id) { Bits::NONE } else { subnet.guard };
        let link = Link { subnet: subnet.id, link: subnet.link, selected, reachable: selected };
        tables.links.entry((subnet.network, subnet.prefix)).or_insert(link);
    }
    for (relay, ids) in &site.relays {
        let mut candidates = ids.iter().filter_map(|id| subnets.get(id)).peekable();
        let Some(&first) = candidates.peek() else { continue };
        let same_link = candidates.take_while(|subnet| subnet.link == first.link);
        let reachable = same_link.fold(Bits::NONE, |rules, subnet| rules | subnet.guard);
        let link = Link { subnet: first.id, link: first.link, selected: first.guard, reachable };
        tables.links.insert((relay.octets(), RELAY_PREFIX), link);
    }
    let relayed: BTreeSet<_> =
        site.relays.values().flatten().filter(|id| unclear.contains_key(id)).collect();
    let hidden = relayed.into_iter().filter_map(|id| {
        let named = subnets.get(id)?.first_host();
        subnets.range(..id).find(|(_, earlier)| earlier.contains(named))?;
        Some(site.subnets.get(id)?.prefix)
    });
    site.hidden_subnets = hidden.collect();
    let lengths: BTreeSet<_> = tables.links.keys().map(|&(_, prefix)| prefix as u8).collect();
    for (slot, length) in tables.settings.link_prefixes.iter_mut().zip(lengths.into_iter().rev()) {
        *slot = length;
    }
}
