//! The advice for kea-dhcp4.

use anyhow::Result;
use dhcp_config::model::{Dhcp4, Scope};
use dhcp_config::site::{self, Site, parse_pool};
use dhcp_ebpf::maps::Lifetime;
use dhcp_engine::Policy;
use ipnet::Ipv4Net;
use serde_json::Value;

use super::compiled::{Advised, Compiled};
use super::scopes::{Kind, text};
use super::{Change, Forecast, Given, access, hidden_data};
use crate::kea_file::KeaFile;

impl Advised for Site {
    type Model = Dhcp4;
    type Scope = Scope;

    fn check(kind: Kind, settings: &Value) -> Result<(), (&'static str, String)> {
        let prefix = text(&settings["subnet"]);
        match kind {
            Kind::Subnet if prefix.trim().parse::<Ipv4Net>().is_err() => {
                Err(("subnet", format!("{prefix:?} is not a prefix such as 192.0.2.0/24")))
            }
            Kind::Pool => parse_pool(text(&settings["pool"]))
                .map(drop)
                .map_err(|error| ("pool", error.to_string())),
            _ => Ok(()),
        }
    }

    fn compile(model: Dhcp4, _: &KeaFile) -> Result<Self> {
        site::compile(&model)
    }

    fn lifetime(&self, subnet: u32) -> Option<Lifetime> {
        Some(self.tables.subnets.get(&subnet).filter(|it| it.forwarded == 0)?.lifetime)
    }

    fn pool_size(&self) -> u64 {
        let pools = self.subnets.values().flat_map(|facts| &facts.pools);
        pools.map(|(first, last)| u64::from(last.to_bits() - first.to_bits()) + 1).sum()
    }

    fn obstacle(config: &Value) -> Option<&'static str> {
        access::obstacle(config)
    }

    fn changes(config: &Value, file: &KeaFile, _: &Given<'_>) -> Vec<Change> {
        Vec::from_iter(hidden_data::change(config, file))
    }

    fn forecast(compiled: &Compiled, policy: &Policy) -> Result<Forecast> {
        Forecast::new(compiled, policy)
    }

    fn notes(&self) -> Vec<String> {
        let mut notes = Vec::from_iter(self.exceptions.iter().take(10).map(|it| format!("{it}.")));
        if self.stashes_agent_options {
            notes.push("stash-agent-options has no effect behind a node.".into());
        }
        notes.extend(self.hidden_subnets.iter().take(10).map(|prefix| {
            format!(
                "Behind a node, Kea would serve the clients of {prefix} from a subnet around it. Give the inner one the lower id."
            )
        }));
        notes
    }
}
