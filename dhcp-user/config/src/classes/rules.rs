//! Gives rules and probes their numbers, and builds the kernel's tables from them.

use std::collections::{BTreeSet, HashMap};

use dhcp_ebpf::bits::Bits;
use dhcp_ebpf::maps::{Classifier, Fact, MAX_PROBE_BYTES, MAX_PROBES, MatchKey, Probe, UNGUARDED};

use super::logic::{Outcomes, Rule};
use super::value::Slice;
use crate::options::Definitions;

const MAX_RULES: usize = 256;
/// Rules and probes that classes leave free, so that one that does not fit can still be told apart
/// from ordinary requests.
const SPARE_RULES: usize = 16;
const SPARE_PROBES: usize = 2;

pub(super) struct Rules {
    rules: Vec<Rule>,
    /// One for each of `rules`.
    uses: Vec<Use>,
    probes: BTreeSet<Slice>,
}

/// What a rule is for. With a slice, it takes in more values of that slice as classes are added.
#[derive(Clone, Copy, PartialEq)]
enum Use {
    Class(Option<Slice>),
    Doubt(Slice),
    Shared,
}

impl Use {
    fn key(self) -> Option<Slice> {
        match self {
            Self::Class(key) => key,
            Self::Doubt(key) => Some(key),
            Self::Shared => None,
        }
    }
}

impl Rules {
    pub fn new() -> Self {
        Self { rules: vec![Rule::new()], uses: vec![Use::Shared], probes: BTreeSet::new() }
    }

    fn has_room(&self, rules: &[&Rule], usage: Use) -> bool {
        let spare = usize::from(usage != Use::Shared);
        let mut probes = self.probes.clone();
        probes.extend(rules.iter().flat_map(|rule| rule.keys()));
        self.rules.len() + rules.len() <= MAX_RULES - spare * SPARE_RULES
            && probes.len() <= (MAX_PROBES - spare * SPARE_PROBES).max(self.probes.len())
    }

    fn add(&mut self, rule: &Rule, usage: Use) -> u8 {
        self.probes.extend(rule.keys());
        self.rules.push(rule.clone());
        self.uses.push(usage);
        (self.rules.len() - 1) as u8
    }

