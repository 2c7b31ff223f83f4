//! Finds the link that an address is on.

use super::Maps;
use crate::maps::{Ipv4, Link, LinkKey, Settings, network};
use crate::verifier::reload;

/// The longest prefix in `links` that holds `address`. Entries of /32 come from `relay` lists,
/// which count only for `giaddr`.
#[inline(always)]
pub fn find_link<'m>(
    maps: &'m impl Maps,
    settings: &Settings,
    generation: u32,
    address: Ipv4,
    by_relay: bool,
) -> Option<&'m Link> {
    let skipped = if by_relay { 0 } else { 32 };
    for prefix in &settings.link_prefixes {
        let prefix = u32::from(reload(prefix));
        if prefix == 0 {
            break;
        }
        let key = LinkKey { generation, network: network(address, prefix).to_be_bytes(), prefix };
        if prefix != skipped
            && let Some(link) = maps.link(&key)
        {
            return Some(link);
        }
    }
    None
}
