//! Faults that show only when objects are seen together.

use std::collections::{BTreeMap, BTreeSet};

use crate::classes::is_built_in;
use crate::resources::{
    CLASS, Document, Finding, FindingKind, GROUP, KINDS, KeaSubnet, Object, Resources, nearest,
    quote, same_class,
};

pub fn faults(documents: &[Document], resources: &Resources) -> Vec<Finding> {
    let mut findings: Vec<_> = documents.iter().filter_map(near_miss).collect();
    for subnets in by_cluster(resources) {
        findings.extend(overlaps(&subnets));
        findings.extend(duplicate_ids(&subnets));
    }
    findings.extend(unknown_classes(documents, resources));
    findings.extend(circles(resources));
    findings.extend(unknown_clusters(resources));
    findings.sort();
    findings.dedup();
    findings
}

/// A document that is skipped as unrelated, though it seems meant for the operator.
fn near_miss(document: &Document) -> Option<Finding> {
    let misspelt = |field, what, meant| {
        let message = format!("unknown {what}; did you mean {meant}?");
        document.origin.at(field).finding(FindingKind::Misspelt, message)
    };
    match (document.group(), document.kind()) {
        _ if Resources::concerns(document) => None,
        (GROUP, kind) => Some(misspelt("kind", "kind", nearest(kind, KINDS)?)),
        (group, kind) if KINDS.contains(&kind) => Some(match nearest(group, [GROUP]) {
            Some(meant) => misspelt("apiVersion", "group", meant),
            None => (document.origin.at("apiVersion"))
                .finding(FindingKind::Unchecked, format!("not in {GROUP}, so it is skipped")),
        }),
        _ => None,
    }
}

/// The sets of subnets that one Kea would get together.
pub fn by_cluster(resources: &Resources) -> Vec<Vec<&KeaSubnet>> {
    // An object without a namespace is applied into one of the others, and likewise for a cluster.
    let place = |subnet: &KeaSubnet| {
        (subnet.origin.object.namespace.clone(), subnet.stated.cluster.clone().unwrap_or_default())
    };
    let within = |inner: &(String, String), outer: &(String, String)| {
        [(&inner.0, &outer.0), (&inner.1, &outer.1)].iter().all(|(a, b)| a.is_empty() || a == b)
    };
    let places: BTreeSet<_> = resources.subnets.values().map(place).collect();
    let members = |outer| resources.subnets.values().filter(|s| within(&place(s), outer)).collect();
    places.iter().map(members).collect()
}

fn whole(subnet: &KeaSubnet) -> Object {
    Object { field: String::new(), ..subnet.origin.at("spec.subnet") }
}

fn overlaps(subnets: &[&KeaSubnet]) -> Vec<Finding> {
    let mut ordered = subnets.to_vec();
    ordered.sort_by_key(|subnet| (subnet.prefix.network(), subnet.prefix.prefix_len()));
    let mut findings = Vec::new();
    ordered.dedup_by(|inner, outer| {
        let overlaps = outer.prefix.contains(&inner.prefix);
        if overlaps {
            let (prefix, other, by) = (inner.prefix, outer.prefix, whole(outer));
            let message = format!("{prefix} overlaps {other} of {by}; change or remove one");
            findings.push(inner.origin.at("spec.subnet").finding(FindingKind::Invalid, message));
        }
        overlaps
    });
    findings
}

fn duplicate_ids(subnets: &[&KeaSubnet]) -> Vec<Finding> {
    let mut owners = BTreeMap::new();
    let duplicates = subnets.iter().filter_map(|subnet| {
        let id = subnet.id?;
        let other = owners.insert(id, subnet)?;
        let message = format!("{id} is also the id of {}; give each its own", whole(other));
        Some(subnet.origin.at("spec.id").finding(FindingKind::Invalid, message))
    });
    duplicates.collect()
}

fn unknown_classes(documents: &[Document], resources: &Resources) -> Vec<Finding> {
    // A faulty class has its own finding, and is not unknown.
    let classes = documents.iter().filter(|d| Resources::concerns(d) && d.kind() == CLASS);
    let defined: Vec<_> = classes.map(|class| class.origin.object.name.as_str()).collect();
    let in_subnets = resources.subnets.values().flat_map(|subnet| {
        let at = |i| subnet.origin.at(&format!("spec.clientClasses[{i}]"));
        subnet.client_classes.iter().enumerate().map(move |(i, name)| (at(i), name))
    });
    let in_tests = (resources.classes.values())
        .flat_map(|class| class.members.iter().map(|name| (class.origin.at("spec.test"), name)));
    let unknown = in_subnets.chain(in_tests).filter(|(_, name)| {
        !is_built_in(name) && !defined.iter().any(|defined| same_class(defined, name))
    });
    let finding = |(object, name): (Object, &String)| {
        let cure = match nearest(name, defined.iter().copied()) {
            Some(meant) => format!("did you mean {meant}?"),
            None => "add a KeaClientClass of that name, or check its file too".to_owned(),
        };
        object.finding(FindingKind::Invalid, format!("unknown class {}; {cure}", quote(name)))
    };
    unknown.map(finding).collect()
}

fn circles(resources: &Resources) -> Vec<Finding> {
    let circular = resources.classes.values().filter(|class| {
        let named = resources.with_members(class.members.clone());
        named.iter().any(|name| same_class(name, class.name()))
    });
    let message = "depends on itself through member(); break the circle";
    circular.map(|c| c.origin.at("spec.test").finding(FindingKind::Invalid, message)).collect()
}

/// The KeaCluster is often kept elsewhere, so a reference is judged only if one is at hand.
fn unknown_clusters(resources: &Resources) -> Vec<Finding> {
    let known: Vec<_> = resources.clusters.keys().map(|(_, name)| name.as_str()).collect();
    let subnets = resources.subnets.values().map(|subnet| (&subnet.origin, &subnet.stated));
    let classes = resources.classes.values().map(|class| (&class.origin, &class.stated));
    let unknown = subnets.chain(classes).filter_map(|(origin, stated)| {
        let name =
            stated.cluster.as_deref().filter(|name| !known.is_empty() && !known.contains(name))?;
        let (kind, hint) = match nearest(name, known.iter().copied()) {
            Some(meant) => (FindingKind::Misspelt, format!("did you mean {meant}?")),
            None => (FindingKind::Unchecked, format!("the manifests have {}", known.join(", "))),
        };
        let message = format!("unknown KeaCluster {}; {hint}", quote(name));
        Some(origin.at("spec.clusterRef").finding(kind, message))
    });
    unknown.collect()
}
