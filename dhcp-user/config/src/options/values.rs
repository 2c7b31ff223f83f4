//! The two spellings of an option's `data`: comma-separated values, and hex.

use std::net::{Ipv4Addr, Ipv6Addr};

use ipnet::Ipv4Net;

use super::Fault;
use super::definitions::{Definition, Field};

/// Hex digits (bare, after `0x`, or with colons or spaces between bytes), or `'quoted text'`.
pub fn from_hex(data: &str) -> Result<Vec<u8>, Fault> {
    let quoted = data.trim().strip_prefix('\'').and_then(|rest| rest.strip_suffix('\''));
    if let Some(text) = quoted {
        return Ok(text.trim().into());
    }
    let bytes = match [':', ' '].into_iter().find(|&separator| data.contains(separator)) {
        Some(separator) => data
            .split(separator)
            .map(|byte| hex_digits(byte).filter(|bytes| bytes.len() == 1).map(|bytes| bytes[0]))
            .collect(),
        None => hex_digits(data.strip_prefix("0x").unwrap_or(data)),
    };
    bytes.ok_or_else(|| expected("hex digits or 'quoted text'", data))
}

/// An odd count of digits has an implied leading zero.
pub(crate) fn hex_digits(digits: &str) -> Option<Vec<u8>> {
    hex::decode(format!("{}{digits}", "0".repeat(digits.len() % 2))).ok()
}

pub(super) fn from_csv(data: &str, def: &Definition) -> Result<Vec<u8>, Fault> {
    let values = split(data);
    if values.len() < def.fields.len() {
        let (needed, given) = (def.fields.len(), values.len());
        return Err(Fault::Invalid(format!("needs {needed} value(s), but has {given}")));
    }
    // Kea ignores surplus values, so an unescaped comma ends a string.
    let repeated = def.fields.last().filter(|_| def.list).into_iter().cycle();
    let mut bytes = Vec::new();
    for (&field, value) in def.fields.iter().chain(repeated).zip(&values) {
        bytes.extend(encode(field, value.trim_ascii())?);
    }
    Ok(bytes)
}

/// Splits at commas and drops empty values. `\,` is a comma, and `\\` a backslash.
fn split(data: &str) -> Vec<String> {
    let (mut values, mut value) = (Vec::new(), String::new());
    let mut chars = data.chars().peekable();
    while let Some(char) = chars.next() {
        match char {
            ',' => values.push(std::mem::take(&mut value)),
            '\\' => value.push(chars.next_if(|next| matches!(next, ',' | '\\')).unwrap_or('\\')),
            other => value.push(other),
        }
    }
    values.push(value);
    values.retain(|value| !value.is_empty());
    values
}

fn encode(field: Field, value: &str) -> Result<Vec<u8>, Fault> {
    let (bytes, kind) = match field {
        Field::Binary => (hex::decode(value.replace(' ', "")).ok(), "pairs of hex digits"),
        Field::Boolean => (boolean(value), "true or false"),
        Field::U8 => (number(value).map(|n: u8| vec![n]), "a number from 0 to 255"),
        Field::U16 => (number(value).map(|n: u16| n.to_be_bytes().into()), "a number up to 65535"),
        Field::U32 => (number(value).map(|n: u32| n.to_be_bytes().into()), "a uint32"),
        Field::I8 => (number(value).map(|n: i8| n.to_be_bytes().into()), "an int8"),
        Field::I16 => (number(value).map(|n: i16| n.to_be_bytes().into()), "an int16"),
        Field::I32 => (number(value).map(|n: i32| n.to_be_bytes().into()), "an int32"),
        Field::Ipv4 => (value.parse().ok().map(|a: Ipv4Addr| a.octets().into()), "an IPv4 address"),
        Field::Ipv6 => (value.parse().ok().map(|a: Ipv6Addr| a.octets().into()), "an IPv6 address"),
        Field::Psid => (port_set(value), "a port set id and its length, such as 3/4"),
        Field::Text => (text(value), "some text"),
        Field::Tuple => (counted(value), "at most 255 bytes of text"),
        Field::LongTuple => {
            (counted(value).map(|rest| [vec![0], rest].concat()), "at most 255 bytes of text")
        }
        // Kea escapes other characters, and then miscounts the name's length.
        Field::Name if !value.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_.".contains(&c)) => {
            return Err(Fault::Unsupported(format!("has an unusual character in {value:?}")));
        }
        Field::Name => (domain_name(value), "a domain name"),
        Field::Route => (route(value), "a route such as 10.1.0.0/16 - 10.0.0.1"),
        Field::Opaque => {
            return Err(Fault::Unsupported("has values that only Kea can encode".into()));
        }
    };
    bytes.ok_or_else(|| expected(kind, value))
}

fn expected(kind: &str, value: &str) -> Fault {
    Fault::Invalid(format!("needs {kind}, not {value:?}"))
}

fn boolean(value: &str) -> Option<Vec<u8>> {
    match value.to_ascii_lowercase().as_str() {
        "true" | "1" => Some(vec![1]),
        "false" | "0" => Some(vec![0]),
        _ => None,
    }
}

/// Decimal if it can be, and otherwise hex, with or without `0x`.
fn number<T: TryFrom<i64>>(value: &str) -> Option<T> {
    let digits = value.strip_prefix("0x").or(value.strip_prefix("0X")).unwrap_or(value);
    value.parse().or_else(|_| i64::from_str_radix(digits, 16)).ok()?.try_into().ok()
}

fn text(value: &str) -> Option<Vec<u8>> {
    Some(value.trim_end_matches('\0')).filter(|text| !text.is_empty()).map(Vec::from)
}

fn counted(value: &str) -> Option<Vec<u8>> {
    Some([&[u8::try_from(value.len()).ok()?], value.as_bytes()].concat())
}

/// RFC 7618: the id's length, then the id in the leading bits of two bytes.
fn port_set(value: &str) -> Option<Vec<u8>> {
    let (id, bits) = value.split_once('/')?;
    let (id, bits): (u16, u8) = (number(id.trim())?, number(bits.trim())?);
    let shifted = u16::try_from(u32::from(id) << 16_u8.checked_sub(bits)?).ok()?;
    Some([&[bits][..], &shifted.to_be_bytes()].concat())
}

/// Kea keeps the case, and does not compress lists.
fn domain_name(value: &str) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    for label in value.strip_suffix('.').unwrap_or(value).split('.') {
        bytes.extend(counted(label).filter(|_| (1..64).contains(&label.len()))?);
    }
    bytes.push(0);
    Some(bytes)
}

/// RFC 3442: the prefix length, the significant bytes of the network, and the router.
fn route(value: &str) -> Option<Vec<u8>> {
    let (network, router) = value.split_once('-')?;
    let network: Ipv4Net = network.trim().parse().ok()?;
    let router: Ipv4Addr = router.trim().parse().ok()?;
    let significant = &network.addr().octets()[..network.prefix_len().div_ceil(8).into()];
    Some([&[network.prefix_len()], significant, &router.octets()].concat())
}
