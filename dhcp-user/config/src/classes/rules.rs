//! Gives rules and probes their numbers, and builds the kernel's tables from them.

use std::collections::{BTreeSet, HashMap};

use dhcp_ebpf::bits::Bits;
use dhcp_ebpf::maps::{Classifier, MAX_PROBE_BYTES, MAX_PROBES, MatchKey, Probe, UNGUARDED};

use super::logic::{Outcomes, Rule};
use super::parser::Slice;
use crate::options::Definitions;

const MAX_RULES: usize = 256;
/// Rules and probes that classes leave free, so that one that does not fit can still be told apart
/// from ordinary requests.
const SPARE_RULES: usize = 16;
const SPARE_PROBES: usize = 2;

pub(super) struct Rules {
    rules: Vec<Rule>,
    probes: BTreeSet<Slice>,
}

impl Rules {
    pub fn new() -> Self {
        Self { rules: vec![Rule::new()], probes: BTreeSet::new() }
    }

    fn add(&mut self, rules: &[Rule], max_rules: usize, max_probes: usize) -> Option<Bits> {
        let mut probes = self.probes.clone();
        probes.extend(rules.iter().flat_map(Rule::keys));
        if self.rules.len() + rules.len() > max_rules
            || probes.len() > max_probes.max(self.probes.len())
        {
            return None;
        }
        self.probes = probes;
        let mut numbers = Bits::NONE;
        for rule in rules {
            numbers.insert(self.rules.len() as u8);
            self.rules.push(rule.clone());
        }
        Some(numbers)
    }

    /// New numbers for a class's rules, above all given so far. `None` if they do not all fit.
    pub fn own(&mut self, rules: &[Rule]) -> Option<Bits> {
        self.add(rules, MAX_RULES - SPARE_RULES, MAX_PROBES - SPARE_PROBES)
    }

    fn shared(&mut self, rule: &Rule) -> Option<Bits> {
        match self.rules.iter().position(|known| known == rule) {
            Some(number) => Some(Bits::of(&[number as u8])),
            None => self.add(std::slice::from_ref(rule), MAX_RULES, MAX_PROBES),
        }
    }

    /// Numbers that match no request beyond those of `rules`.
    pub fn at_most(&mut self, rules: &[Rule]) -> Bits {
        rules.iter().filter_map(|rule| self.shared(rule)).fold(Bits::NONE, |all, one| all | one)
    }

    /// Numbers that match every request of `rules`.
    pub fn at_least(&mut self, rules: &[Rule]) -> Bits {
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
        classifier.probe_count = self.probes.len() as u64;
        for (index, slice) in self.probes.iter().enumerate() {
            let standing = |allows: &dyn Fn(&Outcomes) -> bool| {
                self.standing(|rule| rule.get(slice).is_none_or(allows))
            };
            let conditions = self.rules.iter().filter_map(|rule| rule.get(slice));
            let values: BTreeSet<_> = conditions.flat_map(|outcomes| &outcomes.except).collect();
            for value in &values {
                let mut bytes = [0; MAX_PROBE_BYTES];
                bytes[..value.len()].copy_from_slice(value);
                let (probe, len) = (index as u16, value.len() as u16);
                let key = MatchKey { generation: 0, probe, len, bytes };
                matches.insert(key, standing(&|outcomes| outcomes.allows(value)));
            }
            let probe = Probe {
                code: slice.code,
                start: slice.start,
                len: slice.len,
                text: defs.ends_in_text(slice.code).into(),
                has_values: (!values.is_empty()).into(),
                absent: standing(&|outcomes| outcomes.absent),
                other: standing(&|outcomes| outcomes.other),
            };
            classifier.probed.insert(slice.code);
            classifier.bare = classifier.bare & probe.absent;
            classifier.probes[index] = probe;
        }
        matches
    }

    fn standing(&self, stands: impl Fn(&Rule) -> bool) -> Bits {
        let numbered = self.rules.iter().zip(0..=u8::MAX);
        let numbers: Vec<u8> = numbered.filter(|(rule, _)| stands(rule)).map(|(_, n)| n).collect();
        Bits::of(&numbers)
    }
}

/// A wider rule that many can share: it asks only for one option that `rule` needs.
fn presence(rule: &Rule) -> Rule {
    let present = Outcomes { absent: false, other: true, except: BTreeSet::new() };
    let needed = rule.iter().find(|(_, outcomes)| !outcomes.absent);
    needed.map(|(slice, _)| (Slice::whole(slice.code), present)).into_iter().collect()
}
