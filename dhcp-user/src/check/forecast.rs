//! What would hit and what would be forwarded, if Kea's config were just these resources.
//! The daemon's own compiler tells.

use dhcp_ebpf::maps::UNGUARDED;
use serde::Serialize;
use serde_json::{Value, json};

use crate::resources::{KeaClientClass, KeaSubnet, Object, Resources, Stated};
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

pub fn of(resources: &Resources) -> Vec<Forecast> {
    let classes =
        site::compile(&json!({"client-classes": kea_classes(resources)})).unwrap_or_default();
    let subnets = resources.subnets.values().map(|s| (&s.origin, subnet(s, &classes)));
    let classes = resources.classes.values().map(|c| (&c.origin, class(c, &classes)));
    (subnets.chain(classes))
        .map(|(origin, (outcome, detail))| Forecast {
            object: origin.object.clone(),
            outcome,
            detail,
        })
        .collect()
}

fn subnet(subnet: &KeaSubnet, classes: &Site) -> (Outcome, String) {
    let prefix = subnet.prefix;
    let mut config = scope(&subnet.stated);
    (config["id"], config["subnet"]) = (json!(1), json!(prefix));
    let forwarded = match site::compile(&json!({"subnet4": [config]})) {
        Ok(site) => site.subnets.into_values().find_map(|facts| facts.forwarded),
        Err(error) => Some(format!("{error:#}")),
    };
    match forwarded {
        Some(cause) if needs_definitions(&subnet.stated) => {
            (Outcome::Unknown, format!("{prefix}: {cause}"))
        }
        Some(cause) => (Outcome::Forwarded, format!("{prefix}: {cause}")),
        None if classes.tables.settings.classifier.doubt.meets(&UNGUARDED) => {
            (Outcome::Forwarded, format!("{prefix}: a forwarded class may match any request"))
        }
        None => (Outcome::Hit, prefix.to_string()),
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

fn kea_classes(resources: &Resources) -> Vec<Value> {
    let names = resources.classes.values().map(|class| class.name().to_owned()).collect();
    let config = |name: String| {
        let class = resources.class(&name)?;
        let mut config = scope(&class.stated);
        (config["name"], config["test"]) =
            (json!(name), json!(class.test.as_deref().unwrap_or("")));
        Some(config)
    };
    resources.with_members(names).into_iter().filter_map(config).collect()
}

fn scope(stated: &Stated) -> Value {
    let options = stated.options.iter().map(|option| {
        let option = &option.data;
        json!({"name": option.name, "code": option.code, "space": option.space,
               "csv-format": option.csv_format, "data": option.data})
    });
    json!({
        "next-server": stated.next_server.map(|address| address.to_string()).unwrap_or_default(),
        "boot-file-name": stated.boot_file_name.as_deref().unwrap_or_default(),
        "option-data": Value::from_iter(options),
    })
}
