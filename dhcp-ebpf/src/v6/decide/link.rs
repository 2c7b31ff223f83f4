//! Selects the subnet as Kea does: by interface id, by `relay` list, and by prefix.

use super::{Maps, Work};
use crate::v6::maps::{Ipv6, Link, LinkKey, Settings};
use crate::v6::wire::{is_unset, network};
use crate::verifier::{barrier, copy, reload};

#[inline(always)]
pub fn select<'m>(work: &mut Work, maps: &'m impl Maps, settings: &Settings) -> Option<&'m Link> {
    let (request, key) = (&mut work.request, &mut work.key);
    // Kea 2.2 then goes by the packet's source, which for a forwarded request is the node.
    (!is_unset(&request.link_address)).then_some(())?;
    key.generation = work.generation;
    // Only the relay next to the client counts.
    let id = request.relay((request.relay_count as usize).wrapping_sub(1)).interface_id;
    if settings.has_interface_ids != 0 && !id.is_empty() {
        copy(&mut key.network, &LinkKey::interface_id(request.digest_of(0, id)));
        key.prefix = LinkKey::INTERFACE_ID;
        if let Some(link) = maps.link(key) {
            return Some(link);
        }
    }
    copy(&mut key.network, &request.link_address);
    key.prefix = LinkKey::RELAY;
    maps.link(key).or_else(
        #[inline(always)]
        || by_prefix(maps, settings, key, &request.link_address),
    )
}

/// The longest prefix in `links` that holds `address`.
pub fn find_link<'m>(
    maps: &'m impl Maps,
    settings: &Settings,
    generation: u32,
    address: Ipv6,
) -> Option<&'m Link> {
    by_prefix(maps, settings, &mut LinkKey { generation, network: address, prefix: 0 }, &address)
}

#[inline(always)]
fn by_prefix<'m>(
    maps: &'m impl Maps,
    settings: &Settings,
    key: &mut LinkKey,
    address: &Ipv6,
) -> Option<&'m Link> {
    for prefix in &settings.link_prefixes {
        key.prefix = reload(prefix).into();
        if key.prefix == 0 {
            break;
        }
        copy(&mut key.network, &network(address, key.prefix));
        barrier();
        if let Some(link) = maps.link(key) {
            return Some(link);
        }
    }
    None
}
