//! Rewrites a config the way Kea does between reading it and `config-get`, which is all that the
//! daemon ever sees. No list changes its order, so a JSON pointer holds for both.

use std::collections::HashSet;

use dhcp_config::options::{Definitions, OptionDef, TOP_SPACE};
use dhcp_config::unknown::Service;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::scopes::{self, Kind, Scope, number, text};

/// The `valid-lifetime` of a config that states none.
pub const DEFAULT_LIFETIME: u32 = 7200;

type Settings = Map<String, Value>;

pub fn respell(config: &mut Value, scopes: &[Scope], service: Service) {
    let definitions = Definitions::default().with(&option_defs(config));
    let ids = scopes.iter().filter(|scope| scope.kind == Kind::Subnet);
    let taken: HashSet<_> = ids.filter_map(|scope| number(&scope.of(config)["id"])).collect();
    let mut free_ids = (1..).filter(|id| !taken.contains(id));

    for scope in scopes {
        let Some(value) = config.pointer_mut(&scope.pointer) else { continue };
        let own = (scope.kind == Kind::Class).then(|| definitions.with(&option_defs(value)));
        let Some(settings) = value.as_object_mut() else { continue };
        settings.remove("comment");
        name_settings(settings);
        relay(settings);
        reservation_mode(settings);
        if service == Service::Dhcp4 {
            option_codes(settings, own.as_ref().unwrap_or(&definitions));
        }
        match scope.kind {
            Kind::Subnet if settings.get("id").is_none_or(|id| id == 0) => {
                settings.insert("id".into(), json!(free_ids.next()));
            }
            // A class inherits no lifetime, so a bound alone is also its default.
            Kind::Class => {
                for time in ["valid-lifetime", "preferred-lifetime"] {
                    let bounds = ["min", "max"].map(|bound| format!("{bound}-{time}"));
                    if let Some(bound) = bounds.iter().find_map(|key| settings.get(key)).cloned() {
                        settings.entry(time).or_insert(bound);
                    }
                }
            }
            Kind::Reservation => settings.retain(|key, value| key != "ip-address" || value != ""),
            _ => {}
        }
    }
}

/// Those that can be read. The others are reported later, with their line.
fn option_defs(scope: &Value) -> Vec<OptionDef> {
    scopes::list(&scope["option-def"]).iter().flat_map(OptionDef::deserialize).collect()
}

/// These were once part of `dhcp-ddns`.
fn name_settings(settings: &mut Settings) {
    let moved = [
        ("qualifying-suffix", "ddns-qualifying-suffix"),
        ("replace-client-name", "ddns-replace-client-name"),
        ("hostname-char-set", "hostname-char-set"),
    ];
    for (old, new) in moved {
        if let Some(value) = settings.get("dhcp-ddns").and_then(|ddns| ddns.get(old)).cloned() {
            settings.entry(new).or_insert(value);
        }
    }
    if let Some(mode) = settings.get_mut("ddns-replace-client-name") {
        match mode {
            Value::Bool(true) => *mode = "when-present".into(),
            Value::Bool(false) => *mode = "never".into(),
            Value::String(word) => word.make_ascii_lowercase(),
            _ => {}
        }
    }
}

fn relay(settings: &mut Settings) {
    if let Some(Value::Object(relay)) = settings.get_mut("relay")
        && let Some(address) = relay.remove("ip-address")
    {
        relay.entry("ip-addresses").or_insert(json!([address]));
    }
}

fn reservation_mode(settings: &mut Settings) {
    let (global, in_subnet, out_of_pool) = match settings.get("reservation-mode").map(text) {
        Some("disabled" | "off") => (false, false, None),
        Some("global") => (true, false, None),
        Some("out-of-pool") => (false, true, Some(true)),
        Some("all") => (false, true, Some(false)),
        _ => return,
    };
    settings.remove("reservation-mode");
    settings.insert("reservations-global".into(), global.into());
    settings.insert("reservations-in-subnet".into(), in_subnet.into());
    settings.extend(out_of_pool.map(|is| ("reservations-out-of-pool".into(), is.into())));
}

fn option_codes(settings: &mut Settings, definitions: &Definitions) {
    let options = settings.get_mut("option-data").and_then(Value::as_array_mut);
    for option in options.into_iter().flatten().filter_map(Value::as_object_mut) {
        option.remove("comment");
        let code = option.get("name").and_then(|name| definitions.code(text(name)));
        if let Some(code) = code
            && option.get("space").is_none_or(|space| space == TOP_SPACE)
        {
            option.entry("code").or_insert(code.into());
        }
    }
}
