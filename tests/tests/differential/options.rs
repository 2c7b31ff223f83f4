//! Generated `option-data`. The codes are few, so that scopes compete for them.

use dhcp_lab::Version;
use serde_json::{Value, json};

use crate::dice::Dice;

pub const CODES: [u8; 29] = [
    1, 12, 108, 175, 2, 3, 3, 6, 6, 15, 19, 23, 25, 26, 28, 35, 42, 43, 54, 60, 66, 67, 94, 119,
    121, 150, 224, 225, 226,
];
const VENDOR_SPACE: &str = "vendor-encapsulated-options-space";

pub fn definitions() -> Value {
    json!([
        {"code": 224, "name": "site-text", "type": "string"},
        {"code": 225, "name": "site-record", "type": "record", "record-types": "ipv4-address, int16, boolean, string"},
        {"code": 226, "name": "site-list", "type": "uint32", "array": true},
        {"code": 190, "name": "site-number", "type": "uint16"},
        {"code": 191, "name": "site-name", "type": "string"},
        {"code": 175, "name": "ipxe", "type": "empty", "encapsulate": "ipxe"},
        {"code": 19, "name": "http", "space": "ipxe", "type": "uint8"},
        {"code": 176, "name": "no-pxedhcp", "space": "ipxe", "type": "uint8"},
        {"code": 235, "name": "version", "space": "ipxe", "type": "string"},
        {"code": 1, "name": "image", "space": "vendor-2636", "type": "string"},
        {"code": 6, "name": "discovery", "space": VENDOR_SPACE, "type": "uint8"},
        {"code": 1, "name": "controller", "space": VENDOR_SPACE, "type": "ipv4-address"},
        {"code": 241, "name": "greeting", "space": VENDOR_SPACE, "type": "string"},
    ])
}

/// The options of one scope.
pub fn scope(dice: &Dice, version: Version, at_most: u32) -> Value {
    let mut codes = dice.several(0..=at_most, || dice.one_of(CODES));
    codes.sort_unstable();
    codes.dedup();
    dice.shuffle(&mut codes);
    let mut options: Vec<_> =
        codes.into_iter().flat_map(|code| option(dice, version, code)).collect();
    if dice.chance(1) {
        options.extend(troublesome(dice, version));
    }
    options.into()
}

fn option(dice: &Dice, version: Version, code: u8) -> Vec<Value> {
    let list = |make: &dyn Fn() -> String| dice.several(1..=3, make).join(dice.one_of([",", ", "]));
    let (name, data) = match code {
        1 => ("subnet-mask", "255.255.0.0".into()),
        12 => ("host-name", dice.one_of(["given", "host1"]).into()),
        108 => ("v6-only-preferred", "1800".into()),
        175 => {
            let part = json!({"name": "no-pxedhcp", "space": "ipxe", "data": number(dice, 1)});
            return vec![part, json!({"code": 175, "always-send": dice.chance(20)})];
        }
        2 => ("time-offset", (i64::from(dice.roll(0..=86400)) - 43200).to_string()),
        3 => ("routers", list(&|| address(dice))),
        6 => ("domain-name-servers", list(&|| address(dice))),
        15 => ("domain-name", text(dice)),
        19 => ("ip-forwarding", dice.one_of(["true", "False", "1", "0"]).into()),
        23 => ("default-ip-ttl", number(dice, 255)),
        25 => ("path-mtu-plateau-table", list(&|| number(dice, 65535))),
        26 => ("interface-mtu", number(dice, 9000)),
        28 => ("broadcast-address", address(dice)),
        35 => ("arp-cache-timeout", number(dice, u32::MAX)),
        42 => ("ntp-servers", list(&|| address(dice))),
        43 => return vendor(dice),
        54 => ("dhcp-server-identifier", address(dice)),
        60 => ("vendor-class-identifier", dice.one_of(["PXEClient", "HTTPClient"]).into()),
        66 => ("tftp-server-name", text(dice)),
        67 => ("boot-file-name", text(dice)),
        94 => ("client-ndi", format!("1, {}, 0", number(dice, 255))),
        119 => (
            "domain-search",
            list(&|| dice.one_of(["example.com", "Lab.Example.com.", "x"]).into()),
        ),
        121 if version != Version::V2_2 && dice.chance(70) => {
            let networks = ["0.0.0.0/0", "10.0.0.0/8", "192.0.2.128/25", "172.16.0.0/12"];
            let route = || format!("{} - {}", dice.one_of(networks), address(dice));
            ("classless-static-route", list(&route))
        }
        121 => return vec![in_hex(dice, 121, &[16, 10, dice.byte(), 192, 0, 2, 1])],
        224 => ("site-text", text(dice)),
        225 => {
            ("site-record", format!("{}, -{}, true, {}", address(dice), dice.byte(), text(dice)))
        }
        226 => ("site-list", list(&|| number(dice, u32::MAX))),
        _ => return vec![in_hex(dice, code, &dice.bytes(0..=40))],
    };
    let mut option = match (dice.roll(1..=4), code) {
        (1, _) => json!({"code": code, "data": data}),
        (2, _) => {
            json!({"code": code, "name": name, "space": "dhcp4", "csv-format": true, "data": data})
        }
        (3, 3 | 6 | 28 | 35 | 42 | 226) => in_hex(dice, code, &dice.bytes(4..=4)),
        (3, 15 | 66 | 67) => json!({"name": name, "csv-format": false, "data": "'quoted, text'"}),
        _ => json!({"name": name, "data": data}),
    };
    if dice.chance(if code == 108 { 2 } else { 20 }) {
        option["always-send"] = true.into();
    }
    if version != Version::V2_2 && dice.chance(if matches!(code, 3 | 6 | 15) { 1 } else { 10 }) {
        option["never-send"] = true.into();
    }
    vec![option]
}

