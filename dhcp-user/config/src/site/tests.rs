use serde_json::{Value, json};

use super::*;

fn compile(dhcp4: &Value) -> anyhow::Result<Site> {
    super::compile(&serde_json::from_value(dhcp4.clone())?)
}

const MAC: Mac = [2, 0, 0, 0, 0, 1];

/// Subnet `id` is 10.0.ID.0/24, with a pool from 10 to 99.
fn subnet(id: u8, more: Value) -> Value {
    let pool = json!({"pool": format!("10.0.{id}.10 - 10.0.{id}.99")});
    let mut subnet = json!({"id": id, "subnet": format!("10.0.{id}.0/24"), "pools": [pool]});
    subnet.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    subnet
}

fn standing(config: &Value, last_byte: u8, id: &[u8]) -> Standing {
    compile(config).unwrap().standing(1, [10, 0, 1, last_byte].into(), Client { mac: MAC, id })
}

#[test]
fn a_pool_has_three_spellings() {
    for pool in ["10.0.0.16 - 10.0.0.31", "10.0.0.16-10.0.0.31", " 10.0.0.16/28"] {
        assert_eq!(parse_pool(pool), Ok(([10, 0, 0, 16].into(), [10, 0, 0, 31].into())));
    }
    assert!(matches!(parse_pool("10.0.0.9 - 10.0.0.1"), Err(PoolError::Backwards(..))));
    assert!(matches!(parse_pool("10.0.0.1"), Err(PoolError::Syntax(_))));
}

#[test]
fn what_the_kernel_cannot_serve_forwards_its_own_subnet_with_the_reason() {
    let option = |option| json!({"option-data": [option]});
    let cases = [
        (
            option(json!({"code": 108, "data": "300"})),
            "subnet option 108 (v6-only-preferred) makes",
        ),
        (option(json!({"name": "subnet-mask", "data": "255.0.0.0"})), "option 1 (subnet-mask) is"),
        (option(json!({"code": 2, "space": "vendor-4491", "data": "00"})), "a vendor option"),
        (option(json!({"code": 43, "csv-format": false, "data": ""})), "shows no data"),
        (
            option(json!({"code": 42, "data": "10.0.0.1", "client-classes": ["a"]})),
            "client-classes",
        ),
        (json!({"interface": "eth0"}), "interface"),
        (json!({"4o6-subnet": "2001:db8::/64"}), "DHCPv6"),
        (json!({"subnet": "10.9.9.9/32"}), "/32"),
    ];
    for (settings, reason) in cases {
        let site =
            compile(&json!({"subnet4": [subnet(1, settings), subnet(2, json!({}))]})).unwrap();
        assert!(
            site.subnets[&1].forwarded.as_ref().unwrap().contains(reason),
            "{:?}",
            site.subnets[&1]
        );
        assert_eq!([1, 2].map(|id| site.tables.subnets[&id].forwarded), [1, 0]);
    }
}

#[test]
fn options_past_the_kernels_reach_forward_their_subnet() {
    for (total, forwarded) in [(1024, 0), (1025, 1)] {
        let option = |(code, len): (u8, usize)| json!({"code": code, "csv-format": false, "data": "ab".repeat(len - 2)});
        let options: Vec<_> = (224..).zip([250, 250, 250, 250, total - 1000]).map(option).collect();
        let site = compile(&json!({"subnet4": [subnet(1, json!({"option-data": options}))]}));
        assert_eq!(site.unwrap().tables.subnets[&1].forwarded, forwarded);
    }
}

#[test]
fn subnets_that_overlap_are_both_forwarded() {
    let wide = subnet(3, json!({"subnet": "10.0.2.0/23"}));
    let site =
        compile(&json!({"subnet4": [subnet(1, json!({})), subnet(2, json!({})), wide]})).unwrap();
    let reasons: Vec<_> = site.subnets.values().map(|facts| facts.forwarded.as_deref()).collect();
    let overlaps = ["it overlaps subnet 3 (10.0.2.0/23)", "it overlaps subnet 2 (10.0.2.0/24)"];
    assert_eq!(reasons, [None, Some(overlaps[0]), Some(overlaps[1])]);
}

#[test]
fn a_relays_subnet_inside_one_with_a_lower_id_is_named() {
    let inner = subnet(2, json!({"relay": {"ip-addresses": ["172.16.0.1"]}}));
    for (id, hidden) in [(1, 1), (3, 0)] {
        let outer = subnet(id, json!({"subnet": "10.0.0.0/16"}));
        assert_eq!(
            compile(&json!({"subnet4": [outer, inner]})).unwrap().hidden_subnets.len(),
            hidden
        );
    }
}

