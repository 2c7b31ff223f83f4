//! The config of DHCPv4.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::Result;
use dhcp_config::resources::Finding;
use dhcp_config::running::RunningConfig;
use dhcp_config::site::{self, RELAY_PREFIX, Reservations, Site, Tables, barred};
use dhcp_ebpf::digest;
use dhcp_ebpf::maps::Subnet;
use ipnet::Ipv4Net;

use super::{Config, Each, Limits, Outline, PoolOutline, View};
use crate::address::{Family, Range, v4};
use crate::publish::{Compiled, Coverage, Ingredients};
use crate::{Seconds, host};

impl From<&Subnet> for Outline {
    fn from(subnet: &Subnet) -> Self {
        let (network, lease) = (subnet.network.into(), subnet.lifetime.default);
        Self {
            id: subnet.id,
            prefix: Ipv4Net::new(network, subnet.prefix as u8).unwrap_or_default().into(),
            link: subnet.link,
            lifetime: subnet.lifetime,
            t1: Seconds(subnet.timers.for_lease(lease).0.unwrap_or(lease / 2)),
            is_forwarded: subnet.forwarded != 0,
            is_crowded: subnet.is(Subnet::AFRESH_TO_KEA),
            drift: subnet.drift,
        }
    }
}

fn range<A: Into<IpAddr>>((first, last): (A, A)) -> Range {
    (first.into(), last.into())
}

impl View for Site {
    fn family(&self) -> Family {
        Family::V4
    }

    fn digest(&self) -> u64 {
        self.tables.settings.kea_config_digest
    }

    fn is_from_kea(&self) -> bool {
        !self.subnets.is_empty()
    }

    fn subnet_count(&self) -> usize {
        self.tables.subnets.len()
    }

    fn subnets(&self) -> Each<'_, Outline> {
        Box::new(self.tables.subnets.values().map(|subnet| Outline::from(&**subnet)))
    }

    fn subnet(&self, id: u32) -> Option<Outline> {
        self.tables.subnets.get(&id).map(|subnet| Outline::from(&**subnet))
    }

    fn subnet_id_at(&self, address: IpAddr) -> Option<u32> {
        Some(host::link_of(&self.tables, v4(address)).filter(|_| address.is_ipv4())?.subnet)
    }

    fn ranges(&self, subnet: u32) -> Vec<Range> {
        Vec::from_iter(self.tables.subnets.get(&subnet).map(|it| range(it.range())))
    }

    fn pools(&self) -> Each<'_, PoolOutline> {
        Box::new(self.subnets.iter().flat_map(|(&subnet, facts)| {
            facts.pools.iter().map(move |&(first, last)| PoolOutline {
                subnet,
                range: range((first, last)),
                size: u64::from(last.to_bits().saturating_sub(first.to_bits())) + 1,
            })
        }))
    }

    fn limits(&self, subnet: u32) -> Limits {
        let facts = self.subnets.get(&subnet);
        let barred = self.tables.subnets.get(&subnet).into_iter().flat_map(|it| barred(it));
        Limits {
            forwarded: facts.and_then(|facts| facts.forwarded.clone()),
            witnessed_only: facts.and_then(|facts| facts.witnessed_only.clone()),
            barred: barred.map(range).collect(),
        }
    }

    fn class_lifetimes(&self) -> Each<'_, u32> {
        let classes = self.tables.classes.values().chain(self.tables.keyed_classes.values());
        Box::new(classes.map(|class| class.lifetime.default))
    }

    fn subnet_id_for_relay(&self, relay: IpAddr) -> Option<u32> {
        let listed = self.relays.get(&v4(relay).into()).and_then(|ids| ids.first().copied());
        self.subnet_id_at(relay).or(listed)
    }

    fn findings(&self) -> &[Finding] {
        &self.findings
    }

    fn advice(&self) -> Each<'_, String> {
        let stash = self.stashes_agent_options.then(|| {
            "Kea's stash-agent-options has no effect behind a node, so a unicast renewal has no \
             circuit id; reserve by MAC or client id, and do not test relay4"
                .into()
        });
        let classes = self.doubtful_classes.iter().map(|(name, why)| {
            format!("class {name}: {why}; requests that it might affect go to Kea")
        });
        let hidden = self.hidden_subnets.iter().map(|prefix| {
            format!(
                "subnet {prefix} overlaps one with a lower id, which Kea will serve its relay's \
                 clients from; remove the overlap, or give it the lower id"
            )
        });
        Box::new(
            stash.into_iter().chain(self.exceptions.iter().cloned()).chain(hidden).chain(classes),
        )
    }

    /// By the address alone, as Kea finds a conflict: the lease may have the id of a subnet that is gone.
    fn is_reserved(&self, address: IpAddr) -> bool {
        !self.reservations.is_empty()
            && (self.subnet_id_at(address))
                .is_some_and(|subnet| self.reservations.contains(subnet, v4(address).into()))
    }

    fn reserved_within(&self, subnet: u32, (first, last): Range) -> Each<'_, IpAddr> {
        let range = (v4(first).into(), v4(last).into());
        Box::new(self.reservations.within(subnet, range).map(IpAddr::from))
    }

    fn is_barred(&self, subnet: u32, address: IpAddr) -> bool {
        Site::is_barred(self, subnet, v4(address).into())
    }
}

