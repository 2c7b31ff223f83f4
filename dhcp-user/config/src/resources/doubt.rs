//! Making the requests that a class test may match miss, in tables that are already compiled.

use dhcp_ebpf::bits::Bits;
use dhcp_ebpf::maps::{MAX_MATCHES, MAX_PROBES, MatchKey, Probe, UNGUARDED};

use super::class::members_first;
use crate::classes::Test;
use crate::model::{Class, Dhcp4};
use crate::site::{self, Site, Tables};

/// Every request that may pass one of `tests` will miss. If they do not fit, every request will.
pub fn add(site: &mut Site, tests: &[&str]) {
    if tests.is_empty() {
        return;
    }
    let test = tests.iter().map(|test| format!("({test})")).collect::<Vec<_>>().join(" or ");
    let members = |test: &str| Test::parse(test, &site.definitions).map(|test| test.members);
    let named = members_first(members(&test).unwrap_or_default(), |class| {
        site.classes.get(class).and_then(|facts| members(&facts.test).ok()).unwrap_or_default()
    });
    let named =
        named.iter().filter_map(|name| Some((name.as_str(), &site.classes.get(name)?.test)));
    // The compiler puts in doubt exactly the requests that Kea may drop.
    let classes = named.chain([("DROP", &test)]);
    let classes = classes.map(|(name, test)| Class {
        name: name.into(),
        test: test.clone(),
        ..Class::default()
    });
    let compiled =
        site::compile(&Dhcp4 { client_classes: classes.collect(), ..Dhcp4::default() }).ok();
    if compiled.and_then(|other| append(&mut site.tables, &other.tables)).is_none() {
        let doubt = &mut site.tables.settings.classifier.doubt;
        *doubt = *doubt | UNGUARDED;
    }
}

/// Numbers the rules and probes of `other` after those of `tables`, and takes over its doubt.
/// The probes of each leave all rules of the other standing.
fn append(tables: &mut Tables, other: &Tables) -> Option<()> {
    let (ours, theirs) = (&mut tables.settings.classifier, &other.settings.classifier);
    let first_rule = ours.rules.iter().last()?.checked_add(1)?;
    first_rule.checked_add(theirs.rules.iter().last()?)?;
    let (first_probe, probes) = (ours.probe_count as usize, theirs.probe_count as usize);
    if first_probe + probes > MAX_PROBES || tables.matches.len() + other.matches.len() > MAX_MATCHES
    {
        return None;
    }
    let renumber = |rules: Bits| Bits::of(&Vec::from_iter(rules.iter().map(|n| first_rule + n)));
    let (old, new) = (ours.rules, renumber(theirs.rules));

    for probe in &mut ours.probes[..first_probe] {
        (probe.absent, probe.other) = (probe.absent | new, probe.other | new);
    }
    tables.matches.values_mut().for_each(|rules| *rules = *rules | new);
    for (slot, probe) in ours.probes[first_probe..].iter_mut().zip(&theirs.probes[..probes]) {
        let (absent, other) = (old | renumber(probe.absent), old | renumber(probe.other));
        *slot = Probe { absent, other, ..*probe };
    }
    tables.matches.extend(other.matches.iter().map(|(key, rules)| {
        (MatchKey { probe: key.probe + first_probe as u16, ..*key }, old | renumber(*rules))
    }));
    ours.rules = old | new;
    ours.bare = ours.bare | renumber(theirs.bare);
    ours.doubt = ours.doubt | renumber(theirs.doubt);
    ours.probed = ours.probed | theirs.probed;
    ours.probe_count += theirs.probe_count;
    Some(())
}