#[test]
fn what_a_sibling_subnet_or_a_pool_adds_to_an_answer_counts() {
    let sibling = subnet(2, json!({"option-data": [{"code": 108, "data": "300"}]}));
    let config = json!({"shared-networks": [{"subnet4": [subnet(1, json!({})), sibling]}]});
    assert_eq!(compile(&config).unwrap().tables.subnets[&1].forwarded, 1);

    let pools = json!([{"pool": "10.0.1.0/25", "ddns-replace-client-name": "always"}]);
    let config = json!({"subnet4": [subnet(1, json!({"pools": pools}))]});
    assert_eq!(standing(&config, 10, &[]), Standing::WitnessedOnly);

    for setting in ["ddns-qualifying-suffix", "hostname-char-set"] {
        let pools = json!([{"pool": "10.0.1.0/25", setting: "x"}]);
        let site = compile(&json!({"subnet4": [subnet(1, json!({"pools": pools}))]})).unwrap();
        assert!(!site.subnets[&1].echoes_clean_names, "{setting}");
    }
}

#[test]
fn a_class_that_only_kea_can_test_is_doubtful_only_if_it_changes_answers() {
    let test = "option[77].exists and pkt4.mac == 0x020000000001";
    let classes = json!([{"name": "idle", "test": test}, {"name": "boots", "test": test, "boot-file-name": "x"}]);
    let site = compile(&json!({"client-classes": classes})).unwrap();
    assert_eq!(site.doubtful_classes, [("boots".into(), "its test uses pkt4.mac".into())].into());
    let classifier = &site.tables.settings.classifier;
    assert!(!classifier.doubt.is_empty() && !classifier.bare.meets(&classifier.doubt));
}

#[test]
fn a_reservation_decides_the_standing_of_its_client_and_its_address() {
    use Standing::*;
    let mac = "02:00:00:00:00:01";
    let duid_id = [255, 0, 0, 0, 1, 0, 3, 0xab];
    let cases: [(Value, u8, &[u8], Standing); 11] = [
        (json!({"hw-address": "02:00:00:00:00:02", "hostname": "x"}), 10, &[], Ordinary),
        (json!({"hw-address": "02:00:00:00:00:02", "hostname": "x"}), 200, &[], Refused),
        (json!({"hw-address": "02:00:00:00:00:02", "ip-address": "10.0.1.10"}), 10, &[], Refused),
        (json!({"hw-address": mac, "ip-address": "10.0.1.200"}), 200, &[], Ordinary),
        (json!({"hw-address": mac, "ip-address": "10.0.1.200"}), 10, &[], Refused),
        (json!({"hw-address": mac, "hostname": "x"}), 10, &[], WitnessedOnly),
        (json!({"client-id": "01020000000001", "ip-address": "10.0.1.10"}), 10, &[], WitnessedOnly),
        (json!({"client-id": "C0DE", "hostname": "x"}), 10, &[0xc0, 0xde], WitnessedOnly),
        (json!({"duid": "00:03:ab", "hostname": "x"}), 10, &duid_id, WitnessedOnly),
        (json!({"duid": "00:03:cd", "hostname": "x"}), 10, &duid_id, Ordinary),
        (json!({"circuit-id": "6574", "hostname": "x"}), 10, &[], WitnessedOnly),
    ];
    for (host, last_byte, id, expected) in cases {
        let config = json!({"subnet4": [subnet(1, json!({"reservations": [host]}))]});
        assert_eq!(standing(&config, last_byte, id), expected, "{config}");
    }
}

#[test]
fn reservations_count_where_kea_looks_for_them() {
    let host = json!([{"hw-address": "02:00:00:00:00:01", "hostname": "x"}]);
    let (plain, reserving) = (subnet(1, json!({})), subnet(2, json!({"reservations": host})));
    let ignoring = subnet(1, json!({"reservations": host, "reservations-in-subnet": false}));
    let cases = [
        (json!({"subnet4": [plain, reserving]}), false),
        (json!({"shared-networks": [{"subnet4": [plain, reserving]}]}), true),
        (json!({"subnet4": [plain], "reservations": host}), false),
        (json!({"subnet4": [plain], "reservations": host, "reservations-global": true}), true),
        (json!({"subnet4": [ignoring]}), false),
        (json!({"subnet4": [plain], "hosts-databases": [{"type": "mysql"}]}), true),
        (json!({"subnet4": [plain], "hooks-libraries": [{"library": "/x/libdhcp_ha.so"}]}), false),
        (json!({"subnet4": [plain], "hooks-libraries": [{"library": "libdhcp_flex_id.so"}]}), true),
    ];
    for (config, personal) in cases {
        assert_eq!(standing(&config, 10, &[]) == Standing::WitnessedOnly, personal, "{config}");
        assert_eq!(compile(&config).unwrap().tables.subnets[&1].needs_lease != 0, personal);
    }
}

