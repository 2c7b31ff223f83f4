//! Which of Kea's hooks may change an answer, or the config.

use serde::Deserialize;
use serde_json::Value;

use crate::classes::Pair;
use crate::model::{Hook, Relationship, Server};

/// The hooks that never change an answer, as in `libdhcp_NAME.so`.
const HARMLESS_HOOKS: [&str; 17] = [
    "bootp",
    "cb_cmds",
    "class_cmds",
    "ha",
    "host_cmds",
    "lease_cmds",
    "lease_query",
    "legal_log",
    "mysql",
    "mysql_cb",
    "perfmon",
    "pgsql",
    "pgsql_cb",
    "ping_check",
    "run_script",
    "stat_cmds",
    "subnet_cmds",
];

/// Those of them that have commands to edit the running config.
const EDITING_HOOKS: [&str; 4] = ["cb_cmds", "class_cmds", "host_cmds", "subnet_cmds"];

/// The file name of the first hook that may change answers.
pub fn unknown_hook(config: &impl Server) -> Option<&str> {
    let is_confined = |hook: &&Hook| classes_changed_by(hook).is_some();
    let hooks = config.hooks().iter().filter(|hook| !is_confined(hook));
    hooks.map(file_of).find(|file| !is_among(file, &HARMLESS_HOOKS))
}

/// The classes whose answers a hook changes, where it leaves all others alone.
pub fn changed_classes(config: &impl Server) -> Vec<&str> {
    config.hooks().iter().filter_map(classes_changed_by).flatten().collect()
}

fn classes_changed_by(hook: &Hook) -> Option<Vec<&str>> {
    fn classes(rule: &Value) -> Option<Vec<&str>> {
        match rule["client-class"].as_str().filter(|class| !class.is_empty()) {
            Some(class) => Some(vec![class]),
            None => of_all(&rule["sub-options"]),
        }
    }
    fn of_all(rules: &Value) -> Option<Vec<&str>> {
        Some(rules.as_array()?.iter().map(classes).collect::<Option<Vec<_>>>()?.concat())
    }
    of_all(&hook.parameters["options"]).filter(|_| is_among(file_of(hook), &["flex_option"]))
}

/// Whether the config can change while `status-get` shows no reload.
pub fn can_change_unseen(config: &impl Server) -> bool {
    config.config_control().is_some_and(|backend| !backend.config_databases.is_empty())
        || files(config).any(|file| is_among(file, &EDITING_HOOKS))
        || unknown_hook(config).is_some()
}

/// Kea pings an address before it offers it.
pub fn pings(config: &impl Server) -> bool {
    files(config).any(|file| is_among(file, &["ping_check"]))
}

/// `None` also for a hub, which is in several.
pub fn pair(config: &impl Server) -> Option<Pair> {
    let all = config.hooks().iter().find_map(|hook| hook.parameters.get("high-availability"))?;
    let [pair] = <[Relationship; 1]>::deserialize(all).ok()?;
    let name = |role| Some(pair.peers.iter().find(|peer| peer.role == role)?.name.clone());
    let secondary = name("secondary").filter(|_| pair.mode == "load-balancing");
    Some(Pair { primary: name("primary")?, secondary })
}

fn files(config: &impl Server) -> impl Iterator<Item = &str> {
    config.hooks().iter().map(file_of)
}

fn file_of(hook: &Hook) -> &str {
    hook.library.rsplit('/').next().unwrap_or_default()
}

fn is_among(file: &str, names: &[&str]) -> bool {
    let name = file.strip_prefix("libdhcp_").and_then(|rest| rest.strip_suffix(".so"));
    name.is_some_and(|name| names.contains(&name))
}
