//! The config of DHCPv6.

use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;

use anyhow::Result;
use dhcp_config::resources::Finding;
use dhcp_config::running::RunningConfig;
use dhcp_config::site::Origin;
use dhcp_config::v6::{self, PoolRange, Site, Tables};
use dhcp_ebpf::v6::maps::{LinkKey, Subnet};
use ipnet::Ipv6Net;

use super::{Config, Each, Limits, Outline, PoolOutline, View};
use crate::Seconds;
use crate::address::{self, Family, Range};
use crate::publish::{Compiled, Ingredients};

fn prefix_of(subnet: &Subnet) -> Ipv6Net {
    Ipv6Net::new(subnet.network.into(), subnet.prefix as u8).unwrap_or_default()
}

impl From<&Subnet> for Outline {
    fn from(subnet: &Subnet) -> Self {
        let told = subnet.times.told(subnet.times.valid.default, 0);
        Self {
            id: subnet.id,
            prefix: prefix_of(subnet).into(),
            link: 0,
            lifetime: subnet.times.valid,
            // Left to itself, a client renews at half of the preferred lifetime.
            t1: Seconds(if told.renew == 0 { told.preferred / 2 } else { told.renew }),
            is_forwarded: subnet.forwarded != 0,
            is_crowded: subnet.is(Subnet::AFRESH_TO_KEA),
            drift: subnet.drift,
        }
    }
}

impl View for Site {
    fn family(&self) -> Family {
        Family::V6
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
        self.subnet_of(address::v6(address).into()).filter(|_| address.is_ipv6())
    }

    fn ranges(&self, subnet: u32) -> Vec<Range> {
        let own = self.ranges.iter().filter(|(_, (_, id))| *id == subnet);
        own.map(|(&first, &(last, _))| (first.into(), last.into())).collect()
    }

    fn pools(&self) -> Each<'_, PoolOutline> {
        Box::new(self.subnets.iter().flat_map(|(&subnet, facts)| {
            facts.pools.iter().map(move |&PoolRange { first, last, prefix_len }| {
                let host_bits = if prefix_len == 0 { 0 } else { 128 - prefix_len.min(128) };
                let steps = last.to_bits().saturating_sub(first.to_bits()) >> host_bits;
                let size = u64::try_from(steps).unwrap_or(u64::MAX).saturating_add(1);
                PoolOutline { subnet, range: (first.into(), last.into()), size }
            })
        }))
    }

    fn limits(&self, subnet: u32) -> Limits {
        let facts = self.subnets.get(&subnet);
        Limits {
            forwarded: facts.and_then(|facts| facts.forwarded.clone()),
            witnessed_only: facts.and_then(|facts| facts.witnessed_only.clone()),
            barred: Vec::new(),
        }
    }

    fn class_lifetimes(&self) -> Each<'_, u32> {
        Box::new(self.tables.classes.values().map(|classes| classes.valid.default))
    }

    fn subnet_id_for_relay(&self, relay: IpAddr) -> Option<u32> {
        let listed = self.tables.links.get(&(address::v6(relay), LinkKey::RELAY));
        listed.map(|link| link.subnet).or_else(|| self.subnet_id_at(relay))
    }

    fn findings(&self) -> &[Finding] {
        &self.findings
    }

    fn advice(&self) -> Each<'_, String> {
        Box::new(self.exceptions.iter().cloned())
    }
}

impl Config for Site {
    type Tables = Tables;

    fn tables(&self) -> &Tables {
        &self.tables
    }

    fn inherited(tables: Tables) -> Self {
        let range = |subnet: &Arc<Subnet>| -> (Ipv6Addr, _) {
            (prefix_of(subnet).network(), (prefix_of(subnet).broadcast(), subnet.id))
        };
        let ranges = Arc::new(tables.subnets.values().map(range).collect());
        Site { tables, ranges, ..Site::default() }
    }

    fn compile(texts: Vec<Arc<String>>, known: Option<Arc<Self>>) -> Compiled<Self> {
        let compile = || -> Result<_> {
            let texts = Vec::from_iter(texts.iter().map(|text| text.as_str()));
            let digests = texts.iter().map(|text| RunningConfig::of_dhcp6(text)?.digest());
            let digests = digests.collect::<Result<Vec<_>>>()?;
            let site = match known.filter(|known| digests.iter().all(|it| *it == known.digest())) {
                Some(known) => known,
                None => Arc::new(v6::compile(&texts)?),
            };
            let origin = |(digest, text): (&u64, &&str)| {
                let mut origin = Origin::default();
                origin.config = digests.iter().position(|it| it == digest).unwrap_or(0);
                origin.hides_releases =
                    RunningConfig::of_dhcp6(text).is_ok_and(RunningConfig::hides_releases);
                origin
            };
            Ok((site, digests.iter().zip(&texts).map(origin).collect()))
        };
        let site: Result<(Arc<Site>, _), _> = compile().map_err(|error| format!("{error:#}"));
        // Of a config that cannot be read, nothing is certain.
        let can_change_unseen = !site.as_ref().is_ok_and(|(site, _)| !site.can_change_unseen);
        Compiled { site, can_change_unseen }
    }

    /// The operator has no resources for DHCPv6.
    fn draft(ingredients: Ingredients<Self>) -> (Self, Vec<Finding>) {
        let Ingredients { config, before, drifts, afresh_to_kea, .. } = ingredients;
        let (mut site, same_config) = (Site::clone(&config), before.digest() == config.digest());
        let mut edit = |id, edit: &dyn Fn(&mut Subnet)| {
            site.tables.subnets.entry(id).and_modify(|subnet| edit(Arc::make_mut(subnet)));
        };
        for (id, code) in drifts.into_iter().filter(|_| same_config) {
            edit(id, &|subnet| subnet.drift.insert(code));
        }
        for id in afresh_to_kea {
            edit(id, &|subnet| subnet.marks |= Subnet::AFRESH_TO_KEA);
        }
        (site, Vec::new())
    }
}
