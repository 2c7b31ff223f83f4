use std::collections::BTreeMap;

use zerocopy::FromZeros;

use super::*;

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
        ("substring(pkt4.mac, 0, 3) == 0x525400", Some("pkt4.mac")),
        ("relay4[1].hex == 'eth0'", Some("relay4, which forwarding edits")),
        ("option[93].text == '7'", Some("option[93].text")),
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

fn classes(tests: &[String]) -> Classes {
    let names: Vec<_> = (0..tests.len()).map(|number| number.to_string()).collect();
    let assignments = names.iter().zip(tests).map(|(name, test)| Assignment {
        name,
        test,
        is_template: false,
        only_if_required: false,
    });
    Classes::new(assignments, &Definitions::default())
}

#[test]
fn alternatives_on_one_probe_take_one_rule() {
    let values: Vec<_> = (0..500).map(|value| format!("option[93].hex == {value:#06x}")).collect();
    let rules = classes(&[values.join(" or ")]).exact_rules("0").unwrap();
    assert_eq!(rules.iter().count(), 1);
}

#[test]
fn classes_that_do_not_fit_leave_requests_without_their_option_alone() {
    let tests: Vec<_> =
        (0..300).map(|n| format!("substring(option[60].hex, {}, 3) == '{n}'", n % 50)).collect();
    let (mut classes, mut doubt, mut exact) = (classes(&tests), Bits::NONE, 0);
    for name in (0..tests.len()).map(|number| number.to_string()) {
        match classes.exact_rules(&name) {
            Ok(_) => exact += 1,
            Err(_) => doubt = doubt | classes.possible_rules(&name),
        }
    }
    assert!((64..300).contains(&exact), "{exact}");
    assert!(!matching(&classes, &Options::new()).meets(&doubt));
    let last = Options::from([(60, format!("{}299", "x".repeat(49)))]);
    assert!(matching(&classes, &last).meets(&doubt));
}

type Options = BTreeMap<u8, String>;

/// The rules that a request matches, read from the tables.
fn matching(classes: &Classes, options: &Options) -> Bits {
    let mut classifier = Classifier::new_zeroed();
    let matches = classes.build(&Definitions::default(), &mut classifier);
    let probes = classifier.probes[..classifier.probe_count as usize].iter().zip(0..);
    probes.fold(classifier.rules, |rules, (probe, index)| {
        let Some(data) = options.get(&probe.code) else { return rules & probe.absent };
        let slice: Vec<_> = data.bytes().skip(probe.start.into()).take(probe.len.into()).collect();
        let is_match = |key: &MatchKey| key.probe == index && key.bytes[..key.len.into()] == slice;
        rules & matches.iter().find(|(key, _)| is_match(key)).map_or(probe.other, |(_, bits)| *bits)
    })
}
