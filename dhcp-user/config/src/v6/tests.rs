use std::net::Ipv6Addr;

use dhcp_ebpf::v6::maps::{Classes, LinkKey, MAX_TESTS, OptionSet, Subnet};
use serde_json::{Value, json};

use super::*;
use crate::running::with_version;
use crate::site::Standing::{self, *};

fn config() -> Value {
    json!({"valid-lifetime": 4000, "subnet6": [{
        "id": 1,
        "subnet": "2001:db8:1::/64",
        "pools": [{"pool": "2001:db8:1::100-2001:db8:1::1ff"}],
        "pd-pools": [{"prefix": "3fff:1::", "prefix-len": 48, "delegated-len": 56}],
    }]})
}

fn with(mut config: Value, scope: &str, settings: Value) -> Value {
    let scope = config.pointer_mut(scope).unwrap().as_object_mut().unwrap();
    scope.extend(settings.as_object().unwrap().clone());
    config
}

fn text(config: &Value) -> String {
    with_version(&json!({"Dhcp6": config}).to_string(), "3.0.0")
}

fn site(scope: &str, settings: Value) -> Site {
    compile(&[&text(&with(config(), scope, settings))]).unwrap()
}

fn ip(text: &str) -> Ipv6Addr {
    text.parse().unwrap()
}

/// The entry for a request with these options.
fn classes_of(site: &Site, options: &[(u16, &[u8])]) -> Option<Classes> {
    let settings = &site.tables.settings;
    let passed =
        settings.tests[..settings.test_count as usize].iter().zip(0..).map(|(test, bit)| {
            let passes = options.iter().any(|&(code, data)| {
                code == test.code
                    && (test.min_len..=test.max_len).contains(&(data.len() as u16))
                    && data[test.offset.into()..].starts_with(&test.bytes[..test.len as usize])
            });
            u32::from(passes) << bit
        });
    site.tables.classes.get(&passed.sum()).copied()
}

fn bytes(set: &OptionSet) -> &[u8] {
    &set.bytes[..set.len as usize]
}

fn left_to_kea(set: &OptionSet) -> Vec<u8> {
    (set.beats_classes & !set.codes).iter().collect()
}

#[test]
fn the_first_class_that_a_client_is_in_gives_its_boot_file() {
    let class = |name: &str, test: &str| json!({"name": name, "test": test, "option-data": [{"name": "bootfile-url", "data": name}]});
    let classes = [
        class("ipxe", "substring(option[15].hex, 2, 4) == 'iPXE'"),
        class("uefi", "option[client-arch-type].hex == 0x0007"),
        class("http", "substring(vendor-class[343].data, 0, 4) == 'HTTP'"),
    ];
    let site = site("", json!({"client-classes": classes}));
    let url = |options: &[(u16, &[u8])]| {
        let set = site.tables.options.get(&classes_of(&site, options).unwrap().options)?;
        Some(String::from_utf8(bytes(set)[4..].into()).unwrap())
    };
    assert_eq!(url(&[(61, &[0, 7])]).unwrap(), "uefi");
    assert_eq!(url(&[(61, &[0, 7]), (15, b"\0\x04iPXE")]).unwrap(), "ipxe");
    assert_eq!(url(&[(16, b"\0\0\x01\x57\0\x0aHTTPClient")]).unwrap(), "http");
    assert_eq!(url(&[(61, &[0, 7, 0, 9]), (16, b"\0\0\0\x09\0\x0aHTTPClient")]), None);
}

#[test]
fn what_only_kea_can_evaluate_costs_only_the_answers_that_it_could_change() {
    let unclear = "option[15].exists and relay6[0].option[18].hex == 'a'";
    let class = |settings| json!({"client-classes": [with(json!({"name": "a", "test": unclear}), "", settings)]});
    let member: &[(u16, &[u8])] = &[(15, b"x")];

    assert!(classes_of(&site("", class(json!({}))), member).is_some());
    for settings in [json!({"name": "DROP"}), json!({"valid-lifetime": 60})] {
        let site = site("", class(settings));
        assert!(classes_of(&site, member).is_none() && classes_of(&site, &[]).is_some());
        assert!(site.exceptions[0].contains("relay6"), "{:?}", site.exceptions);
    }
    let site = site("", class(json!({"option-data": [{"code": 23, "data": "::1"}]})));
    let options = classes_of(&site, member).unwrap().options;
    assert_eq!(left_to_kea(&site.tables.options[&options]), [23]);
}

#[test]
fn no_value_settles_an_option_that_an_unclear_class_may_force_or_forbid() {
    for flag in ["always-send", "never-send"] {
        let option = json!({"code": 23, "data": "::1"});
        let flagged = with(option.clone(), "", json!({flag: true}));
        let site = site(
            "",
            json!({"client-classes": [
                {"name": "ALL", "option-data": [option]},
                {"name": "a", "test": "pkt6.msgtype == 5", "option-data": [flagged]},
            ]}),
        );
        let options = classes_of(&site, &[]).unwrap().options;
        assert_eq!(left_to_kea(&site.tables.options[&options]), [23], "{flag}");
    }
}

