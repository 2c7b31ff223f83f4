//! A config as people keep it.

use serde_json::json;

use crate::{advice, advise_on, json_of, ready};

const KEPT: &str = r#"# A "quote, and <?include "nothing"?>
{ "Logging": {}, // "Dhcp6": {
  "Dhcp4": { /* } # */ "comment": "http://a/#b /* \" <?",
    "control-socket": { "socket-type": "unix", "socket-name": "/run/kea/socket",, },
    "valid-lifetime": 1200#s
    , "t1-percent": .5, "reservation-mode": "all", "ddns-replace-client-name": false,
    <? include "/etc/kea/conf.d/more.json" ?>,
    "subnet4": [ { "subnet": "192.0.2.0/24", "relay": { "ip-address": "192.0.2.1" },
        "pools": [ { "pool": "192.0.2.64/26" }, ] }, ],
}, }"#;
const MORE: &[u8] = b"# caf\xe9\n\"max-valid-lifetime\": 14400, <?include \"hooks.json\"?> // end";
const HOOKS: &[u8] = br#""hooks-libraries": [{"library": "libdhcp_lease_cmds.so"}]"#;

#[test]
fn every_way_of_keeping_a_config_gives_the_same_forecast() {
    let plain = ready(json!({}));
    let expected = advice(&plain)["now"].take();
    assert_eq!(expected["subnets"][0]["outlasts_seconds"], 7200);

    let from_windows = format!("\u{feff}{}", KEPT.replace('\n', "\r\n"));
    let answer = json!({"result": 0, "arguments": plain});
    let forms = [
        KEPT.into(),
        Vec::from_iter(from_windows.encode_utf16().flat_map(u16::to_le_bytes)),
        from_windows.into(),
        answer.to_string().into(),
        json!([answer]).to_string().into(),
    ];
    for form in forms {
        let files = [("kea.conf", &form[..]), ("more.json", MORE), ("hooks.json", HOOKS)];
        assert_eq!(json_of(&advise_on(&files, &["--json"]))["now"], expected);
    }
}

#[test]
fn an_include_that_was_found_elsewhere_is_named() {
    let files = [("kea.conf", KEPT.as_bytes()), ("more.json", MORE), ("hooks.json", HOOKS)];
    let note = "There is no /etc/kea/conf.d/more.json here, so more.json was read in its place.";
    assert_eq!(json_of(&advise_on(&files, &["--json"]))["notes"][0], note);
}

