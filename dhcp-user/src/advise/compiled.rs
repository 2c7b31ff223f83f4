//! Puts a config through the daemon's compiler, and traces what that refuses back to a line.

use std::collections::HashSet;

use anyhow::{Context, Result};
use dhcp_config::site::Site;
use dhcp_config::unknown::Service;
use dhcp_ebpf::maps::Lifetime;
use dhcp_engine::Policy;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use serde_path_to_error::Segment;

use super::scopes::{self, Kind, Scope};
use super::{Change, Forecast, Given, hidden_data, running};
use crate::kea_file::KeaFile;
use crate::text::Plain;

/// What the compiler of one family makes of a config, and how the advice differs by family.
pub trait Advised: Sized {
    type Model: DeserializeOwned;
    /// The settings that several scopes of the model share.
    type Scope: DeserializeOwned;

    /// The compiler refuses a malformed subnet or pool too, but knows no lines. Gives the setting
    /// that is at fault, and why.
    fn check(kind: Kind, settings: &Value) -> Result<(), (&'static str, String)>;
    fn compile(model: Self::Model, file: &KeaFile) -> Result<Self>;
    /// The valid lifetime of a subnet, unless it is forwarded.
    fn lifetime(&self, subnet: u32) -> Option<Lifetime>;
    /// How many leases its pools have room for.
    fn pool_size(&self) -> u64;
    fn obstacle(config: &Value) -> Option<&'static str>;
    /// The changes that only this family may need.
    fn changes(config: &Value, file: &KeaFile, given: &Given<'_>) -> Vec<Change>;
    fn forecast(compiled: &Compiled<Self>, policy: &Policy) -> Result<Forecast>;
    fn notes(&self) -> Vec<String>;
}

pub struct Compiled<S = Site> {
    /// As `config-get` would show it.
    pub running: Value,
    pub scopes: Vec<Scope>,
    pub site: S,
    /// The file has option data that newer Keas do not show.
    pub hides_data: bool,
}

impl<S: Advised> Compiled<S> {
    /// `config` is that of `file`, or has been changed from it.
    pub fn new(config: &Value, file: &KeaFile) -> Result<Self> {
        let (mut running, scopes) = (config.clone(), scopes::all(config));
        running::respell(&mut running, &scopes, file.service);
        let may_hide = !file.is_running_config && file.service == Service::Dhcp4;
        let hides_data = may_hide && hidden_data::hide(&mut running, &scopes);
        let model = read::<S::Model>(&running).map_err(|fault| narrowed::<S>(fault, &running));
        let model = model.and_then(|model| check_addresses::<S>(&running, &scopes).map(|()| model));
        let model = check_nulls(&running, &scopes).and(model);
        let model = model.map_err(|(pointer, cause)| file.fault(&pointer, cause))?;
        let site = S::compile(model, file)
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
fn narrowed<S: Advised>((pointer, cause): Fault, running: &Value) -> Fault {
    let settings = running.pointer(&pointer).and_then(Value::as_object).into_iter().flatten();
    let faults = settings.filter_map(|(key, value)| read::<S::Scope>(&json!({key: value})).err());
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

fn check_addresses<S: Advised>(running: &Value, scopes: &[Scope]) -> Result<(), Fault> {
    let mut ids = HashSet::new();
    for scope in scopes {
        let settings = scope.of(running);
        let fault = |(key, cause)| (format!("{}/{key}", scope.pointer), cause);
        S::check(scope.kind, settings).map_err(fault)?;
        let id = &settings["id"];
        if scope.kind == Kind::Subnet && !ids.insert(id.as_u64()) {
            return Err(fault((
                "id",
                format!("an earlier subnet has the id {id} too; change one"),
            )));
        }
    }
    Ok(())
}
