//! What a subnet inherits from its shared network and the globals.

use std::collections::HashSet;
use std::net::Ipv4Addr;

use dhcp_ebpf::maps::{Boot, Lifetime, Timers};
use dhcp_ebpf::wire::code::V6_ONLY_PREFERRED;

use crate::classes::Additional;
use crate::model::{self, Scope};
use crate::options::Definitions;

const DEFAULT_LIFETIME: u32 = 7200;
const DEFAULT_HOSTNAME_CHAR_SET: &str = "[^A-Za-z0-9.-]";

/// A subnet in its place in the config.
#[derive(Clone, Copy)]
pub struct Placed<'a> {
    pub subnet: &'a model::Subnet,
    pub network: Option<&'a Scope>,
    pub global: &'a Scope,
}

impl<'a> Placed<'a> {
    /// The subnet's scope, and its shared network's.
    pub fn own_scopes(self) -> impl Iterator<Item = &'a Scope> {
        std::iter::once(&self.subnet.scope).chain(self.network)
    }

    /// The value in the innermost scope that has one.
    pub fn get<T>(self, setting: impl Fn(&'a Scope) -> Option<T>) -> Option<T> {
        self.own_scopes().chain([self.global]).find_map(setting)
    }

    fn text(self, setting: impl Fn(&'a Scope) -> &'a String) -> &'a str {
        self.get(|scope| Some(setting(scope).as_str()).filter(|text| !text.is_empty()))
            .unwrap_or("")
    }

    pub fn lifetime(self) -> Lifetime {
        lifetime(
            self.get(|scope| scope.valid_lifetime).unwrap_or(DEFAULT_LIFETIME),
            self.get(|scope| scope.min_valid_lifetime),
            self.get(|scope| scope.max_valid_lifetime),
        )
    }

    pub fn timers(self) -> Timers {
        timers(&Vec::from_iter(self.own_scopes().chain([self.global])), false, 0.875)
    }

    pub fn boot(self) -> Result<Boot, String> {
        boot(
            self.text(|scope| &scope.next_server),
            self.text(|scope| &scope.server_hostname),
            self.text(|scope| &scope.boot_file_name),
        )
    }

    pub fn matches_client_id(self) -> bool {
        self.get(|scope| scope.match_client_id).unwrap_or(true)
    }

    /// A subnet's own `relay` list hides its shared network's.
    pub fn relays(self) -> &'a [Ipv4Addr] {
        let mut lists = self.own_scopes().map(|scope| scope.relay.ip_addresses.as_slice());
        lists.find(|list| !list.is_empty()).unwrap_or_default()
    }

    /// Every value that a lease here may get of a setting that a pool can override.
    fn in_any_pool(
        self,
        setting: fn(&Scope) -> &Option<String>,
    ) -> impl Iterator<Item = &'a String> {
        let pools = self.subnet.pools.iter().flat_map(move |pool| setting(&pool.scope));
        pools.chain(self.get(|scope| setting(scope).as_ref()))
    }

    fn replaces_names(self) -> bool {
        self.in_any_pool(|scope| &scope.ddns_replace_client_name).any(|is| is != "never")
    }

    /// Kea gives a name to a client that sends none.
    pub fn generates_names(self) -> bool {
        let mut modes = self.in_any_pool(|scope| &scope.ddns_replace_client_name);
        modes.any(|mode| mode != "never" && mode != "when-present")
    }

    /// What Kea appends to a host name, unless that depends on the pool.
    pub fn suffix(self) -> Option<&'a str> {
        let own = self.get(|scope| scope.ddns_qualifying_suffix.as_deref()).unwrap_or("");
        self.in_any_pool(|scope| &scope.ddns_qualifying_suffix).all(|it| it == own).then_some(own)
    }

    /// Kea 3.0 gives no address to a client that asks for option 108 here.
    pub fn prefers_ipv6(self, defs: &Definitions) -> bool {
        let mut options = self.own_scopes().flat_map(|scope| &scope.option_data);
        options.any(|option| option.top_level_code(defs) == Some(V6_ONLY_PREFERRED))
    }

    /// The classes that Kea evaluates last for a reply from `pool`, or from no pool.
    pub(super) fn additional(self, pool: Option<&'a Scope>) -> Option<Additional> {
        let mut scopes = Vec::from_iter(pool.into_iter().chain(self.own_scopes()));
        let is_new = scopes.iter().any(|scope| !scope.evaluate_additional_classes.is_empty());
        if !is_new {
            scopes.reverse();
        }
        let mut seen = HashSet::new();
        let all = scopes.into_iter().flat_map(Scope::additional);
        let classes = Vec::from_iter(all.filter(|class| seen.insert(*class)).cloned());
        (!classes.is_empty()).then_some(Additional { classes, assigns_untested: is_new })
    }

    pub fn echoes_clean_names(self) -> bool {
        let mut suffixes = self.in_any_pool(|scope| &scope.ddns_qualifying_suffix);
        let mut char_sets = self.in_any_pool(|scope| &scope.hostname_char_set);
        !self.replaces_names()
            && suffixes.all(String::is_empty)
            && char_sets.all(|set| set.is_empty() || set == DEFAULT_HOSTNAME_CHAR_SET)
    }
}

/// `scopes` are innermost first. The other two are Kea's defaults, which differ by family.
pub fn timers(scopes: &[&Scope], are_calculated: bool, t2_percent: f64) -> Timers {
    let renew = scopes.iter().find_map(|scope| scope.renew_timer);
    let rebind = scopes.iter().find_map(|scope| scope.rebind_timer);
    let calculated = scopes.iter().find_map(|scope| scope.calculate_tee_times);
    // A timer that is set, even to 0, is never calculated.
    let ppm = |fixed: Option<u32>, share: f64| match fixed {
        None if calculated.unwrap_or(are_calculated) => (share * 1e6).round() as u32,
        _ => 0,
    };
    Timers {
        renew: renew.unwrap_or(0),
        rebind: rebind.unwrap_or(0),
        renew_ppm: ppm(renew, scopes.iter().find_map(|it| it.t1_percent).unwrap_or(0.5)),
        rebind_ppm: ppm(rebind, scopes.iter().find_map(|it| it.t2_percent).unwrap_or(t2_percent)),
    }
}

/// A bound that is not set equals the default.
pub fn lifetime(default: u32, min: Option<u32>, max: Option<u32>) -> Lifetime {
    Lifetime { default, min: min.unwrap_or(default), max: max.unwrap_or(default) }
}

/// The boot fields from their text, in which "" is unset.
pub fn boot(next_server: &str, server_name: &str, file: &str) -> Result<Boot, String> {
    fn padded<const N: usize>(setting: &str, text: &str) -> Result<[u8; N], String> {
        if text.len() >= N || text.contains('\0') {
            return Err(format!("{setting} has a NUL, or more than {} bytes", N - 1));
        }
        let mut field = [0; N];
        field[..text.len()].copy_from_slice(text.as_bytes());
        Ok(field)
    }
    let next_server = match next_server {
        "" => Ipv4Addr::UNSPECIFIED,
        text => text.parse().map_err(|_| format!("next-server {text:?} is not an IPv4 address"))?,
    };
    Ok(Boot {
        next_server: next_server.octets(),
        server_name: padded("server-hostname", server_name)?,
        file: padded("boot-file-name", file)?,
    })
}
