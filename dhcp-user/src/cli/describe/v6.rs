//! The options of DHCPv6 in words.

use std::net::Ipv6Addr;

use dhcp_ebpf::v6::wire::code;
use dhcp_engine::forward::v6::{Message, Options};

use super::text_or_hex;
use crate::text::colon_hex;

/// RFC 8415, section 21.13.
const STATUSES: [&str; 7] = [
    "Success",
    "UnspecFail",
    "NoAddrsAvail",
    "NoBinding",
    "NotOnLink",
    "UseMulticast",
    "NoPrefixAvail",
];

/// From option 39.
pub fn host_name(message: &Message) -> Option<String> {
    names(message.options.get(code::CLIENT_FQDN)?.get(1..)?).filter(|name| !name.is_empty())
}

/// The status in `options`, unless it is success.
pub fn failure(options: &Options) -> Option<String> {
    let number = u16::from_be_bytes(*options.get(code::STATUS_CODE)?.first_chunk()?);
    (number != 0).then(|| status(number))
}

fn status(number: u16) -> String {
    STATUSES.get(usize::from(number)).map_or(format!("status {number}"), |&name| name.into())
}

/// An option's value: decoded if its type is known, and else as text or hex.
pub fn value(code: u16, data: &[u8]) -> String {
    let decoded = match (code, data) {
        (code::CLIENT_ID | code::SERVER_ID, _) => Some(colon_hex(data)),
        (code::STATUS_CODE, &[high, low, ..]) => Some(status(u16::from_be_bytes([high, low]))),
        (code::PREFERENCE, [number]) => Some(number.to_string()),
        (code::CLIENT_FQDN, [_, name @ ..]) => names(name),
        // Lists of servers, lists of domains, and times.
        (12 | 22 | 23 | 27 | 28 | 31 | 34 | 40 | 88, _) => addresses(data),
        (21 | 24 | 29 | 30 | 33 | 64, _) => names(data),
        (32 | 82 | 83, &[a, b, c, d]) => Some(u32::from_be_bytes([a, b, c, d]).to_string()),
        _ => None,
    };
    decoded.unwrap_or_else(|| text_or_hex(data))
}

fn addresses(data: &[u8]) -> Option<String> {
    let (all, []) = data.as_chunks::<16>() else { return None };
    Some(Vec::from_iter(all.iter().map(|it| Ipv6Addr::from(*it).to_string())).join(", "))
}

/// In labels, without compression. The last may lack its end (RFC 4704, section 4.2).
fn names(mut data: &[u8]) -> Option<String> {
    let mut labels = Vec::new();
    while let Some((&len, rest)) = data.split_first() {
        let (label, rest) = rest.split_at_checked(len.into())?;
        labels.push(String::from_utf8_lossy(label));
        data = rest;
    }
    let names = labels.split(|label| label.is_empty()).filter(|name| !name.is_empty());
    Some(Vec::from_iter(names.map(|name| name.join("."))).join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_decoded_only_if_it_is_well_formed() {
        assert_eq!(value(24, b"\x01a\x03org\0\x01b\0"), "a.org, b");
        assert_eq!(value(39, b"\x01\x03web"), "web");
        assert_eq!(value(24, b"\x09a"), "09:61");
        assert_eq!(value(23, &[0, 1]), "00:01");
        assert_eq!(value(13, b"\0\x03gone"), "NoBinding");
    }
}
