//! The product's own engine and decision on a virtual clock, through days of failures.
//!
//! `DHCP_LAB_SEEDS` and `DHCP_LAB_HOURS` set how much is simulated, and `DHCP_LAB_SEED` the first seed.

mod checks;
mod client;
mod kea;
mod real_kea;
mod setup;
mod world;

use std::{mem, time::Instant};

use dhcp_lab::setting;

use checks::{Breach, Findings};
use setup::{FULL, ROOMY, Removed, Setup};
use world::World;

#[test]
fn the_promises_hold_through_failures() {
    let (first, seeds) = (setting("DHCP_LAB_SEED", 0), setting("DHCP_LAB_SEEDS", 1));
    let (hours, began) = (setting("DHCP_LAB_HOURS", 24), Instant::now());
    let (mut findings, mut failed) = (Findings::default(), Vec::new());

    for (seed, done) in (first..first + seeds).zip(1_u64..) {
        World::run(Setup { hours, ..Setup::of(seed) }, &mut findings);
        let breaches = mem::take(&mut findings.breaches);
        if !breaches.is_empty() {
            println!("FAILED: DHCP_LAB_SEED={seed} DHCP_LAB_HOURS={hours}: {breaches:#?}");
            failed.push(seed);
        }
        if done.is_multiple_of(20) || done == seeds {
            let (failures, took) = (failed.len(), began.elapsed());
            println!("{done} of {seeds} seeds of {hours} h, {failures} failed, in {took:.0?}");
        }
        if done.is_multiple_of(200) || done == seeds {
            println!("{findings}");
        }
    }

    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    assert!(findings.kernel_acks > 0, "the kernel never answered");
}

#[test]
fn holds_keep_leases_through_outages_at_the_price_of_a_fuller_pool() {
    let [with, alone] = [false, true].map(|kea_alone| {
        let mut findings = Findings::default();
        for seed in 0..setting("DHCP_LAB_SEEDS", 1) {
            World::run(Setup { kea_alone, ..Setup::of(seed) }, &mut findings);
        }
        println!("{}\n{findings}", if kea_alone { "Kea alone" } else { "With holds" });
        assert!(findings.breaches.is_empty(), "{:#?}", findings.breaches);
        findings
    });

    assert!(with.kea_acks < alone.kea_acks);
    let [with, alone] = [&with, &alone].map(|findings| &findings.pools[&ROOMY.size]);
    assert!(with.lost_leases < alone.lost_leases);
    assert!((1.0..1.25).contains(&(with.mean_taken() / alone.mean_taken())));
}

#[test]
fn the_checks_notice_a_missing_safeguard() {
    let cases = [
        (Removed::NeverShorten, ROOMY, Breach::Shortened),
        (Removed::SyncDeadline, ROOMY, Breach::Stale),
        (Removed::Margin, ROOMY, Breach::BeyondKea),
        (Removed::Expiry, FULL, Breach::TwoHolders),
    ];
    for (removed, pool, breach) in cases {
        let noticed = (0..10).any(|seed| {
            let mut findings = Findings::default();
            let setup = Setup { seed, hours: 6, pool, removed: Some(removed), ..Setup::of(0) };
            World::run(setup, &mut findings);
            findings.breaches.contains_key(&breach)
        });
        assert!(noticed, "{removed:?} is not missed");
    }
}

#[test]
fn a_config_that_blocks_kea_for_seconds_is_read_once_by_each_node_and_alarms_none() {
    for seed in 0..5 {
        let mut findings = Findings::default();
        let setup = Setup { seed, hours: 1, config_ms: 7000, has_faults: false, ..Setup::of(0) };

        World::run(setup, &mut findings);

        assert_eq!((findings.config_reads, findings.alarms), (3, 0), "seed {seed}");
        // Each of the three has one due every 150 s.
        assert!((69..=75).contains(&findings.syncs), "{} syncs", findings.syncs);
    }
}

#[test]
fn asking_kea_when_a_client_starts_afresh_keeps_released_addresses_from_a_second_holder() {
    // The pool that holds exhaust, and that never counts as crowded.
    let [with, without] = [None, Some(Removed::AfreshToKea)].map(|removed| {
        let mut findings = Findings::default();
        World::run(Setup { removed, has_faults: false, ..Setup::of(3) }, &mut findings);
        let released =
            findings.two_holders.iter().filter(|((end, _), _)| *end == kea::End::Released);
        released.map(|(_, spells)| spells.count).sum::<u64>()
    });
    assert!(with == 0 && without > 10, "{with} with the rule, and {without} without");
}
