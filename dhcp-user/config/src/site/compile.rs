//! From the model of a config to a [`Site`].

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use dhcp_ebpf::bits::Bits;
use dhcp_ebpf::maps::{
    Boot, Class, Lifetime, MAX_SPECIAL_POOLS, MAX_SUBNETS, NO_OPTIONS, OptionSet, Pool, Subnet,
};
use ipnet::Ipv4Net;
use zerocopy::FromZeros;

use super::hooks::{can_change_unseen, unknown_hook};
use super::inherit::{self, Placed};
use super::option_sets::{OptionSets, Options};
use super::reservations::{Collector, Impact, Reservations};
use super::{ClassFacts, Facts, Level, Site, links, parse_pool};
use crate::classes::{Assignment, Classes};
use crate::model::{self, Dhcp4};
use crate::options::Definitions;

/// Fails only for a config that is malformed or too large. What the kernel cannot serve is
/// named in [`Facts::forwarded`] and [`Site::doubtful_classes`].
pub fn compile(config: &Dhcp4) -> Result<Site> {
    compile_all(std::slice::from_ref(config))
}

/// No two of them may have a subnet id in common.
pub(super) fn compile_all(configs: &[Dhcp4]) -> Result<Site> {
    let first = configs.first().context("there is no config")?;
    let by_link = Vec::from_iter(configs.iter().map(by_link));
    let prefixes = prefixes(by_link.iter().flatten().flatten())?;
    let unclear = links::unclear(prefixes.iter().map(|(&id, &prefix)| (id, prefix)));

    let (mut compiler, mut reservations) = (Compiler::new(first), Reservations::default());
    compiler.add_classes();
    for (config, by_link) in configs.iter().zip(&by_link) {
        compiler.turn_to(config, first);
        let mut collector = Collector::new(config, compiler.classes.depend_on_known, reservations);
        for subnets in by_link {
            let Some(id) = subnets.iter().map(|placed| placed.subnet.id).min() else { continue };
            let link = compiler.link(id, subnets, collector.add_link(id, subnets));
            for &placed in subnets {
                let id = placed.subnet.id;
                compiler
                    .add_subnet(placed, prefixes[&id], &link, unclear.get(&id))
                    .with_context(|| format!("subnet {id} in Kea's running config"))?;
            }
        }
        reservations = collector.reservations;
    }

    let Compiler { mut site, classes, sets, .. } = compiler;
    site.reservations = Arc::new(reservations);
    site.relays.values_mut().for_each(|ids| ids.sort_unstable());
    links::fill(&mut site, &unclear);
    site.requesters = super::Requesters::new(configs);
    configs.iter().for_each(|config| crate::unknown::forward(config, &mut site));
    let Site { tables, definitions, .. } = &mut site;
    tables.options = sets.into_table();
    tables.matches = classes.build(definitions, &mut tables.settings.classifier);
    tables.settings.lengths = std::array::from_fn(|code| definitions.lengths(code as u8));
    tables.check_limits()?;
    Ok(site)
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

/// What holds for all subnets of a link.
struct LinkFacts {
    id: u32,
    options: Options,
    forwarded: Option<String>,
    witnessed_only: Option<String>,
    needs_lease: bool,
    echoes_clean_names: bool,
}

struct Compiler<'a> {
    config: &'a Dhcp4,
    site: Site,
    classes: Classes,
    /// The classes that change an answer.
    effective: HashSet<&'a str>,
    global_options: Options,
    /// `config` is not the one that the classes are from, and has others.
    has_other_classes: bool,
    sets: OptionSets,
}

impl<'a> Compiler<'a> {
    fn new(config: &'a Dhcp4) -> Self {
        let definitions = Definitions::default().with(&config.option_def);
        let assignments = config.client_classes.iter().map(|class| Assignment {
            name: &class.name,
            test: &class.test,
            is_template: !class.template_test.is_empty(),
            only_if_required: class.only_if_required,
        });
        Self {
            config,
            classes: Classes::new(assignments, &definitions),
            effective: HashSet::new(),
            global_options: Options::default(),
            has_other_classes: false,
            sets: OptionSets::default(),
            site: Site { definitions, ..Site::default() },
        }
    }

    /// The subnets that follow are those of `config`.
    fn turn_to(&mut self, config: &'a Dhcp4, first: &Dhcp4) {
        let (site, global) = (&mut self.site, &config.scope.option_data);
        site.ignores_link_selection |= config.compatibility.ignore_rai_link_selection;
        site.stashes_agent_options |= config.stash_agent_options;
        site.offers_shorten_leases |= config.has_offer_lifetime();
        site.can_change_unseen |= can_change_unseen(config);
        self.global_options = Options::default().with(global, Level::Global, &site.definitions);
        self.has_other_classes = (&config.client_classes, &config.option_def)
            != (&first.client_classes, &first.option_def);
        self.config = config;
    }

    fn add_classes(&mut self) {
        let mut ordered: Vec<_> = self.config.client_classes.iter().collect();
        ordered.sort_by_key(|class| self.classes.precedence(&class.name));
        for class in ordered {
            if let Err(cause) = self.add_class(class) {
                let rules = self.classes.possible_rules(&class.name);
                let doubt = &mut self.site.tables.settings.classifier.doubt;
                *doubt = *doubt | rules;
                self.site.doubtful_classes.insert(class.name.clone(), cause);
            }
        }
    }

