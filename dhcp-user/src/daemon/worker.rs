//! The thread that compiles configs and writes them into the maps.

use std::sync::mpsc;

use anyhow::Result;
use dhcp_config::site::Tables;
use dhcp_datapath::{ConfigMaps, NodeMaps};
use dhcp_engine::Event;
use dhcp_engine::publish::{ConfigStore, Job};

use super::mailbox::Mailbox;

pub(super) struct Worker {
    pub config_maps: ConfigMaps,
    pub maps: NodeMaps,
}

impl Worker {
    pub fn run(mut self, jobs: mpsc::Receiver<Job>, mailbox: &Mailbox) -> Result<()> {
        let mut results = jobs.into_iter().filter_map(|job| job.run(&mut self));
        results.try_for_each(|done| mailbox.tell_blocking(Event::Done(done)))
    }
}

impl ConfigStore for Worker {
    fn write(&mut self, tables: &Tables, generation: u32) -> Result<()> {
        self.config_maps.write(tables, generation)?;
        self.maps.retain_subnet_counters(|id| tables.subnets.contains_key(&id));
        Ok(())
    }

    fn delete_others(&mut self, keep: u32) {
        self.config_maps.delete_others(keep);
    }
}
