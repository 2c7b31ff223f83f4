//! What is wrong in a set of manifests, and what the kernel would serve.

mod forecast;
#[cfg(test)]
mod tests;
mod together;

use serde::Serialize;

use crate::resources::{Document, Finding, FindingKind, Object, Resources, plans};
pub use forecast::Forecast;

#[derive(Debug, Serialize)]
pub struct Report {
    pub errors: Vec<Finding>,
    pub warnings: Vec<Finding>,
    pub forecast: Vec<Forecast>,
}

impl Report {
    /// `findings` are the faults of the files that gave no documents.
    pub fn new(documents: &[Document], mut findings: Vec<Finding>, cluster: Option<&str>) -> Self {
        let resources = Resources::read_with_remarks(documents, cluster, &Resources::default());
        findings.extend_from_slice(&resources.findings);
        findings.extend(together::faults(documents, &resources));
        let (claims, remarks): (Vec<_>, Vec<_>) = documents.iter().map(plans::claims).unzip();
        findings.extend(remarks.concat());
        findings.extend(plans::collisions(&resources, &claims.concat()));
        if findings.is_empty() && resources == Resources::default() {
            let object = Object { kind: "manifests".into(), ..Object::default() };
            let message =
                "no KeaSubnet, KeaClientClass or KeaCluster; check the paths and --cluster";
            findings.push(object.finding(FindingKind::Invalid, message));
        }
        let (forecast, refusals) = forecast::of(&resources);
        findings.extend(refusals);
        findings.sort();
        let (warnings, errors) =
            findings.into_iter().partition(|f| f.kind == FindingKind::Unchecked);
        Self { errors, warnings, forecast }
    }
}
