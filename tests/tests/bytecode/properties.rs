//! The properties that the fuzzer checks, on seeded examples.

use std::panic::{AssertUnwindSafe, catch_unwind};

use dhcp_lab::properties;
use fastrand::Rng;

fn holds(name: &str, examples: u64) {
    let mut property = properties::named(name);
    let taken = (0..examples).filter(|&seed| {
        let input = property.example(&mut Rng::with_seed(seed));
        catch_unwind(AssertUnwindSafe(|| property.check(&input)))
            .unwrap_or_else(|_| panic!("seed {seed}: {}", hex::encode(&input)))
    });
    let taken = taken.count() as u64;
    assert!(taken > examples / 20 && taken < examples * 9 / 10, "{taken} of {examples} were taken");
}

#[test]
fn bytecode_and_host_give_any_frame_the_same_outcome_and_reply() {
    holds("packets", 50_000);
}

#[test]
fn bytecode_and_host_agree_on_dhcpv6_too() {
    holds("packets6", 50_000);
}

#[test]
fn the_forwarder_edits_only_what_it_must() {
    holds("edits", 10_000);
}

#[test]
fn the_engine_for_dhcpv6_edits_only_what_it_must() {
    holds("edits6", 2000);
}

#[test]
fn a_hit_never_contradicts_a_class_test() {
    holds("classes", 1000);
}

#[test]
fn option_data_gives_its_bytes_or_an_error() {
    holds("options", 10_000);
}

#[test]
fn no_feed_makes_a_node_grant() {
    holds("feeds", 2000);
}
