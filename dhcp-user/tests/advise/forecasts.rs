//! What is foreseen and advised.

use serde_json::{Value, json};

use crate::{advice, advise, json_of, ready};

/// The scope and the text of each edit.
fn edits(advice: &Value) -> Vec<String> {
    let changes = advice["changes"].as_array().unwrap().iter();
    let edits = changes.flat_map(|change| change["edits"].as_array().unwrap());
    let shown = |edit: &Value| ["scope", "text"].map(|key| edit[key].as_str().unwrap()).join(": ");
    edits.map(shown).collect()
}

fn subnet(n: u32, mut settings: Value) -> Value {
    settings["subnet"] = format!("10.{}.{}.0/24", n >> 8, n & 255).into();
    settings
}

fn text(config: &Value) -> String {
    String::from_utf8(advise(config, &[]).stdout).unwrap()
}

#[test]
fn it_exits_with_3_while_any_of_the_three_settings_is_missing() {
    assert_eq!(advise(&ready(json!({})), &[]).status.code(), Some(0));
    assert_eq!(advice(&ready(json!({})))["changes"], json!([]));
    for setting in ["hooks-libraries", "control-socket", "max-valid-lifetime"] {
        let output = advise(&ready(json!({setting: null})), &["--json"]);
        let advice = json_of(&output);
        assert_eq!((output.status.code(), edits(&advice).len()), (Some(3), 1), "{advice}");
        assert_eq!(advice["changes"][0]["edits"][0]["key"], setting);
        let outlasts =
            ["now", "changed"].map(|when| &advice[when]["subnets"][0]["outlasts_seconds"]);
        assert_eq!(outlasts, [600, 7200]);
    }
}

