//! Kea's client classes, compiled to the kernel's probes and rules.

mod alternatives;
mod lexer;
mod logic;
mod membership;
mod parser;
mod rules;
#[cfg(test)]
mod tests;
pub(crate) mod v6;
mod value;

use std::collections::{BTreeMap, HashMap, HashSet};

use dhcp_ebpf::bits::Bits;
use dhcp_ebpf::maps::{Class, Lifetime};
use zerocopy::FromZeros;

use crate::options::Definitions;
use crate::site::Tables;
use logic::Rule;
use membership::Step;
pub use membership::is_built_in;
pub(crate) use membership::{Additional, Assignment, Memberships, Pair, Reserved};
pub use parser::{Test, TestError};
use rules::{Rules, match_key};
use value::Slice;

/// Classes share their rules once they compare one slice with more values than this.
const MANY_VALUES: usize = 16;

/// What a class does to an answer, or why only Kea can tell.
pub(crate) type Effect = Result<Class, String>;

/// All classes of a config, and the rules given out for them so far.
pub(crate) struct Classes {
    members: Memberships,
    rules: Rules,
    /// The classes of each rule: one, or one for each value of a slice.
    plain: BTreeMap<u8, Class>,
    keyed: BTreeMap<u8, (Slice, Vec<(u64, Class)>)>,
    doubt: Bits,
    /// The classes whose requests go to Kea, with the cause.
    pub doubtful: BTreeMap<String, String>,
}

impl Classes {
    /// `effects` are those of the classes that have any.
    pub fn new(members: Memberships, effects: &HashMap<&str, Effect>) -> Self {
        let steps = members.steps(&effects.keys().copied().collect());
        let mut values = HashMap::<Slice, HashSet<&[u8]>>::new();
        for (slice, outcomes) in steps.iter().flat_map(|step| &step.requests.possible).flatten() {
            values.entry(*slice).or_default().extend(outcomes.except.iter().map(Vec::as_slice));
        }
        let mut all = Self {
            members,
            rules: Rules::new(),
            plain: BTreeMap::new(),
            keyed: BTreeMap::new(),
            doubt: Bits::NONE,
            doubtful: BTreeMap::new(),
        };
        for step in &steps {
            let rules = &step.requests.possible;
            let is_listed = |slice: &Slice| {
                rules.iter().all(|it| it.get(slice).is_some_and(|it| it.is_a_list()))
            };
            let slices = rules.first().into_iter().flat_map(Rule::keys).copied().filter(is_listed);
            let key = slices.max_by_key(|slice| values[slice].len());
            let key = key.filter(|slice| values[slice].len() > MANY_VALUES);
            let effect = effects[step.class.as_str()].clone();
            if let Err(cause) = effect.and_then(|class| all.add(step, class, key)) {
                all.doubt.include(&all.rules.doubtful(rules, key));
                all.doubtful.insert(step.class.clone(), cause);
            }
        }
        all
    }

    fn add(&mut self, step: &Step, mut class: Class, key: Option<Slice>) -> Result<(), String> {
        if !step.requests.is_exact() {
            return Err(self.members.why_inexact(&step.class));
        }
        if step.is_after_lease {
            class.lifetime = Lifetime::new_zeroed();
        }
        let rules = &step.requests.certain;
        let full = "the kernel's tables are full: use fewer classes or substrings";
        let numbers = self.rules.own(rules, key).ok_or(full)?;
        let Some(key) = key else {
            class.rules = Bits::of(&numbers);
            self.plain.extend(numbers.iter().map(|&number| (number, class)));
            return Ok(());
        };
        for (rule, number) in rules.iter().zip(&numbers) {
            let (_, classes) = self.keyed.entry(*number).or_insert((key, Vec::new()));
            for value in &rule[&key].except {
                let own = rules.iter().zip(&numbers).filter(|(rule, _)| rule[&key].allows(value));
                class.rules = Bits::of(&Vec::from_iter(own.map(|(_, number)| *number)));
                classes.push((match_key(value).digest(), class));
            }
        }
        Ok(())
    }

    /// Rules whose requests are certain to pass all `guards` when Kea selects a subnet and when it
    /// allocates from it, and whether all others are certain to fail. A guard admits the members of
    /// any of its classes, or everyone if it has none.
    pub fn subnet_guard(&mut self, guards: &[&[String]]) -> (Bits, bool) {
        self.guard(guards, true)
    }

    /// The same rules for a pool's guard, which Kea checks once the reservation is known.
    pub fn pool_guard(&mut self, guard: &[String]) -> Bits {
        self.guard(&[guard], false).0
    }

    fn guard(&mut self, guards: &[&[String]], at_selection: bool) -> (Bits, bool) {
        let admitted = self.members.admitted(guards, at_selection);
        let rules = self.rules.at_most(&admitted.certain);
        let is_exact = admitted.is_exact() && rules.iter().count() == admitted.certain.len();
        for class in guards.iter().copied().flatten().filter(|_| !is_exact) {
            let cause = || format!("it guards addresses, and {}", self.members.why_inexact(class));
            self.doubtful.entry(class.clone()).or_insert_with(cause);
        }
        (rules, is_exact)
    }

    pub fn build(&self, defs: &Definitions, tables: &mut Tables) {
        let classifier = &mut tables.settings.classifier;
        tables.matches = self.rules.build(defs, classifier);
        tables.classes = self.plain.iter().map(|(&rule, class)| (rule.into(), *class)).collect();
        for (&rule, (key, classes)) in &self.keyed {
            let keyed_by = self.rules.probe_number(*key) + 1;
            tables.classes.insert(rule.into(), Class { keyed_by, ..Class::new_zeroed() });
            let entries = classes.iter().map(|(value, class)| ((rule.into(), *value), *class));
            std::sync::Arc::make_mut(&mut tables.keyed_classes).extend(entries);
        }
        tables.classes.keys().for_each(|&rule| classifier.effective.insert(rule as u8));
        classifier.doubt = self.doubt;
    }
}
