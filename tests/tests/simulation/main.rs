//! The product's own engine and decision on a virtual clock, through days of failures.
//!
//! `DHCP_LAB_SEEDS` and `DHCP_LAB_HOURS` set how much is simulated, and `DHCP_LAB_SEED` the first seed.

mod checks;
mod client;
mod family;
mod kea;
mod setup;
mod v4;
mod v6;
mod world;

use std::{mem, time::Instant};

use dhcp_lab::setting;

use checks::{Breach, Findings};
use family::Family;
use setup::{FULL, ROOMY, Removed, Setup, TIGHT};
use v4::Dhcp4;
use v6::Dhcp6;
use world::World;

/// Only `cargo simulate` optimises the engine.
fn hours<F: Family>() -> u64 {
    setting("DHCP_LAB_HOURS", if cfg!(debug_assertions) { 2 } else { F::HOURS })
}

/// Fewer leave a pool's counts to chance.
fn has_enough_seeds() -> bool {
    setting("DHCP_LAB_SEEDS", 1) >= 100
}

/// Runs every seed that the environment asks for. None may breach a promise.
fn run_seeds<F: Family>(title: &str, vary: impl Fn(Setup) -> Setup) -> Findings {
    let (first, seeds) = (setting("DHCP_LAB_SEED", 0), setting("DHCP_LAB_SEEDS", 1));
    let (hours, began) = (hours::<F>(), Instant::now());
    let (mut findings, mut failed) = (Findings::default(), Vec::new());
    for seed in first..first + seeds {
        World::<F>::run(vary(Setup { hours, ..Setup::of(seed) }), &mut findings);
        let breaches = mem::take(&mut findings.breaches);
        if !breaches.is_empty() {
            println!("FAILED: DHCP_LAB_SEED={seed} DHCP_LAB_HOURS={hours}: {breaches:#?}");
            failed.push(seed);
        }
    }
    println!(
        "{}: {title}, {seeds} seeds of {hours} h, in {:.0?}\n{findings}",
        F::NAME,
        began.elapsed()
    );
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    findings
}

/// Returns the findings with nodes, and those of Kea alone.
fn assert_never_worse<F: Family>(title: &str, vary: impl Fn(Setup) -> Setup) -> [Findings; 2] {
    let alone = run_seeds::<F>("Kea alone", |setup| Setup { kea_alone: true, ..vary(setup) });
    let with = run_seeds::<F>(title, vary);
    assert!(with.kernel_acks > 0, "the kernel never answered");
    for (size, ours) in with.pools.iter().filter(|_| has_enough_seeds()) {
        let (keas, limit) = (&alone.pools[size], |count: u64| count + count / 20 + 2);
        assert!(ours.two_holders <= limit(keas.two_holders), "two holders in the pool of {size}");
        assert!(
            ours.turned_away.count <= limit(keas.turned_away.count),
            "turned away from the pool of {size}"
        );
    }
    [with, alone]
}

fn assert_promises_hold<F: Family>() {
    let [with, alone] = assert_never_worse::<F>("With nodes", |setup| setup);

    // A run begins without holds, and they take hours to earn.
    let gain = if hours::<F>() >= 24 { 4 } else { 2 };
    for (size, ours) in with.pools.iter().filter(|_| has_enough_seeds()) {
        assert!(
            ours.lost_leases * gain <= alone.pools[size].lost_leases,
            "lost in the pool of {size}"
        );
    }
}

#[test]
fn the_promises_hold_through_failures() {
    assert_promises_hold::<Dhcp4>();
}

#[test]
fn the_promises_hold_for_dhcpv6() {
    assert_promises_hold::<Dhcp6>();
}

fn assert_strangers_are_no_worse<F: Family>() {
    let strangers = |setup| Setup { knows_siblings: false, ..setup };
    assert_never_worse::<F>("With nodes that are strangers", strangers);
}

