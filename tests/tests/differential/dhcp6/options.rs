//! Generated `option-data` and classes.

use dhcp_lab::Version;
use serde_json::{Value, json};

use crate::dice::Dice;

/// Each with the spellings of its data.
const OPTIONS: &[(u16, &[&str])] = &[
    (7, &["255", "0x10"]),
    (15, &["00026162"]),
    (21, &["sip.example.com, Sip2.Example.com."]),
    (22, &["2001:db8::5060"]),
    (23, &["2001:db8::53", "2001:db8::1,2001:db8::2", "::1, 2001:DB8:0::3"]),
    (24, &["example.com", "a.example.com, b.example.com", "Lab.Example.COM."]),
    (27, &["2001:db8::111"]),
    (29, &["nis.example.com"]),
    (31, &["2001:db8::123, 2001:db8::124"]),
    (32, &["3600", "600"]),
    (36, &["1, 17220, 0102abcd"]),
    (37, &["4491, 0a0b"]),
    (41, &["EST5EDT4\\,M3.2.0/02:00\\,M11.1.0/02:00", "UTC0, ignored"]),
    (42, &["Europe/Zurich"]),
    (51, &["Lost.example.com"]),
    (58, &["ua.example.com, ub.example.com"]),
    (59, &["tftp://[2001:db8::69]/ipxe.efi", "http://boot.example.com/menu.ipxe", " spaced "]),
    (60, &["quiet", "root=/dev/sda, console=ttyS0"]),
    (61, &["7, 16"]),
    (62, &["1, 3, 16"]),
    (64, &["aftr.example.com"]),
    (74, &["2001:db8::53, 1, a.example.com, b.example.com"]),
    (82, &["3600"]),
    (88, &["2001:db8::4"]),
    (103, &["https://portal.example.com/"]),
    (143, &["2001:db8::8"]),
    (200, &["1, 2, 65535", "7"]),
    (201, &["true, -2, 192.0.2.1, some text"]),
    (202, &["one, two"]),
    (203, &[""]),
    (204, &["2001:db8:5::/48"]),
    (1000, &["text"]),
];

/// All that a client may ask for: the above, what Kea derives or builds, and what is in no config.
pub fn any_code(dice: &Dice) -> u16 {
    match dice.roll(1..=20) {
        1 => dice.one_of([0, 1, 2, 3, 12, 13, 14, 18, 25, 39, 210, 255, 279, 65535]),
        2 => dice.one_of([16, 17, 67, 94, 205]),
        3..=12 => dice.one_of([23, 24, 59]),
        _ => dice.pick(OPTIONS).0,
    }
}

pub fn definitions() -> Value {
    json!([
        {"name": "ports", "code": 200, "type": "uint16", "array": true},
        {"name": "mixed", "code": 201, "type": "record", "record-types": "boolean, int16, ipv4-address, string"},
        {"name": "words", "code": 202, "type": "tuple", "array": true},
        {"name": "flag", "code": 203, "type": "empty"},
        {"name": "net", "code": 204, "type": "ipv6-prefix"},
        {"name": "box", "code": 205, "type": "empty", "encapsulate": "boxed"},
        {"name": "inner", "code": 1, "type": "uint8", "space": "boxed"},
        {"name": "high", "code": 1000, "type": "string"},
    ])
}

pub fn generate(dice: &Dice, version: Version) -> Value {
    let mut all = Vec::<Value>::new();
    for _ in 0..dice.roll(1..=4) {
        let code = any_code(dice);
        let mut option = match (code, OPTIONS.iter().find(|it| it.0 == code)) {
            (23, _) if dice.chance(10) => {
                json!({"csv-format": false, "data": "20010db8".repeat(4)})
            }
            (_, Some((_, data))) => json!({"data": dice.pick(data)}),
            (210 | 279, _) => {
                json!({"csv-format": false, "data": hex::encode(dice.bytes(0..=400))})
            }
            (16, _) => {
                let data =
                    dice.one_of(["00000157000448545450", "00000157000141", "0000118b000142"]);
                json!({"csv-format": false, "data": data})
            }
            (17, _) => {
                let always = dice.chance(70);
                all.push(json!({"space": "vendor-343", "code": 7, "csv-format": false, "data": "01", "always-send": always}));
                json!({"data": "343"})
            }
            (205, _) => {
                all.push(json!({"space": "boxed", "code": 1, "data": "5"}));
                json!({})
            }
            _ => continue,
        };
        option["code"] = code.into();
        if dice.chance(15) {
            option["always-send"] = true.into();
        }
        if dice.chance(6) && version != Version::V2_2 {
            option["never-send"] = true.into();
        }
        if dice.chance(2) && version == Version::V3_0 {
            option["client-classes"] = json!(["c0"]);
        }
        all.push(option);
    }
    let mut seen = Vec::new();
    all.retain(|it| {
        let key = (it["space"].clone(), it["code"].clone());
        let is_new = !seen.contains(&key);
        seen.push(key);
        is_new
    });
    all.into()
}

