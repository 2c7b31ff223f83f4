use serde_json::{Value, json};

use super::*;

fn custom(definitions: Value) -> Definitions {
    Definitions::default().with(&serde_json::from_value::<Vec<OptionDef>>(definitions).unwrap())
}

/// Encodes the first option of a scope.
fn encode(scope: Value, definitions: &Definitions) -> Result<Vec<u8>, OptionError> {
    let scope: Vec<OptionData> = serde_json::from_value(scope).unwrap();
    scope[0].encode(&scope, definitions).map(|option| option.on_wire())
}

#[test]
fn sub_options_go_into_their_container_by_code() {
    let space = "vendor-encapsulated-options-space";
    let definitions = custom(json!([{"name": "mode", "code": 6, "type": "uint8", "space": space}]));
    let scope = json!([
        {"name": "vendor-encapsulated-options"},
        {"name": "mode", "space": space, "data": "8"},
        {"code": 1, "space": space, "data": "c0de"},
    ]);
    assert_eq!(encode(scope, &definitions).unwrap(), [43, 7, 1, 2, 0xc0, 0xde, 6, 1, 8]);
}

#[test]
fn a_text_in_hex_loses_the_nuls_at_its_end() {
    let scope = json!([{"code": 67, "csv-format": false, "data": "6100620000"}]);
    assert_eq!(encode(scope, &Definitions::default()).unwrap(), [67, 3, b'a', 0, b'b']);
}

#[test]
fn a_container_that_holds_itself_is_refused() {
    let holder = |space| json!({"name": "box", "code": 200, "type": "empty", "space": space, "encapsulate": "inner"});
    let scope = json!([{"name": "box"}, {"name": "box", "space": "inner"}]);
    let error = encode(scope, &custom(json!([holder("dhcp4"), holder("inner")]))).unwrap_err();
    assert_eq!(error.to_string(), r#"option 200 (box) in space "inner" is nested too deeply"#);
}

#[test]
fn an_error_names_the_option_and_the_cause() {
    let cases = [
        (
            json!({"name": "routers", "data": "10.0.0.1, gw"}),
            r#"option 3 (routers) needs an IPv4 address, not "gw""#,
        ),
        (
            json!({"code": 23, "data": "256"}),
            r#"option 23 (default-ip-ttl) needs a number from 0 to 255, not "256""#,
        ),
        (json!({"code": 3, "data": ""}), "option 3 (routers) needs 1 value(s), but has 0"),
        (
            json!({"code": 3, "name": "ntp-servers"}),
            r#"option 3 (ntp-servers) has the code of "routers""#,
        ),
        (
            json!({"code": 150, "data": "0:1::2"}),
            r#"option 150 needs hex digits or 'quoted text', not "0:1::2""#,
        ),
        (json!({"code": 255, "data": "00"}), "option 255 needs a code from 1 to 254"),
        (
            json!({"code": 17, "data": "x".repeat(256)}),
            "option 17 (root-path) is longer than 255 bytes",
        ),
        (json!({"data": "00"}), "an option needs a name or a code"),
    ];
    for (option, message) in cases {
        assert_eq!(
            encode(json!([option]), &Definitions::default()).unwrap_err().to_string(),
            message
        );
    }
    let unknown = encode(json!([{"name": "router", "data": "10.0.0.1"}]), &Definitions::default());
    assert_eq!(unknown.unwrap_err().fault, Fault::Undefined);
}

#[test]
fn a_request_may_have_only_the_lengths_that_its_definition_takes() {
    let definitions = custom(json!([
        {"name": "early", "code": 200, "type": "uint16"},
        {"name": "late", "code": 224, "type": "uint16"},
    ]));
    let fitting = |code| {
        let lengths = definitions.lengths(code);
        (0..=8)
            .filter(|len| (lengths.min..=lengths.max).contains(len) && len & lengths.align == 0)
            .collect::<Vec<u8>>()
    };
    assert_eq!(fitting(50), [4]);
    assert_eq!(fitting(93), [2, 4, 6, 8]);
    assert_eq!(fitting(94), [3]);
    assert_eq!(fitting(200), [2]);
    assert!(fitting(119).is_empty(), "Kea drops a request over a bad name");
    for raw in [43, 175, 224] {
        assert_eq!(fitting(raw).len(), 9);
    }
}
