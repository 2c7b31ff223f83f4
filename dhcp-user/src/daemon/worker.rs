//! The thread that compiles configs and writes them into the maps.

use std::sync::mpsc;

use anyhow::Result;
use dhcp_config::site::Tables;
use dhcp_datapath::{ConfigMaps, NodeMaps, memory};
use dhcp_engine::Event;
use dhcp_engine::publish::{ConfigStore, Job};

use super::mailbox::Mailbox;

pub(super) struct Worker {
    pub config_maps: ConfigMaps,
    pub maps: NodeMaps,
}

impl Worker {
    pub fn run(mut self, jobs: mpsc::Receiver<Job>, mailbox: &Mailbox) -> Result<()> {
        for job in jobs {
            if let Some(done) = job.run(&mut self) {
                mailbox.tell_blocking(Event::Done(done))?;
            }
            memory::release();
        }
        Ok(())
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
