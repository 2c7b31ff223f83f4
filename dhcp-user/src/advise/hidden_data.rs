//! Option data that is in the file, and that `config-get` leaves out from Kea 2.6 on: that of an
//! option whose global type is `empty`, as option 43's is by default. A file does not say which Kea
//! reads it, so the forecast assumes one that hides the data.

use dhcp_config::options::TOP_SPACE;
use serde_json::{Value, json};

use super::changes::{Change, Edit};
use super::scopes::{self, Kind, Scope, list, number, text};
use crate::kea_file::KeaFile;

const VENDOR_OPTION: u32 = 43;
const VENDOR_OPTION_NAME: &str = "vendor-encapsulated-options";
const SUB_OPTION_SPACE: &str = "vendor-encapsulated-options-space";

/// Empties that data, and says whether there was any. The options must have their codes.
pub fn hide(dhcp4: &mut Value, scopes: &[Scope]) -> bool {
    let definitions = list(&dhcp4["option-def"]).iter().filter(|def| is_top_level(def));
    let empty = definitions.filter(|def| def["type"] == "empty");
    let mut codes = Vec::from_iter(empty.filter_map(|def| number(&def["code"])));
    codes.extend(vendor_definition(dhcp4).is_none().then_some(VENDOR_OPTION));

    let mut any = false;
    for scope in scopes {
        let options = dhcp4.pointer_mut(&scope.pointer).and_then(|it| it.get_mut("option-data"));
        for option in options.and_then(Value::as_array_mut).into_iter().flatten() {
            let is_hidden = number(&option["code"]).is_some_and(|code| codes.contains(&code));
            if is_hidden && is_top_level(option) && !text(&option["data"]).is_empty() {
                (option["data"], any) = ("".into(), true);
            }
        }
    }
    any
}

/// A global definition of option 43, if that shows its data and leaves every answer as it is.
pub fn change(dhcp4: &Value, file: &KeaFile) -> Option<Change> {
    if file.is_running_config || vendor_definition(dhcp4).is_some() {
        return None;
    }
    let mut helps = false;
    for scope in scopes::all(dhcp4) {
        let settings = scope.of(dhcp4);
        let has_own_type = scope.kind == Kind::Class && vendor_definition(settings).is_some();
        for option in list(&settings["option-data"]) {
            let has_data = !text(&option["data"]).is_empty();
            let is_hex = has_data && option["csv-format"] == false;
            if option["space"] == SUB_OPTION_SPACE
                || (is_vendor_option(option) && !has_own_type && !is_hex)
            {
                return None;
            }
            helps |= is_vendor_option(option) && has_data;
        }
    }
    let definition = json!({"name": VENDOR_OPTION_NAME, "code": VENDOR_OPTION, "type": "binary"});
    helps.then(|| Change {
        name: "option_43",
        why: "Define option 43 as binary. From 2.6 on, Kea otherwise hides its data from a node."
            .into(),
        edits: vec![Edit::append(dhcp4, "option-def", definition)],
        side_effects: vec![
            "Clients get the same bytes. Sub-options of 43 can then no longer be listed one by one."
                .into(),
        ],
    })
}

fn vendor_definition(scope: &Value) -> Option<&Value> {
    list(&scope["option-def"]).iter().find(|def| is_vendor_option(def))
}

fn is_vendor_option(entry: &Value) -> bool {
    is_top_level(entry) && (entry["code"] == VENDOR_OPTION || entry["name"] == VENDOR_OPTION_NAME)
}

fn is_top_level(entry: &Value) -> bool {
    matches!(text(&entry["space"]), "" | TOP_SPACE)
}
