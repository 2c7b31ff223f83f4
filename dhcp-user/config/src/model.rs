//! The typed model that every table is compiled from: the parts of Kea's `Dhcp4` config that bear
//! on an answer, as `config-get` spells them from 2.2 to 3.2. `unknown` notices any that are new.
//!
//! The lists that each subnet has are boxed, since a `Vec` that was read keeps room to grow.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::options::{OptionData, OptionDef};

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Dhcp4 {
    pub subnet4: Vec<Subnet>,
    pub shared_networks: Vec<SharedNetwork>,
    pub client_classes: Vec<Class>,
    pub option_def: Vec<OptionDef>,
    pub reservations: Vec<Reservation>,
    pub host_reservation_identifiers: Option<Vec<String>>,
    pub early_global_reservations_lookup: bool,
    pub hosts_database: Option<IgnoredAny>,
    pub hosts_databases: Vec<IgnoredAny>,
    pub hooks_libraries: Vec<Hook>,
    pub config_control: Option<ConfigControl>,
    pub echo_client_id: Option<bool>,
    pub stash_agent_options: bool,
    pub compatibility: Compatibility,
    #[serde(skip)]
    pub unknown: crate::unknown::Unknown,
    #[serde(flatten)]
    pub scope: Scope,
}

/// What the configs of both families say of hooks and of the config backend.
pub trait Server {
    fn hooks(&self) -> &[Hook];
    fn config_control(&self) -> Option<&ConfigControl>;
}

impl Server for Dhcp4 {
    fn hooks(&self) -> &[Hook] {
        &self.hooks_libraries
    }

    fn config_control(&self) -> Option<&ConfigControl> {
        self.config_control.as_ref()
    }
}

impl Dhcp4 {
    pub fn subnets(&self) -> impl Iterator<Item = &Subnet> {
        self.subnet4.iter().chain(self.shared_networks.iter().flat_map(|each| &each.subnet4))
    }

    pub fn has_offer_lifetime(&self) -> bool {
        (self.subnets().map(|subnet| &subnet.scope))
            .chain(self.shared_networks.iter().map(|network| &network.scope))
            .chain(self.client_classes.iter().map(|class| &class.scope))
            .chain([&self.scope])
            .any(|scope| scope.offer_lifetime != 0)
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct ConfigControl {
    pub config_databases: Vec<IgnoredAny>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Hook {
    pub library: String,
    pub parameters: serde_json::Value,
}

/// An entry of the HA hook's `high-availability`.
#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Relationship {
    pub mode: String,
    pub peers: BTreeSet<Peer>,
}

#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(default)]
pub struct Peer {
    pub name: String,
    pub role: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Compatibility {
    pub ignore_rai_link_selection: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct SharedNetwork {
    pub subnet4: Vec<Subnet>,
    #[serde(flatten)]
    pub scope: Scope,
}

#[derive(Debug, Default, Deserialize)]
pub struct Subnet {
    pub id: u32,
    pub subnet: String,
    #[serde(default)]
    pub pools: Box<[Pool]>,
    #[serde(default)]
    pub reservations: Box<[Reservation]>,
    #[serde(default, rename = "4o6-interface")]
    pub interface_4o6: String,
    #[serde(default, rename = "4o6-interface-id")]
    pub interface_id_4o6: String,
    #[serde(default, rename = "4o6-subnet")]
    pub subnet_4o6: String,
    #[serde(flatten)]
    pub scope: Scope,
}

#[derive(Debug, Deserialize)]
pub struct Pool {
    pub pool: String,
    #[serde(flatten)]
    pub scope: Scope,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Class {
    pub name: String,
    pub test: String,
    pub template_test: String,
    #[serde(alias = "only-in-additional-list")]
    pub only_if_required: bool,
    pub option_def: Vec<OptionDef>,
    #[serde(flatten)]
    pub scope: Scope,
}

/// The settings that more than one level of the config can have.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Scope {
    pub option_data: Box<[OptionData]>,
    pub valid_lifetime: Option<u32>,
    pub min_valid_lifetime: Option<u32>,
    pub max_valid_lifetime: Option<u32>,
    pub offer_lifetime: u32,
    pub renew_timer: Option<u32>,
    pub rebind_timer: Option<u32>,
    pub calculate_tee_times: Option<bool>,
    pub t1_percent: Option<f64>,
    pub t2_percent: Option<f64>,
    pub adaptive_lease_time_threshold: Option<f64>,
    pub next_server: String,
    pub server_hostname: String,
    pub boot_file_name: String,
    pub match_client_id: Option<bool>,
    pub relay: Relay,
    pub client_class: String,
    pub client_classes: Vec<String>,
    pub require_client_classes: Box<[String]>,
    /// The same from Kea 3.0 on, which also evaluates them in another order.
    pub evaluate_additional_classes: Box<[String]>,
    pub reservations_global: Option<bool>,
    pub reservations_in_subnet: Option<bool>,
    pub reservations_out_of_pool: Option<bool>,
    pub ddns_replace_client_name: Option<String>,
    pub ddns_qualifying_suffix: Option<String>,
    pub hostname_char_set: Option<String>,
}

impl Scope {
    pub fn additional(&self) -> impl Iterator<Item = &String> {
        self.require_client_classes.iter().chain(&self.evaluate_additional_classes)
    }

    /// The classes of which a client needs one. Empty if all may come.
    pub fn guard(&self) -> &[String] {
        match self.client_class.as_str() {
            "" => &self.client_classes,
            _ => std::slice::from_ref(&self.client_class),
        }
    }
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Relay {
    pub ip_addresses: Vec<Ipv4Addr>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Reservation {
    pub hw_address: Option<Box<str>>,
    pub client_id: Option<Box<str>>,
    pub duid: Option<Box<str>>,
    pub circuit_id: Option<Box<str>>,
    pub ip_address: Option<Ipv4Addr>,
    pub hostname: Box<str>,
    pub next_server: Box<str>,
    pub server_hostname: Box<str>,
    pub boot_file_name: Box<str>,
    pub client_classes: Box<[String]>,
    pub option_data: Box<[OptionData]>,
}
