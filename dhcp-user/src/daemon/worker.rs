//! The thread that compiles configs and writes them into the maps.

use std::sync::mpsc;

use anyhow::Result;
use dhcp_datapath::{NodeMaps, memory};
use dhcp_engine::Event;
use dhcp_engine::publish::{ConfigStore, Job};

use super::family::{Served, TablesOf};
use super::mailbox::Mailbox;

pub(super) struct Worker<P: Served> {
    pub config_maps: P::ConfigMaps,
    pub maps: NodeMaps,
}

impl<P: Served> Worker<P> {
    pub fn run(mut self, jobs: mpsc::Receiver<Job<P::Config>>, mailbox: &Mailbox<P>) -> Result<()> {
        for job in jobs {
            if let Some(done) = job.run(&mut self) {
                mailbox.tell_blocking(Event::Done(done))?;
            }
            memory::release();
        }
        Ok(())
    }
}

impl<P: Served> ConfigStore<TablesOf<P>> for Worker<P> {
    fn write(&mut self, tables: &TablesOf<P>, generation: u32) -> Result<()> {
        self.config_maps.write(tables, generation)?;
        self.maps.retain_subnet_counters(|id| P::has_subnet(tables, id));
        Ok(())
    }

    fn delete_others(&mut self, keep: u32) {
        self.config_maps.delete_others(keep);
    }
}
