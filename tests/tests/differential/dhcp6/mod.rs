//! The same for DHCPv6: the real bytecode beside real kea-dhcp6. The same variables apply.

mod judge;
mod node;
mod options;
mod requests;
mod world;

use std::collections::BTreeMap;

use dhcp_lab::v6::{Client, Kind, Message, code, site};
use dhcp_lab::*;
use serde_json::Value;

use super::DIFFERENCES_SHOWN;
use crate::dice::Dice;
use judge::judge;
use node::Node;
use requests::Tenant;
use world::World;

const DEFAULT_REQUESTS: u64 = 45_000;
/// Few, since a rare fault needs a rare config more than a rare request.
const PER_CONFIG: u64 = 200;
/// With fewer, the share of hits is a matter of chance.
const MIN_CONFIGS: u64 = 50;
/// The least share of hits. Many requests are odd on purpose, and some configs leave all to Kea.
const FLOORS: [(Kind, &str, f64); 6] = [
    (Kind::SOLICIT, "Solicit", 0.1),
    (Kind::REQUEST, "Request", 0.1),
    (Kind::CONFIRM, "Confirm", 0.07),
    (Kind::RENEW, "Renew", 0.12),
    (Kind::REBIND, "Rebind", 0.12),
    (Kind::INFORMATION_REQUEST, "Information-request", 0.12),
];

#[test]
fn no_hit_differs_from_kea_2_2() {
    no_hit_differs(Version::V2_2);
}

#[test]
fn no_hit_differs_from_kea_2_6() {
    no_hit_differs(Version::V2_6);
}

#[test]
fn no_hit_differs_from_kea_3_0() {
    no_hit_differs(Version::V3_0);
}

fn no_hit_differs(version: Version) {
    let requests = setting("DHCP_LAB_REQUESTS", DEFAULT_REQUESTS).div_ceil(3);
    let configs = setting("DHCP_LAB_CONFIGS", requests.div_ceil(PER_CONFIG));
    let first_seed = setting("DHCP_LAB_SEED", 1000 * (version as u64 + 1));
    let lab = Lab::dual_stack();
    let (kea, mut node) = start(&lab, version);
    let (mut all, mut by_kind, mut failed) = (Tally::default(), BTreeMap::new(), Vec::new());

    for seed in first_seed..first_seed + configs {
        let dice = &Dice::new(seed);
        let World { config, tenants } = World::generate(dice, version);
        kea.reconfigure(tuned(config.clone(), version))
            .unwrap_or_else(|error| panic!("seed {seed}: Kea refuses {config}: {error}"));
        for lease in tenants.iter().flat_map(Tenant::leases) {
            kea.command("lease6-add", lease);
        }
        node.sync(&kea);

        let any = |_| requests::any(dice, &tenants, &node.server);
        let requests = Vec::from_iter((0..requests.div_ceil(configs)).map(any));
        let verdicts = judge(&node, &kea, &requests);
        for (request, verdict) in requests.iter().zip(&verdicts) {
            all.add(verdict);
            by_kind.entry(request.kind.0).or_insert_with(Tally::default).add(verdict);
        }
        let different = describe(&requests, &verdicts);
        if !different.is_empty() {
            println!("seed {seed}: {config}\n{different}\n");
            failed.push(seed);
        }
    }

    println!("kea-dhcp6 {}, {configs} configs: {all}", version.number());
    assert!(
        failed.is_empty(),
        "hits differ; repeat with DHCP_LAB_CONFIGS=1 and DHCP_LAB_SEED in {failed:?}"
    );
    for (kind, name, floor) in FLOORS {
        let share = by_kind.get(&kind.0).map_or(0.0, Tally::hit_share);
        println!("  {name}: {:.0}% hit", share * 100.0);
        assert!(configs < MIN_CONFIGS || share >= floor, "too few hits to tell for {name}");
    }
}