/// Option 43, in hex or as a container.
fn vendor(dice: &Dice) -> Vec<Value> {
    if dice.chance(6) {
        return vec![in_hex(dice, 43, &[6, 1, dice.byte(), 1, 4, 192, 0, 2, dice.byte(), 255])];
    }
    let part = |name, data| json!({"name": name, "space": VENDOR_SPACE, "data": data});
    let mut options = vec![
        part("discovery", number(dice, 255)),
        part("controller", address(dice)),
        part("greeting", text(dice)),
    ];
    dice.shuffle(&mut options);
    options.truncate(dice.roll(1..=3) as usize);
    if dice.chance(85) {
        options
            .push(json!({"name": "vendor-encapsulated-options", "always-send": dice.chance(30)}));
    }
    options
}

/// An option that only Kea can be trusted with.
fn troublesome(dice: &Dice, version: Version) -> Vec<Value> {
    vec![match dice.roll(3..=8) {
        3 => json!({"code": 124, "csv-format": false, "data": "00000a4c03616263"}),
        4 => json!({"name": "dhcp-renewal-time", "data": "77", "always-send": true}),
        5 => json!({"name": "root-path", "data": "x".repeat(300), "always-send": true}),
        6 if version == Version::V3_0 => {
            json!({"name": "nis-domain", "data": "tagged", "always-send": true, "client-classes": ["class0"]})
        }
        _ => return vendors(dice),
    }]
}

/// Option 125, with or without what Kea needs to send it.
pub fn vendors(dice: &Dice) -> Vec<Value> {
    let (vendor, code) = dice.one_of([(4491, 2), (2636, 1), (2636, 1)]);
    let space = format!("vendor-{vendor}");
    let options = [
        json!({"name": "vivso-suboptions", "data": vendor.to_string(), "always-send": dice.chance(50)}),
        json!({"code": code, "space": space, "data": address(dice), "always-send": dice.chance(90)}),
        json!({"code": 9, "space": space, "csv-format": false, "data": "c0de", "always-send": dice.chance(70)}),
    ];
    options.into_iter().filter(|_| dice.chance(90)).collect()
}

pub fn in_hex(dice: &Dice, code: u8, bytes: &[u8]) -> Value {
    json!({"code": code, "csv-format": false, "data": dice.pick(&hex_spellings(bytes))})
}

pub fn hex_spellings(bytes: &[u8]) -> [String; 5] {
    let digits: Vec<_> = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    let prefixed = if bytes.is_empty() { String::new() } else { format!("0x{}", digits.concat()) };
    [digits.concat(), digits.concat().to_uppercase(), prefixed, digits.join(":"), digits.join(" ")]
}

pub fn address(dice: &Dice) -> String {
    format!("192.0.2.{}", dice.roll(1..=254))
}

fn number(dice: &Dice, max: u32) -> String {
    let number = dice.roll(0..=max);
    if dice.chance(25) { format!("{number:#x}") } else { number.to_string() }
}

fn text(dice: &Dice) -> String {
    let long = "long/".repeat(30);
    let texts =
        ["example.net", " padded ", "a\\, b", "cut, short", "back\\slash", "http://x/y?z=1", &long];
    format!("{}{}", dice.one_of(texts), dice.roll(0..=99))
}