#[test]
fn old_spellings_have_their_effect() {
    let subnet = |more: &str| {
        let subnet = format!(r#"{{"subnet": "192.0.2.0/24", {more}}}"#);
        serde_json::from_str::<serde_json::Value>(&subnet).unwrap()
    };
    let hidden = subnet(r#""relay": {"ip-address": "198.51.100.1"}"#);
    let notes = advice(&ready(json!({"subnet4": [{"subnet": "192.0.0.0/16"}, hidden]})));
    assert!(notes["notes"].to_string().contains("clients of 192.0.2.0/24"), "{notes}");

    for (mode, dropped) in [("all", 1), ("disabled", 0)] {
        let advice = advice(&ready(json!({
            "reservation-mode": mode,
            "client-classes": [{"name": "DROP", "test": "member('KNOWN')"}],
            "subnet4": [subnet(r#""reservations": [{"hw-address": "2:0:0:0:0:1"}]"#)],
        })));
        assert_eq!(advice["now"]["reservations"]["forwarded"], dropped);
    }
}

#[track_caller]
fn assert_refused(files: &[(&str, &[u8])], expected: &str) {
    let output = advise_on(files, &[]);
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && error.contains(expected), "{expected}: {output:?}");
}

#[test]
fn a_fault_is_named_with_its_file_and_line() {
    let faults = [
        ("\"a\": 1\n\"b\": 2", "part:2: a comma or a closing bracket is missing"),
        ("\"a\": \"b,\n\"c\": 1", "part:2: a string on this line has no closing quote"),
        ("\n/* a", "part:3: this comment has no */"),
        ("\"a\": 1,\n\"a\": 2", "part:3: \"a\" is given twice"),
        ("\"a\": {{ b }}", "part:2: this seems to be a template"),
        ("\"a\": True", "part:2: not JSON at 'T'"),
        ("\"a\": 1e999", "part:2: this number is too large"),
        ("\"valid-lifetime\": null", "part:2: Dhcp4.valid-lifetime: it is null"),
        ("<?include part?>", "part:2: expected <?include \"PATH\"?>"),
        ("<?include \"gone\"?>", "part:2: cannot include \"gone\": there is no such file"),
        ("<?include \".\"?>", "part:2: cannot include \".\": it is not a regular file"),
        ("<?include \"./main\"?>", "part:2: cannot include \"./main\": it is being read already"),
        (
            "\"subnet4\": [{\"subnet\": \"10.0.0.0/8\",\n\"valid-lifetime\": \"1h\"}]",
            "part:3: Dhcp4.subnet4[0].valid-lifetime: expected a whole number",
        ),
        ("\"subnet4\": [{\n\"subnet\": \"10.0.0.0\"}]", "part:3: Dhcp4.subnet4[0].subnet: \"10"),
        (
            "\"subnet4\": [{\"subnet\": \"10.0.0.0/8\", \"pools\": [\n{\"pool\": \"10.0.0.1\"}]}]",
            "part:3: Dhcp4.subnet4[0].pools[0].pool: \"10.0.0.1\" is not a pool",
        ),
        (
            "\"subnet4\": [{\"id\": 1, \"subnet\": \"10.0.0.0/8\"},\n{\"id\": 1, \"subnet\": \"11.0.0.0/8\"}]",
            "part:3: Dhcp4.subnet4[1].id: an earlier subnet has the id 1 too",
        ),
    ];
    let main = b"/*\n\n\n*/ {\"Dhcp4\": {\n<?include \"part\"?>\n}}";
    for (part, expected) in faults {
        assert_refused(&[("main", main), ("part", format!("\n{part}").as_bytes())], expected);
    }
    assert_refused(
        &[("main", &[&main[..], b"}"].concat()), ("part", b"\n\n")],
        "main:6: there is more",
    );
}

#[test]
fn what_is_no_dhcp_servers_config_is_named() {
    let others = [
        ("# nothing", "there is no config in it"),
        (r#"{"DhcpDdns": {}}"#, "the config of kea-dhcp-ddns"),
        (r#"{"Dhcp4": []}"#, "expected an object"),
        (r#"{"subnet4": []}"#, "there is no \"Dhcp4\""),
        (r#"[{"result": 1, "text": "server is likely to be offline"}]"#, "likely to be offline"),
    ];
    for (text, expected) in others {
        assert_refused(&[("kea.conf", text.as_bytes())], expected);
    }
}

#[test]
fn input_without_end_is_refused() {
    assert_refused(&[("deep", &[b'['; 100_000])], "deep:1: brackets nest more than 64 deep");
    assert_refused(&[("large", &vec![b' '; (64 << 20) + 1])], "larger than 64 MiB");
    assert_refused(&[("many", &vec![b','; 3_000_001])], "more than 3000000 values");

    let [a, b] = ["b", "c"].map(|name| format!("<?include \"{name}\"?>").repeat(1000));
    assert_refused(
        &[("a", a.as_bytes()), ("b", b.as_bytes()), ("c", b"")],
        "more than 50000 includes",
    );

    let chain =
        Vec::from_iter((0..20).map(|n| (n.to_string(), format!("<?include \"{}\"?>", n + 1))));
    let chain = Vec::from_iter(chain.iter().map(|(name, text)| (name.as_str(), text.as_bytes())));
    assert_refused(&chain, "includes nest more than 11 deep");
}
