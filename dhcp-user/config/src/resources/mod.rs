//! The operator's custom resources: read, checked, and compared with Kea's running config.

mod apply;
mod architectures;
mod class;
mod document;
mod doubt;
mod field;
mod finding;
pub mod plans;
mod stated;
mod subnet;
#[cfg(test)]
mod tests;

use std::borrow::Borrow;
use std::collections::{BTreeMap, HashMap};

pub use architectures::Architectures;
pub use class::{KeaClientClass, same_class};
pub use document::{Document, MAX_FILE_BYTES, Origin, PackedDocument, STACK_BYTES};
use field::Field;
pub use field::{nearest, quote};
pub use finding::{Finding, FindingKind, Object};
pub use stated::{Stated, StatedOption};
pub use subnet::{KeaSubnet, Range};

pub const GROUP: &str = "kea.unkin.net";
pub const SUBNET: &str = "KeaSubnet";
pub const CLASS: &str = "KeaClientClass";
pub const CLUSTER: &str = "KeaCluster";
pub const KINDS: [&str; 3] = [SUBNET, CLASS, CLUSTER];

/// Namespace and name.
pub type Name = (String, String);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Resources {
    pub subnets: BTreeMap<Name, KeaSubnet>,
    pub classes: BTreeMap<Name, KeaClientClass>,
    pub clusters: BTreeMap<Name, KeaCluster>,
    /// The faults of the objects that were refused. Their last good versions are above.
    pub findings: Vec<Finding>,
}

/// Its values come through Kea's running config, so only a change of them matters here.
#[derive(Clone, Debug, PartialEq)]
pub struct KeaCluster {
    pub origin: Origin,
    spec: serde_json::Value,
}

impl Resources {
    /// Whether [`Self::read`] has a use for this document.
    pub fn concerns(document: &Document) -> bool {
        KINDS.contains(&document.kind()) && [GROUP, ""].contains(&document.group())
    }

    /// Reads the documents that belong to `cluster`, or all. A faulty one keeps its version in `last`.
    pub fn read(
        documents: impl IntoIterator<Item: Borrow<Document>>,
        cluster: Option<&str>,
        last: &Self,
    ) -> Self {
        let mut resources = Self::read_with_remarks(documents, cluster, last);
        resources.findings.retain(|finding| finding.kind == FindingKind::Invalid);
        resources
    }

    /// The same, with findings also for what is merely suspect.
    pub fn read_with_remarks(
        documents: impl IntoIterator<Item: Borrow<Document>>,
        cluster: Option<&str>,
        last: &Self,
    ) -> Self {
        let mut all = Self::default();
        let mut seen = BTreeMap::new();
        let is_ours = |document: &Document| Self::concerns(document) && belongs(document, cluster);
        for document in documents.into_iter().filter(|document| is_ours(document.borrow())) {
            let document: &Document = document.borrow();
            let object = &document.origin.object;
            if let Some(first) = seen.get(&object.identity()).filter(|_| !object.name.is_empty()) {
                let message = format!("already defined at {first}; remove or rename one");
                all.findings.push(object.clone().finding(FindingKind::Invalid, message));
                continue;
            }
            let place =
                Object { file: object.file.clone(), line: object.line, ..Object::default() };
            seen.insert(object.identity(), place);
            all.findings.extend(match document.kind() {
                SUBNET => admit(document, KeaSubnet::read, &last.subnets, &mut all.subnets),
                CLASS => admit(document, KeaClientClass::read, &last.classes, &mut all.classes),
                _ => admit(document, KeaCluster::read, &last.clusters, &mut all.clusters),
            });
        }
        all
    }

    /// Gives the object to blame for something about the subnet with a prefix.
    pub fn objects_by_prefix(&self) -> impl Fn(ipnet::IpNet) -> Object {
        let all =
            self.subnets.values().rev().map(|subnet| (subnet.prefix.into(), &subnet.origin.object));
        let all: HashMap<ipnet::IpNet, _> = all.collect();
        move |prefix| match all.get(&prefix) {
            Some(&object) => object.clone(),
            None => Object { kind: "subnet".into(), name: prefix.to_string(), ..Object::default() },
        }
    }

    pub fn class(&self, name: &str) -> Option<&KeaClientClass> {
        self.classes.values().find(|class| same_class(class.name(), name))
    }

    /// `classes` and all that their tests name, each after those it names.
    pub fn with_members(&self, classes: Vec<String>) -> Vec<String> {
        class::members_first(classes, |name| {
            self.class(name).map(|class| class.members.clone()).unwrap_or_default()
        })
    }
}

/// An object without a `clusterRef` belongs to every cluster.
fn belongs(document: &Document, cluster: Option<&str>) -> bool {
    let named = match document.kind() {
        CLUSTER => Some(document.origin.object.name.as_str()),
        _ => document.value["spec"]["clusterRef"].as_str(),
    };
    cluster.zip(named).is_none_or(|(cluster, named)| named.is_empty() || named == cluster)
}

fn admit<T: Clone>(
    document: &Document,
    read: fn(&Field<'_>) -> Option<T>,
    last: &BTreeMap<Name, T>,
    admitted: &mut BTreeMap<Name, T>,
) -> Vec<Finding> {
    let (resource, findings) = document.read(|root| {
        root.allow(&["apiVersion", "kind", "metadata", "spec", "status"]);
        root.get("apiVersion").required(&format!("{GROUP}/v1alpha1")).text();
        root.get("metadata").get("name").required("the object's name").text();
        read(root)
    });
    let object = &document.origin.object;
    let name = (object.namespace.clone(), object.name.clone());
    let valid = findings.iter().all(|finding| finding.kind != FindingKind::Invalid);
    let serving = resource.filter(|_| valid).or_else(|| last.get(&name).cloned());
    admitted.extend(serving.map(|resource| (name, resource)));
    findings
}

impl KeaCluster {
    fn read(root: &Field<'_>) -> Option<Self> {
        Some(Self { origin: root.origin().clone(), spec: root.get("spec").value.clone() })
    }
}
