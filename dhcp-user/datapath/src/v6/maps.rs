//! Typed handles on the maps of DHCPv6.

use std::path::Path;

use anyhow::{Context, Result};
use dhcp_config::v6::Tables;
use dhcp_ebpf::maps::Key;
use dhcp_ebpf::v6::maps::*;
use dhcp_engine::v6::maps::LeaseMap;
use zerocopy::FromZeros;

use super::folder;
use crate::batch;
use crate::maps::{Array, Hash, Pod, Source, open, open_pinned, orphans};
use crate::publish::{copied, entries, fill, retain};

/// The maps that hold kea-dhcp6's config.
pub struct ConfigMaps {
    settings: Array<Settings>,
    links: Hash<LinkKey, Link>,
    subnets: Hash<Key, Subnet>,
    options: Hash<Key, OptionSet>,
    classes: Hash<Key, Classes>,
}

impl dhcp_engine::publish::ConfigStore<Tables> for ConfigMaps {
    /// Forwarded subnets stay out.
    fn write(&mut self, tables: &Tables, generation: u32) -> Result<()> {
        let key = |id: &u32| Key { generation, id: *id };
        let subnets = tables.subnets.iter().map(|(id, subnet)| (id, **subnet));
        let served = subnets.filter(|(_, subnet)| subnet.forwarded == 0);
        let options = tables.options.iter().map(|(id, set)| (id, **set));
        let link_key = |&(network, prefix)| LinkKey { generation, network, prefix };
        fill(&mut self.subnets, "subnets", served, key)?;
        fill(&mut self.options, "options", options, key)?;
        fill(&mut self.classes, "classes", copied(&tables.classes), key)?;
        fill(&mut self.links, "links", copied(&tables.links), link_key)?;
        let settings = Pod(*tables.settings);
        self.settings.set(generation % 2, settings, 0).context("cannot write the map settings")
    }

    fn delete_others(&mut self, keep: u32) {
        retain(&mut self.subnets, |key| key.generation == keep);
        retain(&mut self.options, |key| key.generation == keep);
        retain(&mut self.classes, |key| key.generation == keep);
        retain(&mut self.links, |key| key.generation == keep);
    }
}

impl ConfigMaps {
    pub(super) fn open(source: Source<'_>) -> Result<Self> {
        Ok(Self {
            settings: open(source, "settings")?,
            links: open(source, "links")?,
            subnets: open(source, "subnets")?,
            options: open(source, "options")?,
            classes: open(source, "classes")?,
        })
    }

    pub fn pinned(pin_path: &Path) -> Result<Self> {
        open_pinned(&folder(pin_path), Self::open)
    }

    /// The inverse of writing it.
    pub fn read(&self, generation: u32) -> Result<Tables> {
        let id = |key: Key| (key.generation == generation).then_some(key.id);
        Ok(Tables {
            settings: Box::new(self.settings.get(&(generation % 2), 0)?.0),
            subnets: entries(&self.subnets, id),
            options: entries(&self.options, id),
            classes: entries(&self.classes, id),
            links: entries(&self.links, |key| {
                (key.generation == generation).then_some((key.network, key.prefix))
            }),
        })
    }
}

/// `leases`, its index `clients`, `answers` and `identity`.
pub struct LeaseMaps {
    leases: Hash<Ipv6, Lease>,
    clients: Hash<u64, Ipv6>,
    answers: Hash<u64, Answer>,
    identity: Array<Identity>,
}

impl LeaseMaps {
    pub(super) fn open(source: Source<'_>) -> Result<Self> {
        Ok(Self {
            leases: open(source, "leases")?,
            clients: open(source, "clients")?,
            answers: open(source, "answers")?,
            identity: open(source, "identity")?,
        })
    }

    pub fn pinned(pin_path: &Path) -> Result<Self> {
        open_pinned(&folder(pin_path), Self::open)
    }

    /// Every lease that is whole, in no order.
    pub fn read(&self) -> impl Iterator<Item = Result<Lease>> {
        whole_leases(&self.leases)
    }

    /// The same, for a caller to whom a short list does no harm.
    pub fn iter(&self) -> impl Iterator<Item = Lease> {
        self.read().flatten()
    }

    /// The index entries whose lease seems gone. The maps may change while they are read.
    pub fn orphans(&self) -> Vec<u64> {
        orphans(&self.leases, &self.clients)
    }
}

pub(super) fn whole_leases(leases: &Hash<Ipv6, Lease>) -> impl Iterator<Item = Result<Lease>> {
    batch::entries(leases)
        .map(|entry| Ok(entry.context("cannot read the map leases")?.1))
        .filter(|lease| !matches!(lease, Ok(lease) if lease.seal != lease.digest()))
}

// A lookup or a delete fails only if the key is absent, and an insert only if the map is full.
impl LeaseMap for LeaseMaps {
    fn get(&self, address: Ipv6) -> Option<Lease> {
        self.leases.get(&Pod(address), 0).ok().map(|lease| lease.0)
    }

    fn put(&mut self, lease: &Lease) -> bool {
        self.leases.insert(Pod(lease.address), Pod(*lease), 0).is_ok()
    }

    fn remove(&mut self, address: Ipv6) {
        let _ = self.leases.remove(&Pod(address));
    }

    fn client(&self, key: u64) -> Option<Ipv6> {
        self.clients.get(&Pod(key), 0).ok().map(|address| address.0)
    }

    fn set_client(&mut self, key: u64, address: Option<Ipv6>) {
        let _ = match address {
            Some(address) => self.clients.insert(Pod(key), Pod(address), 0),
            None => self.clients.remove(&Pod(key)),
        };
    }

    fn answer(&self, digest: u64) -> Option<Answer> {
        self.answers.get(&Pod(digest), 0).ok().map(|answer| answer.0)
    }

    fn set_answer(&mut self, digest: u64, answer: Option<&Answer>) {
        let _ = match answer {
            Some(answer) => self.answers.insert(Pod(digest), Pod(*answer), 0),
            None => self.answers.remove(&Pod(digest)),
        };
    }

    fn all_answers(&self) -> Vec<u64> {
        self.answers.keys().flatten().map(|digest| digest.0).collect()
    }

    fn identity(&self) -> Identity {
        self.identity.get(&0, 0).map_or(Identity::new_zeroed(), |identity| identity.0)
    }

    fn set_identity(&mut self, identity: &Identity) {
        // The one value of an array is always there.
        let _ = self.identity.set(0, Pod(*identity), 0);
    }
}
