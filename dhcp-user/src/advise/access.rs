//! What a node needs in order to read Kea's leases: a control socket, and the hook that lists them.

use std::env;
use std::path::{Path, PathBuf};

use dhcp_config::unknown::Service;
use serde_json::{Value, json};

use super::changes::{Change, Edit};
use super::scopes::{list, text};

const LEASE_HOOK: &str = "libdhcp_lease_cmds.so";
/// Where packages put the hooks.
const HOOK_FOLDERS: [&str; 5] = [
    "/usr/lib/x86_64-linux-gnu/kea/hooks",
    "/usr/lib/aarch64-linux-gnu/kea/hooks",
    "/usr/lib64/kea/hooks",
    "/usr/lib/kea/hooks",
    "/usr/local/lib/kea/hooks",
];

/// Why no lease can reach a node.
pub fn obstacle(config: &Value) -> Option<&'static str> {
    match (has_lease_hook(config), control_sockets(config).next()) {
        (false, _) => Some("Kea has no lease_cmds hook, so a node cannot read its leases"),
        (_, None) => Some("Kea has no control socket, so a node cannot read its leases"),
        _ => None,
    }
}

pub fn changes(config: &Value, service: Service) -> Vec<Change> {
    let hook = (!has_lease_hook(config)).then(|| lease_hook(config));
    let socket = control_sockets(config).next().is_none().then(|| control_socket(config, service));
    hook.into_iter().chain(socket).collect()
}

/// The one on which the server itself speaks HTTP or HTTPS.
pub fn http_socket(config: &Value) -> Option<&Value> {
    control_sockets(config).find(|socket| matches!(text(&socket["socket-type"]), "http" | "https"))
}

fn control_sockets(config: &Value) -> impl Iterator<Item = &Value> {
    config.get("control-socket").into_iter().chain(list(&config["control-sockets"]))
}

fn hooks(config: &Value) -> impl Iterator<Item = &Path> {
    list(&config["hooks-libraries"]).iter().map(|hook| Path::new(text(&hook["library"])))
}

fn has_lease_hook(config: &Value) -> bool {
    hooks(config).any(|hook| hook.ends_with(LEASE_HOOK))
}

fn lease_hook(config: &Value) -> Change {
    let beside_others = hooks(config).find(|hook| text_of(hook).contains("libdhcp_"));
    let library = beside_others.map(|hook| hook.with_file_name(LEASE_HOOK)).or_else(|| {
        let folders = env::var_os("KEA_HOOKS_PATH").map(PathBuf::from).into_iter();
        let folders = folders.chain(HOOK_FOLDERS.map(PathBuf::from));
        folders.map(|folder| folder.join(LEASE_HOOK)).find(|library| library.is_file())
    });
    let mut side_effects = vec![
        "Whoever can reach Kea's control API can then also edit leases. A node only reads them."
            .into(),
    ];
    if library.is_none() {
        side_effects.push(format!(
            "Kea before 2.6.3 needs the library's whole path, which `find /usr -name {LEASE_HOOK}` shows."
        ));
    }
    let library = library.as_deref().map_or(LEASE_HOOK, text_of);
    Change {
        name: "lease_cmds",
        why: "Load the lease_cmds hook, with which a node reads Kea's leases.".into(),
        edits: vec![Edit::append(config, "hooks-libraries", json!({"library": library}))],
        side_effects,
    }
}

fn control_socket(config: &Value, service: Service) -> Change {
    let folder = env::var_os("KEA_CONTROL_SOCKET_DIR").map_or("/run/kea".into(), PathBuf::from);
    let name = folder.join(format!("kea{}-ctrl-socket", service.digit()));
    let socket = json!({"socket-type": "unix", "socket-name": text_of(&name)});
    Change {
        name: "control_socket",
        why: "Give Kea a control socket, through which a node reads its config and leases.".into(),
        edits: vec![match config.get("control-sockets") {
            Some(_) => Edit::append(config, "control-sockets", socket),
            None => Edit::set_global(config, "control-socket", socket),
        }],
        side_effects: vec![
            "Whoever can write to the socket controls Kea.".into(),
            "From 2.6.3 on, Kea takes only the folder that it was built for, and names it if this is another."
                .into(),
        ],
    }
}

fn text_of(path: &Path) -> &str {
    path.to_str().unwrap_or_default()
}
