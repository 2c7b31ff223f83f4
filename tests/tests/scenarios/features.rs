//! Settings and requests that the reference site lacks and real ones have, with default flags.

use dhcp_lab::*;
use serde_json::{Value, json};

use crate::{LONG, QUICK_SYNC};

const DAY: u32 = 86_400;

fn config_with(settings: Value) -> Value {
    let mut config = site::config(LONG);
    config.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
    config
}

fn start(version: Version, mut config: Value) -> Site {
    let lab = Lab::new();
    version.set_lease_cache(&mut config, false);
    let kea = KeaSetup::version(version).start(&lab, config);
    let mut node = Node::new(&lab);
    node.start(&[&kea], &[]);
    Site { node, kea, lab }
}

/// Makes a lease older in Kea, and has the node read that.
fn age(site: &mut Site, renewal: &Request, seconds: u32) {
    let mut lease = site.kea.command("lease4-get", json!({"ip-address": renewal.ciaddr}));
    let expiry = lease["cltt"].as_u64().unwrap() + lease["valid-lft"].as_u64().unwrap();
    lease["expire"] = (expiry - u64::from(seconds)).into();
    site.kea.command("lease4-update", lease);
    site.node.restart();
}

#[test]
fn a_day_long_lease_earns_a_hold_of_four_days_unless_max_hold_is_given() {
    let site = &mut start(
        Version::V2_2,
        config_with(json!({"valid-lifetime": DAY, "max-valid-lifetime": 30 * DAY})),
    );
    let renewal = site.node.settle(&Client::new(1));

    for (used, hold) in [(DAY / 2, 2 * DAY), (DAY + 9, 4 * DAY), (2 * DAY + 9, 4 * DAY)] {
        age(site, &renewal, used);
        assert_eq!(site.node.ack(&renewal).lease_time(), DAY);
        assert_eq!(site.kea.lease_of(renewal.ciaddr).unwrap().lifetime, hold);
    }

    site.node.start(&[&site.kea], &["--max-hold", "4h"]);
    assert_eq!(site.node.status()["subnets"][0]["no_holds"], "off");
}

#[test]
fn an_infinite_lease_stays_infinite() {
    for version in Version::ALL {
        let times = json!({"valid-lifetime": u32::MAX, "max-valid-lifetime": u32::MAX, "calculate-tee-times": true});
        let site = &mut start(version, config_with(times));
        let renewal = site.node.settle(&Client::new(1));
        let times = |ack: &Frame| [51, 58, 59].map(|code| ack.number(code));

        assert_eq!(site.node.hit(&renewal).lease_time(), u32::MAX);
        site.node.kill();
        run(&mut site.node.cli("detach"));
        site.node.restart();
        assert_eq!(times(&site.node.hit(&renewal)), times(&site.kea.ack(&renewal)));
        assert!(!site.node.status_text().contains("no holds"));
    }
}

#[test]
fn a_client_that_asks_for_ninety_days_is_told_a_time_that_lets_it_hit_at_t1() {
    let client = Client::new(1).with(51, (90 * DAY).to_be_bytes());
    for (max, told, hold) in [(DAY, 3600, 14_400), (2400, LONG, 2400)] {
        let site = &mut start(Version::V2_2, config_with(json!({"max-valid-lifetime": max})));
        let ack = site.node.lease(&client);
        let renewal = client.renew(ack.yiaddr());
        assert_eq!(ack.lease_time(), told);
        assert_eq!(site.kea.lease_of(ack.yiaddr()).unwrap().lifetime, hold);

        age(site, &renewal, told / 2);
        assert_eq!(site.node.hit(&renewal).lease_time(), told);

        site.node.start(&[&site.kea], &["--max-hold", "0s"]);
        assert_eq!(
            site.node.lease(&Client { mac: Client::new(2).mac, ..client.clone() }).lease_time(),
            max
        );
    }
}

