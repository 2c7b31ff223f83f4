//! The table `classes`: what follows from each set of tests that a request may pass.

use std::collections::{BTreeMap, HashMap, HashSet};

use dhcp_ebpf::maps::Lifetime;
use dhcp_ebpf::v6::maps::Classes;
use zerocopy::FromZeros;

use super::Site;
use super::model::{Class, Dhcp6};
use super::option_sets::{OptionSets, Options};
use crate::classes::Assignment;
use crate::classes::v6::{Members, Verdict};
use crate::site::effects::fate_of;
use crate::site::inherit::lifetime;
use crate::site::{Level, hooks};

/// In a guard that has no bit of its own. No request passes it.
const NO_ROOM: u64 = 1 << 63;
const NO_GUARD: u64 = 1;

/// What a class does to an answer.
#[derive(Default)]
struct Effect {
    options: Options,
    valid: Option<Lifetime>,
    preferred: Option<Lifetime>,
    /// Why its members go to Kea, whatever they ask.
    fate: Option<&'static str>,
}

impl Effect {
    fn of(Class { name, scope, .. }: &Class, sets: &mut OptionSets) -> Self {
        let (valid, preferred) = (scope.valid_lifetime, scope.preferred_lifetime);
        // Kea then takes the subnet's, and ignores later classes.
        let has_zero =
            (valid == Some(0) || preferred == Some(0)).then_some("it has a lifetime of 0");
        Self {
            options: sets.read(&scope.option_data, Level::Class),
            valid: valid.map(|it| lifetime(it, scope.min_valid_lifetime, scope.max_valid_lifetime)),
            preferred: preferred
                .map(|it| lifetime(it, scope.min_preferred_lifetime, scope.max_preferred_lifetime)),
            fate: fate_of(name).or(has_zero),
        }
    }

    /// Kea 2.2 gives a class's lifetimes to a new lease, and renews it with the subnet's.
    fn in_series(self, series: Option<(u32, u32)>) -> Self {
        match series {
            _ if !self.sets_lifetime() => self,
            Some((2, 2)) => Self { valid: None, preferred: None, ..self },
            Some(series) if series >= (2, 4) => self,
            _ => Self {
                fate: Some("its lifetimes depend on Kea's version: allow version-get"),
                ..self
            },
        }
    }

    fn sets_lifetime(&self) -> bool {
        self.valid.or(self.preferred).is_some()
    }

    fn is_some(&self) -> bool {
        !self.options.is_empty() || self.sets_lifetime() || self.fate.is_some()
    }
}

pub struct ClassTable<'a> {
    members: Members,
    effects: HashMap<&'a str, Effect>,
    rows: Vec<(u32, Vec<Verdict>)>,
    /// For each bit after the first, the classes of which a client needs one.
    guards: Vec<Vec<usize>>,
    /// The classes whose members decide which lifetimes a client gets.
    pub bear_on_lifetimes: HashSet<String>,
}

impl<'a> ClassTable<'a> {
    /// `guarding` are the classes that any guard names.
    pub fn new(
        config: &'a Dhcp6,
        guarding: impl Iterator<Item = &'a str>,
        sets: &mut OptionSets,
    ) -> Self {
        let classes = config.client_classes.iter();
        let mut effects: HashMap<_, _> = classes
            .clone()
            .map(|it| (&*it.name, Effect::of(it, sets).in_series(config.series)))
            .collect();
        for class in hooks::changed_classes(config) {
            effects.entry(class).or_default().fate =
                Some("the hook flex_option changes its answers");
        }
        effects.retain(|_, effect| effect.is_some());
        let assignments = Vec::from_iter(classes.map(|class| Assignment {
            name: &class.name,
            test: &class.test,
            is_template: !class.template_test.is_empty(),
            only_if_required: class.only_if_required,
        }));
        let matter = effects.keys().copied().chain(guarding);
        let members =
            Members::new(&assignments, matter, hooks::pair(config).as_ref(), &sets.definitions);
        let timed = effects.iter().filter(|(_, it)| it.sets_lifetime()).map(|(name, _)| *name);
        Self {
            bear_on_lifetimes: members.with_named(timed),
            rows: members.table().collect(),
            guards: Vec::new(),
            members,
            effects,
        }
    }

    pub fn has_unicast(&self) -> bool {
        self.effects.values().any(|effect| effect.options.has_unicast())
    }

    /// The mere having of a reservation can change an answer.
    pub fn tells_known_from_unknown(&self) -> bool {
        self.members.number("KNOWN").or(self.members.number("UNKNOWN")).is_some()
    }