impl Config for Site {
    type Tables = Tables;

    fn tables(&self) -> &Tables {
        &self.tables
    }

    fn inherited(tables: Tables) -> Self {
        let relays = tables.links.iter().filter(|((_, prefix), _)| *prefix == RELAY_PREFIX);
        let relays =
            relays.map(|((address, _), link)| ((*address).into(), vec![link.subnet])).collect();
        let reservations = Arc::new(Reservations::offered_in(&tables.hosts));
        Site { tables, relays, reservations, ..Site::default() }
    }

    fn compile(texts: Vec<Arc<String>>, known: Option<Arc<Self>>) -> Compiled<Self> {
        // Of a config that cannot be read, nothing is certain.
        let mut can_change_unseen = true;
        let compile = || {
            let (mut distinct, mut places) = (Vec::new(), Vec::new());
            for text in &texts {
                let running = RunningConfig::new(text)?;
                let digest = running.digest()?;
                let earlier = distinct.iter().position(|&(_, known)| known == digest);
                let place = earlier.unwrap_or(distinct.len());
                places.push((place, running.has_raw_sockets(), running.hides_releases()));
                distinct.extend(earlier.is_none().then_some((running, digest)));
            }
            let digest = distinct.iter().map(|it| it.1).reduce(digest::mix).unwrap_or_default();
            let site = match known.filter(|known| known.tables.settings.kea_config_digest == digest)
            {
                Some(known) => known,
                None => {
                    let models = distinct.into_iter().map(|(running, _)| running.model());
                    let models = models.collect::<Result<Vec<_>>>()?;
                    drop(texts);
                    can_change_unseen = models.iter().any(site::can_change_unseen);
                    let mut site = site::compile_together(models)?;
                    site.tables.settings.kea_config_digest = digest;
                    Arc::new(site)
                }
            };
            can_change_unseen = site.can_change_unseen;
            let origin = |(place, has_raw_sockets, hides_releases): (usize, bool, bool)| {
                let mut origin = site.origins[place].clone();
                (origin.has_raw_sockets, origin.hides_releases) = (has_raw_sockets, hides_releases);
                origin
            };
            let origins = places.into_iter().map(origin).collect();
            Ok((site, origins))
        };
        let site = compile().map_err(|error: anyhow::Error| format!("{error:#}"));
        Compiled { site, can_change_unseen }
    }

    fn draft(ingredients: Ingredients<Self>) -> (Self, Vec<Finding>) {
        let Ingredients { config, coverage, before, drifts, afresh_to_kea } = ingredients;
        let (mut site, same_config) = (Site::clone(&config), before.digest() == config.digest());
        let mut disagreements = Vec::new();
        match &coverage {
            Coverage::All => {}
            Coverage::Unknown => keep_limits_of(&before.tables, same_config, &mut site),
            Coverage::Only(resources) => disagreements = resources.apply(&mut site),
        }
        for (id, code) in drifts.into_iter().filter(|_| same_config) {
            site.tables.edit_subnet(id, |subnet| subnet.drift.insert(code));
        }
        for id in site.subnets.keys() {
            let mark = if afresh_to_kea.contains(id) { Subnet::AFRESH_TO_KEA } else { 0 };
            site.tables.edit_subnet(*id, |subnet| {
                subnet.needs_lease = subnet.needs_lease & !Subnet::AFRESH_TO_KEA | mark
            });
        }
        (site, disagreements)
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