#[test]
fn odd_but_common_requests_earn_holds_and_hit() {
    let leaf =
        [&[5, 4, 198, 18, 13, 0, 11, 4, 198, 18, 13, 254][..], b"\x97\x05\0blue\x98\0"].concat();
    let extras: [(u8, &[u8]); 4] = [
        (12, b""),
        (124, b"\0\0\x0d\xe9\x03abc"),
        (125, b"\0\0\x0d\xe9\x04\x01\x02ab"),
        (82, &leaf),
    ];
    for version in Version::ALL {
        let site = &mut start(version, site::config(LONG));
        for (n, (code, data)) in (1..).zip(extras) {
            let client = Client::new(n).with(code, data);
            let rebind = client.rebind(site.node.lease(&client).yiaddr());
            age(site, &rebind, LONG / 2);
            site.node.ack(&rebind);

            assert_eq!(
                site.kea.lease_of(rebind.ciaddr).unwrap().lifetime,
                2 * LONG,
                "option {code}"
            );
            site.node.hit(&rebind).assert_same_as(&site.kea.ack(&rebind));
        }
    }
}

#[test]
fn options_1_108_125_and_175_hit_in_a_subnet_that_is_bound_to_an_interface() {
    let mut config = config_with(json!({"option-def": [
        {"code": 175, "name": "ipxe", "type": "empty", "encapsulate": "ipxe"},
        {"code": 19, "name": "http", "space": "ipxe", "type": "uint8"},
        {"code": 176, "name": "no-pxedhcp", "space": "ipxe", "type": "uint8"},
        {"code": 1, "name": "image", "space": "vendor-2636", "type": "string"},
    ]}));
    config["client-classes"] = json!([{"name": "http", "test": "option[175].option[19].exists", "boot-file-name": "http://x/"}]);
    config["subnet4"][0]["interface"] = "eth0".into();
    config["subnet4"][0]["option-data"] = json!([
        {"name": "subnet-mask", "data": "255.255.0.0"},
        {"name": "v6-only-preferred", "data": "1800"},
        {"name": "vivso-suboptions", "data": "2636"},
        {"name": "image", "space": "vendor-2636", "data": "junos.tgz", "always-send": true},
        {"name": "ipxe"},
        {"name": "no-pxedhcp", "space": "ipxe", "data": "1"},
    ]);
    for version in Version::ALL {
        let Site { node, kea, lab: _lab } = start(version, config.clone());
        let client = Client::new(1).with(55, [1, 125, 175]).with(175, b"\xb1\x01\x07\x13\x01\x01");
        let renewal = node.settle(&client);

        for request in [renewal.clone(), client.inform(renewal.ciaddr)] {
            let ours = node.hit(&request);
            ours.assert_same_as(&kea.ack(&request));
            assert!([1, 125, 175].iter().all(|&code| ours.option(code).is_some()), "{ours:?}");
            assert_eq!(ours.file(), "http://x/");
        }
        assert!(node.kernel_answer(&renewal.with(55, [1, 108])).is_none());
        assert!(node.status_text().contains("ask for option 108"));
    }
}

#[test]
fn each_of_five_hundred_machines_boots_by_a_class_of_its_own() {
    let class = |n: u32| {
        let test =
            format!("hexstring(pkt4.mac, ':') == '{}' and option[77].exists", Client::new(n).mac);
        json!({"name": format!("node{n}"), "test": test, "boot-file-name": format!("node{n}.ipxe")})
    };
    let classes = Value::from_iter((0..500).map(class));
    let Site { node, kea: _kea, lab: _lab } =
        start(Version::V3_0, config_with(json!({"client-classes": classes})));

    for (n, file) in [(0, "node0.ipxe"), (499, "node499.ipxe"), (500, "")] {
        let client = Client::new(n);
        node.lease(&client);
        assert_eq!(node.hit(&client.discover()).file(), "");
        assert_eq!(node.hit(&client.discover().with(77, "iPXE")).file(), file);
    }
}

#[test]
fn pools_that_a_load_balancing_pair_shares_out_hit_for_their_own_clients() {
    let (lab, mut config) = (Lab::new(), site::config(LONG));
    config["subnet4"][0]["pools"] = json!([
        {"pool": "198.18.13.10 - 198.18.13.99", "client-class": "HA_kea1"},
        {"pool": "198.18.13.100 - 198.18.13.199", "client-class": "HA_kea2"},
    ]);
    let (roles, timers) = (["primary", "secondary"], json!({"heartbeat-delay": 1000}));
    let keas = KeaSetup::default().start_peers(&lab, config, "load-balancing", roles, timers);
    let mut node = Node::new(&lab);
    node.start(&keas.each_ref(), &[]);

    // Kea goes by the client id, and else by the MAC.
    let mut outcomes = std::collections::BTreeSet::new();
    for n in 0..12 {
        let renewal = node.settle(&Client::new(n).with(61, format!("machine {n}")));
        node.hit(&renewal);
        let bare = renewal.without(61);
        let is_hit = node.kernel_answer(&bare).is_some();
        let reply = node.ask(&bare.clone().with(12, "for-kea"));
        assert_eq!(is_hit, reply.is(MessageType::Ack));
        outcomes.insert((bare.ciaddr.octets()[3] < 100, is_hit));
    }
    assert_eq!(outcomes.len(), 4);
}

