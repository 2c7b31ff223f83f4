//! Which of Kea's hooks may change an answer.

use super::kea::Dhcp4;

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

/// The file name of the first hook that may change answers.
pub fn unknown_hook(config: &Dhcp4) -> Option<&str> {
    let mut files =
        config.hooks_libraries.iter().filter_map(|hook| hook.library.rsplit('/').next());
    files.find(|file| {
        let name = file.strip_prefix("libdhcp_").and_then(|rest| rest.strip_suffix(".so"));
        !name.is_some_and(|name| HARMLESS_HOOKS.contains(&name))
    })
}