#[test]
fn the_hook_is_looked_for_beside_the_others() {
    let config = ready(json!({"hooks-libraries": [{"library": "/opt/h/libdhcp_stat_cmds.so"}]}));
    assert_eq!(
        edits(&advice(&config)),
        [r#"Dhcp4: { "library": "/opt/h/libdhcp_lease_cmds.so" },"#]
    );
}

#[test]
fn a_lease_that_never_ends_does_not_become_everyones_bound() {
    let subnets = [subnet(1, json!({})), subnet(2, json!({"valid-lifetime": u32::MAX}))];
    let advice = advice(&ready(json!({"max-valid-lifetime": null, "subnet4": subnets})));
    assert_eq!(edits(&advice), [r#"subnet 10.0.1.0/24: "max-valid-lifetime": 14400,"#]);
    assert_eq!(advice["changed"]["subnets"][1]["outlasts_seconds"], Value::Null);
}

#[test]
fn a_bound_that_config_get_only_repeats_is_raised_once() {
    let shown = |n, max| subnet(n, json!({"valid-lifetime": 1200, "max-valid-lifetime": max}));
    let subnets = [shown(1, 1200), shown(2, 1200), shown(3, 1300)];
    let config = ready(json!({"max-valid-lifetime": null, "subnet4": subnets}));
    let expected = [
        r#"Dhcp4: "max-valid-lifetime": 14400,"#,
        r#"subnet 10.0.3.0/24: "max-valid-lifetime": 14400"#,
    ];
    assert_eq!(edits(&advice(&json!({"result": 0, "arguments": config}))), expected);
    assert_eq!(edits(&advice(&config)).len(), 3);
}

#[test]
fn a_forwarded_class_stops_only_the_clients_that_might_be_in_it() {
    let class = json!({"name": "DROP", "test": "option[60].hex == 'MSFT 5.0'"});
    let now = advice(&ready(json!({"client-classes": [class]})))["now"].take();
    let partly =
        json!({"outcome": "partly", "why": "not for Windows: a forwarded class might apply"});
    assert_eq!(now["subnets"][0]["renewals"], partly);
    assert_eq!(now["subnets"][0]["boot"]["outcome"], "hit");
    assert_eq!(now["classes"][0]["outcome"], "forwarded");

    let everyone = json!({"name": "DROP", "test": "not option[222].exists"});
    assert_eq!(advise(&ready(json!({"client-classes": [everyone]})), &[]).status.code(), Some(3));
}

#[test]
fn a_guarded_subnet_hits_for_the_clients_that_it_admits() {
    let class = json!({"name": "phones", "test": "option[60].hex == 'phone'"});
    let subnets = [subnet(1, json!({"client-class": "phones"}))];
    let now = advice(&ready(json!({"client-classes": [class], "subnet4": subnets})))["now"].take();
    let admitted = json!({"outcome": "hit", "why": "for the classes that it admits"});
    assert_eq!(now["subnets"][0]["renewals"], admitted);
}

#[test]
fn without_a_hold_a_boot_hits_only_at_first() {
    let advice = advice(&ready(json!({"max-valid-lifetime": null})));
    let outcomes = ["now", "changed"].map(|when| &advice[when]["subnets"][0]["boot"]["outcome"]);
    assert_eq!(outcomes, ["partly", "hit"]);
}

#[test]
fn each_reserved_client_is_tried_in_its_own_subnet() {
    let reserving = |n, mut settings: Value| {
        let address = format!("10.0.{n}.9");
        settings["reservations"] =
            json!([{"hw-address": "02:00:00:00:00:01", "ip-address": address}]);
        subnet(n, settings)
    };
    let subnets = [
        reserving(1, json!({})),
        reserving(2, json!({})),
        reserving(3, json!({"4o6-subnet": "2001:db8::/64"})),
    ];
    let mut config = ready(json!({"subnet4": subnets}));
    let counts = json!({"hit": 2, "witnessed": 0, "forwarded": 1, "boots_that_hit": 2});
    assert_eq!(advice(&config)["now"]["reservations"], counts);

    config["Dhcp4"]["hosts-database"] = json!({"type": "mysql"});
    let counts = json!({"hit": 0, "witnessed": 2, "forwarded": 1, "boots_that_hit": 0});
    assert_eq!(advice(&config)["now"]["reservations"], counts);
}

#[test]
fn a_name_that_kea_generates_stops_no_renewal() {
    let advice = advice(&ready(json!({"ddns-replace-client-name": "always"})));
    assert_eq!(advice["now"]["subnets"][0]["renewals"]["outcome"], "hit");
}

#[test]
fn a_long_lease_gets_room_for_four() {
    let advice = advice(&ready(json!({"valid-lifetime": 86400, "max-valid-lifetime": null})));
    assert_eq!(edits(&advice), [r#"Dhcp4: "max-valid-lifetime": 345600,"#]);
}

#[test]
fn option_43_is_redefined_only_where_that_changes_no_answer() {
    let hex = json!({"code": 43, "csv-format": false, "data": "060108"});
    let alone = advice(&ready(json!({"option-data": [hex]})));
    let outcomes = ["now", "changed"].map(|when| &alone[when]["subnets"][0]["renewals"]["outcome"]);
    assert_eq!(outcomes, ["forwarded", "hit"]);

    let sub_option = json!({"space": "vendor-encapsulated-options-space", "code": 1, "data": "01"});
    let subnets =
        [subnet(1, json!({"option-data": [hex]})), subnet(2, json!({"option-data": [sub_option]}))];
    assert_eq!(advice(&ready(json!({"subnet4": subnets})))["changes"], json!([]));
}

#[test]
fn the_command_names_both_peers_their_api_and_room_for_the_pools() {
    let peer = |host, role| json!({"url": format!("http://192.0.2.{host}:8001/"), "role": role});
    let peers = [peer(1, "primary"), peer(2, "standby"), peer(3, "backup")];
    let ha = json!({"library": "libdhcp_ha.so", "parameters": {"high-availability": [{"peers": peers}]}});
    let config = ready(json!({
        "hooks-libraries": [ha],
        "control-sockets": [{"socket-type": "http", "socket-address": "0.0.0.0", "socket-port": 8004}],
        "subnet4": [{"subnet": "10.0.0.0/8", "pools": [{"pool": "10.0.0.0/15"}]}],
    }));
    let command = "dhcp-fastpath run --interface NIC --server-ip ADDRESS --kea 192.0.2.1 --kea 192.0.2.2 \
        --kea-api http://192.0.2.1:8004/ --kea-api http://192.0.2.2:8004/ --max-leases 131072 --alone --shadow";
    assert!(text(&config).contains(command), "{}", text(&config));
}

#[test]
fn a_large_site_fits_on_a_screen_with_its_odd_subnet() {
    let mut subnets = Vec::from_iter((0..2000).map(|n| subnet(n, json!({}))));
    subnets[1500]["4o6-subnet"] = "2001:db8::/64".into();
    let text = text(&ready(json!({"subnet4": subnets})));
    assert!(text.lines().count() < 30 && text.contains("1999 of 2000 subnets"), "{text}");
    assert!(text.contains("10.0.0.0/24 and 1998 more") && text.contains("10.5.220.0/24"), "{text}");
}

#[test]
fn names_stay_text() {
    let class = json!({"name": "a\x1b[2J\nb", "valid-lifetime": 60});
    let text = text(&ready(json!({"client-classes": [class]})));
    assert!(text.matches(r"a\u{1b}[2J\nb").count() == 2 && !text.contains('\x1b'), "{text}");
}
