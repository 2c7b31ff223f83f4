//! Which classes kea-dhcp6 puts a client in that has no reservation, given the tests that it passes.

mod atoms;

use std::collections::{HashMap, HashSet};

use super::membership::{ASSIGNED_PREFIXES, HA_PREFIX, VENDOR_CLASS_PREFIX};
use super::value::Slice;
use super::{Assignment, Pair, Test};
use crate::options::v6::Definitions6;
pub(super) use crate::options::v6::VENDOR_CLASS;
pub use atoms::Verdict;
use atoms::{Atoms, Logic};

/// Stands for the data of the first tuple in option 16.
pub(super) const FIRST_TUPLE: Slice = Slice { sub: 1, ..Slice::whole(VENDOR_CLASS) };

/// When Kea puts a request in a class. Earlier classes take precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    /// Not known, and so neither is that of a class that names this one.
    Any,
    Hook,
    All,
    Vendor,
    Tested,
    /// From here on, a class cannot help to select the subnet.
    Known,
    TestedAfterKnown,
}

pub struct Member {
    pub name: String,
    stage: Stage,
    logic: Logic,
    /// Why the kernel may be unable to tell.
    pub cause: Option<String>,
    /// The classes that its test names, by number.
    named: Vec<usize>,
}

/// The classes that matter and those that their tests name, each after the ones that it names.
#[derive(Default)]
pub struct Members {
    pub all: Vec<Member>,
    numbers: HashMap<String, usize>,
    atoms: Atoms,
}

impl Members {
    pub fn new<'a>(
        classes: &[Assignment<'a>],
        matter: impl Iterator<Item = &'a str>,
        pair: Option<&Pair>,
        defs: &Definitions6,
    ) -> Self {
        let parsed = Vec::from_iter(classes.iter().map(|it| Test::parse_dhcp6(it.test, defs)));
        let mut needed = HashSet::<&str>::from_iter(matter);
        for (class, test) in classes.iter().zip(&parsed).rev() {
            if needed.contains(class.name) && !class.only_if_required {
                needed.extend(test.iter().flat_map(|test| &test.members).map(String::as_str));
            }
        }
        let is_tested = |it: &Assignment<'_>| it.is_template || !it.test.is_empty();
        let tested =
            HashSet::<&str>::from_iter(classes.iter().filter(|it| is_tested(it)).map(|it| it.name));
        let mut untested = Vec::from_iter(needed.difference(&tested).copied());
        untested.sort_unstable();

        let mut members = Self::default();
        for name in untested {
            members.add(name, |members| members.built_in(name, pair));
        }
        for (class, test) in classes.iter().zip(&parsed) {
            if is_tested(class) && needed.contains(class.name) {
                members.add(class.name, |members| match test {
                    _ if class.only_if_required => certain(Stage::Tested, false),
                    _ if class.is_template => unknown(Stage::Any, "it has a template-test"),
                    _ if super::is_built_in(class.name) => {
                        unknown(Stage::Any, "it is built in, and has a test too")
                    }
                    Ok(test) => members.tested(test),
                    Err(error) => unknown(Stage::Any, &format!("its test is unread {error}")),
                });
            }
        }
        members
    }

    fn add(&mut self, name: &str, define: impl FnOnce(&mut Self) -> Member) {
        self.atoms.overflowed = false;
        let mut member = Member { name: name.into(), ..define(self) };
        if self.atoms.overflowed {
            member.cause = Some("the kernel has no room for its test: compare fewer values".into());
        }
        self.numbers.insert(name.into(), self.all.len());
        self.all.push(member);
    }

    fn built_in(&mut self, name: &str, pair: Option<&Pair>) -> Member {
        if let Some(vendor) = name.strip_prefix(VENDOR_CLASS_PREFIX) {
            let unknown = unknown(Stage::Vendor, "a vendor class may have several parts");
            return Member { logic: self.atoms.vendor_is(vendor), ..unknown };
        }
        match (name, name.strip_prefix(HA_PREFIX).zip(pair)) {
            ("ALL", _) => certain(Stage::All, true),
            ("KNOWN" | "UNKNOWN", _) => certain(Stage::Known, name == "UNKNOWN"),
            (_, Some((server, Pair { primary, secondary: None }))) => {
                certain(Stage::Hook, server == primary)
            }
            (_, Some(_)) => unknown(Stage::Hook, "load balancing assigns it: use hot-standby"),
            _ if name.starts_with("SPAWN_") => unknown(Stage::Any, "a template assigns it"),
            _ if ASSIGNED_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) => {
                unknown(Stage::Hook, "a hook assigns it")
            }
            _ => certain(Stage::Tested, false),
        }
    }

    fn tested(&mut self, test: &Test) -> Member {
        let Self { all, numbers, atoms } = self;
        let named = Vec::from_iter(test.members.iter().filter_map(|it| numbers.get(it).copied()));
        let members = || named.iter().map(|number| &all[*number]);
        let inherited = members().find(|member| member.cause.is_some());
        let part =
            test.uncompilable.clone().or(inherited.map(|it| format!("member({:?})", it.name)));
        let cause = part.map(|part| format!("its test uses {part}"));
        if members().any(|member| member.stage == Stage::Any) {
            return Member { cause, named, ..unknown(Stage::Any, "") };
        }
        let is_late = members().any(|member| member.stage >= Stage::Known);
        let member = |name: &str| {
            numbers.get(name).map_or(Logic::Is(Verdict::Maybe), |it| Logic::Member(*it))
        };
        Member {
            name: String::new(),
            stage: if is_late { Stage::TestedAfterKnown } else { Stage::Tested },
            logic: atoms.reduce(&test.expr, &member),
            cause,
            named,
        }
    }

    pub fn tests(&self) -> &[dhcp_ebpf::v6::maps::Test] {
        &self.atoms.tests
    }

    /// For each set of tests that a request may pass, whether it is in each class.
    pub fn table(&self) -> impl Iterator<Item = (u32, Vec<Verdict>)> {
        self.atoms.outcomes().map(|passed| {
            let mut verdicts = Vec::with_capacity(self.all.len());
            self.all.iter().for_each(|it| verdicts.push(it.logic.verdict(passed, &verdicts)));
            (passed, verdicts)
        })
    }

    /// The numbers of the classes, by precedence.
    pub fn in_order(&self) -> Vec<usize> {
        let mut numbers = Vec::from_iter(0..self.all.len());
        numbers.sort_by_key(|number| self.all[*number].stage);
        numbers
    }

    pub fn number(&self, class: &str) -> Option<usize> {
        self.numbers.get(class).copied()
    }

    /// Kea assigns it only once it has selected the subnet.
    pub fn is_late(&self, number: usize) -> bool {
        self.all[number].stage >= Stage::Known
    }

    /// The names of `classes`, and of all on which their tests depend.
    pub fn with_named<'a>(&self, classes: impl Iterator<Item = &'a str>) -> HashSet<String> {
        let mut numbers = HashSet::<usize>::from_iter(classes.filter_map(|it| self.number(it)));
        for (number, member) in self.all.iter().enumerate().rev() {
            if numbers.contains(&number) {
                numbers.extend(&member.named);
            }
        }
        numbers.into_iter().map(|number| self.all[number].name.clone()).collect()
    }
}

fn certain(stage: Stage, is: bool) -> Member {
    Member { name: String::new(), stage, logic: Logic::Is(is.into()), cause: None, named: vec![] }
}

fn unknown(stage: Stage, cause: &str) -> Member {
    Member { logic: Logic::Is(Verdict::Maybe), cause: Some(cause.into()), ..certain(stage, false) }
}
