//! Sets of requests as disjunctions of rules, and tests as a pair of bounds on such a set.

use std::collections::{BTreeMap, BTreeSet};

use super::value::Slice;

/// A test that needs more rules than this is approximated.
const MAX_RULES_PER_TEST: usize = 32;

/// The outcomes of one probe that a rule allows.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Outcomes {
    pub absent: bool,
    /// Whether bytes are allowed, unless they are in `except`.
    pub other: bool,
    pub except: BTreeSet<Vec<u8>>,
}

impl Outcomes {
    const ANY: Self = Self { absent: true, other: true, except: BTreeSet::new() };

    pub fn allows(&self, bytes: &[u8]) -> bool {
        self.other != self.except.contains(bytes)
    }

    fn combine(&self, with: &Self, op: fn(bool, bool) -> bool) -> Self {
        let other = op(self.other, with.other);
        let differs = |bytes: &&Vec<u8>| op(self.allows(bytes), with.allows(bytes)) != other;
        let except = self.except.union(&with.except).filter(differs).cloned().collect();
        Self { absent: op(self.absent, with.absent), other, except }
    }

    fn complement(&self) -> Self {
        Self { absent: !self.absent, other: !self.other, except: self.except.clone() }
    }

    /// It allows the bytes in `except`, and nothing else.
    pub fn is_a_list(&self) -> bool {
        !self.absent && !self.other
    }

    fn is_none(&self) -> bool {
        !self.absent && !self.other && self.except.is_empty()
    }
}

/// A conjunction of conditions on probes. The empty rule matches every request.
pub(super) type Rule = BTreeMap<Slice, Outcomes>;

/// The requests that match both rules, if there can be any.
fn both(a: &Rule, b: &Rule) -> Option<Rule> {
    let mut rule = a.clone();
    for (slice, outcomes) in b {
        let allowed = rule.entry(*slice).or_insert(Outcomes::ANY);
        *allowed = allowed.combine(outcomes, |a, b| a && b);
        if allowed.is_none() {
            return None;
        }
    }
    Some(rule)
}

/// One rule for the requests that match either, if one rule can say so.
fn either(a: &Rule, b: &Rule) -> Option<Rule> {
    let mut differing = a.keys().chain(b.keys()).filter(|slice| a.get(slice) != b.get(slice));
    let Some(slice) = differing.next() else { return Some(a.clone()) };
    if differing.any(|other| other != slice) {
        return [a, b].into_iter().find(|rule| rule.is_empty()).cloned();
    }
    let mut rule = a.clone();
    let allowed = rule.remove(slice).zip(b.get(slice)).map(|(a, b)| a.combine(b, |a, b| a || b));
    rule.extend(allowed.filter(|allowed| *allowed != Outcomes::ANY).map(|any| (*slice, any)));
    Some(rule)
}

/// Bounds on a set of requests: all that match a rule of `certain` are in it, and all that are in
/// it match a rule of `possible`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Bounds {
    pub certain: Vec<Rule>,
    pub possible: Vec<Rule>,
}

impl Bounds {
    fn exactly(rules: Vec<Rule>) -> Self {
        Self { certain: rules.clone(), possible: rules }
    }

    pub fn is_exact(&self) -> bool {
        self.certain == self.possible
    }

    fn new(certain: impl Iterator<Item = Rule>, possible: impl Iterator<Item = Rule>) -> Self {
        let (mut certain, mut possible) = (merged(certain), merged(possible));
        certain.truncate(MAX_RULES_PER_TEST);
        if possible.len() > MAX_RULES_PER_TEST {
            possible = vec![Rule::new()];
        }
        Self { certain, possible }
    }

    fn union(&self, other: &Self) -> Self {
        Self::new(
            self.certain.iter().chain(&other.certain).cloned(),
            self.possible.iter().chain(&other.possible).cloned(),
        )
    }

    fn intersection(&self, other: &Self) -> Self {
        fn pairs<'a>(a: &'a [Rule], b: &'a [Rule]) -> impl Iterator<Item = Rule> + 'a {
            a.iter().flat_map(move |a| b.iter().filter_map(move |b| both(a, b)))
        }
        Self::new(pairs(&self.certain, &other.certain), pairs(&self.possible, &other.possible))
    }
}

/// Merges what can be merged. It gives up as soon as the rules are too many.
fn merged(rules: impl Iterator<Item = Rule>) -> Vec<Rule> {
    let mut kept: Vec<Rule> = Vec::new();
    for mut rule in rules {
        while let Some((index, wider)) =
            kept.iter().enumerate().find_map(|(index, old)| Some((index, either(old, &rule)?)))
        {
            kept.remove(index);
            rule = wider;
        }
        kept.push(rule);
        if kept.len() > MAX_RULES_PER_TEST {
            break;
        }
    }
    kept
}

/// What is known of a test. Keeping both sides makes negation free.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Truth {
    pub holds: Bounds,
    fails: Bounds,
}

impl Truth {
    pub fn constant(value: bool) -> Self {
        let all_if = |all: bool| Bounds::exactly(all.then(Rule::new).into_iter().collect());
        Self { holds: all_if(value), fails: all_if(!value) }
    }

    pub fn unknown() -> Self {
        let bounds = Bounds { certain: Vec::new(), possible: vec![Rule::new()] };
        Self { holds: bounds.clone(), fails: bounds }
    }

    pub fn exists(source: Slice) -> Self {
        Self::probe(source, Outcomes { absent: false, ..Outcomes::ANY })
    }

    /// `numbers` are those of a [`Fact`](dhcp_ebpf::maps::Fact).
    pub fn is_among(fact: Slice, numbers: impl IntoIterator<Item = u32>) -> Self {
        let except = numbers.into_iter().map(|number| number.to_le_bytes().into()).collect();
        Self::probe(fact, Outcomes { absent: false, other: false, except })
    }

    /// What it would be if `slice` were absent.
    pub fn without(&self, slice: Slice) -> Self {
        let rules = |rules: &[Rule]| {
            let mut rules = rules.to_vec();
            rules.retain_mut(|rule| rule.remove(&slice).is_none_or(|outcomes| outcomes.absent));
            rules.into_iter()
        };
        let bounds = |bounds: &Bounds| Bounds::new(rules(&bounds.certain), rules(&bounds.possible));
        Self { holds: bounds(&self.holds), fails: bounds(&self.fails) }
    }

    pub fn equals(slice: Slice, bytes: &[u8]) -> Self {
        let except = BTreeSet::from([bytes.into()]);
        Self::probe(slice, Outcomes { absent: bytes.is_empty(), other: false, except })
    }

    fn probe(slice: Slice, outcomes: Outcomes) -> Self {
        let only = |outcomes| Bounds::exactly(vec![Rule::from([(slice, outcomes)])]);
        Self { fails: only(outcomes.complement()), holds: only(outcomes) }
    }

    pub fn not(self) -> Self {
        Self { holds: self.fails, fails: self.holds }
    }

    pub fn and(self, other: Self) -> Self {
        Self { holds: self.holds.intersection(&other.holds), fails: self.fails.union(&other.fails) }
    }

    pub fn or(self, other: Self) -> Self {
        self.not().and(other.not()).not()
    }
}
