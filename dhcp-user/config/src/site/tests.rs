use dhcp_ebpf::bits::Bits;
use dhcp_ebpf::maps::{Host, Subnet};
use serde_json::{Value, json};

use super::*;

fn compile(dhcp4: &Value) -> anyhow::Result<Site> {
    super::compile(&serde_json::from_value(dhcp4.clone())?)
}

/// Subnet `id` is 10.0.ID.0/24, with a pool from 10 to 99.
fn subnet(id: u8, more: Value) -> Value {
    let pool = json!({"pool": format!("10.0.{id}.10 - 10.0.{id}.99")});
    let mut subnet = json!({"id": id, "subnet": format!("10.0.{id}.0/24"), "pools": [pool]});
    subnet.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    subnet
}

fn standing(config: &Value, last_byte: u8) -> Standing {
    compile(config).unwrap().standing(1, [10, 0, 1, last_byte].into())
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
            option(json!({"name": "dhcp-renewal-time", "data": "9"})),
            "subnet option 58 (dhcp-renewal-time) is",
        ),
        (option(json!({"code": 125, "data": "4491", "always-send": true})), "a vendor option"),
        (option(json!({"code": 43, "csv-format": false, "data": ""})), "shows no data"),
        (
            option(json!({"code": 42, "data": "10.0.0.1", "client-classes": ["a"]})),
            "client-classes",
        ),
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
    let Site { tables, exceptions, .. } = compile(&config).unwrap();
    assert_eq!(tables.options[&tables.subnets[&1].options].get().left_to_kea(), Bits::of(&[108]));
    assert!(exceptions[0].contains("ask for option 108"), "{exceptions:?}");

    let pools = json!([{"pool": "10.0.1.0/25", "ddns-replace-client-name": "always"}]);
    let config = json!({"subnet4": [subnet(1, json!({"pools": pools}))]});
    assert!(compile(&config).unwrap().tables.subnets[&1].is(Subnet::GENERATES_NAMES));

    for setting in ["ddns-qualifying-suffix", "hostname-char-set"] {
        let pools = json!([{"pool": "10.0.1.0/25", setting: "x"}]);
        let site = compile(&json!({"subnet4": [subnet(1, json!({"pools": pools}))]})).unwrap();
        assert!(!site.subnets[&1].echoes_clean_names, "{setting}");
    }
}

#[test]
fn a_class_that_only_kea_can_test_is_doubtful_only_if_it_changes_answers() {
    let test = "option[77].exists and pkt4.giaddr == 10.0.0.1";
    let classes = json!([{"name": "idle", "test": test}, {"name": "boots", "test": test, "boot-file-name": "x"}]);
    let site = compile(&json!({"client-classes": classes})).unwrap();
    assert_eq!(
        site.doubtful_classes,
        [("boots".into(), "its test uses pkt4.giaddr".into())].into()
    );
    let classifier = &site.tables.settings.classifier;
    assert!(!classifier.doubt.is_empty() && !classifier.bare.meets(&classifier.doubt));
}

#[test]
fn an_address_stands_by_its_pool_and_its_reservation() {
    let host = |last: u8| json!({"hw-address": format!("02:00:00:00:00:{last:02x}"), "ip-address": format!("10.0.1.{last}")});
    let config = |settings: Value| {
        let mut subnet = subnet(1, settings);
        subnet["reservations"] = json!([host(10), host(200)]);
        json!({"subnet4": [subnet], "reservations": [host(11), host(201)]})
    };
    use Standing::*;
    let cases = [
        (json!({}), [Reserved, Reserved, Ordinary, Refused]),
        (json!({"reservations-global": true}), [Reserved, Reserved, Ordinary, Reserved]),
        (json!({"reservations-out-of-pool": true}), [Ordinary, Reserved, Ordinary, Refused]),
        (json!({"reservations-in-subnet": false}), [Ordinary, Refused, Ordinary, Refused]),
    ];
    for (settings, expected) in cases {
        let config = config(settings);
        assert_eq!([10, 200, 11, 201].map(|last| standing(&config, last)), expected, "{config}");
    }
}

#[test]
fn a_subnet_is_witnessed_whole_where_the_config_does_not_tell_all() {
    let reserving = subnet(2, json!({"reservations": [{"hw-address": "02:00:00:00:00:01"}]}));
    let (plain, other) = (subnet(1, json!({})), subnet(1, json!({"reservations-global": true})));
    let cases = [
        (json!({"shared-networks": [{"subnet4": [plain, reserving]}]}), false),
        (json!({"shared-networks": [{"subnet4": [other, reserving]}]}), true),
        (json!({"subnet4": [plain], "hosts-databases": [{"type": "mysql"}]}), true),
        (json!({"subnet4": [plain], "hooks-libraries": [{"library": "/x/libdhcp_ha.so"}]}), false),
        (json!({"subnet4": [plain], "hooks-libraries": [{"library": "libdhcp_flex_id.so"}]}), true),
    ];
    for (config, personal) in cases {
        assert_eq!(standing(&config, 10) == Standing::WitnessedOnly, personal, "{config}");
        assert_eq!(compile(&config).unwrap().tables.subnets[&1].is(Subnet::PERSONAL), personal);
    }
}

#[test]
fn a_reservation_that_only_kea_can_follow_is_named_with_the_cause() {
    let cases = [
        (json!({"hostname": "x".repeat(62)}), "longer than 61 bytes"),
        (
            json!({"server-hostname": "x".repeat(60), "boot-file-name": "x".repeat(101)}),
            "160 bytes",
        ),
        (json!({"client-classes": ["DROP"]}), "a built-in class"),
        (json!({"option-data": [{"code": 58, "data": "9"}]}), "reservation option 58"),
    ];
    for (mut host, cause) in cases {
        host["hw-address"] = "02:00:00:00:00:01".into();
        let site =
            compile(&json!({"subnet4": [subnet(1, json!({"reservations": [host]}))]})).unwrap();
        assert!(site.exceptions[0].contains(cause), "{:?}", site.exceptions);
        assert!(site.tables.hosts.iter().all(|(_, host)| host.marks == Host::UNCLEAR));
    }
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
    assert_eq!(site.tables.hosts.count(), 4096 * 25);
    assert_eq!(site.standing(4096, [10, 16, 0, 25].into()), Standing::Reserved);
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
            can_change_unseen(
                &serde_json::from_value::<crate::model::Dhcp4>(config.clone()).unwrap()
            ),
            can,
            "{config}"
        );
    }
}
