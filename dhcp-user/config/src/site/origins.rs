//! One site from the configs of several Keas that serve side by side.

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{Context, Result};
use ipnet::Ipv4Net;

use super::Site;
use super::compile::compile_all;
use crate::model::{Dhcp4, Subnet};

/// Ids that are moved go up by a multiple of this, so that Kea's own can still be read in them.
const ID_STEP: u32 = 1_000_000;

/// What one Kea has put into a site.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Origin {
    /// What was added to its subnets' ids, as an earlier Kea uses some of them.
    pub id_offset: u32,
    /// Its config's place among the different ones. Keas with the same config share their leases.
    pub config: usize,
    /// Keas with the same config may differ in these two, so whoever has read each one sets them.
    pub has_raw_sockets: bool,
    pub hides_releases: bool,
    /// In order, and none inside another.
    prefixes: Arc<[Ipv4Net]>,
}

impl Origin {
    pub fn has(&self, address: Ipv4Addr) -> bool {
        let after = self.prefixes.partition_point(|prefix| prefix.network() <= address);
        after.checked_sub(1).is_some_and(|place| self.prefixes[place].contains(&address))
    }
}

/// The first config's classes are the site's.
pub fn compile_together(mut configs: Vec<Dhcp4>) -> Result<Site> {
    let (mut origins, mut ids) = (Vec::new(), std::collections::BTreeSet::new());
    for config in &mut configs {
        let collides = subnets(config).any(|subnet| ids.contains(&subnet.id));
        let last = ids.last().filter(|_| collides);
        let id_offset = last.map_or(0, |last: &u32| (last / ID_STEP + 1).saturating_mul(ID_STEP));
        let mut prefixes = Vec::new();
        for Subnet { id, subnet, .. } in subnets(config) {
            let cure =
                || format!("another Kea has the id of subnet {subnet}; give it one of its own");
            *id = id.checked_add(id_offset).with_context(cure)?;
            ids.insert(*id);
            prefixes.extend(subnet.trim().parse::<Ipv4Net>());
        }
        let prefixes = Ipv4Net::aggregate(&prefixes).into();
        origins.push(Origin { id_offset, config: origins.len(), prefixes, ..Origin::default() });
    }
    Ok(Site { origins, ..compile_all(&configs)? })
}

fn subnets(config: &mut Dhcp4) -> impl Iterator<Item = &mut Subnet> {
    let shared = config.shared_networks.iter_mut().flat_map(|network| &mut network.subnet4);
    config.subnet4.iter_mut().chain(shared)
}