#[test]
fn kea_2_2_renews_with_the_subnets_lifetime_whatever_the_class() {
    let config =
        with(config(), "", json!({"client-classes": [{"name": "ALL", "valid-lifetime": 60}]}));
    let sets_valid = |version| {
        let site = compile(&[&with_version(&json!({"Dhcp6": config}).to_string(), version)]);
        Some(classes_of(&site.unwrap(), &[])?.sets_valid)
    };
    assert_eq!(["2.2.0", "2.6.3", ""].map(sets_valid), [Some(0), Some(1), None]);
}

#[test]
fn a_pool_that_repeats_its_subnets_option_has_a_set_of_its_own() {
    let option = json!({"option-data": [{"code": 23, "data": "::1"}]});
    let config = with(with(config(), "/subnet6/0", option.clone()), "/subnet6/0/pools/0", option);
    let subnet = *compile(&[&text(&config)]).unwrap().tables.subnets[&1];
    assert_ne!(subnet.pools[0].options, subnet.options);
}

#[test]
fn tests_beyond_the_kernels_room_are_left_to_kea() {
    let class = |n: usize| json!({"name": format!("c{n}"), "test": format!("option[61].exists and option[61].hex == 0x{n:04x}"), "valid-lifetime": 100 + n});
    let site = site("", json!({"client-classes": Vec::from_iter((0..MAX_TESTS).map(class))}));
    assert_eq!(classes_of(&site, &[(61, &[0, 3])]).unwrap().valid.default, 103);
    assert!(classes_of(&site, &[(61, &[0, MAX_TESTS as u8 - 1])]).is_none());
    assert!(classes_of(&site, &[]).is_some());
}

#[test]
fn a_pool_with_an_excluded_prefix_leaves_option_67_to_kea() {
    let site = site(
        "/subnet6/0/pd-pools/0",
        json!({"excluded-prefix": "3fff:1::", "excluded-prefix-len": 64}),
    );
    let subnet = &site.tables.subnets[&1];
    assert_eq!((subnet.pool_count, subnet.pools[0].prefix_len), (1, 56));
    assert_eq!(left_to_kea(&site.tables.options[&subnet.pools[0].options]), [67]);
    assert!(left_to_kea(&site.tables.options[&subnet.options]).is_empty());
}

#[test]
fn a_reservation_makes_its_client_witnessed_and_keeps_others_from_its_address() {
    let reservations = json!([
        {"duid": "00:03:01", "ip-addresses": ["2001:db8:1::101", "2001:db8:1::5"]},
        {"hw-address": "02:00:00:00:00:01", "prefixes": ["3fff:9::/56"]},
    ]);
    let site = site("/subnet6/0", json!({"reservations": reservations}));
    let (reserved, other) = (Some([2, 0, 0, 0, 0, 1]), Some([2, 0, 0, 0, 0, 2]));
    let cases: [(_, _, u8, _, Standing); 9] = [
        ("2001:db8:1::100", 0, 9, other, Ordinary),
        ("3fff:1::", 56, 9, other, Ordinary),
        ("3fff:1::", 60, 9, other, Refused),
        ("2001:db8:1::6", 0, 9, other, Refused),
        ("2001:db8:1::101", 0, 9, None, Refused),
        ("2001:db8:1::5", 0, 1, other, WitnessedOnly),
        ("2001:db8:1::100", 0, 1, other, WitnessedOnly),
        ("2001:db8:1::100", 0, 9, None, WitnessedOnly),
        ("3fff:9::", 56, 9, reserved, WitnessedOnly),
    ];
    for (address, len, duid, mac, expected) in cases {
        let standing = site.standing(1, (ip(address), len), Client { duid: &[0, 3, duid], mac });
        assert_eq!(standing, expected, "{address} of {duid} with {mac:?}");
    }
    assert_eq!(site.subnet_of(ip("3fff:9::")), Some(1));
    assert!(!site.tables.subnets[&1].is(Subnet::PERSONAL));
}

#[test]
fn a_reservation_that_may_change_the_lifetimes_is_left_to_kea() {
    let config =
        with(config(), "", json!({"client-classes": [{"name": "a", "valid-lifetime": 60}]}));
    let reservation = json!({"reservations": [{"duid": "00:03:01", "client-classes": ["a"]}]});
    let site = compile(&[&text(&with(config, "/subnet6/0", reservation))]).unwrap();
    let client = Client { duid: &[0, 3, 1], mac: None };
    assert_eq!(site.standing(1, (ip("2001:db8:1::100"), 0), client), Refused);
    assert!(site.tables.subnets[&1].is(Subnet::PERSONAL));
}

