//! Puts a config through the daemon's compiler, and traces what that refuses back to a line.

use std::collections::HashSet;

use anyhow::{Context, Result};
use dhcp_config::model::{self, Dhcp4};
use dhcp_config::site::{self, Site, parse_pool};
use ipnet::Ipv4Net;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use serde_path_to_error::Segment;

use super::scopes::{self, Kind, Scope, text};
use super::{hidden_data, running};
use crate::kea_file::KeaFile;
use crate::text::Plain;

pub struct Compiled {
    /// As `config-get` would show it.
    pub running: Value,
    pub scopes: Vec<Scope>,
    pub site: Site,
    /// The file has option data that newer Keas do not show.
    pub hides_data: bool,
}

impl Compiled {
    /// `config` is that of `file`, or has been changed from it.
    pub fn new(config: &Value, file: &KeaFile) -> Result<Self> {
        let (mut running, scopes) = (config.clone(), scopes::all(config));
        running::respell(&mut running, &scopes);
        let hides_data = !file.is_running_config && hidden_data::hide(&mut running, &scopes);
        let model = read::<Dhcp4>(&running).map_err(|fault| narrowed(fault, &running));
        let model = model.and_then(|model| check_addresses(&running, &scopes).map(|()| model));
        let model = check_nulls(&running, &scopes).and(model);
        let model = model.map_err(|(pointer, cause)| file.fault(&pointer, cause))?;
        let site = site::compile(&model)
            .with_context(|| format!("{}: a node would refuse this config", Plain(&file.name)))?;
        Ok(Self { running, scopes, site, hides_data })
    }

    /// The scopes of one kind, with their settings.
    pub fn each(&self, kind: Kind) -> impl Iterator<Item = (&Scope, &Value)> {
        let scopes = self.scopes.iter().filter(move |scope| scope.kind == kind);
        scopes.map(|scope| (scope, scope.of(&self.running)))
    }
}

/// A JSON pointer, and what is wrong there.
type Fault = (String, String);

fn read<T: DeserializeOwned>(value: &Value) -> Result<T, Fault> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let steps = error.path().iter().filter_map(|step| match step {
            Segment::Seq { index } => Some(format!("/{index}")),
            Segment::Map { key } => Some(format!("/{key}")),
            _ => None,
        });
        (steps.collect(), in_plain_words(&error.inner().to_string()))
    })
}

/// serde blames a whole object for a setting that several scopes share, so try each on its own.
fn narrowed((pointer, cause): Fault, running: &Value) -> Fault {
    let settings = running.pointer(&pointer).and_then(Value::as_object).into_iter().flatten();
    let faults =
        settings.filter_map(|(key, value)| read::<model::Scope>(&json!({key: value})).err());
    let inner = { faults }.find(|inner| inner.1 == cause).map(|inner| inner.0);
    (pointer + &inner.unwrap_or_default(), cause)
}

fn in_plain_words(cause: &str) -> String {
    let Some((found, expected)) = cause.rsplit_once(", expected ") else { return cause.into() };
    let expected = match expected {
        "u32" => "a whole number from 0 to 4294967295",
        "u16" => "a whole number from 0 to 65535",
        "f64" => "a number",
        "a boolean" => "true or false",
        "a sequence" => "a list, in square brackets",
        other if other.starts_with("struct ") => "an object, in braces",
        other => other,
    };
    let found = found.split_once(": ").map_or(found, |(_, found)| found);
    format!("expected {expected}, and found {}", String::from_iter(found.chars().take(100)))
}

/// Kea refuses a `null`, which the model would take for a setting that is left out.
fn check_nulls(running: &Value, scopes: &[Scope]) -> Result<(), Fault> {
    let null = scopes.iter().find_map(|scope| {
        let (key, _) = scope.of(running).as_object()?.iter().find(|(_, value)| value.is_null())?;
        Some(format!("{}/{key}", scope.pointer))
    });
    null.map_or(Ok(()), |pointer| {
        Err((pointer, "it is null; give a value, or leave it out".into()))
    })
}

/// The compiler refuses these too, but knows no lines.
fn check_addresses(running: &Value, scopes: &[Scope]) -> Result<(), Fault> {
    let mut ids = HashSet::new();
    for scope in scopes {
        let settings = scope.of(running);
        let fault = |key, cause| Err((format!("{}/{key}", scope.pointer), cause));
        let (id, prefix) = (&settings["id"], text(&settings["subnet"]));
        match scope.kind {
            Kind::Subnet if prefix.trim().parse::<Ipv4Net>().is_err() => {
                return fault("subnet", format!("{prefix:?} is not a prefix such as 192.0.2.0/24"));
            }
            Kind::Subnet if !ids.insert(id.as_u64()) => {
                return fault("id", format!("an earlier subnet has the id {id} too; change one"));
            }
            Kind::Pool => {
                if let Err(error) = parse_pool(text(&settings["pool"])) {
                    return fault("pool", error.to_string());
                }
            }
            _ => {}
        }
    }
    Ok(())
}