    /// Adds each of `rules` to one of `candidates` that differs from it only in the values of the key,
    /// or else under a new number.
    fn join(&mut self, rules: &[Rule], candidates: &[usize], usage: Use) -> Option<Vec<u8>> {
        let key = usage.key();
        let rest = |rule: &'_ Rule| -> Vec<_> {
            rule.iter()
                .filter(|(slice, _)| Some(**slice) != key)
                .map(|(a, b)| (*a, b.clone()))
                .collect()
        };
        let twin = |rule| candidates.iter().copied().find(|&n| rest(&self.rules[n]) == rest(rule));
        let twins = Vec::from_iter(rules.iter().map(twin));
        let new = rules.iter().zip(&twins).filter(|(_, twin)| twin.is_none()).map(|it| it.0);
        self.has_room(&Vec::from_iter(new), usage).then_some(())?;
        let number = |(rule, twin): (&Rule, Option<usize>)| match twin.zip(key) {
            Some((number, key)) => {
                let values = rule[&key].except.iter().cloned();
                self.rules[number].entry(key).and_modify(|known| known.except.extend(values));
                number as u8
            }
            None => self.add(rule, usage),
        };
        Some(rules.iter().zip(twins).map(number).collect())
    }

    /// A number for each of a class's rules, above those of all earlier classes that a request can
    /// be in too. `None` if they do not all fit. Each of them allows only a list of values of `key`.
    pub fn own(&mut self, rules: &[Rule], key: Option<Slice>) -> Option<Vec<u8>> {
        let usage = Use::Class(key);
        let excludes = |number: &usize| {
            let apart = |key| {
                rules
                    .iter()
                    .all(|it| it[&key].except.is_disjoint(&self.rules[*number][&key].except))
            };
            self.uses[*number] == usage && key.is_some_and(apart)
        };
        let of_classes = (0..self.rules.len()).filter(|&n| matches!(self.uses[n], Use::Class(_)));
        let candidates = Vec::from_iter(of_classes.rev().take_while(excludes));
        self.join(rules, &Vec::from_iter(candidates.into_iter().rev()), usage)
    }

    /// Numbers that match every request of `rules`, and may match those of other doubtful classes.
    pub fn doubtful(&mut self, rules: &[Rule], key: Option<Slice>) -> Bits {
        let joined = key.map(Use::Doubt).and_then(|usage| {
            let candidates = (0..self.rules.len()).filter(|&n| self.uses[n] == usage);
            self.join(rules, &Vec::from_iter(candidates), usage)
        });
        joined.map_or_else(|| self.at_least(rules), |numbers| Bits::of(&numbers))
    }

    fn shared(&mut self, rule: &Rule) -> Option<Bits> {
        let is_same = |(known, usage): (&Rule, &Use)| known == rule && usage.key().is_none();
        let number = match self.rules.iter().zip(&self.uses).position(is_same) {
            Some(number) => number as u8,
            None => self.has_room(&[rule], Use::Shared).then(|| self.add(rule, Use::Shared))?,
        };
        Some(Bits::of(&[number]))
    }

    /// It changes until the last rule has been added.
    pub fn probe_number(&self, slice: Slice) -> u32 {
        self.probes.range(..slice).count() as u32
    }

    /// Numbers that match no request beyond those of `rules`.
    pub fn at_most(&mut self, rules: &[Rule]) -> Bits {
        rules.iter().filter_map(|rule| self.shared(rule)).fold(Bits::NONE, |all, one| all | one)
    }

    /// Numbers that match every request of `rules`.
    fn at_least(&mut self, rules: &[Rule]) -> Bits {
        rules.iter().fold(Bits::NONE, |all, rule| {
            let crowded = self.rules.len() >= MAX_RULES - SPARE_RULES
                || self.probes.len() >= MAX_PROBES - SPARE_PROBES;
            let numbers = if crowded { self.shared(&presence(rule)) } else { self.shared(rule) };
            all | numbers.unwrap_or(UNGUARDED)
        })
    }

    /// Fills in `classifier`, but for `effective` and `doubt`, and returns the `matches` map.
    pub fn build(
        &self,
        defs: &Definitions,
        classifier: &mut Classifier,
    ) -> HashMap<MatchKey, Bits> {
        let mut matches = HashMap::new();
        classifier.rules = self.standing(|_| true);
        classifier.bare = classifier.rules;
        classifier.probe_count = self.probes.len() as u8;
        for (index, slice) in self.probes.iter().enumerate() {
            let standing = |allows: &dyn Fn(&Outcomes) -> bool| {
                self.standing(|rule| rule.get(slice).is_none_or(allows))
            };
            let conditions = self.rules.iter().filter_map(|rule| rule.get(slice));
            let values: BTreeSet<_> = conditions.flat_map(|outcomes| &outcomes.except).collect();
            for value in &values {
                let key = MatchKey { probe: index as u16, ..match_key(value) };
                matches.insert(key, standing(&|outcomes| outcomes.allows(value)));
            }
            let probe = Probe {
                code: slice.code,
                start: slice.start,
                len: slice.len,
                text: defs.ends_in_text(slice.code, slice.sub).into(),
                sub: slice.sub,
                split_at: slice.split_at,
                field: slice.field,
                has_values: (!values.is_empty()).into(),
                absent: standing(&|outcomes| outcomes.absent),
                other: standing(&|outcomes| outcomes.other),
            };
            classifier.probed.insert(slice.code);
            classifier.bare = classifier.bare & probe.absent;
            classifier.probes[index] = probe;
        }
        if self.probes.contains(&Slice::fact(Fact::Partner)) {
            classifier.uses |= Classifier::BALANCING;
        }
        matches
    }

    fn standing(&self, stands: impl Fn(&Rule) -> bool) -> Bits {
        let numbered = self.rules.iter().zip(0..=u8::MAX);
        let numbers: Vec<u8> = numbered.filter(|(rule, _)| stands(rule)).map(|(_, n)| n).collect();
        Bits::of(&numbers)
    }
}

pub(super) fn match_key(value: &[u8]) -> MatchKey {
    let mut bytes = [0; MAX_PROBE_BYTES];
    bytes[..value.len()].copy_from_slice(value);
    MatchKey { generation: 0, probe: 0, len: value.len() as u16, bytes }
}

/// A wider rule that many can share: it asks only for one option that `rule` needs.
fn presence(rule: &Rule) -> Rule {
    let present = Outcomes { absent: false, other: true, except: BTreeSet::new() };
    let needed = rule.iter().rfind(|(_, outcomes)| !outcomes.absent);
    needed.map(|(slice, _)| (slice.source(), present)).into_iter().collect()
}
