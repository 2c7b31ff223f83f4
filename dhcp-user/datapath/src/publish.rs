//! Moves a generation of the config into the maps, and out again.

use std::sync::Arc;

use anyhow::{Context, Result};
use dhcp_ebpf::maps::{ClassKey, HostKey, Key, LinkKey, MatchKey};
use dhcp_engine::publish::ConfigStore;

use super::batch;
use super::maps::{Bytes, ConfigMaps, Hash, Pod};
use dhcp_config::site::{StoredSet, Tables};

impl ConfigStore for ConfigMaps {
    /// Forwarded subnets stay out.
    fn write(&mut self, tables: &Tables, generation: u32) -> Result<()> {
        let key = |id: &u32| Key { generation, id: *id };
        let subnets = tables.subnets.iter().map(|(id, subnet)| (id, **subnet));
        let served = subnets.filter(|(_, subnet)| subnet.forwarded == 0);
        let options = tables.options.iter().map(|(id, set)| (id, set.copy()));
        let link_key = |&(network, prefix)| LinkKey { generation, network, prefix };
        let match_key = |key: &MatchKey| MatchKey { generation, ..*key };
        fill(&mut self.subnets, "subnets", served, key)?;
        fill(&mut self.options, "options", options, key)?;
        fill(&mut self.classes, "classes", copied(&tables.classes), key)?;
        fill(&mut self.links, "links", copied(&tables.links), link_key)?;
        fill(&mut self.matches, "matches", copied(&tables.matches), match_key)?;
        let class_key = |&(rule, value)| ClassKey { generation, rule, value };
        fill(&mut self.keyed_classes, "keyed_classes", copied(&*tables.keyed_classes), class_key)?;
        fill(&mut self.lengths, "lengths", copied(&tables.lengths), key)?;
        self.write_hosts(tables)?;
        self.settings
            .set(generation % 2, Pod(*tables.settings), 0)
            .context("cannot write the map settings")
    }

    fn delete_others(&mut self, keep: u32) {
        retain(&mut self.subnets, |key| key.generation == keep);
        retain(&mut self.options, |key| key.generation == keep);
        retain(&mut self.classes, |key| key.generation == keep);
        retain(&mut self.links, |key| key.generation == keep);
        retain(&mut self.matches, |key| key.generation == keep);
        retain(&mut self.keyed_classes, |key| key.generation == keep);
        retain(&mut self.lengths, |key| key.generation == keep);
        let settings = self.settings.get(&(keep % 2), 0).ok().filter(|_| keep != 0);
        let version = settings.map_or(0, |settings| settings.0.classifier.hosts_version);
        if self.host_versions.as_ref().is_none_or(|known| known.keys().any(|it| *it != version)) {
            retain(&mut self.hosts, |key| key.version == version);
        }
        let is_whole =
            self.host_versions.as_ref().is_some_and(|it| it.get(&version) == Some(&true));
        self.host_versions = Some([(version, is_whole)].into());
    }
}

impl ConfigMaps {
    fn write_hosts(&mut self, tables: &Tables) -> Result<()> {
        let version = tables.settings.classifier.hosts_version;
        let is_whole = self.host_versions.get_or_insert_default().entry(version).or_default();
        for (&(link, client), host) in tables.hosts.iter().take_while(|_| !*is_whole) {
            let key = Pod(HostKey { version, link, client });
            // One that is there is the same, and the kernel might read it torn if it were replaced.
            if self.hosts.get(&key, 0).is_err() {
                self.hosts
                    .insert(key, Pod(host), 0)
                    .context("Kea's config does not fit the map hosts")?;
            }
        }
        *is_whole = true;
        Ok(())
    }

    /// The inverse of [`ConfigStore::write`].
    pub fn read(&self, generation: u32) -> Result<Tables> {
        let id = |key: Key| (key.generation == generation).then_some(key.id);
        let options: Vec<(u32, StoredSet)> = entries(&self.options, id);
        let settings = Box::new(self.settings.get(&(generation % 2), 0)?.0);
        let version = settings.classifier.hosts_version;
        Ok(Tables {
            settings,
            keyed_classes: Arc::new(entries(&self.keyed_classes, |key| {
                (key.generation == generation).then_some((key.rule, key.value))
            })),
            lengths: entries(&self.lengths, id),
            hosts: Arc::new(entries(&self.hosts, |key| {
                (key.version == version).then_some((key.link, key.client))
            })),
            subnets: entries(&self.subnets, id),
            options: options.into_iter().map(|(id, set)| (id, Arc::new(set))).collect(),
            classes: entries(&self.classes, id),
            links: entries(&self.links, |key| {
                (key.generation == generation).then_some((key.network, key.prefix))
            }),
            matches: entries(&self.matches, |key| {
                (key.generation == generation).then_some(MatchKey { generation: 0, ..key })
            }),
        })
    }
}

pub(super) fn fill<'a, T: 'a, K: Bytes, V: Bytes>(
    map: &mut Hash<K, V>,
    name: &str,
    entries: impl IntoIterator<Item = (&'a T, V)>,
    key: impl Fn(&'a T) -> K,
) -> Result<()> {
    let mut entries = entries.into_iter();
    let written = entries.try_for_each(|(id, value)| map.insert(Pod(key(id)), Pod(value), 0));
    written.with_context(|| format!("Kea's config does not fit the map {name}"))
}

pub(super) fn copied<'a, T: 'a, V: Bytes>(
    entries: impl IntoIterator<Item = (&'a T, &'a V)>,
) -> impl Iterator<Item = (&'a T, V)> {
    entries.into_iter().map(|(id, value)| (id, *value))
}

pub(super) fn retain<K: Bytes, V: Bytes>(map: &mut Hash<K, V>, keep: impl Fn(&K) -> bool) {
    let old: Vec<_> =
        batch::entries(map).flatten().map(|entry| entry.0).filter(|key| !keep(key)).collect();
    for key in old {
        // It fails only if the key is gone already.
        let _ = map.remove(&Pod(key));
    }
}

pub(super) fn entries<K: Bytes, V: Bytes, T, U: From<V>, C: FromIterator<(T, U)>>(
    map: &Hash<K, V>,
    id: impl Fn(K) -> Option<T>,
) -> C {
    batch::entries(map)
        .flatten()
        .filter_map(|(key, value)| Some((id(key)?, value.into())))
        .collect()
}
