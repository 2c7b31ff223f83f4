//! Kea's answer to `config-get`, as text.
//!
//! A large site's is tens of megabytes, and a tree of JSON values would take ten times that. So
//! nothing here holds more than one subnet as a tree.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use dhcp_ebpf::digest;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::model::{Dhcp4, Relationship};
use crate::unknown::{Service, Unknown, is_newer, series};
use crate::v6::model::Dhcp6;

const UNREADABLE: &str = "cannot read Kea's running config";
/// What each peer of a pair has of its own. None of it bears on an answer.
const OWN_SETTINGS: [&str; 8] = [
    "control-socket",
    "control-sockets",
    "data-directory",
    "interfaces-config",
    "lease-database",
    "loggers",
    "server-id",
    "server-tag",
];
/// Enough to reach the subnets of a shared network.
const LEVELS_IN_PIECES: u8 = 3;

/// The value of `Dhcp4` or of `Dhcp6`.
#[derive(Clone, Copy)]
pub struct RunningConfig<'a> {
    settings: &'a RawValue,
    version: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments<'a> {
    #[serde(borrow, rename = "Dhcp4")]
    dhcp4: Option<&'a RawValue>,
    #[serde(borrow, rename = "Dhcp6")]
    dhcp6: Option<&'a RawValue>,
    #[serde(borrow, rename = "version-get")]
    version: Option<&'a RawValue>,
}