#[test]
fn a_test_on_known_makes_every_reservation_personal() {
    let host = json!([{"hw-address": "02:00:00:00:00:01", "ip-address": "10.0.1.10"}]);
    let config = json!({
        "client-classes": [{"name": "ours", "test": "member('KNOWN')", "boot-file-name": "x"}],
        "subnet4": [subnet(1, json!({"reservations": host}))],
    });
    assert_eq!(standing(&config, 10, &[]), Standing::WitnessedOnly);
}

#[test]
fn a_known_client_without_a_reserved_address_may_be_kept_out_of_its_pool() {
    let pools = json!([{"pool": "10.0.1.0/25", "client-class": "UNKNOWN"}]);
    for (address, out_of_pool) in [("0.0.0.0", false), ("10.0.1.10", true)] {
        let host = json!([{"hw-address": "02:00:00:00:00:01", "ip-address": address}]);
        let settings =
            json!({"pools": pools, "reservations": host, "reservations-out-of-pool": out_of_pool});
        let config = json!({"subnet4": [subnet(1, settings)]});
        assert_eq!(standing(&config, 10, &[]), Standing::WitnessedOnly, "{config}");
    }
}

#[test]
fn a_client_whose_reservation_may_change_its_lifetime_is_left_to_kea() {
    let host = json!([{"hw-address": "02:00:00:00:00:01", "client-classes": ["brief"]}]);
    let config = json!({
        "client-classes": [{"name": "brief", "valid-lifetime": 60}],
        "subnet4": [subnet(1, json!({"reservations": host}))],
    });
    assert_eq!(standing(&config, 10, &[]), Standing::Refused);
}

#[test]
fn a_large_site_shares_its_option_sets() {
    let subnet = |id: u32| {
        let address = |last: u32| Ipv4Addr::from_bits(0x0a00_0000 + (id << 8) + last);
        let host =
            |n| json!({"hw-address": format!("0200{id:04x}00{n:02x}"), "ip-address": address(n)});
        json!({
            "id": id,
            "subnet": format!("{}/24", address(0)),
            "option-data": [{"code": 15, "data": format!("zone{}", id % 4)}],
            "reservations": (1..=25).map(host).collect::<Value>(),
        })
    };
    let site = compile(&json!({"subnet4": (1..=4096).map(subnet).collect::<Value>()})).unwrap();
    assert_eq!((site.tables.links.len(), site.tables.options.len()), (4096, 4));
    let client = Client { mac: [2, 0, 0x10, 0, 0, 25], id: &[] };
    assert_eq!(site.standing(4096, [10, 16, 0, 25].into(), client), Standing::Ordinary);
}

#[test]
fn what_would_not_fit_the_maps_is_refused_with_the_cure() {
    let relays: Vec<_> = (0..70_000).map(|n| Ipv4Addr::from_bits(0xac10_0000 + n)).collect();
    let config = json!({"subnet4": [subnet(1, json!({"relay": {"ip-addresses": relays}}))]});
    let refusal = compile(&config).unwrap_err().to_string();
    assert!(refusal.contains("70001 subnets and relay addresses, and at most 65536"), "{refusal}");
}

#[test]
fn only_some_configs_can_change_without_a_reload() {
    let hook =
        |name: &str| json!({"hooks-libraries": [{"library": format!("/x/libdhcp_{name}.so")}]});
    for (config, can) in [
        (hook("lease_cmds"), false),
        (hook("subnet_cmds"), true),
        (hook("home_made"), true),
        (json!({"config-control": {"config-databases": []}}), false),
        (json!({"config-control": {"config-databases": [{"type": "mysql"}]}}), true),
    ] {
        assert_eq!(
            can_change_unseen(&serde_json::from_value(config.clone()).unwrap()),
            can,
            "{config}"
        );
    }
}
