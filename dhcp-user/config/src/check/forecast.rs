//! What would hit and what would be forwarded, if Kea's config were just these resources.
//! The daemon's own compiler tells.

use std::collections::HashMap;

use dhcp_ebpf::maps::UNGUARDED;
use serde::Serialize;

use super::together::by_cluster;
use crate::model::{self, Dhcp4, Scope};
use crate::resources::{
    CLUSTER, Finding, FindingKind, KeaClientClass, KeaSubnet, Object, Resources, Stated,
};
use crate::site::{self, Site};

#[derive(Debug, Serialize)]
pub struct Forecast {
    pub object: Object,
    pub outcome: Outcome,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Hit,
    Forwarded,
    /// Only Kea's running config can tell.
    Unknown,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Hit => "hit",
            Self::Forwarded => "forwarded",
            Self::Unknown => "unknown",
        }
    }
}

/// The forecast, and an error for each config that the daemon would refuse.
pub fn of(resources: &Resources) -> (Vec<Forecast>, Vec<Finding>) {
    let compile = |subnets: &[&KeaSubnet]| site::compile(&model_of(subnets, resources));
    let (mut refusals, mut forwarded) = (Vec::new(), HashMap::new());
    let classes = compile(&[]).inspect_err(|error| refusals.push(refusal(&[], error))).ok();
    for subnets in by_cluster(resources) {
        let site = compile(&subnets);
        if let (Err(error), Some(_)) = (&site, &classes) {
            refusals.push(refusal(&subnets, error));
        }
        for (subnet, id) in subnets.iter().zip(1..) {
            let outcome = site.as_ref().map_or(Some(refused()), |site| why_not(subnet, id, site));
            forwarded.extend(outcome.map(|outcome| (&subnet.origin.object, outcome)));
        }
    }

    let subnets =
        resources.subnets.values().map(|KeaSubnet { origin, prefix, .. }| {
            match forwarded.remove(&origin.object) {
                Some((outcome, cause)) => (origin, (outcome, format!("{prefix}: {cause}"))),
                None => (origin, (Outcome::Hit, prefix.to_string())),
            }
        });
    let classes = (resources.classes.values())
        .map(|c| (&c.origin, classes.as_ref().map_or_else(refused, |site| class(c, site))));
    let forecast = subnets.chain(classes).map(|(origin, (outcome, detail))| Forecast {
        object: origin.object.clone(),
        outcome,
        detail,
    });
    (forecast.collect(), refusals)
}

fn refused() -> (Outcome, String) {
    (Outcome::Forwarded, "the daemon would refuse the whole config".into())
}

fn refusal(subnets: &[&KeaSubnet], error: &anyhow::Error) -> Finding {
    let object = match subnets.iter().find_map(|subnet| subnet.stated.cluster.clone()) {
        Some(name) => Object { kind: CLUSTER.into(), name, ..Object::default() },
        None => Object { kind: "manifests".into(), ..Object::default() },
    };
    object.finding(FindingKind::Invalid, format!("{error:#}"))
}

/// Why the requests of `subnet`, which has `id` in `site`, would not hit.
fn why_not(subnet: &KeaSubnet, id: u32, site: &Site) -> Option<(Outcome, String)> {
    match site.subnets.get(&id)?.forwarded.clone() {
        Some(cause) if needs_definitions(&subnet.stated) => Some((Outcome::Unknown, cause)),
        Some(cause) => Some((Outcome::Forwarded, cause)),
        None => (site.tables.settings.classifier.doubt.meets(&UNGUARDED))
            .then(|| (Outcome::Forwarded, "a forwarded class may match any request".into())),
    }
}

fn class(class: &KeaClientClass, classes: &Site) -> (Outcome, String) {
    match (&class.test, classes.doubtful_classes.get(class.name())) {
        (_, Some(cause)) if needs_definitions(&class.stated) => (Outcome::Unknown, cause.clone()),
        (_, Some(cause)) => (Outcome::Forwarded, cause.clone()),
        (None, None) => {
            (Outcome::Unknown, "its test is taken from Kea's class of this name".into())
        }
        (Some(test), None) => (Outcome::Hit, test.split_whitespace().collect::<Vec<_>>().join(" ")),
    }
}

fn needs_definitions(stated: &Stated) -> bool {
    let encoded = stated.encode(&Default::default());
    let mut errors = encoded.into_iter().filter_map(|(_, encoded)| encoded.err());
    errors.any(|error| error.fault == crate::options::Fault::Undefined)
}

/// The config of a Kea with all classes and these subnets, which are numbered from 1.
fn model_of(subnets: &[&KeaSubnet], resources: &Resources) -> Dhcp4 {
    let subnet = |(subnet, id): (&&KeaSubnet, u32)| model::Subnet {
        id,
        subnet: subnet.prefix.to_string(),
        scope: Scope { valid_lifetime: subnet.valid_lifetime, ..scope(&subnet.stated) },
        ..model::Subnet::default()
    };
    let class = |name: String| {
        let class = resources.class(&name)?;
        let test = class.test.clone().unwrap_or_default();
        let server_hostname = class.server_hostname.clone().unwrap_or_default();
        let scope = Scope { server_hostname, ..scope(&class.stated) };
        Some(model::Class { name, test, scope, ..model::Class::default() })
    };
    let names = resources.classes.values().map(|class| class.name().to_owned()).collect();
    Dhcp4 {
        subnet4: subnets.iter().zip(1..).map(subnet).collect(),
        client_classes: resources.with_members(names).into_iter().filter_map(class).collect(),
        ..Dhcp4::default()
    }
}

fn scope(stated: &Stated) -> Scope {
    Scope {
        next_server: stated.next_server.map(|address| address.to_string()).unwrap_or_default(),
        boot_file_name: stated.boot_file_name.clone().unwrap_or_default(),
        option_data: stated.options.iter().map(|option| option.data.clone()).collect(),
        ..Scope::default()
    }
}
