use std::collections::BTreeMap;

use dhcp_ebpf::maps::MatchKey;
use serde_json::json;

use super::*;
use crate::site::{self, Site};

fn parse(test: &str) -> Result<Test, TestError> {
    Test::parse(test, &Definitions::default())
}

#[test]
fn a_syntax_error_has_its_place_and_cause() {
    let cases = [
        ("option[93].hex = 0x07", "at character 16: comparison is written =="),
        ("option[60].text == \"PXE\"", "at character 20: text goes in 'single quotes'"),
        ("option[60].text == 'é", "at character 20: this quote is never closed"),
        ("option[arch].exists", "at character 8: no option is named \"arch\""),
        ("option[93].hex", "at character 15: expected \"==\""),
        ("(option[77].exists", "at character 19: expected \")\""),
        (
            "option[77].exists AND member('a')",
            "at character 19: expected \"and\", \"or\" or the end",
        ),
        ("", "at character 1: expected a value or a condition"),
    ];
    for (test, message) in cases {
        assert_eq!(parse(test).unwrap_err().to_string(), message);
    }
}

#[test]
fn a_valid_test_names_the_part_that_only_kea_can_evaluate() {
    let cases = [
        ("not substring(option[user-class].hex, 1, all) == 'iPXE' or member('a')", None),
        ("substring(pkt4.mac, 0, 3) == 0x525400 and pkt4.msgtype == 1", None),
        ("split(relay4[1].hex, '/', 2) == '7' or option[77].text == 'iPXE'", None),
        ("substring(ucase(hexstring(pkt4.mac, ':')), 3, 5) == 'AB:CD'", None),
        ("substring(hexstring(pkt4.mac, ':'), 1, 1) == '2'", Some("such a substring")),
        ("split(option[60].hex, ':;', 2) == 'a'", Some("split()")),
        ("pkt4.giaddr == 10.0.0.1", Some("pkt4.giaddr")),
        ("relay4[5].exists", Some("relay4[5], which forwarding edits")),
        ("substring(option[93].text, 0, 8) == 'type=093'", Some("option[93].text")),
        ("vendor[4491].option[1].exists", Some("vendor")),
        ("ifelse(member('a'), 'x', 'y') + 'z' == 'xz'", Some("ifelse()")),
    ];
    for (test, part) in cases {
        assert_eq!(parse(test).unwrap().uncompilable.as_deref(), part, "{test}");
    }
}

#[test]
fn a_test_that_is_too_deep_or_too_long_is_refused() {
    for opening in ["(", "not ", "substring(", "lcase("] {
        assert_eq!(parse(&opening.repeat(5000)).unwrap_err().cause, "nested more than 64 deep");
    }
    assert_eq!(parse(&" ".repeat(70_000)).unwrap_err().cause, "longer than 65536 bytes");
}

/// Each class has a boot file.
fn compile(tests: &[String]) -> Site {
    let class = |(n, test)| json!({"name": format!("{n}"), "test": test, "boot-file-name": "x"});
    let classes = Vec::from_iter(tests.iter().enumerate().map(class));
    site::compile(&serde_json::from_value(json!({"client-classes": classes})).unwrap()).unwrap()
}

#[test]
fn alternatives_on_one_probe_take_one_rule() {
    let values: Vec<_> = (0..500).map(|value| format!("option[93].hex == {value:#06x}")).collect();
    assert_eq!(compile(&[values.join(" or ")]).tables.classes.len(), 1);
}

#[test]
fn classes_for_one_machine_each_share_their_rules() {
    let test = |n: u64| format!("pkt4.mac == {:#014x} and option[93].hex == 0x000{}", n / 2, n % 2);
    let site = compile(&Vec::from_iter((0..8000).map(test)));
    assert_eq!(site.doubtful_classes, [].into());
    assert_eq!((site.tables.classes.len(), site.tables.keyed_classes.len()), (2, 8000));
}

#[test]
fn doubtful_classes_for_one_client_each_leave_other_clients_alone() {
    let test = |n| format!("option[60].hex == 'machine{n}' and pkt.iface == 'eth0'");
    let site = compile(&Vec::from_iter((0..500).map(test)));
    let is_doubtful = |vendor: &str| is_doubtful(&site, &Options::from([(60, vendor.into())]));
    assert_eq!(["machine499", "machine500"].map(is_doubtful), [true, false]);
}

#[test]
fn classes_that_do_not_fit_leave_requests_without_their_option_alone() {
    let tests: Vec<_> =
        (0..300).map(|n| format!("substring(option[60].hex, {}, 3) == '{n}'", n % 50)).collect();
    let site = compile(&tests);
    assert!((1..236).contains(&site.doubtful_classes.len()), "{:?}", site.doubtful_classes);
    assert!(!is_doubtful(&site, &Options::new()));
    assert!(is_doubtful(&site, &Options::from([(60, format!("{}299", "x".repeat(49)))])));
}

type Options = BTreeMap<u8, String>;

/// By the rules that a request matches, read from the tables.
fn is_doubtful(site: &Site, options: &Options) -> bool {
    let (classifier, matches) = (&site.tables.settings.classifier, &site.tables.matches);
    let probes = classifier.probes[..classifier.probe_count as usize].iter().zip(0..);
    let rules = probes.fold(classifier.rules, |rules, (probe, index)| {
        let Some(data) = options.get(&probe.code) else { return rules & probe.absent };
        let slice: Vec<_> = data.bytes().skip(probe.start.into()).take(probe.len.into()).collect();
        let is_match = |key: &MatchKey| key.probe == index && key.bytes[..key.len.into()] == slice;
        rules & matches.iter().find(|(key, _)| is_match(key)).map_or(probe.other, |(_, bits)| *bits)
    });
    rules.meets(&classifier.doubt)
}