    /// Fails if the class's requests must go to Kea.
    fn add_class(&mut self, class: &'a model::Class) -> Result<(), String> {
        let scope = &class.scope;
        let definitions = self.site.definitions.with(&class.option_def);
        let options = Options::default().with(&scope.option_data, Level::Class, &definitions);
        let boot = inherit::boot(&scope.next_server, &scope.server_hostname, &scope.boot_file_name);
        let facts = ClassFacts {
            test: class.test.clone(),
            boot: boot.clone().unwrap_or_else(|_| Boot::new_zeroed()),
            options: options.values.clone(),
            definitions,
        };
        self.site.classes.insert(class.name.clone(), facts);

        if class.name == "DROP" {
            return Err("Kea drops its requests".into());
        }
        if class.name == "REJECT" {
            return Err("Kea refuses its requests, from 3.2 on".into());
        }
        if options.is_empty() && boot == Ok(Boot::new_zeroed()) && scope.valid_lifetime.is_none() {
            return Ok(());
        }
        self.effective.insert(&class.name);
        let lifetime = match scope.valid_lifetime {
            Some(0) => return Err("its valid-lifetime is 0".into()),
            Some(time) => {
                inherit::lifetime(time, scope.min_valid_lifetime, scope.max_valid_lifetime)
            }
            None => Lifetime::new_zeroed(),
        };
        let (boot, set) = (boot?, options.pack()?);
        let rules = self.classes.exact_rules(&class.name)?;
        let options = if options.is_empty() { NO_OPTIONS } else { self.sets.id(set) }.into();
        let mut entry = Class { rules, lifetime, boot, options, ..Class::new_zeroed() };
        entry.name.iter_mut().zip(class.name.bytes()).for_each(|(slot, byte)| *slot = byte);
        let tables = &mut self.site.tables;
        tables.classes.extend(rules.iter().map(|rule| (rule.into(), entry)));
        tables.settings.classifier.effective = tables.settings.classifier.effective | rules;
        Ok(())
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
        } else if subnets.len() > 1 && subnets.iter().any(|placed| placed.prefers_ipv6()) {
            // Kea 3.0 looks for it in all of them.
            Some("a subnet of its shared network has option 108 (v6-only-preferred)")
        } else {
            None
        };
        let witnessed_only = if let Some(hook) = unknown_hook(config) {
            Some(format!("the hook {hook:?} may change answers"))
        } else if config.hosts_database.is_some() || !config.hosts_databases.is_empty() {
            Some("a hosts database may hold reservations".into())
        } else if subnets.iter().any(|placed| placed.replaces_names()) {
            Some("ddns-replace-client-name makes Kea generate host names".into())
        } else if reservations.by_id && matching_ids == 0 {
            Some("it has reservations by client id, which its leases do not record".into())
        } else {
            reservations.hidden.map(String::from)
        };
        let network = subnets.first().and_then(|placed| placed.network);
        let options = network.map(|scope| &*scope.option_data).unwrap_or_default();
        LinkFacts {
            id,
            options: self.global_options.with(options, Level::Network, &self.site.definitions),
            forwarded: forwarded.map(String::from),
            needs_lease: reservations.personal || witnessed_only.is_some(),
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
            required_classes: scopes().flat_map(|s| &s.require_client_classes).cloned().collect(),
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
            needs_lease: if link.needs_lease { Subnet::PERSONAL } else { 0 },
            guard,
            doubt: self.required_doubt(&facts.required_classes),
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

    /// The rules of the requests whose answer one of the `required` classes may change.
    fn required_doubt(&mut self, required: &[String]) -> Bits {
        let mut doubt = Bits::NONE;
        for class in required.iter().filter(|class| self.effective.contains(class.as_str())) {
            let rules = self.classes.required_rules(class);
            if !rules.is_empty() {
                let cause = || "a subnet has it evaluated late, as an additional class".into();
                self.site.doubtful_classes.entry(class.clone()).or_insert_with(cause);
            }
            doubt = doubt | rules;
        }
        doubt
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
        if placed.own_scopes().any(|scope| !scope.interface.is_empty()) {
            return Err("it is bound to one of Kea's interfaces: remove \"interface\"".into());
        }
        if [interface_4o6, interface_id_4o6, subnet_4o6].iter().any(|text| !text.is_empty()) {
            return Err("it serves DHCPv4 over DHCPv6".into());
        }
        if placed.get(|scope| scope.adaptive_lease_time_threshold).is_some_and(|it| it < 1.0) {
            return Err("adaptive-lease-time-threshold makes its lease times vary".into());
        }
        if subnet.lifetime.default == 0 {
            return Err("its valid-lifetime is 0".into());
        }
        for (model::Pool { scope, .. }, (first, last)) in pools.iter().zip(&facts.pools) {
            if scope.option_data.is_empty() && scope.guard().is_empty() {
                continue;
            }
            let slot = subnet.pools.get_mut(subnet.pool_count as usize).ok_or_else(|| {
                format!("more than {MAX_SPECIAL_POOLS} of its pools have options or a class")
            })?;
            let options = options.with(&scope.option_data, Level::Pool, &self.site.definitions);
            *slot = Pool {
                first: first.octets(),
                last: last.octets(),
                options: self.sets.id(options.pack()?).into(),
                guard: self.classes.pool_guard(scope.guard()),
            };
            subnet.pool_count += 1;
        }
        Ok(())
    }
}
