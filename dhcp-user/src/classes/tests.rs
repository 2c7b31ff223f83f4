use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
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

/// A test whose meaning is known without the parser.
#[derive(Clone, Debug)]
enum Model {
    Exists(u8),
    Equals {
        code: u8,
        start: usize,
        len: usize,
        text: String,
    },
    /// Something that only Kea can evaluate, and its value there.
    Hidden(bool),
    Not(Box<Self>),
    And(Box<Self>, Box<Self>),
    Or(Box<Self>, Box<Self>),
}

impl Model {
    fn any() -> impl Strategy<Value = Self> {
        let leaf = prop_oneof![
            3 => (175_u8..179).prop_map(Self::Exists),
            9 => (175_u8..179, 0_usize..3, 0_usize..3, "[ab]{0,2}")
                .prop_map(|(code, start, len, text)| Self::Equals { code, start, len, text }),
            1 => any::<bool>().prop_map(Self::Hidden),
        ];
        leaf.prop_recursive(6, 40, 2, |inner| {
            let inner = inner.prop_map(Box::new);
            prop_oneof![
                inner.clone().prop_map(Self::Not),
                (inner.clone(), inner.clone()).prop_map(|(a, b)| Self::And(a, b)),
                (inner.clone(), inner).prop_map(|(a, b)| Self::Or(a, b)),
            ]
        })
    }

    fn text(&self) -> String {
        match self {
            Self::Exists(code) => format!("option[{code}].exists"),
            Self::Equals { code, start, len, text } => {
                format!("substring(option[{code}].hex, {start}, {len}) == '{text}'")
            }
            Self::Hidden(_) => "pkt.iface == 'eth0'".into(),
            Self::Not(a) => format!("not {}", a.text()),
            Self::And(a, b) => format!("({} and {})", a.text(), b.text()),
            Self::Or(a, b) => format!("({} or {})", a.text(), b.text()),
        }
    }

    fn holds(&self, options: &Options) -> bool {
        match self {
            Self::Exists(code) => options.contains_key(code),
            Self::Equals { code, start, len, text } => {
                let data = options.get(code).map_or("", String::as_str);
                data.chars().skip(*start).take(*len).eq(text.chars())
            }
            Self::Hidden(value) => *value,
            Self::Not(a) => !a.holds(options),
            Self::And(a, b) => a.holds(options) && b.holds(options),
            Self::Or(a, b) => a.holds(options) || b.holds(options),
        }
    }
}

fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn rules_never_contradict_the_test(
        model in Model::any(),
        requests in prop::collection::vec(prop::collection::btree_map(175_u8..179, "[ab]{0,4}", 0..4), 8),
    ) {
        let mut classes = classes(&[model.text()]);
        let exact = classes.exact_rules("0");
        let (certain, possible) = (classes.pool_guard(&["0".into()]), classes.possible_rules("0"));
        for options in &requests {
            let (rules, holds) = (matching(&classes, options), model.holds(options));
            prop_assert!(exact.iter().all(|exact| rules.meets(exact) == holds));
            prop_assert!(rules.meets(&certain) <= holds && holds <= rules.meets(&possible));
        }
    }

    #[test]
    fn any_text_is_parsed_or_refused_at_a_place_inside_it(
        test in r"(\PC|option\[|substring\(|member\(|split\(|vendor|\]\.|hex|exists|all|not | and | or | == |[(),'+.\[\]*]|-?[0-9]{1,11}|0x[0-9a-g]{0,3}|::1|option\[60\]\.hex|'a'){0,14}",
    ) {
        if let Err(error) = parse(&test) {
            prop_assert!(error.column <= test.chars().count() + 1);
        }
        classes(&[test]).possible_rules("0");
    }
}
