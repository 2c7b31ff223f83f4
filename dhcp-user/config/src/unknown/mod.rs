//! What we do not know of a Kea: a later version, or a setting of one. Either may change any answer
//! in its reach, so those subnets are forwarded.

mod names;
#[cfg(test)]
mod tests;
mod walk;

use std::collections::BTreeMap;

use serde::de::DeserializeSeed;

use crate::model::Dhcp4;
use crate::resources::{Finding, FindingKind, Object, quote};
use crate::site::Site;
pub use names::Service;
use names::{Level, NEWEST_KEA};
use walk::{Path, Walk};

/// Beyond these, causes get no finding of their own. Their subnets are still forwarded.
const MAX_CAUSES: usize = 20;

#[derive(Debug, Default)]
pub struct Unknown {
    service: Service,
    causes: Vec<Cause>,
    /// With the place of one of its causes, if that was kept.
    reached: BTreeMap<Reach, usize>,
}

#[derive(Debug)]
struct Cause {
    /// A setting's name, or Kea's version.
    name: String,
    is_version: bool,
    /// Where it was first seen.
    path: String,
}

/// A setting of one subnet can change the answers in the others of its shared network, and that of
/// a class can change who is in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reach {
    All,
    /// By their places in the config.
    Subnet(usize),
    Network(usize),
}

/// Takes the text of Kea's answer to `version-get`, such as "3.3.0-git" or "3.0.2 (tarball)".
pub fn series(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.trim().split(|c: char| !c.is_ascii_digit()).map(str::parse::<u32>);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

pub fn is_newer(version: &str) -> bool {
    series(version) > Some(NEWEST_KEA)
}

impl Unknown {
    /// `settings` is the value of `Dhcp4` or `Dhcp6`. `version` is empty if Kea has not told it.
    pub fn find(service: Service, settings: &str, version: &str) -> serde_json::Result<Self> {
        let mut found = Self { service, ..Self::default() };
        if is_newer(version) {
            found.causes.push(Cause { name: version.into(), is_version: true, path: "".into() });
            found.reached.insert(Reach::All, 0);
        }
        let walk = Walk { level: Level::Global, path: Path::Top(service), found: &mut found };
        walk.deserialize(&mut serde_json::Deserializer::from_str(settings))?;
        Ok(found)
    }

    fn note(&mut self, path: Path<'_>, name: &str) {
        let known = self.causes.iter().position(|cause| cause.name == name);
        let place = known.unwrap_or(self.causes.len());
        if known.is_none() && place < MAX_CAUSES {
            let path = path.to_string();
            self.causes.push(Cause { name: name.into(), is_version: false, path });
        }
        let reach = match path.first_item() {
            Some(("subnet4" | "subnet6", place)) => Reach::Subnet(place),
            Some(("shared-networks", place)) => Reach::Network(place),
            _ => Reach::All,
        };
        self.reached.entry(reach).or_insert(place);
    }

    pub(crate) fn findings(&self) -> impl Iterator<Item = Finding> {
        self.causes.iter().map(Cause::finding)
    }

    pub(crate) fn why_forwarded(&self, reach: Reach) -> Option<String> {
        let place = self.reached.get(&Reach::All).or(self.reached.get(&reach))?;
        Some(match self.causes.get(*place) {
            Some(Cause { is_version: true, .. }) => "Kea is newer than dhcp-fastpath knows".into(),
            Some(Cause { name, .. }) => format!("Kea has the unknown setting {}", quote(name)),
            None => "Kea has unknown settings".into(),
        })
    }
}

impl Cause {
    fn finding(&self) -> Finding {
        let (name, (major, minor)) = (quote(&self.name), NEWEST_KEA);
        let message = if self.is_version {
            format!(
                "its version is {name}, and dhcp-fastpath knows Kea up to {major}.{minor}, so all \
                 its subnets are forwarded; upgrade dhcp-fastpath"
            )
        } else {
            format!(
                "dhcp-fastpath does not know the setting {name}, so the subnets that it might \
                 affect are forwarded; remove it, or upgrade dhcp-fastpath"
            )
        };
        let object = Object { kind: "Kea".into(), field: self.path.clone(), ..Object::default() };
        object.finding(FindingKind::Unchecked, message)
    }
}

/// Forwards the subnets of `config` that something unknown can reach, and says so.
pub(crate) fn forward(config: &Dhcp4, site: &mut Site) {
    let unknown = &config.unknown;
    let alone = config.subnet4.iter().zip(0..).map(|(subnet, at)| (subnet, Reach::Subnet(at)));
    let shared = (config.shared_networks.iter().zip(0..))
        .flat_map(|(network, at)| network.subnet4.iter().map(move |it| (it, Reach::Network(at))));
    for (subnet, reach) in alone.chain(shared) {
        if let Some(why) = unknown.why_forwarded(reach) {
            site.forward_subnet(subnet.id, why);
        }
    }
    for finding in unknown.findings() {
        if !site.findings.contains(&finding) {
            site.findings.push(finding);
        }
    }
}
