//! The same for kea-dhcp6's config.

use super::*;

/// A config in which renewals hit, with `more` settings.
fn ready6(more: Value) -> Value {
    let subnet = json!({
        "id": 1,
        "subnet": "2001:db8:1::/64",
        "pools": [{"pool": "2001:db8:1::/112"}],
        "pd-pools": [{"prefix": "3fff::", "prefix-len": 40, "delegated-len": 56}],
    });
    let mut settings = ready(json!({
        "interfaces-config": {"interfaces": ["eth0/2001:db8::67"]},
        "preferred-lifetime": 1200,
        "subnet4": null,
        "subnet6": [subnet],
    }))["Dhcp4"]
        .take();
    settings.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    json!({"Dhcp6": settings})
}

#[test]
fn a_ready_config_gets_the_forecast_of_its_dhcp4_twin_and_a_command_for_kea6() {
    let (four, six) = (advice(&ready(json!({}))), advice(&ready6(json!({}))));
    for field in ["renewals", "outlasts_seconds", "hold_seconds", "hits_per_refill"] {
        assert_eq!(six["now"]["subnets"][0][field], four["now"]["subnets"][0][field], "{field}");
    }
    assert_eq!((&six["family"], &six["changes"]), (&json!(6), &json!([])));
    let text = String::from_utf8(advise(&ready6(json!({})), &[]).stdout).unwrap();
    assert!(text.contains("--server-ip ADDRESS --kea6 2001:db8::67 --alone"), "{text}");
    assert!(text.contains("1 of 1 subnet") && !text.to_lowercase().contains("boot"), "{text}");
}

#[test]
fn what_keeps_renewals_from_hitting_is_named() {
    let vendor = json!([{"space": "vendor-9", "code": 1, "csv-format": false, "data": "01"}]);
    let hooks = json!([{"library": "libdhcp_lease_cmds.so"}, {"library": "libdhcp_radius.so"}]);
    for (more, outcome, why) in [
        (json!({"interfaces-config": {"interfaces": ["*"]}}), "forwarded", "no unicast address"),
        (json!({"option-data": [{"name": "unicast", "data": "::1"}]}), "forwarded", "option 12"),
        (json!({"max-valid-lifetime": 1200}), "forwarded", "no room for a hold"),
        (json!({"hooks-libraries": hooks}), "witnessed", "radius"),
        (json!({"option-data": vendor}), "witnessed", "for dhcpcd:"),
    ] {
        let verdict = advice(&ready6(more))["now"]["subnets"][0]["renewals"].take();
        assert!(
            verdict["outcome"] == outcome && verdict["why"].as_str().unwrap().contains(why),
            "{verdict}"
        );
    }
}

#[test]
fn a_fault_is_named_with_its_line() {
    let mut config = ready6(json!({}));
    config["Dhcp6"]["subnet6"][0]["pd-pools"][0]["prefix"] = "192.0.2.0".into();
    let output = advise(&config, &[]);
    let error = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(1));
    assert!(
        error.contains("kea.conf:") && error.contains("Dhcp6.subnet6[0].pd-pools[0].prefix"),
        "{error}"
    );
}
