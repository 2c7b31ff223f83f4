//! The encoder beside real Kea, on options as people spell them. Kea's running config respells
//! much, but resources and `check` see the original.

use std::net::Ipv4Addr;

use dhcp_config::{
    options::{Definitions, OptionData},
    site::why_forwarded,
};
use dhcp_lab::*;
use serde_json::{Value, json};

use crate::{options::hex_spellings, tuned};

/// Each option is tried with all of these that the encoder takes for it.
const VALUES: [&str; 17] = [
    "192.0.2.1",
    "192.0.2.1,192.0.2.2, 192.0.2.3",
    "1",
    "-3600",
    "0x1F",
    "c0de",
    "1, 2, 0x3",
    "TRUE",
    "true, 192.0.2.1, 192.0.2.2",
    "0, c0de",
    " one\\, two, three",
    "Lab.Example.com., example.com",
    "0.0.0.0/0 - 192.0.2.1, 10.1.128.0/17-192.0.2.2",
    "1, 192.0.2.1, 192.0.2.2, a.example, b.example",
    "4, 3/4",
    "8, 32, 2001:db8::, 192.0.2.1, 192.0.2.2",
    "https://example.com/a\\\\b",
];

/// Options with no values to try, and the server id.
const UNTRIED: [u8; 3] = [43, 54, 162];

fn is_defined(code: u8, version: Version) -> bool {
    match code {
        121 | 143 | 151..=157 => version != Version::V2_2,
        // A container from 3.0 on, and undefined before.
        122 => false,
        _ => !UNTRIED.contains(&code) && why_forwarded(code, false).is_none(),
    }
}

#[test]
fn every_standard_option_in_every_spelling_encodes_as_kea_sends_it() {
    let definitions = Definitions::default();
    let encode = |option: &Value| {
        let option: OptionData = serde_json::from_value(option.clone()).unwrap();
        option.encode(&[], &definitions).ok()
    };
    for version in Version::ALL {
        let mut cases = vec![
            json!({"code": 43, "csv-format": false, "data": "06:01:08:0:01:02:c0:de:ff:09"}),
            json!({"code": 150, "data": "abc"}),
            json!({"code": 150, "data": "0xabc"}),
            json!({"code": 67, "csv-format": false, "data": " ' a, b ' "}),
        ];
        for name in definitions.names() {
            let code = definitions.code(name).unwrap();
            if is_defined(code, version) {
                let spelt = VALUES.iter().map(|data| json!({"name": name, "data": data}));
                let taken: Vec<_> = spelt.filter(|option| encode(option).is_some()).collect();
                let bytes =
                    encode(taken.first().unwrap_or_else(|| panic!("no value suits {name}")));
                let hex = &hex_spellings(&bytes.unwrap().data)[usize::from(code) % 5];
                cases.extend(taken);
                cases.push(json!({"code": code, "csv-format": false, "data": hex}));
            }
        }

        let network = |case: usize| Ipv4Addr::from_bits(0x0a00_0000 + ((case as u32) << 8));
        let subnets = cases.iter().enumerate().map(|(case, option)| {
            json!({"id": case + 1, "subnet": format!("{}/24", network(case)), "option-data": [option]})
        });
        let lab = Lab::new();
        let kea = KeaSetup { api: Api::Unix, ..KeaSetup::version(version) }.start(&lab, json!({}));
        kea.reconfigure(tuned(json!({"subnet4": subnets.collect::<Value>()}), version)).unwrap();

        for (case, option) in cases.iter().enumerate() {
            let ours = encode(option).unwrap();
            let address = Ipv4Addr::from_bits(network(case).to_bits() + 1);
            let keas = kea.ack(&Client::new(1).with(55, [ours.code]).inform(address));
            assert_eq!(keas.option(ours.code), Some(&ours.data[..]), "{version:?}: {option}");
        }
    }
}
