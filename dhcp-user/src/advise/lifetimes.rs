//! The fewest `max-valid-lifetime` settings that leave room for full holds.
//!
//! A subnet inherits `valid-lifetime` and `max-valid-lifetime` each on its own, and Kea refuses a
//! config in which one ends up above the other. A class inherits neither.

use std::collections::BTreeMap;

use dhcp_config::unknown::Service;
use dhcp_ebpf::maps::Lifetime;
use dhcp_engine::outlook::longest_hold;
use dhcp_engine::{Policy, Seconds};
use serde_json::Value;

use super::changes::{Change, Edit};
use super::compiled::{Advised, Compiled};
use super::scopes::{self, Kind, Scope, number};
use crate::kea_file::KeaFile;
use crate::text::span;

const VALID: &str = "valid-lifetime";
const MAX: &str = "max-valid-lifetime";
/// The place of the global scope among all.
const GLOBAL: usize = 0;

/// `config-get` shows a `max-valid-lifetime` in every subnet and shared network. Takes out those
/// that they would have anyway, as the operator's file most likely has none there.
pub fn forget_inherited(config: &mut Value) {
    let scopes = scopes::all(config);
    for scope in scopes.iter().filter(|it| matches!(it.kind, Kind::Network | Kind::Subnet)) {
        let outer = scope.parent.and_then(|parent| setting(config, &scopes, parent, MAX));
        let implied = outer.map(|it| it.1).or(number(&scope.of(config)[VALID]));
        if let Some(Value::Object(settings)) = config.pointer_mut(&scope.pointer) {
            settings.retain(|key, value| key != MAX || number(value) != implied);
        }
    }
}

pub fn change(
    config: &Value,
    compiled: &Compiled<impl Advised>,
    policy: &Policy,
    file: &KeaFile,
) -> Option<Change> {
    let (mut raised, longest) = for_subnets(compiled, policy);
    let mut edits = Vec::new();
    for (place, scope) in compiled.scopes.iter().enumerate().filter(|it| it.1.kind == Kind::Class) {
        let class = scope.of(&compiled.running);
        let Some(valid) = number(&class[VALID]).filter(|&valid| valid > 0) else { continue };
        // A request in the class, such as a boot ROM's, would cut a longer hold down to its bound.
        let wanted = full_hold(policy, valid).unwrap_or(0).max(longest);
        if wanted > number(&class[MAX]).unwrap_or(valid) {
            raised.insert(place, wanted);
            if scope.of(config).get(VALID).is_none() {
                edits.push(Edit::set(config, scope, VALID, valid.into()));
            }
        }
    }
    let highest = *raised.values().max()?;
    let set =
        |(place, max): (usize, u32)| Edit::set(config, &compiled.scopes[place], MAX, max.into());
    edits.splice(..0, raised.into_iter().map(set));

    let mut why =
        "Let Kea grant holds: longer leases, from which a node renews ordinary ones.".to_owned();
    if file.is_running_config {
        why += " If a subnet or shared network in your file has a lower value of its own, raise that too.";
    }
    Some(Change {
        name: "max_valid_lifetime",
        why,
        edits,
        side_effects: side_effects(compiled, highest, file.service),
    })
}

/// The new bounds by the place of their scope, and the longest hold in any subnet.
fn for_subnets(compiled: &Compiled<impl Advised>, policy: &Policy) -> (BTreeMap<usize, u32>, u32) {
    let Compiled { running, scopes, site, .. } = compiled;
    // By the scope whose bound applies: its subnets that need more, and the least that Kea accepts.
    let mut groups = BTreeMap::<usize, (Vec<(usize, u32)>, u32)>::new();
    let mut longest = 0;
    for (place, scope) in scopes.iter().enumerate() {
        if !matches!(scope.kind, Kind::Global | Kind::Network | Kind::Subnet) {
            continue;
        }
        let owner = setting(running, scopes, place, MAX).map_or(GLOBAL, |it| it.0);
        let (needs, floor) = groups.entry(owner).or_default();
        let valid = setting(running, scopes, place, VALID).map(|it| it.1);
        *floor = valid.unwrap_or(super::running::DEFAULT_LIFETIME).max(*floor);

        let id = number(&scope.of(running)["id"]).filter(|_| scope.kind == Kind::Subnet);
        if let Some(lifetime) = id.and_then(|id| site.lifetime(id))
            && let Some(wanted) = full_hold(policy, lifetime.default)
        {
            longest = longest.max(wanted);
            needs.extend((wanted > lifetime.max).then_some((place, wanted)));
        }
    }

    let mut raised = BTreeMap::new();
    for (owner, (needs, floor)) in groups {
        match needs.iter().map(|need| need.1).max() {
            // A bound of "for ever" would give that to any client that asks.
            Some(_) if Seconds(floor) > Seconds::MAX_FINITE => raised.extend(needs),
            Some(wanted) => raised.extend([(owner, wanted.max(floor))]),
            None => {}
        }
    }
    (raised, longest)
}

/// The hold that a node would ask for, if Kea set no bound.
fn full_hold(policy: &Policy, valid: u32) -> Option<u32> {
    let unbounded = Lifetime { default: valid, min: valid, max: Seconds::MAX_FINITE.0 };
    longest_hold(policy, unbounded).ok().map(|hold| hold.0)
}

/// The innermost scope from `place` outwards that has `key`, and its value there.
fn setting(config: &Value, scopes: &[Scope], place: usize, key: &str) -> Option<(usize, u32)> {
    std::iter::successors(Some(place), |&place| scopes[place].parent)
        .find_map(|place| Some((place, number(&scopes[place].of(config)[key])?)))
}

fn side_effects(compiled: &Compiled<impl Advised>, highest: u32, service: Service) -> Vec<String> {
    let time = span(highest.into());
    let asker = if service == Service::Dhcp4 { "Apple's do" } else { "dhclient does" };
    let mut effects = vec![
        format!(
            "A machine that leaves keeps its address for up to {time}, unless its pool runs short. Clients are told the same lease time as before."
        ),
        format!("A client that asks Kea itself for a long lease, as {asker}, gets up to {time}."),
    ];
    if compiled.running["dhcp-ddns"]["enable-updates"] == true {
        effects.push(
            "Kea derives the TTL of DNS records from the lease time, so that grows too.".into(),
        );
    }
    effects
}
