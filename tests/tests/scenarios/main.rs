//! The product end to end, in the lab. One binary holds all scenarios, so that they wait side by side.

mod advise;
mod advise6;
mod bad_peers;
mod commands;
mod control_api;
mod cutover;
mod denials;
mod dnat;
mod drift;
mod features;
mod fleet;
mod forwarding;
mod giving_back;
mod history;
mod holds;
mod hooks;
mod kea_alone;
mod layout;
mod lease_query;
mod lifecycle;
mod manual;
mod matrix;
mod mtu;
mod newer_kea;
mod on_link;
mod orders;
mod outages;
mod overview;
mod packaging;
mod readiness;
mod refusals;
mod renewals;
mod reservations;
mod same_machine;
mod selection;
mod several_keas;
mod siblings;
mod staleness;
mod stalls;
mod storms;
mod survival;
mod upgrades;
mod watch;

use dhcp_lab::*;

/// A lease that stays fresh for the whole of a test, so that its renewals can hit at once.
const LONG: u32 = 1200;

const QUICK_SYNC: [&str; 2] = ["--sync-interval", "1s"];

/// Has Kea extend a lease to `seconds` behind the node's back, as another node would.
fn hold_at(kea: &Kea, renewal: &Request, seconds: u32) {
    assert_eq!(kea.ack(&renewal.clone().with(51, seconds.to_be_bytes())).lease_time(), seconds);
}

/// Waits until half of a lease is used, when the kernel passes its renewal on.
fn wait_for_refill(lease: &KeaLease) {
    sleep_until(lease.expiry - f64::from(lease.lifetime) / 2.0 + 1.0);
}
