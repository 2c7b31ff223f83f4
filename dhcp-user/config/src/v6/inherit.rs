//! What a subnet inherits from its shared network and the globals.

use std::net::Ipv6Addr;

use anyhow::{Context, Result};
use dhcp_ebpf::v6::maps::Times;
use ipnet::Ipv6Net;

use super::PoolRange;
use super::model::{Dhcp6, Pool, Scope, Subnet};
use crate::model;
use crate::site::inherit::{lifetime, timers};
use crate::unknown::Reach;

const DEFAULT_LIFETIME: u32 = 7200;

/// A subnet in its place in the config.
#[derive(Clone, Copy)]
pub struct Placed<'a> {
    pub subnet: &'a Subnet,
    pub network: Option<&'a Scope>,
    pub global: &'a Scope,
}

/// The subnets of each shared network, and each other subnet on its own.
pub(super) fn by_link(config: &Dhcp6) -> Vec<(Reach, Vec<Placed<'_>>)> {
    let place = |subnet, network| Placed { subnet, network, global: &config.scope };
    let alone = config.subnet6.iter().enumerate();
    let alone = alone.map(|(at, subnet)| (Reach::Subnet(at), vec![place(subnet, None)]));
    let shared = config.shared_networks.iter().enumerate().map(|(at, network)| {
        let subnets = network.subnet6.iter().map(|subnet| place(subnet, Some(&network.scope)));
        (Reach::Network(at), subnets.collect())
    });
    alone.chain(shared).collect()
}

impl<'a> Placed<'a> {
    /// The subnet's scope, and its shared network's.
    pub fn own_scopes(self) -> impl Iterator<Item = &'a Scope> {
        std::iter::once(&self.subnet.scope).chain(self.network)
    }

    /// Those, and its pools'.
    pub fn scopes_and_pools(self) -> impl Iterator<Item = &'a model::Scope> {
        let pools = self.subnet.all_pools().map(|pool| &pool.scope);
        pools.chain(self.own_scopes().map(|scope| &scope.common))
    }

    /// The value in the innermost scope that has one.
    pub fn get<T>(self, setting: impl Fn(&'a Scope) -> Option<T>) -> Option<T> {
        self.own_scopes().chain([self.global]).find_map(setting)
    }

    pub fn times(self) -> Times {
        let scopes = self.own_scopes().chain([self.global]).map(|scope| &scope.common);
        Times {
            valid: lifetime(
                self.get(|scope| scope.valid_lifetime).unwrap_or(DEFAULT_LIFETIME),
                self.get(|scope| scope.min_valid_lifetime),
                self.get(|scope| scope.max_valid_lifetime),
            ),
            preferred: lifetime(
                self.get(|scope| scope.preferred_lifetime).unwrap_or(0),
                self.get(|scope| scope.min_preferred_lifetime),
                self.get(|scope| scope.max_preferred_lifetime),
            ),
            timers: timers(&Vec::from_iter(scopes), true, 0.8),
        }
    }

    /// A subnet's own `relay` list hides its shared network's.
    pub fn relays(self) -> &'a [Ipv6Addr] {
        let mut lists = self.own_scopes().map(|scope| scope.relay.ip_addresses.as_slice());
        lists.find(|list| !list.is_empty()).unwrap_or_default()
    }

    pub fn interface_id(self) -> Option<&'a str> {
        self.own_scopes().map(|scope| scope.interface_id.as_str()).find(|id| !id.is_empty())
    }

    /// Where Kea updates DNS, it gives a name to a client that sends none.
    pub fn generates_names(self) -> bool {
        let own = self.get(|scope| scope.ddns_replace_client_name.as_ref());
        let pools = self.subnet.pools.iter().flat_map(|pool| &pool.scope.ddns_replace_client_name);
        pools.chain(own).any(|mode| mode != "never" && mode != "when-present")
    }
}

impl Pool {
    pub fn range(&self) -> Result<PoolRange> {
        let Some(pool) = &self.pool else {
            let first = self.prefix.trim().parse().ok();
            let prefix = first.and_then(|first| Ipv6Net::new(first, self.prefix_len).ok());
            let prefix = prefix.filter(|_| (1..=128).contains(&self.delegated_len));
            let prefix =
                prefix.with_context(|| format!("the pd-pool {:?} is malformed", self.prefix))?;
            let (first, last) = (prefix.addr(), prefix.broadcast());
            return Ok(PoolRange { first, last, prefix_len: self.delegated_len });
        };
        let compact = pool.replace([' ', '\t'], "");
        let range = match compact.split_once('-') {
            Some((first, last)) => first.parse().ok().zip(last.parse().ok()),
            None => compact.parse().ok().map(|prefix: Ipv6Net| (prefix.addr(), prefix.broadcast())),
        };
        let range = range.filter(|(first, last)| first <= last);
        let (first, last) = range.with_context(|| format!("the pool {pool:?} is malformed"))?;
        Ok(PoolRange { first, last, prefix_len: 0 })
    }
}
