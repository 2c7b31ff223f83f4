//! The changes that only kea-dhcp6 may need.

use dhcp_config::options::OptionData;
use dhcp_config::options::v6::{Definitions6, UNICAST};
use dhcp_config::unknown::series;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::advise::command::remote_address;
use crate::advise::scopes::{self, Scope, list, text};
use crate::advise::{Change, Edit, Given};
use crate::kea_file::KeaFile;

const INTERFACES: &str = "interfaces-config";
/// For the operator to fill in, as in the `run` command.
const SOME_ADDRESS: &str = "KEA";

fn interfaces(config: &Value) -> impl Iterator<Item = &str> {
    list(&config[INTERFACES]["interfaces"]).iter().map(text)
}

pub fn has_unicast_socket(config: &Value) -> bool {
    let mut addresses = interfaces(config).filter_map(|entry| Some(entry.split_once('/')?.1));
    addresses.any(|address| address == SOME_ADDRESS || remote_address(address).is_some())
}

pub fn unicast_socket(config: &Value, given: &Given<'_>) -> Option<Change> {
    (!has_unicast_socket(config)).then_some(())?;
    let names = Vec::from_iter(interfaces(config).filter_map(|entry| entry.split('/').next()));
    let name = if let [name] = names[..]
        && name != "*"
    {
        name
    } else {
        "KEA_NIC"
    };
    let address = given.remote_api().and_then(|url| remote_address(&given.server_at(url)?));
    let entry = format!("{name}/{}", address.as_deref().unwrap_or(SOME_ADDRESS));
    let scope = Scope { pointer: format!("/{INTERFACES}"), ..Scope::GLOBAL };
    Some(Change {
        name: "unicast_socket",
        why: "Let Kea listen on a global address, to which a node forwards. Fill in any capitals: KEA is that address, and KEA_NIC its interface.".into(),
        edits: vec![match config[INTERFACES].is_object() {
            true => Edit::append_in(config, &scope, "interfaces", entry.into()),
            false => Edit::set_global(config, INTERFACES, json!({"interfaces": [entry]})),
        }],
        side_effects: vec!["Each peer of a pair needs its own address there.".into()],
    })
}

pub fn server_unicast(config: &Value) -> Option<Change> {
    let definitions = Definitions6::new(&[]);
    let is_unicast = |option: &Value| {
        let option = OptionData::deserialize(option).unwrap_or_default();
        !option.never_send && definitions.code_of(&option) == Some(Ok(UNICAST.into()))
    };
    let mut edits = Vec::new();
    for scope in scopes::all(config) {
        let options = list(&scope.of(config)["option-data"]).iter().enumerate();
        let found = options.filter(|(_, option)| is_unicast(option));
        edits.extend(found.map(|(at, _)| Edit::remove(config, &scope, "option-data", Some(at))));
    }
    (!edits.is_empty()).then(|| Change {
        name: "server_unicast",
        why: "Stop sending option 12, with which clients renew straight with Kea, past the nodes."
            .into(),
        edits,
        side_effects: vec!["Renewals then come by the relays, as all other requests do.".into()],
    })
}

/// Kea 2.2 refuses a threshold of 0, so the settings have to go.
pub fn lease_cache(config: &Value, file: &KeaFile) -> Option<Change> {
    let told = file.version.as_deref().and_then(series);
    told.is_none_or(|series| series <= (2, 2)).then_some(())?;
    let mut edits = Vec::new();
    for scope in scopes::all(config) {
        let is_on = |key: &&str| scope.of(config)[key].as_f64().is_some_and(|it| it > 0.0);
        let keys = ["cache-threshold", "cache-max-age"].into_iter().filter(is_on);
        edits.extend(keys.map(|key| Edit::remove(config, &scope, key, None)));
    }
    (!edits.is_empty()).then(|| Change {
        name: "lease_cache",
        why: "On Kea 2.2, turn off the lease cache, which can ignore a request for a hold. Later versions may keep it.".into(),
        edits,
        side_effects: vec!["Kea then writes every renewal that reaches it to its lease database.".into()],
    })
}