#[test]
fn a_booting_machine_gets_keas_boot_file_by_its_architecture_or_its_user_class() {
    let class = |name: &str, test: &str| {
        let url =
            serde_json::json!({"name": "bootfile-url", "data": format!("tftp://[::1]/{name}")});
        serde_json::json!({"name": name, "test": test, "option-data": [url]})
    };
    let mut config = site::config(1200);
    config["client-classes"] = Value::from_iter([
        class("menu", "substring(option[15].hex, 2, 4) == 'iPXE'"),
        class("efi", "option[61].hex == 0x0007"),
    ]);
    for version in Version::ALL {
        let lab = Lab::dual_stack();
        let (kea, mut node) = start(&lab, version);
        kea.reconfigure(tuned(config.clone(), version)).unwrap();
        let firmware = Client::new(1).with(code::REQUEST_LIST, [0, 59]).with(61, [0, 7]);
        let ipxe = firmware.clone().with(15, b"\0\x04iPXE");
        let reply = kea.v6().lease(&firmware);
        node.sync(&kea);

        for (client, file) in [(firmware, "efi"), (ipxe, "menu")] {
            let requests = [client.solicit(), client.request(&reply), client.inform()];
            for request in &requests {
                let ours = node.answer(request).unwrap();
                assert!(ours.option(code::BOOT_FILE_URL).unwrap().ends_with(file.as_bytes()));
            }
            assert_eq!(describe(&requests, &judge(&node, &kea, &requests)), "");
        }
    }
}

#[test]
fn no_hit_differs_whatever_one_option_of_a_client_or_a_relay_holds() {
    let contents =
        [0, 1, 2, 3, 4, 5, 7, 16, 22].map(|len| [vec![0; len], vec![0xc3; len]]).concat();
    for version in Version::ALL {
        let lab = Lab::dual_stack();
        let (kea, mut node) = start(&lab, version);
        let client = Client::new(1).with_prefix();
        let rebind = client.rebind(&kea.v6().lease(&client));
        node.sync(&kea);
        let mut requests = Vec::new();
        for (code, data) in (0..=170).flat_map(|code| contents.iter().map(move |it| (code, it))) {
            let mut relayed = rebind.anew();
            relayed.relays[0].options = vec![(code, data.clone())];
            requests.extend([rebind.anew().with(code, data), relayed]);
        }

        let verdicts = judge(&node, &kea, &requests);

        assert_eq!(describe(&requests, &verdicts), "", "{version:?}");
        let hits = verdicts.iter().filter(|verdict| matches!(verdict, Verdict::Same)).count();
        assert!(hits > 500, "{version:?}: only {hits} hits");
    }
}

#[test]
fn the_comparison_notices_tables_that_are_behind_kea() {
    let lab = Lab::dual_stack();
    let (kea, mut node) = start(&lab, Version::V2_2);
    node.sync(&kea);
    let mut config = tuned(site::config(1200), Version::V2_2);
    config["option-data"] = serde_json::json!([{"code": 32, "data": "600", "always-send": true}]);
    kea.reconfigure(config).unwrap();

    let verdicts = judge(&node, &kea, &[Client::new(1).inform()]);

    let Verdict::Differs(differences) = &verdicts[0] else { panic!("{verdicts:?}") };
    assert!(differences.iter().any(|line| line.starts_with("Kea's option 32")), "{differences:?}");
}

fn start(lab: &Lab, version: Version) -> (Kea, Node) {
    let setup = KeaSetup { api: Api::Unix, ..KeaSetup::dhcp6(version) };
    let kea = setup.start(lab, tuned(site::config(1200), version));
    let node = Node::new(lab, &kea);
    (kea, node)
}

fn tuned(config: Value, version: Version) -> Value {
    let mut config = super::tuned(config, version);
    config["loggers"][0]["name"] = "kea-dhcp6".into();
    config
}

/// The first few differences.
fn describe(requests: &[Message], verdicts: &[Verdict]) -> String {
    let described = requests.iter().zip(verdicts).filter_map(|(request, verdict)| {
        let Verdict::Differs(differences) = verdict else { return None };
        Some(format!("  {request:?}\n    {}\n", differences.join("\n    ")))
    });
    described.take(DIFFERENCES_SHOWN).collect()
}
