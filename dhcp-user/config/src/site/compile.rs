//! From the model of a config to a [`Site`].

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use dhcp_ebpf::bits::Bits;
use dhcp_ebpf::maps::{MAX_SPECIAL_POOLS, MAX_SUBNETS, NO_OPTIONS, OptionSet, Pool, Subnet};
use dhcp_ebpf::wire::code;
use ipnet::Ipv4Net;
use zerocopy::FromZeros;

use super::hooks::{self, can_change_unseen, unknown_hook};
use super::inherit::Placed;
use super::option_sets::{OptionSets, Options, vendors_are_apart};
use super::reservations::{Collected, Collector, Impact};
use super::{Facts, Level, Site, effects, links, parse_pool};
use crate::classes::{Additional, Assignment, Classes, Memberships};
use crate::model::{self, Dhcp4};
use crate::options::Definitions;

/// Fails only for a config that is malformed or too large. What the kernel cannot serve is
/// named in [`Facts::forwarded`], [`Site::doubtful_classes`] and [`Site::exceptions`].
pub fn compile(config: &Dhcp4) -> Result<Site> {
    compile_all(std::slice::from_ref(config))
}

/// No two of them may have a subnet id in common.
pub(super) fn compile_all(configs: &[Dhcp4]) -> Result<Site> {
    let first = configs.first().context("there is no config")?;
    let by_link = Vec::from_iter(configs.iter().map(by_link));
    let prefixes = prefixes(by_link.iter().flatten().flatten())?;
    let unclear = links::unclear(prefixes.iter().map(|(&id, &prefix)| (id, prefix)));

    let (mut compiler, collected) = Compiler::new(first, configs, &by_link);
    for (config, by_link) in configs.iter().zip(&by_link) {
        compiler.turn_to(config, first);
        for subnets in by_link {
            let Some(id) = subnets.iter().map(|placed| placed.subnet.id).min() else { continue };
            let link = compiler.link(id, subnets, collected.impacts[&id]);
            for &placed in subnets {
                let id = placed.subnet.id;
                compiler
                    .add_subnet(placed, prefixes[&id], &link, unclear.get(&id))
                    .with_context(|| format!("subnet {id} in Kea's running config"))?;
            }
        }
    }

    let Compiler { mut site, classes, sets, .. } = compiler;
    site.relays.values_mut().for_each(|ids| ids.sort_unstable());
    links::fill(&mut site, &unclear);
    site.tables.options = sets.into_table();
    classes.build(&site.definitions, &mut site.tables);
    site.doubtful_classes = classes.doubtful;
    add_lengths(&mut site);
    add_exceptions(&mut site);
    collected.add_to(&mut site);
    site.tables.check_limits()?;
    Ok(site)
}

fn add_lengths(Site { tables, definitions, .. }: &mut Site) {
    tables.settings.lengths = std::array::from_fn(|code| definitions.lengths(code as u8));
    let slots = tables.settings.classifier.containers.iter_mut();
    slots.zip(definitions.containers()).for_each(|(slot, code)| *slot = code);
    let codes = definitions.containers().chain([code::VENDOR_OPTIONS]);
    tables.lengths = codes.map(|code| (code.into(), definitions.lengths_within(code))).collect();
}

/// Those that come of the options.
fn add_exceptions(site: &mut Site) {
    let (mut sent, mut left) = (Bits::NONE, Bits::NONE);
    for set in site.tables.options.values().map(|set| set.copy()) {
        (sent, left) = (sent | set.codes, left | set.left_to_kea());
    }
    site.configures_host_name = sent.contains(code::HOST_NAME);
    site.exceptions.extend(left.iter().map(|code| {
        let which = match code {
            code::V6_ONLY_PREFERRED => "ask for option 108, since Kea 3.0 gives them no address",
            code::VENDOR_CLASS => "have option 124 or 125, where that may add vendor options",
            _ => "ask for option 125, where Kea builds it from several vendors or scopes",
        };
        format!("requests go to Kea that {which}")
    }));
}

/// The subnets of each shared network, and each other subnet on its own.
fn by_link(config: &Dhcp4) -> Vec<Vec<Placed<'_>>> {
    let place = |subnet, network| Placed { subnet, network, global: &config.scope };
    let alone = config.subnet4.iter().map(|subnet| vec![place(subnet, None)]);
    let shared = config.shared_networks.iter().map(|network| {
        network.subnet4.iter().map(|subnet| place(subnet, Some(&network.scope))).collect()
    });
    alone.chain(shared).collect()
}

fn prefixes<'a>(all: impl Iterator<Item = &'a Placed<'a>>) -> Result<HashMap<u32, Ipv4Net>> {
    let mut prefixes = HashMap::new();
    for Placed { subnet: model::Subnet { id, subnet, .. }, .. } in all {
        let prefix: Ipv4Net = subnet
            .trim()
            .parse()
            .with_context(|| format!("subnet {id} in Kea's running config is {subnet:?}"))?;
        ensure!(prefixes.insert(*id, prefix.trunc()).is_none(), "Kea has two subnets with id {id}");
    }
    let count = prefixes.len();
    ensure!(
        count <= MAX_SUBNETS,
        "there are {count} subnets, and at most {MAX_SUBNETS} fit; spread them over several Keas, each with nodes of its own"
    );
    Ok(prefixes)
}

