//! From kea-dhcp6's config to a [`Site`].

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use dhcp_ebpf::digest;
use dhcp_ebpf::maps::{Lifetime, MAX_LINKS, MAX_OPTION_SETS, MAX_SUBNETS};
use dhcp_ebpf::v6::maps::{MAX_SPECIAL_POOLS, Pool, Subnet, Times};
use dhcp_ebpf::v6::wire::code;
use ipnet::Ipv6Net;
use zerocopy::FromZeros;

use super::classes::ClassTable;
use super::inherit::{Placed, by_link};
use super::links::{self, Claim};
use super::model::{self, Dhcp6, Reservation};
use super::option_sets::{BYPASSES_NODES, OptionSets, Options};
use super::reservations::{Reserved, held_by};
use super::{Facts, Site};
use crate::options::v6::{Definitions6, PREFIX_EXCLUDE};
use crate::running::RunningConfig;
use crate::site::{Level, hooks};

/// Takes the `arguments` of each peer's answer to `config-get`. Fails only for a config that is
/// malformed or too large: what the kernel cannot serve is named in [`Facts`] and [`Site::exceptions`].
pub fn compile(texts: &[&str]) -> Result<Site> {
    let mut distinct = Vec::<(RunningConfig<'_>, u64)>::new();
    for text in texts {
        let running = RunningConfig::of_dhcp6(text)?;
        let digest = running.digest()?;
        if distinct.iter().all(|(_, known)| *known != digest) {
            distinct.push((running, digest));
        }
    }
    let ((first, digest), others) = distinct.split_first().context("there is no config")?;
    let mut site = compile_model(&first.model6()?)?;
    for (other, _) in others {
        site.can_change_unseen |= hooks::can_change_unseen(&other.model6()?);
    }
    if !others.is_empty() {
        site.forward_all("the DHCPv6 servers have different configs: make them the same");
    }
    site.tables.settings.kea_config_digest =
        others.iter().map(|it| it.1).fold(*digest, digest::mix);
    Ok(site)
}

pub fn compile_model(config: &Dhcp6) -> Result<Site> {
    let links = by_link(config);
    let all = Vec::from_iter(links.iter().flat_map(|(_, subnets)| subnets).copied());
    fits(all.len(), MAX_SUBNETS, "subnets", "spread them over several Keas")?;

    let mut compiler = Compiler::new(config, &all);
    for (reach, subnets) in &links {
        let link = compiler.link(subnets, config.unknown.why_forwarded(*reach));
        for &placed in subnets {
            let context = || format!("subnet {} in Kea's running config", placed.subnet.id);
            compiler.add_subnet(placed, &link).with_context(context)?;
        }
    }
    let Compiler { mut site, mut sets, classes, .. } = compiler;
    if let Some(why) = classes.build(&mut sets, &mut site) {
        site.forward_all(&why);
    }
    let defined = &mut site.tables.settings.defined;
    sets.definitions.custom_codes().for_each(|custom| defined.insert(code::member(custom)));
    (site.tables.options, site.exceptions) = sets.finish();
    add_ranges(&all, &mut site);
    links::fill(all, &mut site);
    site.findings = config.unknown.findings().collect();
    site.can_change_unseen = hooks::can_change_unseen(config);
    let (links, sets) = (site.tables.links.len(), site.tables.options.len());
    fits(links, MAX_LINKS, "subnets, relays and interface ids", "shorten the relay lists")?;
    fits(sets, MAX_OPTION_SETS, "different sets of options", "give fewer pools their own")?;
    Ok(site)
}

fn fits(count: usize, limit: usize, what: &str, cure: &str) -> Result<()> {
    ensure!(count <= limit, "there are {count} {what}, and at most {limit} fit; {cure}");
    Ok(())
}

fn add_ranges(all: &[Placed<'_>], site: &mut Site) {
    let (mut own, mut delegated, mut reserved) = (Vec::new(), Vec::new(), Vec::new());
    for Placed { subnet, .. } in all {
        let Some(facts) = site.subnets.get(&subnet.id) else { continue };
        let claim = |prefix| Claim { prefix, subnet: subnet.id };
        own.push(claim(facts.prefix));
        let pools = subnet.all_pools().zip(&facts.pools).filter(|(_, it)| it.prefix_len != 0);
        delegated.extend(
            pools.flat_map(|(pool, it)| Ipv6Net::new(it.first, pool.prefix_len)).map(claim),
        );
        reserved.extend(subnet.reservations.iter().flat_map(held_by).map(claim));
    }
    site.ranges = Arc::new(links::ranges([&own[..], &delegated, &reserved].concat()));
    links::forward_overlapping(own, "its prefix", site);
    links::forward_overlapping(delegated, "one of its pd-pools", site);
}

/// What holds for all subnets of a link.
struct LinkFacts {
    id: u32,
    options: Options,
    forwarded: Option<String>,
    witnessed_only: Option<String>,
    is_personal: bool,
    reserved: Vec<Arc<Reserved>>,
}

struct Compiler<'a> {
    config: &'a Dhcp6,
    site: Site,
    sets: OptionSets,
    classes: ClassTable<'a>,
    global_options: Options,
    global_reserved: Arc<Reserved>,
    globals_are_personal: bool,
}

impl<'a> Compiler<'a> {
    fn new(config: &'a Dhcp6, all: &[Placed<'a>]) -> Self {
        let scopes = || all.iter().flat_map(|placed| placed.scopes_and_pools());
        let others = config.client_classes.iter().map(|class| &class.scope).chain([&config.scope]);
        let options = scopes().chain(others.map(|it| &it.common)).flat_map(|it| &it.option_data);
        let mut sets = OptionSets::new(Definitions6::new(&config.option_def), options);
        let guarding = scopes().flat_map(|scope| scope.guard()).map(String::as_str);
        let mut compiler = Self {
            config,
            site: Site::default(),
            classes: ClassTable::new(config, guarding, &mut sets),
            global_options: sets.read(&config.scope.option_data, Level::Global),
            global_reserved: Arc::default(),
            globals_are_personal: false,
            sets,
        };
        let mut reserved = Reserved::default();
        compiler.globals_are_personal = compiler.reserve(&config.reservations, true, &mut reserved);
        Self { global_reserved: Arc::new(reserved), ..compiler }
    }

    /// Returns whether any of `entries` can change the options that its client gets.
    fn reserve(&self, entries: &[Reservation], looked_for: bool, reserved: &mut Reserved) -> bool {
        let timed = &self.classes.bear_on_lifetimes;
        let known_is_timed = timed.contains("KNOWN") || timed.contains("UNKNOWN");
        for entry in entries {
            let has_timed_class = entry.client_classes.iter().any(|class| timed.contains(class));
            reserved.add(entry, looked_for, known_is_timed || has_timed_class);
        }
        let known_matters = self.classes.tells_known_from_unknown();
        let has_own =
            |it: &Reservation| !it.option_data.is_empty() || !it.client_classes.is_empty();
        looked_for && entries.iter().any(|entry| known_matters || has_own(entry))
    }

    fn link(&mut self, subnets: &[Placed<'_>], unknown: Option<String>) -> LinkFacts {
        let config = self.config;
        // Kea goes by the settings of the subnet that it selected first, which varies by request.
        let in_subnet =
            subnets.iter().any(|it| it.get(|it| it.reservations_in_subnet) != Some(false));
        let has_global = config.early_global_reservations_lookup
            || subnets.iter().any(|it| it.get(|it| it.reservations_global) == Some(true));
        let (mut own, mut is_personal) =
            (Reserved::default(), has_global && self.globals_are_personal);
        for placed in subnets {
            is_personal |= self.reserve(&placed.subnet.reservations, in_subnet, &mut own);
        }
        let mut reserved = Vec::from_iter(has_global.then(|| self.global_reserved.clone()));
        reserved.push(Arc::new(own));
        reserved.retain(|it| !it.is_empty());

        let hidden = if let Some(hook) = hooks::unknown_hook(config) {
            Some(format!("the hook {hook:?} may change answers"))
        } else if config.hosts_database.is_some() || !config.hosts_databases.is_empty() {
            Some("a hosts database may hold reservations".into())
        } else {
            None
        };
        let names =
            config.dhcp_ddns.enable_updates && subnets.iter().any(|it| it.generates_names());
        let names = names.then(|| "ddns-replace-client-name makes Kea name every client".into());
        let network = subnets.first().and_then(|placed| placed.network);
        let options = network.map(|scope| &*scope.option_data).unwrap_or_default();
        LinkFacts {
            id: subnets.iter().map(|placed| placed.subnet.id).min().unwrap_or_default(),
            options: self.global_options.with(&self.sets.read(options, Level::Network)),
            forwarded: unknown,
            is_personal: is_personal || hidden.is_some(),
            witnessed_only: hidden.or(names),
            reserved,
        }
    }

    fn add_subnet(&mut self, placed: Placed<'_>, link: &LinkFacts) -> Result<()> {
        let model::Subnet { id, subnet: text, .. } = placed.subnet;
        let prefix = text.trim().parse::<Ipv6Net>().with_context(|| format!("it is {text:?}"))?;
        ensure!(!self.site.subnets.contains_key(id), "another has the same id");
        let mut facts = Facts {
            prefix: prefix.trunc(),
            pools: placed.subnet.all_pools().map(model::Pool::range).collect::<Result<_>>()?,
            forwarded: link.forwarded.clone(),
            witnessed_only: link.witnessed_only.clone(),
            reserved: link.reserved.clone(),
            ..Facts::default()
        };
        let mark = |is: bool, mark| if is { mark } else { 0 };
        let commits = placed.get(|scope| scope.rapid_commit) == Some(true);
        let mut subnet = Subnet {
            id: *id,
            network: prefix.network().octets(),
            prefix: prefix.prefix_len().into(),
            link: link.id,
            times: placed.times(),
            marks: mark(link.is_personal, Subnet::PERSONAL) | mark(commits, Subnet::RAPID_COMMIT),
            ..Subnet::new_zeroed()
        };
        for scope in placed.own_scopes() {
            let (bit, unclear) = self.classes.guard(scope.guard(), true);
            subnet.guard |= bit;
            facts.witnessed_only = facts.witnessed_only.or(unclear);
        }
        let added = self.add_options(placed, link, &mut facts, &mut subnet);
        if let Err(cause) = added.and(check_times(placed, &subnet.times).map_err(String::from)) {
            facts.forwarded.get_or_insert(cause);
        }
        subnet.forwarded = facts.forwarded.is_some().into();
        self.site.tables.subnets.insert(*id, Arc::new(subnet));
        self.site.subnets.insert(*id, Arc::new(facts));
        Ok(())
    }

    /// Fills in the options and the pools. Fails if the subnet must be forwarded.
    fn add_options(
        &mut self,
        placed: Placed<'_>,
        link: &LinkFacts,
        facts: &mut Facts,
        subnet: &mut Subnet,
    ) -> Result<(), String> {
        let own = self.sets.read(&placed.subnet.scope.option_data, Level::Subnet);
        let mut options = link.options.with(&own);
        self.classes
            .doubt_additional(placed.own_scopes().flat_map(|it| it.additional()), &mut options);
        subnet.options = self.sets.id(&options);
        if options.has_unicast() || self.classes.has_unicast() {
            return Err(BYPASSES_NODES.into());
        }
        if options.always_misses() {
            let why = "every reply may have an option that only Kea can work out, by always-send or a hook";
            facts.witnessed_only.get_or_insert(why.into());
        }
        for (pool, range) in placed.subnet.all_pools().zip(&facts.pools) {
            let mut own = self.sets.read(&pool.scope.option_data, Level::Pool);
            if own.has_unicast() {
                return Err(BYPASSES_NODES.into());
            }
            if pool.excluded_prefix_len != 0 {
                own.leave_to_kea(PREFIX_EXCLUDE);
            }
            let scope = &pool.scope;
            if own.is_empty() && scope.guard().is_empty() && scope.additional().next().is_none() {
                continue;
            }
            let slot = subnet.pools.get_mut(usize::from(subnet.pool_count)).ok_or_else(|| {
                format!("more than {MAX_SPECIAL_POOLS} of its pools have options, a class or an excluded prefix")
            })?;
            let mut options = options.with(&own);
            self.classes.doubt_additional(scope.additional(), &mut options);
            let (guard, unclear) = self.classes.guard(scope.guard(), false);
            facts.witnessed_only = facts.witnessed_only.take().or(unclear);
            *slot = Pool {
                first: range.first.octets(),
                last: range.last.octets(),
                guard,
                options: match own.is_empty() {
                    true => self.sets.id(&options),
                    false => self.sets.id_for_pool(&options),
                },
                prefix_len: range.prefix_len.into(),
            };
            subnet.pool_count += 1;
        }
        Ok(())
    }
}

fn check_times(
    placed: Placed<'_>,
    Times { valid, preferred, .. }: &Times,
) -> Result<(), &'static str> {
    if placed.get(|scope| scope.adaptive_lease_time_threshold).is_some_and(|it| it < 1.0) {
        Err("adaptive-lease-time-threshold makes its lifetimes vary")
    } else if valid.default == 0 {
        Err("its valid-lifetime is 0")
    } else if preferred.default == 0 && valid.default > Lifetime::INFINITE / 5 {
        // Kea's five eighths of it overflow.
        Err("its valid-lifetime is all but endless: set a preferred-lifetime too")
    } else {
        Ok(())
    }
}
