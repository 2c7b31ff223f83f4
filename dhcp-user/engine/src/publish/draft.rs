//! What should be in the maps: Kea's config, less what the resources and the witness take out.

use std::collections::BTreeSet;
use std::sync::Arc;

use dhcp_config::resources::Finding;
use dhcp_config::site::{RELAY_PREFIX, Reservations, Site, Tables};
use dhcp_ebpf::maps::Subnet;

use super::Coverage;
use crate::witness::DriftKey;

pub struct Ingredients {
    pub(super) config: Arc<Site>,
    pub(super) coverage: Coverage,
    /// What is in force.
    pub(super) before: Arc<Site>,
    /// Those that were found under `before`.
    pub(super) drifts: Vec<DriftKey>,
    /// By subnet id.
    pub(super) afresh_to_kea: BTreeSet<u32>,
}

pub struct Draft {
    pub(super) site: Arc<Site>,
    pub(super) disagreements: Arc<[Finding]>,
    pub(super) tables_differ: bool,
    pub(super) served_subnets: usize,
}

impl Ingredients {
    pub(super) fn draft(self) -> Draft {
        let (mut site, before) = (Site::clone(&self.config), &self.before.tables);
        let same_config =
            before.settings.kea_config_digest == site.tables.settings.kea_config_digest;
        let mut disagreements = Vec::new();
        match &self.coverage {
            Coverage::All => {}
            Coverage::Unknown => keep_limits_of(before, same_config, &mut site),
            Coverage::Only(resources) => disagreements = resources.apply(&mut site),
        }
        for (id, code) in self.drifts.into_iter().filter(|_| same_config) {
            site.tables.edit_subnet(id, |subnet| subnet.drift.insert(code));
        }
        for id in site.subnets.keys() {
            let mark = if self.afresh_to_kea.contains(id) { Subnet::AFRESH_TO_KEA } else { 0 };
            site.tables.edit_subnet(*id, |subnet| {
                subnet.needs_lease = subnet.needs_lease & !Subnet::AFRESH_TO_KEA | mark
            });
        }
        Draft {
            tables_differ: site.tables != *before,
            served_subnets: site.tables.subnets.values().filter(|it| it.forwarded == 0).count(),
            site: Arc::new(site),
            disagreements: disagreements.into(),
        }
    }
}

/// While the resources are unknown, serves no more than was served when they were known.
fn keep_limits_of(before: &Tables, same_config: bool, site: &mut Site) {
    let hosts = |tables: &Tables| tables.settings.classifier.hosts_version;
    // The tables of layout 1 have no reservations, and so cannot serve beside our view of the leases.
    let lacks_hosts = same_config && hosts(before) != hosts(&site.tables);
    if same_config && !lacks_hosts {
        // A class that disagreed with its resource may have added rules.
        let subnets =
            site.tables.subnets.clone().into_iter().chain(before.subnets.clone()).collect();
        site.tables = Tables { subnets, ..before.clone() };
    }
    if lacks_hosts {
        for (id, before) in &before.subnets {
            site.tables.edit_subnet(*id, |subnet| subnet.drift.include(&before.drift));
        }
    }
    let unserved = site
        .subnets
        .iter()
        .filter(|(id, _)| before.subnets.get(id).is_none_or(|before| before.forwarded != 0));
    for (id, why) in Vec::from_iter(unserved.map(|(id, facts)| (*id, facts.forwarded.clone()))) {
        site.forward_subnet(
            id,
            why.unwrap_or_else(|| "the resources have not been read yet".into()),
        );
    }
}

/// As much of a site as the maps of an earlier daemon tell.
pub(super) fn inherited(tables: Tables) -> Site {
    let relays = tables.links.iter().filter(|((_, prefix), _)| *prefix == RELAY_PREFIX);
    let relays =
        relays.map(|((address, _), link)| ((*address).into(), vec![link.subnet])).collect();
    let reservations = Arc::new(Reservations::offered_in(&tables.hosts));
    Site { tables, relays, reservations, ..Site::default() }
}
