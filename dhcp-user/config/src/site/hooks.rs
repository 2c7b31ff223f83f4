//! Which of Kea's hooks may change an answer, or the config.

use crate::classes::Pair;
use crate::model::Dhcp4;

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
pub fn unknown_hook(config: &Dhcp4) -> Option<&str> {
    files(config).find(|file| !is_among(file, &HARMLESS_HOOKS))
}

/// Whether the config can change while `status-get` shows no reload.
pub fn can_change_unseen(config: &Dhcp4) -> bool {
    config.config_control.as_ref().is_some_and(|backend| !backend.config_databases.is_empty())
        || files(config).any(|file| is_among(file, &EDITING_HOOKS))
        || unknown_hook(config).is_some()
}

/// Kea pings an address before it offers it.
pub fn pings(config: &Dhcp4) -> bool {
    files(config).any(|file| is_among(file, &["ping_check"]))
}

/// `None` also for a hub, which is in several.
pub(super) fn pair(config: &Dhcp4) -> Option<Pair> {
    let all = config.hooks_libraries.iter().flat_map(|hook| &hook.parameters.high_availability);
    let [pair] = Vec::from_iter(all)[..] else { return None };
    let name = |role| Some(pair.peers.iter().find(|peer| peer.role == role)?.name.clone());
    let secondary = name("secondary").filter(|_| pair.mode == "load-balancing");
    Some(Pair { primary: name("primary")?, secondary })
}

fn files(config: &Dhcp4) -> impl Iterator<Item = &str> {
    config.hooks_libraries.iter().filter_map(|hook| hook.library.rsplit('/').next())
}

fn is_among(file: &str, names: &[&str]) -> bool {
    let name = file.strip_prefix("libdhcp_").and_then(|rest| rest.strip_suffix(".so"));
    name.is_some_and(|name| names.contains(&name))
}
