//! A change to a config: as text for a person to paste, and as a value for the forecast.

use serde::Serialize;
use serde_json::{Value, json};

use super::scopes::{Scope, list};
use crate::kea_file::{KeaFile, Place};

#[derive(Debug, Serialize)]
pub struct Change {
    /// For scripts.
    pub name: &'static str,
    pub why: String,
    pub edits: Vec<Edit>,
    pub side_effects: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// The text goes right after the scope's opening brace.
    Add,
    /// The text goes right after the opening bracket of the list `key`.
    AddToList,
    /// The text stands for the setting `key`.
    Replace,
}

#[derive(Debug, Serialize)]
pub struct Edit {
    pub action: Action,
    /// Such as "subnet 192.0.2.0/24".
    pub scope: String,
    /// A JSON pointer to the scope, from `Dhcp4`.
    pub pointer: String,
    pub key: &'static str,
    pub value: Value,
    pub text: String,
    /// Of that brace, bracket or setting, if the config is a file that Kea reads.
    #[serde(flatten)]
    pub place: Option<Place>,
}

impl Edit {
    pub fn set(dhcp4: &Value, scope: &Scope, key: &'static str, value: Value) -> Self {
        let (action, comma) = match scope.of(dhcp4).get(key) {
            Some(_) => (Action::Replace, ""),
            None => (Action::Add, ","),
        };
        let text = format!("\"{key}\": {}{comma}", on_one_line(&value));
        let (pointer, scope) = (scope.pointer.clone(), scope.name(dhcp4));
        Self { action, scope, pointer, key, value, text, place: None }
    }

    pub fn set_global(dhcp4: &Value, key: &'static str, value: Value) -> Self {
        Self::set(dhcp4, &Scope::GLOBAL, key, value)
    }

    /// Adds `item` to a global list, which need not exist.
    pub fn append(dhcp4: &Value, key: &'static str, item: Value) -> Self {
        let edit = Self::set_global(dhcp4, key, json!([item]));
        if !dhcp4[key].is_array() {
            return edit;
        }
        let text = on_one_line(&item) + if list(&dhcp4[key]).is_empty() { "" } else { "," };
        Self { action: Action::AddToList, value: item, text, ..edit }
    }
}

impl Change {
    pub fn apply(&self, dhcp4: &mut Value) {
        for Edit { action, pointer, key, value, .. } in &self.edits {
            let Some(Value::Object(settings)) = dhcp4.pointer_mut(pointer) else { continue };
            match (action, settings.entry(*key).or_insert(Value::Null)) {
                // At the end, so that the other items keep their pointers.
                (Action::AddToList, Value::Array(items)) => items.push(value.clone()),
                (_, setting) => *setting = value.clone(),
            }
        }
    }
}

/// Fills in [`Edit::place`].
pub fn locate(changes: &mut [Change], file: &KeaFile) {
    if file.is_running_config {
        return;
    }
    let edits = Vec::from_iter(changes.iter_mut().flat_map(|change| &mut change.edits));
    let pointers = Vec::from_iter(edits.iter().map(|it| format!("{}/{}", it.pointer, it.key)));
    for (edit, place) in edits.into_iter().zip(file.places(pointers.iter().map(String::as_str))) {
        edit.place = Some(place);
    }
}

fn on_one_line(value: &Value) -> String {
    let lines = crate::text::json(value).unwrap_or_default();
    Vec::from_iter(lines.lines().map(str::trim)).join(" ")
}
