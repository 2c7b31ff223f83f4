//! Option data gives the bytes that its values stand for, or an error.
//!
//! If the first byte is even, the rest describes typed values. Otherwise come a code, flags, and
//! two lines of text: the types of a record, and the data.

use std::net::{Ipv4Addr, Ipv6Addr};

use arbitrary::{Result, Unstructured};
use dhcp_config::options::{Definitions, OptionData, OptionDef};
use fastrand::Rng;

use super::{Property, jumble, noise};

const CUSTOM: u16 = 200;
const VENDOR_SPACE: &str = "vendor-encapsulated-options-space";

#[rustfmt::skip]
const TYPES: &[&str] = &[
    "uint8,", "int32,", "psid,", "fqdn,", "tuple,", "string,", "binary,", "boolean,", "ipv6-address,", "bogus,",
];
#[rustfmt::skip]
const PIECES: &[&str] = &[
    "0x", "01", "c0de", "3/4", ",", ", ", ":", "'", " ", "\\", ".", "-", "é", "true", "::1", "10.0.0.1",
    "10.1.0.0/16 - 10.0.0.1", "a.example", "99999999999999999999",
];

pub struct Options;

impl Property for Options {
    fn example(&self, rng: &mut Rng) -> Vec<u8> {
        if rng.bool() {
            return [vec![0], noise(rng, 100)].concat();
        }
        let code = rng.choice([43, 119, 121, 159, 200, 200, rng.clone().u8(..)]).unwrap();
        let types = jumble(rng, TYPES, 4);
        let text = format!("{}\n{}", types.trim_end_matches(','), jumble(rng, PIECES, 8));
        [&[1, code, rng.u8(..)], text.as_bytes()].concat()
    }

    fn check(&mut self, input: &[u8]) -> bool {
        match input {
            [mode, code, flags, text @ ..] if mode & 1 != 0 => {
                check_text(*code, *flags, &String::from_utf8_lossy(text))
            }
            [_, rest @ ..] => check_values(&mut Unstructured::new(rest)).unwrap(),
            [] => false,
        }
    }
}

fn record(types: &str, array: bool) -> Definitions {
    Definitions::default().with(&[OptionDef {
        name: "custom".into(),
        code: CUSTOM,
        r#type: "record".into(),
        record_types: types.into(),
        array,
        ..OptionDef::default()
    }])
}

fn option(code: u16, csv_format: Option<bool>, data: &str) -> OptionData {
    OptionData { code: Some(code), csv_format, data: data.into(), ..OptionData::default() }
}

/// A type, one of the ways to spell a value of it, and the value on the wire.
fn any_value(bytes: &mut Unstructured) -> Result<(&'static str, String, Vec<u8>)> {
    let (n, in_hex): (u32, bool) = bytes.arbitrary()?;
    let spell = |n: u32| if in_hex { format!("{n:#x}") } else { n.to_string() };
    let low = |len: usize| n.to_be_bytes()[4 - len..].to_vec();
    let mut word = |letters: &[char], most| -> Result<String> {
        (0..bytes.int_in_range(1..=most)?).map(|_| bytes.choose(letters).copied()).collect()
    };
    let counted = |text: &str| [&[text.len() as u8], text.as_bytes()].concat();
    let text = word(&['a', 'Z', ',', '\\', '\'', ':', 'é'], 40)?;
    let escaped = text.replace('\\', r"\\").replace(',', r"\,");
    let labels = [word(&['a', 'Z', '0'], 63)?, word(&['b', '-'], 8)?];
    Ok(match bytes.int_in_range(0..=12)? {
        0 => ("uint8", spell(n & 0xff), low(1)),
        1 => ("uint16", spell(n & 0xffff), low(2)),
        2 => ("uint32", spell(n), low(4)),
        3 => ("int8", (n as i8).to_string(), low(1)),
        4 => ("int16", (n as i16).to_string(), low(2)),
        5 => ("int32", (n as i32).to_string(), low(4)),
        6 => ("boolean", in_hex.to_string(), vec![in_hex.into()]),
        7 => ("ipv4-address", Ipv4Addr::from_bits(n).to_string(), low(4)),
        8 => {
            let address = Ipv6Addr::from_bits(u128::from(n) << (n % 96));
            ("ipv6-address", address.to_string(), address.octets().into())
        }
        9 => ("binary", hex::encode(low(3)), low(3)),
        10 => ("string", escaped, text.into()),
        11 => ("tuple", escaped, counted(&text)),
        _ => {
            ("fqdn", labels.join("."), [counted(&labels[0]), counted(&labels[1]), vec![0]].concat())
        }
    })
}

fn check_values(bytes: &mut Unstructured) -> Result<bool> {
    let (count, separator) = (bytes.int_in_range(1..=6)?, *bytes.choose(&[",", ", ", " , "])?);
    let values: Vec<_> = (0..count).map(|_| any_value(bytes)).collect::<Result<_>>()?;
    let (types, spelled, wire): (Vec<_>, Vec<_>, Vec<_>) = values.into_iter().collect();
    let (data, wire) = (spelled.join(separator), wire.concat());

    let encoded = option(CUSTOM, None, &data).encode(&[], &record(&types.join(","), false));

    let expected = Some(wire).filter(|wire| wire.len() <= 255);
    assert_eq!(encoded.ok().map(|option| option.data), expected, "{types:?}: {data}");
    Ok(expected.is_some())
}

/// Whatever is accepted fits an option, and means the same in each spelling of hex, and as a sub-option.
fn check_text(code: u8, flags: u8, text: &str) -> bool {
    let (types, data) = text.split_once('\n').unwrap_or(("", text));
    let definitions = record(types, flags & 4 != 0);
    definitions.lengths(code);
    let csv_format = (flags & 1 != 0).then_some(flags & 2 != 0);
    let encoded = match option(code.into(), csv_format, data).encode(&[], &definitions) {
        Ok(encoded) => encoded,
        Err(error) => {
            assert!(error.to_string().starts_with(&format!("option {code} ")), "{error}");
            return false;
        }
    };
    assert!(encoded.code == code && encoded.data.len() <= 255);

    let pairs: Vec<_> = encoded.data.iter().map(|byte| format!("{byte:02X}")).collect();
    for hex in [format!("0x{}", hex::encode(&encoded.data)), pairs.join(":"), pairs.join(" ")] {
        let again = option(code.into(), Some(false), &hex).encode(&[], &definitions);
        assert_eq!(again.as_ref(), Ok(&encoded), "{hex}");
    }
    let inner = OptionData { space: Some(VENDOR_SPACE.into()), ..option(1, None, &pairs.concat()) };
    let outer = option(43, None, "").encode(&[inner], &definitions).ok();
    let expected = [&[1, encoded.data.len() as u8], &encoded.data[..]].concat();
    assert_eq!(outer.map(|outer| outer.data), Some(expected).filter(|data| data.len() <= 255));
    true
}