#[test]
fn whatever_else_could_change_an_answer_is_named() {
    let peers = json!([{"name": "a", "role": "primary"}, {"name": "b", "role": "secondary"}]);
    let pair = json!({"high-availability": [{"mode": "load-balancing", "peers": peers}]});
    let pair = json!({"hooks-libraries": [{"library": "libdhcp_ha.so", "parameters": pair}]});
    let guarded =
        with(with(config(), "", pair), "/subnet6/0/pools/0", json!({"client-class": "HA_a"}));
    let names =
        json!({"dhcp-ddns": {"enable-updates": true}, "ddns-replace-client-name": "always"});
    for (settings, is_forwarded, cause) in [
        (json!({"option-data": [{"name": "unicast", "data": "::1"}]}), true, "option 12"),
        (json!({"never-heard-of": 1}), true, "never-heard-of"),
        (json!({"valid-lifetime": 0}), true, "valid-lifetime"),
        (json!({"client-classes": [{"name": "DROP", "test": "pkt6.msgtype == 5"}]}), true, "DROP"),
        (json!({"hooks-libraries": [{"library": "/x/libdhcp_radius.so"}]}), false, "radius"),
        (json!({"hosts-databases": [{}]}), false, "hosts database"),
        (
            json!({"option-data": [{"code": 17, "data": "9", "always-send": true}]}),
            false,
            "always-send",
        ),
        (names, false, "ddns-replace-client-name"),
        (guarded, false, "load balancing"),
    ] {
        let site = site("", settings);
        let Facts { forwarded, witnessed_only, .. } = &*site.subnets[&1];
        let why = if is_forwarded { forwarded } else { witnessed_only };
        assert!(why.as_ref().is_some_and(|why| why.contains(cause)), "{cause}: {why:?}");
        assert_eq!(site.tables.subnets[&1].forwarded != 0, is_forwarded, "{cause}");
    }
}

#[test]
fn peers_may_differ_in_their_duids_and_in_nothing_that_changes_an_answer() {
    let peer = |settings| text(&with(config(), "", settings));
    let one = peer(json!({"server-id": {"type": "LL"}}));
    let same = compile(&[&one, &peer(json!({"server-id": {"type": "EN"}}))]).unwrap();
    assert_eq!(same, compile(&[&one]).unwrap());
    let different = compile(&[&one, &peer(json!({"valid-lifetime": 9}))]).unwrap();
    assert!(same.subnets[&1].forwarded.is_none() && different.subnets[&1].forwarded.is_some());
}

#[test]
fn a_relay_leads_to_the_lowest_id_and_an_address_to_the_narrowest_prefix() {
    let relay = json!({"ip-addresses": ["3fff::1"]});
    let subnets =
        json!([{"id": 9, "subnet": "3fff:1:0:9::/64"}, {"id": 8, "subnet": "2001:db8:8::/48"}]);
    let site = site("", json!({"shared-networks": [{"relay": relay, "subnet6": subnets}]}));
    assert_eq!(site.tables.links[&(ip("3fff::1").octets(), LinkKey::RELAY)].subnet, 8);
    assert_eq!(site.tables.settings.link_prefixes[..3], [64, 48, 0]);
    let homes = ["3fff:1:0:8::", "3fff:1:0:9::", "3fff:1:0:a::", "3fff:2::"];
    assert_eq!(homes.map(|at| site.subnet_of(ip(at))), [Some(1), Some(9), Some(1), None]);
}

#[test]
fn no_value_in_any_place_makes_it_panic() {
    fn places(value: &Value, at: String, all: &mut Vec<String>) {
        let fields = value.as_object().into_iter().flatten().map(|(key, it)| (key.clone(), it));
        let items =
            value.as_array().into_iter().flatten().zip(0..).map(|(it, i)| (format!("{i}"), it));
        fields.chain(items).for_each(|(step, inner)| places(inner, format!("{at}/{step}"), all));
        all.push(at);
    }
    let class =
        json!({"name": "a", "test": "option[1].exists", "option-data": [{"code": 7, "data": "1"}]});
    let config = with(config(), "", json!({"client-classes": [class], "t1-percent": 0.5}));
    let odd = json!([
        null,
        0,
        129,
        255,
        65535,
        u32::MAX,
        -1,
        1e99,
        "",
        "::/0",
        "::2-::1",
        "é",
        [],
        {},
        [{}],
        "substring(option[1].hex, 2147483647, 2147483647) == ''",
        "vendor-class[",
        "relay6[0]."
    ]);
    let mut all = Vec::new();
    places(&config, String::new(), &mut all);
    for (place, value) in
        all.iter().flat_map(|at| odd.as_array().unwrap().iter().map(move |it| (at, it)))
    {
        let mut config = config.clone();
        *config.pointer_mut(place).unwrap() = value.clone();
        drop(compile(&[&text(&config)]));
    }
    assert!(compile(&[]).is_err() && compile(&["{\"Dhcp4\": {}}"]).is_err());
}