const CLEAR_TESTS: &[&str] = &[
    "option[61].hex == 0x0007",
    "option[client-arch-type].hex == 0x0010",
    "substring(option[61].hex, 0, 2) == 0x0007",
    "option[61].exists",
    "option[15].exists",
    "substring(option[15].hex, 2, 4) == 'iPXE'",
    "substring(option[15].hex, 2, all) == 'iPXE'",
    "substring(option[15].hex, 6, all) == ''",
    "option[15].text == 'iPXE'",
    "substring(option[1].hex, 0, 2) == 0x0003",
    "substring(hexstring(option[1].hex, ':'), 0, 5) == '00:02'",
    "option[20].exists",
    "option[14].hex == ''",
    "option[210].hex == 'a value that takes more than one test'",
    "vendor-class[343].exists",
    "vendor-class[*].exists",
    "vendor-class.enterprise == 4491",
    "vendor-class[343].data == 'HTTPClient'",
    "substring(vendor-class[343].data[0], 0, 9) == 'PXEClient'",
    "substring(option[16].hex, 6, 10) == 'HTTPClient'",
    "vendor[4491].exists",
    "member('VENDOR_CLASS_HTTPClient')",
    "member('KNOWN')",
    "member('UNKNOWN')",
];

const UNCLEAR_TESTS: &[&str] = &[
    "relay6[0].option[18].hex == 'port1'",
    "pkt6.msgtype == 5",
    "option[25].exists",
    "vendor-class[*].data[1] == 'docsis3.0'",
    "substring(vendor-class[343].data, 4, 6) == 'Client'",
    "substring(option[15].hex, -2, all) == 'XE'",
    "split(option[15].hex, 'X', 2) == 'E'",
    "vendor[4491].option[1].exists",
    "option[1000].exists",
    "member('VENDOR_CLASS_docsis3.0')",
];

fn test(dice: &Dice, earlier: &[String], depth: u32) -> String {
    let inner = || test(dice, earlier, depth + 1);
    match dice.roll(1..=20) {
        1 | 2 if depth < 2 => format!("({} and {})", inner(), inner()),
        3 | 4 if depth < 2 => format!("({} or {})", inner(), inner()),
        5 | 6 if depth < 2 => format!("not ({})", inner()),
        7..=9 if !earlier.is_empty() => format!("member('{}')", dice.pick(earlier)),
        10 => dice.pick(UNCLEAR_TESTS).to_string(),
        _ => dice.pick(CLEAR_TESTS).to_string(),
    }
}

/// The classes, and the names that a guard or a reservation may use.
pub fn classes(dice: &Dice, version: Version) -> (Vec<Value>, Vec<String>) {
    let (mut classes, mut names) = (Vec::new(), Vec::new());
    for number in 0..dice.roll(1..=6) {
        let name = dice.one_of(["ALL", "DROP", "UNKNOWN", "VENDOR_CLASS_HTTPClient"]).to_owned();
        let is_special = dice.chance(20) && !names.contains(&name);
        let name = if is_special { name } else { format!("c{number}") };
        let mut class = json!({"name": name});
        if name == "DROP" {
            class["test"] = format!("option[20].exists and {}", test(dice, &names, 1)).into();
        } else if !is_special && dice.chance(4) && version != Version::V2_2 {
            class["template-test"] = "substring(option[15].hex, 2, 4)".into();
        } else if !is_special && dice.chance(90) {
            class["test"] = test(dice, &names, 0).into();
            if dice.chance(12) {
                class["only-if-required"] = true.into();
            }
        }
        if dice.chance(70) {
            class["option-data"] = generate(dice, version);
        }
        for kind in ["valid", "preferred"].into_iter().filter(|_| dice.chance(15)) {
            add_lifetime(dice, &mut class, kind);
        }
        classes.push(class);
        names.push(name);
    }
    names.retain(|name| name != "DROP");
    names.extend(["KNOWN", "UNKNOWN"].map(String::from));
    (classes, names)
}

/// The bounds of every scope hold the defaults of every other, as Kea demands.
pub fn add_lifetime(dice: &Dice, scope: &mut Value, kind: &str) {
    let usual = if kind == "valid" { 3700..=9000 } else { 1001..=4000 };
    scope[format!("{kind}-lifetime")] = dice.roll(usual).into();
    for (bound, range) in [("min", 300..=1000), ("max", 9000..=100_000)] {
        if dice.chance(50) {
            scope[format!("{bound}-{kind}-lifetime")] = dice.roll(range).into();
        }
    }
}
