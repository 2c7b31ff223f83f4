//! The parts of Kea's `Dhcp6` config that bear on an answer, as `config-get` spells them.

use std::net::Ipv6Addr;
use std::ops::Deref;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::model::{self, ConfigControl, Hook, Server};
use crate::options::{OptionData, OptionDef};

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Dhcp6 {
    pub subnet6: Vec<Subnet>,
    pub shared_networks: Vec<SharedNetwork>,
    pub client_classes: Vec<Class>,
    pub option_def: Vec<OptionDef>,
    pub reservations: Vec<Reservation>,
    pub early_global_reservations_lookup: bool,
    pub hosts_database: Option<IgnoredAny>,
    pub hosts_databases: Vec<IgnoredAny>,
    pub hooks_libraries: Vec<Hook>,
    pub config_control: Option<ConfigControl>,
    pub dhcp_ddns: Ddns,
    /// Such as (2, 6), if Kea has told it.
    #[serde(skip)]
    pub series: Option<(u32, u32)>,
    #[serde(skip)]
    pub unknown: crate::unknown::Unknown,
    #[serde(flatten)]
    pub scope: Scope,
}

impl Server for Dhcp6 {
    fn hooks(&self) -> &[Hook] {
        &self.hooks_libraries
    }

    fn config_control(&self) -> Option<&ConfigControl> {
        self.config_control.as_ref()
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Ddns {
    pub enable_updates: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct SharedNetwork {
    pub subnet6: Vec<Subnet>,
    #[serde(flatten)]
    pub scope: Scope,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Subnet {
    pub id: u32,
    pub subnet: String,
    #[serde(default)]
    pub pools: Box<[Pool]>,
    #[serde(default)]
    pub pd_pools: Box<[Pool]>,
    #[serde(default)]
    pub reservations: Box<[Reservation]>,
    #[serde(flatten)]
    pub scope: Scope,
}

impl Subnet {
    pub fn all_pools(&self) -> impl Iterator<Item = &Pool> {
        self.pools.iter().chain(&self.pd_pools)
    }
}

/// Of addresses if it has `pool`, and else of prefixes.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Pool {
    pub pool: Option<String>,
    pub prefix: String,
    pub prefix_len: u8,
    pub delegated_len: u8,
    pub excluded_prefix_len: u8,
    #[serde(flatten)]
    pub scope: model::Scope,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Class {
    pub name: String,
    pub test: String,
    pub template_test: String,
    #[serde(alias = "only-in-additional-list")]
    pub only_if_required: bool,
    #[serde(flatten)]
    pub scope: Scope,
}

/// The settings that more than one level of the config can have.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Scope {
    pub preferred_lifetime: Option<u32>,
    pub min_preferred_lifetime: Option<u32>,
    pub max_preferred_lifetime: Option<u32>,
    pub relay: Relay,
    pub interface_id: String,
    pub rapid_commit: Option<bool>,
    /// Those that DHCPv4 has too.
    #[serde(flatten)]
    pub common: model::Scope,
}

impl Deref for Scope {
    type Target = model::Scope;

    fn deref(&self) -> &model::Scope {
        &self.common
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Relay {
    pub ip_addresses: Vec<Ipv6Addr>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Reservation {
    pub hw_address: Option<Box<str>>,
    pub duid: Option<Box<str>>,
    pub ip_addresses: Box<[Ipv6Addr]>,
    pub prefixes: Box<[Box<str>]>,
    pub client_classes: Box<[String]>,
    pub option_data: Box<[OptionData]>,
}
