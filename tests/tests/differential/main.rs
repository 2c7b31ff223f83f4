//! The real bytecode beside real Kea, on generated configs and requests. No hit may differ.
//!
//! `DHCP_LAB_REQUESTS` sets how many requests are made in all, and `DHCP_LAB_SEED` the first
//! config's seed. `DHCP_LAB_CONFIGS` sets the configs for each version. A failure names its seed.

mod classes;
mod dhcp6;
mod dice;
mod encoding;
mod options;
mod requests;
mod world;

use std::time::Duration;

use dhcp_lab::*;
use serde_json::{Value, json};

use dice::Dice;
use requests::Tenant;
use world::World;

const DEFAULT_REQUESTS: u64 = 18_000;
/// Each version gets at least this many configs, and none gets more than `MAX_PER_CONFIG` requests.
const MIN_CONFIGS: u64 = 12;
const MAX_PER_CONFIG: u64 = 2500;
/// Many generated requests are odd on purpose, and some configs leave everything to Kea.
const MIN_HIT_SHARE: f64 = 0.2;
/// Kea drops some clients on purpose.
const REPLY_PATIENCE: Duration = Duration::from_millis(100);
const DIFFERENCES_SHOWN: usize = 3;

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
    let configs = setting("DHCP_LAB_CONFIGS", requests.div_ceil(MAX_PER_CONFIG).max(MIN_CONFIGS));
    let first_seed = setting("DHCP_LAB_SEED", 1000 * (version as u64 + 1));
    let Site { node, kea, .. } = &mut start(version);
    let (mut tally, mut failed) = (Tally::default(), Vec::new());

    for seed in first_seed..first_seed + configs {
        let dice = &Dice::new(seed);
        let World { config, mut tenants } = World::generate(dice, version);
        kea.reconfigure(tuned(config.clone(), version))
            .unwrap_or_else(|error| panic!("seed {seed}: Kea refuses {config}: {error}"));
        for lease in tenants.iter().filter_map(Tenant::lease) {
            kea.command("lease4-add", lease);
        }
        node.restart();
        // Without a witness, drift cannot hide a fault in the tables.
        if dice.chance(60) {
            for tenant in tenants.iter_mut().filter(|_| dice.chance(60)) {
                let request = tenant.usual_request(dice);
                node.try_ask(&request, REPLY_PATIENCE);
                tenant.forwarded = Some(request);
            }
        }

        let requests: Vec<_> =
            (0..requests.div_ceil(configs)).map(|_| requests::any(dice, &tenants)).collect();
        let verdicts = Comparison::new(node, kea).judge(&requests);
        verdicts.iter().for_each(|verdict| tally.add(verdict));
        let mut different = requests.iter().zip(&verdicts).filter_map(describe).peekable();
        if different.peek().is_some() {
            let shown: Vec<_> = different.take(DIFFERENCES_SHOWN).collect();
            println!("seed {seed}: {config}\n{}\n", shown.join("\n"));
            failed.push(seed);
        }
    }

    println!("Kea {}, {configs} configs: {tally}", version.number());
    assert!(
        failed.is_empty(),
        "hits differ; repeat with DHCP_LAB_CONFIGS=1 and DHCP_LAB_SEED in {failed:?}"
    );
    assert!(configs < MIN_CONFIGS || tally.hit_share() >= MIN_HIT_SHARE, "too few hits to tell");
}

#[test]
fn on_the_reference_site_every_ordinary_request_of_a_known_client_hits() {
    for version in Version::ALL {
        let Site { node, kea, .. } = &start(version);
        let dice = &Dice::new(setting("DHCP_LAB_SEED", 0));
        let tenants: Vec<_> = (0..60)
            .zip(site::LANS.cycle())
            .map(|(number, lan)| {
                let client = requests::client(dice, number, site::gateway(lan));
                Tenant::new(node.lease(&client).yiaddr(), lan.into(), client)
            })
            .collect();

        let requests: Vec<_> =
            (0..2000).map(|_| dice.pick(&tenants).ordinary_request(dice)).collect();
        let verdicts = Comparison::new(node, kea).judge(&requests);

        for (request, verdict) in requests.iter().zip(verdicts) {
            assert!(
                matches!(verdict, Verdict::Same),
                "{version:?}: {verdict:?} for {request:02x?}"
            );
        }
    }
}

#[test]
fn no_hit_differs_whatever_one_option_or_relay_sub_option_holds() {
    let contents: Vec<_> = [0, 1, 2, 3, 4, 5, 8, 22]
        .into_iter()
        .flat_map(|len| [vec![0; len], vec![0xc3; len]])
        .collect();
    for version in Version::ALL {
        let Site { node, kea, .. } = &start(version);
        let client = Client::new(1);
        let rebind = client.rebind(node.lease(&client).yiaddr());
        let mut requests = Vec::new();
        for (code, data) in (1..=254).flat_map(|code| contents.iter().map(move |data| (code, data)))
        {
            requests.push(rebind.clone().with(code, data));
            requests.push(rebind.clone().with(82, [&[code, data.len() as u8], &data[..]].concat()));
        }

        let verdicts = Comparison::new(node, kea).judge(&requests);

        let different: Vec<_> = requests.iter().zip(&verdicts).filter_map(describe).collect();
        assert!(different.is_empty(), "{version:?}:\n{}", different.join("\n"));
        let hits = verdicts.iter().filter(|verdict| matches!(verdict, Verdict::Same)).count();
        assert!(hits > requests.len() / 2, "{version:?}: only {hits} hits");
    }
}

#[test]
fn the_comparison_notices_a_kernel_that_is_behind_kea() {
    let Site { node, kea, .. } = &start(Version::V2_2);
    let client = Client::new(1).with(93, [0, 7]);
    let inform = [client.inform(node.lease(&client).yiaddr())];
    let mut config = tuned(site::config(1200), Version::V2_2);
    config["client-classes"][1]["boot-file-name"] = "other.efi".into();
    kea.reconfigure(config).unwrap();

    let verdicts = Comparison::new(node, kea).judge(&inform);

    let Verdict::Differs(differences) = &verdicts[0] else { panic!("{verdicts:?}") };
    assert!(differences.iter().any(|line| line.starts_with("file")), "{differences:?}");
}

/// The reference site, served from Kea's running config.
fn start(version: Version) -> Site {
    let lab = Lab::new();
    let setup = KeaSetup { api: Api::Unix, ..KeaSetup::version(version) };
    let kea = setup.start(&lab, tuned(site::config(1200), version));
    let mut node = Node::new(&lab);
    node.start(&[&kea], &Comparison::FLAGS);
    Site { node, kea, lab }
}

/// Makes Kea answer in order, quietly and with whole lease times, and forget its leases when it
/// gets a new config.
fn tuned(mut config: Value, version: Version) -> Value {
    config["multi-threading"] = json!({"enable-multi-threading": false});
    config["lease-database"] = json!({"type": "memfile", "persist": false});
    config["loggers"] = json!([{"name": "kea-dhcp4", "severity": "FATAL", "output_options": [{"output": "stdout"}]}]);
    version.set_lease_cache(&mut config, false);
    config
}

fn describe((request, verdict): (&Request, &Verdict)) -> Option<String> {
    let Verdict::Differs(differences) = verdict else { return None };
    Some(format!("  {request:02x?}\n    {}", differences.join("\n    ")))
}