fn by_number<T: Clone>(numbered: &HashMap<T, u32>) -> Vec<(u32, T)> {
    let mut all = Vec::from_iter(numbered.iter().map(|(list, number)| (*number, list.clone())));
    all.sort_unstable_by_key(|(number, _)| *number);
    all
}

/// What holds for all subnets of a link.
struct LinkFacts {
    id: u32,
    options: Options,
    forwarded: Option<String>,
    witnessed_only: Option<String>,
    /// For [`Subnet::needs_lease`].
    marks: u8,
    echoes_clean_names: bool,
}

struct Compiler<'a> {
    config: &'a Dhcp4,
    site: Site,
    classes: Classes,
    /// What stands for each list in [`Subnet::additional`].
    additional: HashMap<Additional, u32>,
    global_options: Options,
    /// `config` is not the one that the classes are from, and has others.
    has_other_classes: bool,
    sets: OptionSets,
}

impl<'a> Compiler<'a> {
    /// Compiles the reservations and the classes, which the subnets' guards refer to.
    fn new(
        first: &'a Dhcp4,
        configs: &[Dhcp4],
        by_link: &[Vec<Vec<Placed<'_>>>],
    ) -> (Self, Collected) {
        let definitions = &Definitions::default().with(&first.option_def);
        let (mut sets, mut all) = (OptionSets::default(), Collected::default());
        for (number, (config, links)) in configs.iter().zip(by_link).enumerate() {
            let no_options = &Options::none(vendors_are_apart(config, definitions));
            Collector { config, definitions, no_options, sets: &mut sets, all: &mut all }
                .add(links, number == 0);
        }

        let mut additional = HashMap::new();
        for placed in by_link.iter().flatten().flatten() {
            let pools = placed.subnet.pools.iter().map(|pool| Some(&pool.scope));
            for list in pools.chain([None]).filter_map(|pool| placed.additional(pool)) {
                let next = additional.len() as u32 + 1;
                additional.entry(list).or_insert(next);
            }
        }

        let assignments = first.client_classes.iter().map(|class| Assignment {
            name: &class.name,
            test: &class.test,
            is_template: !class.template_test.is_empty(),
            only_if_required: class.only_if_required,
        });
        let pair = hooks::pair(first).filter(|_| configs.len() == 1);
        let (reserved, added) = (by_number(&all.class_lists), by_number(&additional));
        let members = Memberships::new(assignments, pair, reserved, added, definitions);
        let mut site = Site { definitions: definitions.clone(), ..Site::default() };
        let no_options = Options::none(vendors_are_apart(first, definitions));
        let compiler = Self {
            config: first,
            classes: Classes::new(members, &effects::of(first, &no_options, &mut sets, &mut site)),
            additional,
            global_options: no_options,
            has_other_classes: false,
            sets,
            site,
        };
        (compiler, all)
    }

    /// The subnets that follow are those of `config`.
    fn turn_to(&mut self, config: &'a Dhcp4, first: &Dhcp4) {
        let (site, global) = (&mut self.site, &config.scope.option_data);
        site.ignores_link_selection |= config.compatibility.ignore_rai_link_selection;
        site.stashes_agent_options |= config.stash_agent_options;
        site.offers_shorten_leases |= config.has_offer_lifetime();
        site.can_change_unseen |= can_change_unseen(config);
        let no_options = Options::none(vendors_are_apart(config, &site.definitions));
        self.global_options = no_options.with(global, Level::Global, &site.definitions);
        self.has_other_classes = (&config.client_classes, &config.option_def)
            != (&first.client_classes, &first.option_def)
            || hooks::changed_classes(config) != hooks::changed_classes(first);
        self.config = config;
    }

    fn link(&self, id: u32, subnets: &[Placed<'_>], reservations: Impact) -> LinkFacts {
        let config = self.config;
        let matching_ids = subnets.iter().filter(|placed| placed.matches_client_id()).count();
        let forwarded = if self.has_other_classes {
            Some(
                "its Kea has other client-classes or option-def than the first; make them the same",
            )
        } else if config.compatibility.ignore_rai_link_selection {
            Some("Kea has ignore-rai-link-selection, and the kernel always honours link selection")
        } else if (1..subnets.len()).contains(&matching_ids) {
            Some("the subnets of its shared network differ in match-client-id")
        } else {
            None
        };
        let witnessed_only = if let Some(hook) = unknown_hook(config) {
            Some(format!("the hook {hook:?} may change answers"))
        } else if config.hosts_database.is_some() || !config.hosts_databases.is_empty() {
            Some("a hosts database may hold reservations".into())
        } else {
            reservations.hidden.map(String::from)
        };
        let network = subnets.first().and_then(|placed| placed.network);
        let options = network.map(|scope| &*scope.option_data).unwrap_or_default();
        let defs = &self.site.definitions;
        let mut options = self.global_options.with(options, Level::Network, defs);
        // Kea looks for it in every subnet of a shared network.
        if subnets.iter().any(|placed| placed.prefers_ipv6(defs)) {
            options.left_to_kea.insert(code::V6_ONLY_PREFERRED);
        }
        let mark = |is: bool, mark| if is { mark } else { 0 };
        LinkFacts {
            id,
            options,
            forwarded: forwarded.map(String::from),
            marks: reservations.marks
                | mark(witnessed_only.is_some(), Subnet::PERSONAL)
                | mark(subnets.iter().any(|it| it.generates_names()), Subnet::GENERATES_NAMES),
            witnessed_only,
            echoes_clean_names: subnets.iter().all(|placed| placed.echoes_clean_names()),
        }
    }

    fn add_subnet(
        &mut self,
        placed: Placed<'_>,
        prefix: Ipv4Net,
        link: &LinkFacts,
        unclear: Option<&String>,
    ) -> Result<()> {
        let model::Subnet { id, pools, scope, .. } = placed.subnet;
        let options = link.options.with(&scope.option_data, Level::Subnet, &self.site.definitions);
        let scopes = || placed.own_scopes().chain(pools.iter().map(|pool| &pool.scope));
        let guards: Vec<_> = placed.own_scopes().map(model::Scope::guard).collect();
        let (guard, guard_is_exact) = match self.has_other_classes {
            true if guards.iter().any(|guard| !guard.is_empty()) => (Bits::NONE, false),
            _ => self.classes.subnet_guard(&guards),
        };
        let mut facts = Facts {
            prefix,
            pools: pools.iter().map(|pool| parse_pool(&pool.pool)).collect::<Result<_, _>>()?,
            forwarded: unclear.or(link.forwarded.as_ref()).cloned(),
            witnessed_only: link.witnessed_only.clone(),
            echoes_clean_names: link.echoes_clean_names,
            options: options.values.clone(),
            guard_classes: placed.own_scopes().flat_map(model::Scope::guard).cloned().collect(),
            // An early lookup lets a reservation add classes before the subnet is selected.
            guard_is_exact: guard_is_exact && !self.config.early_global_reservations_lookup,
            required_classes: scopes().flat_map(model::Scope::additional).cloned().collect(),
        };
        let mut subnet = Subnet {
            id: *id,
            network: prefix.network().octets(),
            prefix: prefix.prefix_len().into(),
            link: link.id,
            lifetime: placed.lifetime(),
            timers: placed.timers(),
            match_client_id: placed.matches_client_id().into(),
            echo_client_id: self.config.echo_client_id.unwrap_or(true).into(),
            needs_lease: link.marks,
            guard,
            additional: self.additional(placed, None),
            ..Subnet::new_zeroed()
        };
        if let Err(cause) = self.add_answers(placed, &facts, &options, &mut subnet) {
            facts.forwarded.get_or_insert(cause);
        }
        if subnet.options == NO_OPTIONS {
            subnet.options = self.sets.id(OptionSet::new_zeroed());
        }
        subnet.forwarded = facts.forwarded.is_some().into();
        for relay in placed.relays() {
            self.site.relays.entry(*relay).or_default().push(*id);
        }
        self.site.tables.subnets.insert(*id, Arc::new(subnet));
        self.site.subnets.insert(*id, Arc::new(facts));
        Ok(())
    }

    fn additional(&self, placed: Placed<'_>, pool: Option<&model::Scope>) -> u32 {
        placed.additional(pool).map_or(0, |list| self.additional[&list])
    }

    /// Fills in the boot fields, options and pools. Fails if the subnet must be forwarded.
    fn add_answers(
        &mut self,
        placed: Placed<'_>,
        facts: &Facts,
        options: &Options,
        subnet: &mut Subnet,
    ) -> Result<(), String> {
        subnet.boot = placed.boot()?;
        subnet.options = self.sets.id(options.pack()?);
        let model::Subnet { pools, interface_4o6, interface_id_4o6, subnet_4o6, .. } =
            placed.subnet;
        if [interface_4o6, interface_id_4o6, subnet_4o6].iter().any(|text| !text.is_empty()) {
            return Err("it serves DHCPv4 over DHCPv6".into());
        }
        if subnet.lifetime.default == 0 {
            return Err("its valid-lifetime is 0".into());
        }
        for (model::Pool { scope, .. }, (first, last)) in pools.iter().zip(&facts.pools) {
            let additional = self.additional(placed, Some(scope));
            if scope.option_data.is_empty()
                && scope.guard().is_empty()
                && additional == subnet.additional
            {
                continue;
            }
            let slot = subnet.pools.get_mut(subnet.pool_count as usize).ok_or_else(|| {
                format!("more than {MAX_SPECIAL_POOLS} of its pools have options or a class")
            })?;
            let options = options.with(&scope.option_data, Level::Pool, &self.site.definitions);
            *slot = Pool {
                first: first.octets(),
                last: last.octets(),
                options: self.sets.id(options.pack()?),
                additional,
                guard: self.classes.pool_guard(scope.guard()),
            };
            subnet.pool_count += 1;
        }
        Ok(())
    }
}
