//! Kea's config as people keep it: in files, or as a saved answer to `config-get`.

mod includes;
mod splice;
mod tree;

use std::fmt;
use std::path::Path;

use anyhow::{Error, Result, anyhow, bail};
use dhcp_config::unknown::Service;
use serde::Serialize;
use serde_json::Value;

use crate::text::Plain;
use splice::Spliced;

const SERVICES: [Service; 2] = [Service::Dhcp4, Service::Dhcp6];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Place {
    pub file: String,
    pub line: u32,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", Plain(&self.file), self.line)
    }
}

pub struct KeaFile {
    /// The file's name, or the URL of the API.
    pub name: String,
    pub service: Service,
    /// The value of `Dhcp4` or `Dhcp6`.
    pub settings: Value,
    /// Kea's answer to `version-get`, if it was asked.
    pub version: Option<String>,
    /// Kea wrote it, in answer to `config-get`.
    pub is_running_config: bool,
    /// The included files that were not where the config says: as written, and as found.
    pub moved_includes: Vec<(String, String)>,
    /// The text, and the JSON pointer to the settings in it. An answer from the API has no lines.
    source: Option<(Spliced, String)>,
}

impl KeaFile {
    /// `-` is standard input.
    pub fn read(path: &Path) -> Result<Self> {
        let (spliced, moved_includes) = splice::read(path)?;
        let mut whole = tree::parse(&spliced)?;
        let places = ["", "/arguments", "/0/arguments"];
        let places =
            SERVICES.map(|service| places.map(|at| (service, format!("{at}/{service:?}"))));
        let found = places.into_iter().flatten().find(|(_, at)| whole.pointer(at).is_some());
        let Some((service, root)) = found else {
            bail!("{}: {}", spliced.place(0), why_no_settings(&whole));
        };
        let is_answer = ["/result", "/0/result", "/hash"].map(|at| whole.pointer(at).is_some());
        let file = Self {
            name: spliced.name().into(),
            service,
            settings: whole.pointer_mut(&root).map(Value::take).unwrap_or_default(),
            version: None,
            is_running_config: is_answer.contains(&true),
            moved_includes,
            source: Some((spliced, root)),
        };
        file.checked()
    }

    /// Takes the `arguments` of the answer to `config-get`.
    pub fn from_api(url: String, service: Service, arguments: &str) -> Result<Self> {
        let mut whole: Value = serde_json::from_str(arguments)
            .map_err(|error| anyhow!("{url}: the answer is not Kea's: {error}"))?;
        let Some(settings) = whole.get_mut(format!("{service:?}")).map(Value::take) else {
            bail!("{url}: {}", why_no_settings(&whole));
        };
        Self {
            name: url,
            service,
            settings,
            version: whole["version-get"].as_str().map(String::from),
            is_running_config: true,
            moved_includes: Vec::new(),
            source: None,
        }
        .checked()
    }

    fn checked(self) -> Result<Self> {
        match self.settings.is_object() {
            true => Ok(self),
            false => Err(self.fault("", "expected an object, in braces")),
        }
    }

    /// Where each of these JSON pointers into the settings starts, or else the nearest value around it.
    /// The text is parsed anew, so ask for all at once.
    pub fn places<'a>(&self, pointers: impl Iterator<Item = &'a str>) -> Vec<Place> {
        let Some((spliced, root)) = &self.source else { return Vec::new() };
        tree::places(spliced, pointers.map(|pointer| format!("{root}{pointer}")))
    }

    /// An error about the value at `pointer`.
    pub fn fault(&self, pointer: &str, cause: impl fmt::Display) -> Error {
        let place = self.places([pointer].into_iter()).pop();
        let place = place.map_or(self.name.clone(), |place| place.to_string());
        let steps = pointer.split('/').skip(1).map(|step| match step.parse::<usize>() {
            Ok(index) => format!("[{index}]"),
            Err(_) => format!(".{step}"),
        });
        anyhow!(
            "{place}: {}",
            Plain(&format!("{:?}{}: {cause}", self.service, String::from_iter(steps)))
        )
    }
}

fn why_no_settings(whole: &Value) -> String {
    let answer = whole.get(0).unwrap_or(whole);
    let config = answer.get("arguments").unwrap_or(answer);
    let others = [
        ("Control-agent", "kea-ctrl-agent"),
        ("DhcpDdns", "kea-dhcp-ddns"),
        ("Netconf", "kea-netconf"),
    ];
    if config.get("Dhcp4").is_some() {
        "this is kea-dhcp4; ask it with --kea-api".into()
    } else if config.get("Dhcp6").is_some() {
        "this is kea-dhcp6; ask it with --kea6-api".into()
    } else if let Some((_, program)) = others.iter().find(|(key, _)| config.get(key).is_some()) {
        format!("this is the config of {program}; give that of kea-dhcp4 or kea-dhcp6")
    } else if let Some(text) = answer["text"].as_str() {
        let text = String::from_iter(text.chars().take(300));
        format!("this answer of Kea's holds no config, but says {text:?}; save that to config-get")
    } else {
        "there is no \"Dhcp4\" or \"Dhcp6\" at the top; give the file that the server is started with".into()
    }
}
