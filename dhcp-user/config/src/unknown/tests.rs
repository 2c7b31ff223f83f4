use serde_json::{Value, json};

use super::*;
use crate::running::{RunningConfig, with_version};
use crate::site::compile;

/// Subnets 1 and 2 stand alone, and 3 and 4 share a network.
fn config() -> Value {
    let option = json!([{"code": 15, "data": "a"}]);
    let subnet = |id: u8| {
        json!({
            "id": id,
            "subnet": format!("10.0.{id}.0/24"),
            "relay": {"ip-addresses": []},
            "pools": [{"pool": format!("10.0.{id}.128/25"), "option-data": option}],
            "reservations": [{"hw-address": "02:00:00:00:00:01", "option-data": option}],
            "user-context": {"anything": [{"goes": 1}]},
        })
    };
    json!({
        "compatibility": {},
        "option-data": option,
        "option-def": [{"name": "tag", "code": 224, "type": "uint8"}],
        "client-classes": [{"name": "a", "option-data": option}],
        "reservations": [{"hw-address": "02:00:00:00:00:02"}],
        "hooks-libraries": [{"library": "libdhcp_ha.so", "parameters": {"its-own": 1}}],
        "subnet4": [subnet(1), subnet(2)],
        "shared-networks": [{"name": "n", "subnet4": [subnet(3), subnet(4)]}],
    })
}

fn answer(config: &Value, version: &str) -> String {
    with_version(&json!({"Dhcp4": config}).to_string(), version)
}

/// The subnets that are forwarded, and the findings.
fn outcome(config: &Value, version: &str) -> (Vec<u32>, Vec<String>) {
    let model = RunningConfig::new(&answer(config, version)).unwrap().model().unwrap();
    let site = compile(&model).unwrap();
    let forwarded = site.tables.subnets.values().filter(|subnet| subnet.forwarded != 0);
    let findings = site.findings.iter().map(Finding::to_string);
    (forwarded.map(|subnet| subnet.id).collect(), findings.collect())
}

#[test]
fn an_unknown_setting_at_any_level_is_named_and_forwards_what_it_can_reach() {
    assert_eq!(outcome(&config(), "3.2.0"), (vec![], vec![]));
    let all = &[1, 2, 3, 4][..];
    for (place, path, reached) in [
        ("", "", all),
        ("/compatibility", ".compatibility", all),
        ("/option-data/0", ".option-data[0]", all),
        ("/option-def/0", ".option-def[0]", all),
        ("/reservations/0", ".reservations[0]", all),
        ("/client-classes/0", ".client-classes[0]", all),
        ("/client-classes/0/option-data/0", ".client-classes[0].option-data[0]", all),
        ("/subnet4/1", ".subnet4[1]", &[2]),
        ("/subnet4/1/relay", ".subnet4[1].relay", &[2]),
        ("/subnet4/0/pools/0", ".subnet4[0].pools[0]", &[1]),
        ("/subnet4/0/pools/0/option-data/0", ".subnet4[0].pools[0].option-data[0]", &[1]),
        ("/subnet4/0/reservations/0", ".subnet4[0].reservations[0]", &[1]),
        ("/shared-networks/0", ".shared-networks[0]", &[3, 4]),
        ("/shared-networks/0/subnet4/1", ".shared-networks[0].subnet4[1]", &[3, 4]),
    ] {
        let mut config = config();
        config.pointer_mut(place).unwrap()["n\"ew"] = json!({"id": [1]});
        let (forwarded, findings) = outcome(&config, "3.0.4");
        assert_eq!(forwarded, reached, "{place}");
        let start = format!("Kea: Dhcp4{path}: dhcp-fastpath does not know the setting \"n\"ew\"");
        assert!(matches!(&findings[..], [one] if one.starts_with(&start)), "{findings:?}");
    }
}

#[test]
fn a_setting_is_known_only_at_its_own_levels() {
    let mut config = config();
    config["subnet4"][0]["pools"][0]["valid-lifetime"] = 60.into();
    assert_eq!(outcome(&config, "").0, [1]);
}

#[test]
fn the_findings_are_bounded_and_the_forwarding_is_not() {
    let mut config = config();
    for n in 0..1000 {
        config["subnet4"][0][format!("new-{n}")] = n.into();
    }
    config["subnet4"][1]["one-more"] = 1.into();
    let (forwarded, findings) = outcome(&config, "");
    assert_eq!((forwarded, findings.len()), (vec![1, 2], MAX_CAUSES));
}

#[test]
fn only_a_later_series_is_newer_and_that_makes_it_another_config() {
    let digest = |version| RunningConfig::new(&answer(&config(), version)).unwrap().digest();
    for version in ["", "2.2.0", "2.10.0", "3.0.4 (tarball)", "3.2.17-git", "unheard of"] {
        assert_eq!(outcome(&config(), version), (vec![], vec![]), "{version}");
        assert_eq!(digest(version).unwrap(), digest("").unwrap());
    }
    for version in ["3.3.0-git", "3.10.1", "4.0.0"] {
        let (forwarded, findings) = outcome(&config(), version);
        assert_eq!(forwarded, [1, 2, 3, 4]);
        assert!(matches!(&findings[..], [one] if one.contains(version)), "{findings:?}");
        assert_ne!(digest(version).unwrap(), digest("").unwrap());
    }
}

#[test]
fn an_adaptive_lease_time_forwards_the_subnets_that_inherit_it() {
    const THRESHOLD: &str = "adaptive-lease-time-threshold";
    let mut config = config();
    config["shared-networks"][0][THRESHOLD] = 0.8.into();
    assert_eq!(outcome(&config, "3.2.0"), (vec![3, 4], vec![]));

    // 1.0 turns it off.
    config[THRESHOLD] = 0.5.into();
    config["subnet4"][1][THRESHOLD] = 1.0.into();
    assert_eq!(outcome(&config, "3.2.0").0, [1, 3, 4]);
}