#[test]
fn a_pool_whose_guard_only_kea_can_test_earns_no_hold_and_is_named() {
    let mut config =
        config_with(json!({"client-classes": [{"name": "here", "test": "pkt.iface == 'eth0'"}]}));
    config["subnet4"][0]["pools"][0]["client-class"] = "here".into();
    let site = &mut start(Version::V2_2, config);
    let renewal = site.node.settle(&Client::new(1));

    age(site, &renewal, LONG / 2);
    site.node.ack(&renewal);

    assert_eq!(site.kea.lease_of(renewal.ciaddr).unwrap().lifetime, LONG);
    assert!(site.node.status_text().contains("class here: it guards addresses"));
    assert_eq!(site.node.metric("ride_out_seconds", ""), 0.0);
    assert_eq!(site.node.status()["subnets"][0]["ride_out_median_seconds"], Value::Null);
}

#[test]
fn under_a_hook_that_changes_answers_a_renewal_hits_once_kea_has_answered_its_like() {
    let lab = Lab::new();
    let rule = json!({"code": 67, "add": "hexstring(pkt4.mac, '-')"});
    let hook =
        json!({"library": Version::V2_2.hook("flex_option"), "parameters": {"options": [rule]}});
    let kea = Kea::start(&lab, config_with(json!({"hooks-libraries": [hook]})));
    let mut node = Node::new(&lab);
    node.start(&[&kea], &[]);
    let site = &mut Site { node, kea, lab };
    let renewal = site.node.settle(&Client::new(1));

    assert!(site.node.kernel_answer(&renewal).is_none());
    age(site, &renewal, LONG / 2);
    site.node.ack(&renewal);
    age(site, &renewal, LONG / 2);

    let ours = site.node.hit(&renewal);
    ours.assert_same_as(&site.kea.ack(&renewal));
    assert_eq!(ours.option(67), Some(&b"02-01-00-00-00-01"[..]));
    assert!(site.node.kernel_answer(&renewal.clone().with(93, [0, 7])).is_none());

    site.node.start(&[&site.kea], &QUICK_SYNC);
    site.kea.command("lease4-del", json!({"ip-address": renewal.ciaddr}));
    wait_until("its answer to go", || !site.node.dump("answers").contains("key"));
}

#[test]
fn a_name_that_kea_makes_up_is_in_every_hit() {
    let settings = json!({"ddns-replace-client-name": "always", "ddns-qualifying-suffix": "lab"});
    let Site { node, kea, lab: _lab } = start(Version::V2_6, config_with(settings));
    let (client, synced) = (Client::new(1), kea.settle(&Client::new(2)));
    let renewal = node.settle(&client);

    for request in [client.discover(), renewal] {
        let ours = node.hit(&request);
        ours.assert_same_as(&kea.ask(&request));
        assert_eq!(ours.option(12), Some(&b"myhost-198-18-13-11.lab"[..]));
    }
    wait_until("the other lease", || node.metric("leases", "") == 2.0);
    assert!(node.kernel_answer(&synced).is_none());
}

#[test]
fn without_match_client_id_a_reboot_under_the_id_of_an_older_lease_is_left_to_kea() {
    let site = &mut start(Version::V2_2, config_with(json!({"match-client-id": false})));
    let client = Client::new(1).with(61, "cloned");
    let reboot = client.reboot(site.node.lease(&client).yiaddr());
    site.node.hit(&reboot);

    let older = json!({"ip-address": "198.18.13.99", "hw-address": "02:00:00:00:00:99", "client-id": hex::encode("cloned")});
    site.kea.command("lease4-add", older);

    assert!(site.kea.ask(&reboot).is(MessageType::Nak));
    wait_until("the kernel to pass it on", || site.node.kernel_answer(&reboot).is_none());
    site.node.hit(&client.renew(site.kea.ask(&client.discover()).yiaddr()));
}
