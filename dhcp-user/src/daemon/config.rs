//! From Kea's config, the resources and the witness's drift to a generation in the maps.

use anyhow::Result;
use tracing::{error, info};

use super::{Daemon, State};
use crate::kea::RunningConfig;
use dhcp_config::site::{self, Site, Tables};
use dhcp_datapath::clock::now_ms;
use dhcp_engine::node::Drifts;

pub(super) async fn follow_resources(daemon: &Daemon) -> Result<()> {
    let Some(mut resources) = daemon.inputs.resources.clone() else {
        return std::future::pending().await;
    };
    while resources.changed().await.is_ok() {
        daemon.reconfigure_and_sync();
    }
    anyhow::bail!("the resources are no longer followed")
}

impl Daemon {
    /// For a change that Kea's config may have caused, or may follow.
    pub(super) fn reconfigure_and_sync(&self) {
        let mut state = self.state();
        self.reconfigure_or_stop(&mut state);
        // A sync that fails before the first probes would make the node ready too soon.
        if state.source.is_some() {
            self.sync_now.notify_one();
        }
    }

    /// Makes `config` the one in force.
    pub(super) fn take_config(&self, config: &RunningConfig) -> Result<()> {
        let mut state = self.state();
        let digest = |site: &Site| site.tables.settings.kea_config_digest;
        if state.kea_site.as_ref().map(digest) != Some(config.digest) {
            let mut site = site::compile(&config.dhcp4)?;
            site.tables.settings.kea_config_digest = config.digest;
            (state.kea_site, state.is_unpublished) = (Some(site), true);
        }
        if digest(&state.node.site) != config.digest {
            state.node.leases.config_changed(now_ms());
            state.node.drifts = Drifts::default();
        }
        if state.is_unpublished { self.reconfigure(&mut state) } else { Ok(()) }
    }

    /// Ends a sync that began at `began_ms` and has seen every lease.
    pub(super) fn complete_sync(&self, began_ms: u64) {
        let mut state = self.state();
        let before = state.node.crowded.clone();
        state.node.sync_completed(began_ms, now_ms());
        if state.is_unpublished || state.node.crowded != before {
            self.reconfigure_or_stop(&mut state);
        }
    }

    fn reconfigure_or_stop(&self, state: &mut State) {
        if let Err(error) = self.reconfigure(state) {
            // The last generation holds answers that are now in doubt.
            state.node.control.sync_deadline_ms = 0;
            error!("{error:#}; everything goes to Kea");
        }
    }

    fn reconfigure(&self, state: &mut State) -> Result<()> {
        (state.node.drifts.changed, state.is_unpublished) = (false, true);
        let Some(mut site) = state.kea_site.clone() else { return Ok(()) };
        match self.inputs.resources.as_ref().map(|resources| resources.borrow().clone()) {
            None => {}
            Some(Some(resources)) => state.disagreements = resources.apply(&mut site),
            Some(None) => keep_limits_of(&state.node.site.tables, &mut site),
        }
        state.node.drifts.apply(&mut site.tables);
        state.node.crowded.apply(&mut site.tables);
        let control = &state.node.control;
        if site.tables != state.node.site.tables || control.retired == control.generation {
            state.publish(&site.tables)?;
        }
        (state.node.site, state.is_unpublished) = (site, false);
        Ok(())
    }
}

/// As much of a site as the maps of an earlier daemon tell.
pub(super) fn adopted(tables: Tables) -> Site {
    let relays = tables.links.iter().filter(|((_, prefix), _)| *prefix == site::RELAY_PREFIX);
    let relays =
        relays.map(|((address, _), link)| ((*address).into(), vec![link.subnet])).collect();
    Site { tables, relays, ..Site::default() }
}

/// While the resources are unknown, serves no more than was served when they were known.
fn keep_limits_of(before: &Tables, site: &mut Site) {
    let same_config = before.settings.kea_config_digest == site.tables.settings.kea_config_digest;
    if same_config {
        // A class that disagreed with its resource may have added rules.
        let forwarded =
            site.tables.subnets.values().map(|subnet| {
                (subnet.id, dhcp_ebpf::maps::Subnet { forwarded: 1, ..**subnet }.into())
            });
        let subnets = forwarded.chain(before.subnets.clone()).collect();
        site.tables = Tables { subnets, ..before.clone() };
    }
    let unserved = |id: &u32| before.subnets.get(id).is_none_or(|before| before.forwarded != 0);
    for id in Vec::from_iter(site.subnets.keys().copied().filter(unserved)) {
        let why = site.subnets[&id].forwarded.clone();
        site.forward_subnet(
            id,
            why.unwrap_or_else(|| "the resources have not been read yet".into()),
        );
    }
}

impl State {
    fn publish(&mut self, tables: &Tables) -> Result<()> {
        self.retire_old_config()?;
        let generation = self.node.control.generation;
        // A crash or a failure may have left part of the next generation behind.
        self.config_maps.delete_others(generation);
        if self.config_maps.write(tables, generation + 1).is_err() {
            // There may be room for it alone. Everything misses meanwhile.
            self.node.control.retired = generation;
            self.write_control()?;
            self.config_maps.delete_others(generation + 1);
            self.config_maps.write(tables, generation + 1)?;
        }
        self.node.control.generation = generation + 1;
        self.maps.retain_subnet_counters(|id| tables.subnets.contains_key(&id));
        let served = tables.subnets.values().filter(|subnet| subnet.forwarded == 0).count();
        info!(
            "config {} is in force: the kernel serves {served} of {} subnets",
            generation + 1,
            tables.subnets.len()
        );
        self.write_control()
    }

    /// Deletes the generation before the one in force. A packet that is still using it misses.
    pub(super) fn retire_old_config(&mut self) -> Result<()> {
        let generation = self.node.control.generation;
        if self.node.control.retired + 1 < generation {
            self.node.control.retired = generation - 1;
            self.write_control()?;
            self.config_maps.delete_others(generation);
        }
        Ok(())
    }
}
