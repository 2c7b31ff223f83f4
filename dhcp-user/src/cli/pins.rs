//! The pinned maps of the families that a node serves.

use std::path::PathBuf;

use anyhow::Result;
use dhcp_datapath::{DEFAULT_PIN_PATH, NodeMaps, v6};
use dhcp_ebpf::wire::UNSET;
use dhcp_engine::Family;

use crate::report::Report;

#[derive(clap::Args)]
pub struct Pins {
    /// The daemon's --pin-path
    #[arg(long, env = "DHCP_FASTPATH_PIN_PATH", value_name = "PATH", default_value = DEFAULT_PIN_PATH)]
    pub pin_path: PathBuf,
}

impl Pins {
    /// IPv4's come first. There is at least one.
    pub fn served(&self) -> Result<Vec<(Family, NodeMaps)>> {
        let ipv4 = NodeMaps::pinned(&self.pin_path)?;
        let ipv6 = v6::is_pinned(&self.pin_path).then(|| NodeMaps::pinned6(&self.pin_path));
        // The maps of IPv4 are there even if it is not served.
        let serves_ipv4 = ipv6.is_none() || ipv4.control()?.served[0] != UNSET;
        let ipv6 = ipv6.transpose()?.map(|maps| (Family::V6, maps));
        Ok(serves_ipv4.then_some((Family::V4, ipv4)).into_iter().chain(ipv6).collect())
    }

    /// That of the first family, for what holds for the whole node.
    pub fn report(&self) -> Result<Report> {
        self.served()?.first().map_or(Ok(Report::default()), |(_, maps)| Report::read(maps))
    }
}