#[test]
fn nodes_that_do_not_know_of_each_other_are_no_worse_than_kea_alone() {
    assert_strangers_are_no_worse::<Dhcp4>();
}

#[test]
fn strangers_are_no_worse_in_dhcpv6() {
    assert_strangers_are_no_worse::<Dhcp6>();
}

#[test]
#[cfg_attr(debug_assertions, ignore = "too slow unoptimised: run `cargo simulate`")]
fn the_checks_notice_a_missing_safeguard() {
    assert_checks_notice::<Dhcp4>();
}

#[test]
#[cfg_attr(debug_assertions, ignore = "too slow unoptimised: run `cargo simulate`")]
fn the_checks_notice_in_dhcpv6() {
    assert_checks_notice::<Dhcp6>();
}

fn assert_checks_notice<F: Family>() {
    let cases = [
        (Removed::NeverShorten, ROOMY, Breach::Shortened),
        (Removed::SyncDeadline, ROOMY, Breach::Stale),
        (Removed::Margin, ROOMY, Breach::BeyondKea),
        (Removed::Expiry, FULL, Breach::TwoHolders),
        (Removed::Watch, ROOMY, Breach::Unwatched),
        (Removed::Votes, FULL, Breach::GaveBackInUse),
        (Removed::Forgetting, FULL, Breach::GaveBackInUse),
        (Removed::SiblingsAnswers, ROOMY, Breach::Swallows),
        (Removed::SiblingsLeases, ROOMY, Breach::Swallows),
        (Removed::TakingTurns, ROOMY, Breach::AllWithdrew),
    ];
    for (removed, pool, breach) in cases {
        let noticed = (0..200).find(|&seed| {
            let mut findings = Findings::default();
            let setup = Setup { seed, hours: 6, pool, removed: Some(removed), ..Setup::of(0) };
            World::<F>::run(setup, &mut findings);
            findings.breaches.contains_key(&breach)
        });
        println!("{}: {removed:?}: noticed at seed {noticed:?}", F::NAME);
        assert!(noticed.is_some(), "{removed:?} is not missed");
    }
}

#[test]
fn a_config_that_blocks_kea_for_seconds_is_read_once_by_each_node_and_alarms_none() {
    for seed in 0..5 {
        let mut findings = Findings::default();
        let setup = Setup { seed, hours: 1, config_ms: 7000, has_faults: false, ..Setup::of(0) };

        World::<Dhcp4>::run(setup, &mut findings);

        assert_eq!((findings.config_reads, findings.alarms), (3, 0), "seed {seed}");
    }
}

#[test]
#[cfg_attr(debug_assertions, ignore = "too slow unoptimised: run `cargo simulate`")]
fn the_counts_show_a_missing_safeguard() {
    type Count = fn(&Findings) -> u64;
    let calm = Setup { pool: TIGHT, has_faults: false, ..Setup::of(0) };
    let cases: [(Removed, Setup, Count); 4] = [
        (Removed::GivingBack, Setup { hours: 12, ..calm }, |it| it.pools[&TIGHT].turned_away.count),
        (Removed::AfreshToKea, Setup { knows_siblings: false, hours: 168, ..calm }, |it| {
            it.late_acks.values().map(|spells| spells.count).sum()
        }),
        (Removed::AckHints, Setup { ballast: 15_000, ..calm }, |it| {
            let breaches = it.breaches.get(&Breach::Shortened).map_or(0, |breach| breach.1);
            breaches + it.shortened.values().map(|spells| spells.count).sum::<u64>()
        }),
        (Removed::EndHints, calm, |it| it.subnet_syncs),
    ];
    for (safeguard, setup, count) in cases {
        let [with, without] = [None, Some(safeguard)].map(|removed| {
            let mut findings = Findings::default();
            World::<Dhcp4>::run(Setup { removed, ..setup }, &mut findings);
            count(&findings)
        });
        println!("{safeguard:?}: {with} with it, and {without} without");
        assert!(without > 3 * with + 3, "{safeguard:?} is not missed");
    }
}
