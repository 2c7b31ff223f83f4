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
    /// The setting `key` goes, or if it is a list, the item that the text shows.
    Remove,
}

#[derive(Debug, Serialize)]
pub struct Edit {
    pub action: Action,
    /// Such as "subnet 192.0.2.0/24".
    pub scope: String,
    /// A JSON pointer to the scope, from `Dhcp4` or `Dhcp6`.
    pub pointer: String,
    pub key: &'static str,
    pub value: Value,
    pub text: String,
    /// Of that brace, bracket or setting, if the config is a file that Kea reads.
    #[serde(flatten)]
    pub place: Option<Place>,
    /// The place in its list of an item to remove.
    #[serde(skip)]
    item: Option<usize>,
}

impl Edit {
    pub fn set(config: &Value, scope: &Scope, key: &'static str, value: Value) -> Self {
        let (action, comma) = match scope.of(config).get(key) {
            Some(_) => (Action::Replace, ""),
            None => (Action::Add, ","),
        };
        let text = format!("\"{key}\": {}{comma}", on_one_line(&value));
        let (pointer, scope) = (scope.pointer.clone(), scope.name(config));
        Self { action, scope, pointer, key, value, text, place: None, item: None }
    }

    pub fn set_global(config: &Value, key: &'static str, value: Value) -> Self {
        Self::set(config, &Scope::GLOBAL, key, value)
    }

    /// Adds `item` to a global list, which need not exist.
    pub fn append(config: &Value, key: &'static str, item: Value) -> Self {
        Self::append_in(config, &Scope::GLOBAL, key, item)
    }

    pub fn append_in(config: &Value, scope: &Scope, key: &'static str, item: Value) -> Self {
        let (edit, items) = (Self::set(config, scope, key, json!([item])), &scope.of(config)[key]);
        if !items.is_array() {
            return edit;
        }
        let text = on_one_line(&item) + if list(items).is_empty() { "" } else { "," };
        Self { action: Action::AddToList, value: item, text, ..edit }
    }

    /// Removes a setting, or one `item` of it.
    pub fn remove(config: &Value, scope: &Scope, key: &'static str, item: Option<usize>) -> Self {
        let setting = &scope.of(config)[key];
        let value = item.map_or(setting, |at| &setting[at]);
        let edit = Self::set(config, scope, key, value.clone());
        let text = if item.is_some() { on_one_line(value) } else { edit.text.clone() };
        Self { action: Action::Remove, text, item, ..edit }
    }
}

impl Change {
    pub fn apply(&self, config: &mut Value) {
        for Edit { action, pointer, key, value, .. } in &self.edits {
            let Some(Value::Object(settings)) = config.pointer_mut(pointer) else { continue };
            match (action, settings.entry(*key).or_insert(Value::Null)) {
                // At the end, so that the other items keep their pointers.
                (Action::AddToList, Value::Array(items)) => items.push(value.clone()),
                (Action::Remove, Value::Array(items)) => items.retain(|item| item != value),
                (Action::Remove, _) => drop(settings.remove(*key)),
                (_, setting) => *setting = value.clone(),
            }
        }
    }
}

/// Fills in [`Edit::place`], and names the global scope.
pub fn locate(changes: &mut [Change], file: &KeaFile) {
    let mut edits = Vec::from_iter(changes.iter_mut().flat_map(|change| &mut change.edits));
    for edit in edits.iter_mut().filter(|edit| edit.scope.is_empty()) {
        edit.scope = format!("{:?}{}", file.service, edit.pointer.replace('/', "."));
    }
    if file.is_running_config {
        return;
    }
    let pointers = Vec::from_iter(edits.iter().map(|Edit { pointer, key, item, .. }| match item {
        Some(at) => format!("{pointer}/{key}/{at}"),
        None => format!("{pointer}/{key}"),
    }));
    for (edit, place) in edits.into_iter().zip(file.places(pointers.iter().map(String::as_str))) {
        edit.place = Some(place);
    }
}

fn on_one_line(value: &Value) -> String {
    let lines = crate::text::json(value).unwrap_or_default();
    Vec::from_iter(lines.lines().map(str::trim)).join(" ")
}