/// The `arguments` of the answer, with the text of Kea's answer to `version-get` beside the config.
pub fn with_version(arguments: &str, version: &str) -> String {
    let own = format!(r#"{{"version-get":{},"#, Value::from(version));
    arguments.strip_prefix('{').map_or_else(|| arguments.into(), |rest| [&own, rest].concat())
}

impl<'a> RunningConfig<'a> {
    /// Takes the `arguments` of the answer.
    pub fn new(arguments: &'a str) -> Result<Self> {
        let Arguments { dhcp4, version, .. } = serde_json::from_str(arguments).unwrap_or_default();
        let settings = dhcp4.context("the answer has no Dhcp4; is this the DHCPv4 server?")?;
        Ok(Self { settings, version })
    }

    /// The same for an answer of kea-dhcp6.
    pub fn of_dhcp6(arguments: &'a str) -> Result<Self> {
        let Arguments { dhcp6, version, .. } = serde_json::from_str(arguments).unwrap_or_default();
        let settings = dhcp6.context("the answer has no Dhcp6; is this the DHCPv6 server?")?;
        Ok(Self { settings, version })
    }

    pub fn model(self) -> Result<Dhcp4> {
        let model = serde_json::from_str(self.settings.get()).context(UNREADABLE)?;
        let unknown = self.unknown(Service::Dhcp4)?;
        Ok(Dhcp4 { unknown, ..model })
    }

    pub fn model6(self) -> Result<Dhcp6> {
        let model = serde_json::from_str(self.settings.get()).context(UNREADABLE)?;
        Ok(Dhcp6 {
            unknown: self.unknown(Service::Dhcp6)?,
            series: series(&self.version()),
            ..model
        })
    }

    fn unknown(self, service: Service) -> Result<Unknown> {
        Unknown::find(service, self.settings.get(), &self.version()).context(UNREADABLE)
    }

    /// That is Kea's default.
    pub fn has_raw_sockets(self) -> bool {
        #[derive(Deserialize)]
        struct Settings {
            #[serde(rename = "interfaces-config")]
            interfaces: Value,
        }
        let settings = serde_json::from_str::<Settings>(self.settings.get());
        settings.is_ok_and(|it| it.interfaces["dhcp-socket-type"] != "udp")
    }

    /// From 2.3 to 2.6 Kea only lets a released lease expire, if it keeps expired leases at all, and
    /// its counters then show nothing of the release.
    pub fn hides_releases(self) -> bool {
        #[derive(Deserialize)]
        struct Settings {
            #[serde(default, rename = "expired-leases-processing")]
            expired: Value,
        }
        let keeps_expired = |it: Settings| {
            it.expired["hold-reclaimed-time"] != 0
                && it.expired["flush-reclaimed-timer-wait-time"] != 0
        };
        matches!(series(&self.version()), Some((2, 3..=6)))
            && serde_json::from_str(self.settings.get()).is_ok_and(keeps_expired)
    }

    /// Empty if Kea has not told it.
    fn version(self) -> String {
        self.version.and_then(|text| serde_json::from_str(text.get()).ok()).unwrap_or_default()
    }

    /// Of all that can bear on an answer, so that it is the same for both peers. The maps store it,
    /// and a daemon that finds another there forgets what the witness has learnt.
    pub fn digest(self) -> Result<u64> {
        let mut settings: BTreeMap<String, &RawValue> =
            serde_json::from_str(self.settings.get()).context(UNREADABLE)?;
        settings.retain(|name, _| !OWN_SETTINGS.contains(&name.as_str()));
        let names_a_peer = self.settings.get().contains("HA_");
        let hooks = settings.get("hooks-libraries").map(|hooks| without_ha(hooks, names_a_peer));
        let hooks = hooks.transpose()?;
        settings.extend(hooks.as_deref().map(|hooks| ("hooks-libraries".into(), hooks)));

        let mut text = Vec::with_capacity(self.settings.get().len());
        write_object(settings, LEVELS_IN_PIECES, &mut text).context(UNREADABLE)?;
        // An upgrade past what we know changes what may be answered, even with the same config.
        text.extend(Some(self.version()).filter(|it| is_newer(it)).unwrap_or_default().bytes());
        Ok(digest::of(0, &text))
    }
}

/// The mode and the peers' roles bear on an answer if a class or a guard names a peer.
fn without_ha(hooks: &RawValue, keeps_roles: bool) -> Result<Box<RawValue>> {
    let mut hooks: Value = serde_json::from_str(hooks.get()).context(UNREADABLE)?;
    let each = hooks.as_array_mut().into_iter().flatten();
    for parameters in each.filter_map(|hook| hook.get_mut("parameters")?.as_object_mut()) {
        if let Some(pairs) = parameters.remove("high-availability").filter(|_| keeps_roles) {
            let pairs: Vec<Relationship> = serde_json::from_value(pairs).context(UNREADABLE)?;
            parameters.insert("roles".into(), serde_json::to_value(pairs)?);
        }
    }
    Ok(serde_json::value::to_raw_value(&hooks)?)
}

/// Writes `value` without spaces and with sorted keys, as a [`Value`] prints.
fn write(value: &RawValue, levels: u8, out: &mut Vec<u8>) -> serde_json::Result<()> {
    let text = value.get();
    match (text.as_bytes().first(), levels.checked_sub(1)) {
        (Some(b'{'), Some(levels)) => write_object(serde_json::from_str(text)?, levels, out)?,
        (Some(b'['), Some(levels)) => {
            out.push(b'[');
            for (i, item) in serde_json::from_str::<Vec<&RawValue>>(text)?.into_iter().enumerate() {
                out.extend((i > 0).then_some(b','));
                write(item, levels, out)?;
            }
            out.push(b']');
        }
        _ => serde_json::to_writer(out, &serde_json::from_str::<Value>(text)?)?,
    }
    Ok(())
}

fn write_object(
    entries: BTreeMap<String, &RawValue>,
    levels: u8,
    out: &mut Vec<u8>,
) -> serde_json::Result<()> {
    out.push(b'{');
    for (i, (key, value)) in entries.into_iter().enumerate() {
        out.extend((i > 0).then_some(b','));
        serde_json::to_writer(&mut *out, &key)?;
        out.push(b':');
        write(value, levels, out)?;
    }
    out.push(b'}');
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn digest_of(dhcp4: &Value) -> u64 {
        RunningConfig::new(&format!("{:#}", json!({"Dhcp4": dhcp4}))).unwrap().digest().unwrap()
    }

    #[test]
    fn the_digest_is_that_of_the_compact_text_as_released() {
        let subnet = json!({"id": 1, "pools": [{"pool": "é\n"}, {}], "t1-percent": 0.5});
        let dhcp4 = json!({"shared-networks": [{"subnet4": [subnet, subnet]}], "subnet4": []});
        assert_eq!(digest_of(&dhcp4), digest::of(0, dhcp4.to_string().as_bytes()));
    }

    #[test]
    fn the_two_peers_of_a_pair_have_one_digest() {
        let peer = |name: &str, lifetime: u32| {
            let hook = json!({"library": "ha", "parameters": {"high-availability": name}});
            json!({"server-tag": name, "hooks-libraries": [hook], "valid-lifetime": lifetime})
        };
        assert_eq!(digest_of(&peer("one", 60)), digest_of(&peer("two", 60)));
        assert_ne!(digest_of(&peer("one", 60)), digest_of(&peer("one", 61)));
    }

    #[test]
    fn nesting_without_end_is_refused() {
        let deep =
            format!(r#"{{"Dhcp4": {{"x": {}{}}}}}"#, "[".repeat(100_000), "]".repeat(100_000));
        assert!(RunningConfig::new(&deep).unwrap().digest().is_err());
    }
}