    /// Leaves to Kea the options of the classes that it evaluates only for some subnets or pools.
    pub fn doubt_additional<'b>(
        &self,
        classes: impl Iterator<Item = &'b String>,
        options: &mut Options,
    ) {
        for effect in classes.filter_map(|class| self.effects.get(class.as_str())) {
            options.doubt(&effect.options);
            if effect.fate.is_some() {
                options.leave_every_reply_to_kea();
            }
        }
    }

    /// The bit of the guard that admits `classes`, and why no request is certain to pass it, if so.
    /// Kea checks a subnet's guard `at_selection`, before it has assigned the late classes.
    pub fn guard(&mut self, classes: &[String], at_selection: bool) -> (u64, Option<String>) {
        if classes.is_empty() {
            return (NO_GUARD, None);
        }
        let numbers = classes.iter().filter_map(|class| self.members.number(class));
        let numbers =
            Vec::from_iter(numbers.filter(|it| !at_selection || !self.members.is_late(*it)));
        let best = |class: usize| self.rows.iter().map(|(_, row)| row[class]).max();
        let best = numbers.iter().filter_map(|class| Some((best(*class)?, *class))).max();
        let cause = best.filter(|(verdict, _)| *verdict == Verdict::Maybe).map(|(_, class)| {
            let member = &self.members.all[class];
            format!("the class {:?} guards addresses, and {}", member.name, self.why_unclear(class))
        });
        let place = self.guards.iter().position(|it| *it == numbers).unwrap_or(self.guards.len());
        if 2 << place == NO_ROOM {
            return (NO_ROOM, Some(format!("more than {place} different guards exist: use fewer")));
        }
        self.guards.extend((place == self.guards.len()).then_some(numbers));
        (2 << place, cause)
    }

    fn why_unclear(&self, class: usize) -> &str {
        self.members.all[class].cause.as_deref().unwrap_or("its test is too involved: simplify it")
    }

    /// Fills in the tests and the table. Returns why no request has an entry, if so.
    pub fn build(&self, sets: &mut OptionSets, site: &mut Site) -> Option<String> {
        let tables = &mut site.tables;
        let tests = self.members.tests();
        tables.settings.tests[..tests.len()].copy_from_slice(tests);
        tables.settings.test_count = tests.len() as u32;

        let effect =
            |class: usize| Some((class, self.effects.get(&*self.members.all[class].name)?));
        let effects = Vec::from_iter(self.members.in_order().into_iter().filter_map(effect));
        let mut doubtful = BTreeMap::new();
        let mut lost = None;
        for (passed, row) in &self.rows {
            for &(class, effect) in effects.iter().filter(|(class, _)| row[*class] != Verdict::No) {
                let unclear = (row[class] == Verdict::Maybe).then(|| self.why_unclear(class));
                doubtful.extend(unclear.or(effect.fate).map(|cause| (class, cause)));
            }
            match entry(&effects, row, sets) {
                Ok(entry) => {
                    let passes = self.guards.iter().zip(1..).map(|(classes, bit)| {
                        u64::from(classes.iter().any(|class| row[*class] == Verdict::Yes)) << bit
                    });
                    let passes = passes.fold(NO_GUARD, |all, bit| all | bit);
                    tables.classes.insert(*passed, Classes { passes, ..entry });
                }
                Err(class) => lost = Some(class),
            }
        }
        let name = |class: usize| &self.members.all[class].name;
        for (&class, cause) in &doubtful {
            site.doubtful_classes.insert(name(class).clone(), cause.to_string());
            sets.note(format!(
                "requests that the class {:?} may affect go to Kea: {cause}",
                name(class)
            ));
        }
        let class = lost.filter(|_| tables.classes.is_empty())?;
        Some(format!(
            "the class {:?} may affect any request: {}",
            name(class),
            doubtful.get(&class)?
        ))
    }
}

/// Fails with a class that leaves the whole answer to Kea.
fn entry(
    effects: &[(usize, &Effect)],
    row: &[Verdict],
    sets: &mut OptionSets,
) -> Result<Classes, usize> {
    let possible = effects.iter().filter(|(class, _)| row[*class] != Verdict::No);
    if let Some((class, _)) = possible.clone().find(|(_, effect)| effect.fate.is_some()) {
        return Err(*class);
    }
    let first = |time: fn(&Effect) -> Option<Lifetime>| match possible
        .clone()
        .find_map(|(class, effect)| Some((*class, time(effect)?)))
    {
        Some((class, _)) if row[class] == Verdict::Maybe => Err(class),
        found => Ok(found.map(|(_, time)| time)),
    };
    let (valid, preferred) = (first(|it| it.valid)?, first(|it| it.preferred)?);
    let mut options = Options::default();
    for (class, effect) in possible.rev() {
        match row[*class] {
            Verdict::Yes => options = options.with(&effect.options),
            _ => options.doubt(&effect.options),
        }
    }
    Ok(Classes {
        passes: NO_GUARD,
        options: if options.is_empty() { 0 } else { sets.id(&options) },
        sets_valid: valid.is_some().into(),
        sets_preferred: preferred.is_some().into(),
        valid: valid.unwrap_or_else(Lifetime::new_zeroed),
        preferred: preferred.unwrap_or_else(Lifetime::new_zeroed),
    })
}
