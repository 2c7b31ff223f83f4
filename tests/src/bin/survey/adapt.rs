//! Frees a config from its machine, and adds the two settings that we ask of every site.

use std::collections::BTreeSet;

use dhcp_lab::Version;
use serde_json::{Value, json};

/// The lab has its own, and `lease_cmds` comes with them.
const PLUMBING: [&str; 6] = [
    "interfaces-config",
    "control-socket",
    "control-sockets",
    "lease-database",
    "loggers",
    "dhcp4o6-port",
];
/// The hooks that neither run a program, nor write a file, nor talk to another host.
const CONTAINED_HOOKS: [&str; 10] = [
    "bootp",
    "class_cmds",
    "ddns_tuning",
    "flex_id",
    "flex_option",
    "host_cmds",
    "limits",
    "perfmon",
    "stat_cmds",
    "subnet_cmds",
];
const HOSTS_DATABASES: [&str; 2] = ["hosts-database", "hosts-databases"];
const DEFAULT_LIFETIME: u64 = 7200;
const FOUR_HOURS: u64 = 4 * 3600;

pub struct Adapted {
    pub config: Value,
    /// Those that Kea's host needs besides `eth0`.
    pub interfaces: Vec<String>,
    pub pair: Option<Pair>,
    /// What was removed or redirected, in words.
    pub changes: Vec<String>,
}

/// The two active servers of an HA relationship, the primary first.
pub struct Pair {
    pub mode: String,
    pub names: [String; 2],
}

pub fn has_hosts_database(config: &Value) -> bool {
    HOSTS_DATABASES.iter().any(|&key| config[key].is_object() || config[key][0].is_object())
}

/// `database` stands in for the config's hosts databases.
pub fn adapt(original: &Value, version: Version, database: Option<Value>) -> Adapted {
    let mut adapted =
        Adapted { config: original.clone(), interfaces: vec![], pair: None, changes: vec![] };
    for key in PLUMBING.into_iter().chain(HOSTS_DATABASES) {
        adapted.remove(key);
    }
    if let Some(database) = database {
        adapted.config["hosts-database"] = database;
        adapted.changes.push("an empty hosts database in the lab".into());
    } else if has_hosts_database(original) {
        adapted.changes.push("no hosts database".into());
    }
    if adapted.remove("config-control").is_some() {
        adapted.changes.push("no config backend".into());
    }
    adapted.keep_ddns_at_home();
    adapted.choose_hooks(version);
    adapted.rename_interfaces();
    make_room_for_holds(&mut adapted.config, None);
    adapted
}

impl Adapted {
    fn remove(&mut self, key: &str) -> Option<Value> {
        self.config.as_object_mut()?.remove(key)
    }

    /// Updates stay on, since they change Kea's answer to option 81.
    fn keep_ddns_at_home(&mut self) {
        let Some(Value::Object(ddns)) = self.config.get_mut("dhcp-ddns") else { return };
        // Kea's defaults for these are on loopback.
        ddns.retain(|key, _| !key.starts_with("server-") && !key.starts_with("sender-"));
        if ddns.get("enable-updates") == Some(&Value::Bool(true)) {
            self.changes.push("DDNS to loopback".into());
        }
    }

    fn choose_hooks(&mut self, version: Version) {
        let mut kept = Vec::new();
        for hook in list(&self.remove("hooks-libraries").unwrap_or_default()) {
            let file = hook["library"].as_str().unwrap_or_default();
            let file = file.rsplit('/').next().unwrap_or_default();
            let name = file.strip_prefix("libdhcp_").and_then(|rest| rest.strip_suffix(".so"));
            match name {
                Some("lease_cmds") => {}
                Some("ha") => {
                    self.pair = Pair::read(&hook["parameters"]["high-availability"][0]);
                    let change =
                        if self.pair.is_some() { "an HA pair in the lab" } else { "no HA" };
                    self.changes.push(change.into());
                }
                Some(name) if CONTAINED_HOOKS.contains(&name) && version.hook(name).exists() => {
                    let mut hook = hook.clone();
                    hook["library"] = json!(version.hook(name));
                    kept.push(hook);
                }
                _ => self.changes.push(format!("no {}", file.escape_debug())),
            }
        }
        self.config["hooks-libraries"] = kept.into();
    }

    /// The first becomes the one on which requests arrive. Different names stay different.
    fn rename_interfaces(&mut self) {
        let (mut names, mut added) = (Vec::new(), BTreeSet::new());
        for_each_scope(&mut self.config, &mut |scope| {
            for key in ["interface", "4o6-interface"] {
                let Some(name) = scope.get_mut(key).filter(|name| *name != "") else { continue };
                if !names.contains(name) {
                    names.push(name.clone());
                }
                let number = names.iter().position(|known| known == name).unwrap();
                *name = format!("eth{number}").into();
                added.extend((number > 0).then(|| format!("eth{number}")));
            }
        });
        self.interfaces = added.into_iter().collect();
    }
}

impl Pair {
    fn read(relationship: &Value) -> Option<Self> {
        let named = |roles: &[&str]| {
            let mut peers = list(&relationship["peers"]).iter();
            let peer = peers.find(|peer| roles.iter().any(|role| peer["role"] == *role))?;
            peer["name"].as_str().map(String::from)
        };
        Some(Self {
            mode: relationship["mode"].as_str()?.into(),
            names: [named(&["primary"])?, named(&["secondary", "standby"])?],
        })
    }

    pub fn shares_load(&self) -> bool {
        self.mode == "load-balancing"
    }
}

/// Raises `max-valid-lifetime` globally, and wherever a lifetime is set.
fn make_room_for_holds(scope: &mut Value, inherited: Option<u64>) {
    let [own, max] = ["valid-lifetime", "max-valid-lifetime"].map(|key| scope[key].as_u64());
    let lifetime = own.or(inherited).unwrap_or(DEFAULT_LIFETIME);
    if inherited.is_none() || own.or(max).is_some() {
        let room = lifetime.saturating_mul(4).clamp(FOUR_HOURS, u32::MAX.into());
        scope["max-valid-lifetime"] = room.max(max.unwrap_or(0)).into();
    }
    inner_scopes(scope).for_each(|inner| make_room_for_holds(inner, Some(lifetime)));
}

/// Visits the globals, and each class, shared network and subnet.
pub fn for_each_scope(scope: &mut Value, visit: &mut impl FnMut(&mut Value)) {
    visit(scope);
    inner_scopes(scope).for_each(|inner| for_each_scope(inner, visit));
}

fn inner_scopes(scope: &mut Value) -> impl Iterator<Item = &mut Value> {
    let members = scope.as_object_mut().into_iter().flatten();
    members
        .filter(|(key, _)| ["client-classes", "shared-networks", "subnet4"].contains(&key.as_str()))
        .filter_map(|(_, inner)| inner.as_array_mut())
        .flatten()
        .filter(|inner| inner.is_object())
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
