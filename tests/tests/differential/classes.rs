//! Generated client classes, whose tests look for what the generated requests carry.

use dhcp_lab::Version;
use serde_json::{Value, json};

use crate::{dice::Dice, options, world};

const COMPILABLE: [&str; 50] = [
    "substring(option[60].hex,0,9) == 'PXEClient'",
    "substring(option[vendor-class-identifier].text, 0, 10) == 'HTTPClient'",
    "substring(option[60].hex, 15, 5) == '00007'",
    "substring(substring(option[60].hex, 10, 10), 5, all) == '00000'",
    "substring(option[60].hex, 5, all) == '5.0'",
    "substring(option[60].hex, 20, 4) == ''",
    "'MSFT 5.0' == option[60].text",
    "option[60].hex == ''",
    "option[60].exists",
    "option[93].hex == 0x0000",
    "option[93].hex == 0x0007",
    "option[client-system].hex == 0x009",
    "substring(option[93].hex, 1, 1) == 0x0b",
    "option[93].hex == 7",
    "option[77].exists",
    "option[77].hex == 'iPXE'",
    "substring(option[user-class].hex, 1, 4) == 'iPXE'",
    "option[175].exists",
    "option[host-name].text == 'host1'",
    "substring(option[12].hex, 0, 4) == 'host'",
    "substring(option[61].hex, 0, 1) == 0xff",
    "substring(option[55].hex, 0, 2) == 0x0103",
    "option[43].hex == 0xdc0100",
    "option[site-name].text == 'lab'",
    "option[site-number].hex == 0x0001",
    "member('VENDOR_CLASS_MSFT 5.0')",
    "member('ALL')",
    "member('KNOWN')",
    "member('UNKNOWN')",
    "not member('KNOWN')",
    "substring(pkt4.mac, 5, 1) == 0x03",
    "pkt4.mac == 0x020100000004",
    "substring(hexstring(pkt4.mac, ':'), 12, 5) == '00:0a'",
    "split(hexstring(pkt4.mac, '-'), '-', 6) == '0b'",
    "pkt4.msgtype == 1",
    "pkt4.msgtype == 8",
    "option[53].hex == 0x03",
    "pkt4.htype == 1",
    "relay4[1].hex == 'port1'",
    "relay4[2].exists",
    "relay4[1].text == 'port1'",
    "split(option[82].option[1].hex, 'r', 2) == 't1'",
    "split(option[60].text, ':', 1) == 'PXEClient'",
    "substring(split(option[60].hex, ':', 3), 4, 1) == '7'",
    "split(option[60].hex, ' ', 2) == ''",
    "option[77].text == 'iPXE'",
    "option[93].text == ''",
    "option[175].option[19].exists",
    "option[175].option[235].hex == 0x011501",
    "option[125].exists",
];

const AWKWARD: [&str; 10] = [
    "pkt4.giaddr == 0.0.0.0",
    "relay4[5].exists",
    "vendor[3561].exists",
    "option[82].exists",
    "option[50].exists",
    "substring(option[93].text, 0, 8) == 'type=093'",
    "substring(option[60].hex, -3, all) == '5.0'",
    "concat(option[77].hex, '!') == 'iPXE!'",
    "addrtotext(option[77].hex) == '105.80.88.69'",
    "option[81].hex == 0x000000",
];

/// The classes, and the names that a guard may use.
pub fn generate(dice: &Dice, version: Version) -> (Value, Vec<String>) {
    let awkward = dice.one_of([0, 0, 0, 3, 12]);
    let (mut classes, mut names) = (Vec::new(), Vec::new());
    for number in 0..dice.one_of([0, 2, 4, 8, 12, 70]) {
        let mut class = effects(dice, version, &format!("class{number}"));
        if dice.chance(92) {
            class["test"] = test(dice, &names, awkward, if number < 12 { 3 } else { 1 }).into();
            if dice.chance(8) {
                class[spelling(version, "only-if-required", "only-in-additional-list")] =
                    true.into();
            }
        }
        classes.push(class);
        names.push(format!("class{number}"));
    }
    if dice.chance(25) {
        add_one_for_each_machine(dice, version, &mut classes);
    }
    for name in ["ALL", "VENDOR_CLASS_MSFT 5.0", "UNKNOWN", "KNOWN"] {
        if dice.chance(12) {
            classes.push(effects(dice, version, name));
        }
    }
    if dice.chance(10) {
        classes.push(json!({"name": "DROP", "test": "option[77].hex == 'iPXE'"}));
    }
    if version != Version::V2_2 && dice.chance(8) {
        classes
            .push(json!({"name": "by-vendor", "template-test": "substring(option[60].hex, 0, 4)"}));
        if dice.chance(30) {
            classes.push(effects(dice, version, "SPAWN_by-vendor_MSFT"));
        }
    }
    names.extend(["ALL", "UNKNOWN", "KNOWN", "VENDOR_CLASS_MSFT 5.0"].map(String::from));
    (classes.into(), names)
}

/// As provisioners write them, with some that overlap and some in between that are everybody's.
fn add_one_for_each_machine(dice: &Dice, version: Version, classes: &mut Vec<Value>) {
    let mac = |number| format!("pkt4.mac == 0x02010000{number:04x}");
    for number in 0..dice.one_of([40, 500]) {
        let test = match dice.roll(1..=40) {
            1 if number < 40 => dice.one_of(COMPILABLE).into(),
            2..=5 => format!("{} or {} and option[77].exists", mac(number), mac(dice.roll(0..=40))),
            6..=20 => format!("{} and option[93].hex == 0x0007", mac(number / 2)),
            _ => mac(number),
        };
        let name = format!("machine{number}");
        let mut class = if number < 40 {
            effects(dice, version, &name)
        } else {
            json!({"name": name, "boot-file-name": name})
        };
        class["test"] = test.into();
        classes.push(class);
    }
}

/// A setting that Kea 3.0 renamed.
pub fn spelling(version: Version, old: &'static str, new: &'static str) -> &'static str {
    if version == Version::V3_0 { new } else { old }
}

fn effects(dice: &Dice, version: Version, name: &str) -> Value {
    let mut class = json!({"name": name});
    if dice.chance(50) {
        class["option-data"] = options::scope(dice, version, 4);
    } else if dice.chance(5) {
        class["option-def"] =
            json!([{"name": "vendor-encapsulated-options", "code": 43, "type": "binary"}]);
        class["option-data"] = json!([options::in_hex(dice, 43, &dice.bytes(1..=12))]);
    }
    world::add_boot_fields(dice, &mut class);
    if dice.chance(20) {
        world::add_lifetime(dice, &mut class);
    }
    class
}

fn test(dice: &Dice, earlier: &[String], awkward: u32, depth: u32) -> String {
    let operand = || {
        let operand = test(dice, earlier, awkward, depth - 1);
        if dice.chance(50) { format!("({operand})") } else { operand }
    };
    match dice.roll(if depth == 0 { 6..=10 } else { 1..=10 }) {
        1 => format!("not {}", operand()),
        2 | 3 => format!("{} and {}", operand(), operand()),
        4 | 5 => format!("{} or {}", operand(), operand()),
        6 if !earlier.is_empty() => format!("member('{}')", dice.pick(earlier)),
        _ if dice.chance(awkward) => dice.one_of(AWKWARD).into(),
        _ => dice.one_of(COMPILABLE).into(),
    }
}
