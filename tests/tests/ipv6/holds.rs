//! How holds are earned, kept, hidden and given back.

use std::collections::BTreeSet;
use std::time::Duration;

use dhcp_lab::v6::{Client, Kind, Message, Site, code, site};
use dhcp_lab::{Kea, Node, Version, now, run, sleep_until, wait_for};
use serde_json::json;

use crate::{
    LONG, ORDINARY, QUICK_SYNC, figure, five_relays_deep, hold_at, lifetimes_in, named,
    wait_for_sync,
};

/// Checks that `request` reaches Kea, that its client is told ordinary times, and that the hold stays.
#[track_caller]
fn assert_hold_is_kept_and_hidden(node: &Node, kea: &Kea, request: &Message) {
    let (held, answered) = (kea.leases6_in(request), figure(node, "/hits"));

    let reply = node.v6().reply(request);

    assert_eq!(figure(node, "/hits"), answered, "{request:?} hit");
    assert_eq!(reply.times(), [ORDINARY; 2], "for {request:?}");
    for (before, after) in held.iter().zip(kea.leases6_in(request)) {
        assert!(after.expiry >= before.expiry, "{request:?} cut {before:?} to {after:?}");
    }
}

fn holds_are_earned_kept_and_hidden(version: Version) {
    let Site { node, kea, .. } = &Site::with_version(version, site::config(LONG), &QUICK_SYNC);
    let client = Client::new(1).with_prefix();
    let first = node.v6().lease(&client);
    let renewal = client.renew(&first);
    assert_eq!((first.times(), lifetimes_in(kea, &first)), (vec![ORDINARY; 2], vec![LONG; 2]));

    for lifetime in [LONG, 2 * LONG] {
        kea.age_leases6(&renewal, lifetime, lifetime / 2 - 10);
        wait_for_sync(node);
        assert_eq!(node.v6().reply(&renewal).times(), [ORDINARY; 2]);
        assert_eq!(lifetimes_in(kea, &renewal), [2 * lifetime; 2]);
        assert_eq!(node.hit6(&renewal).times(), [ORDINARY; 2]);
    }

    // Kea's lease cache takes the young hold, and not the old.
    for left in [8 * LONG, 5 * LONG] {
        kea.age_leases6(&renewal, 8 * LONG, left);
        wait_for_sync(node);
        let requests = [renewal.clone(), client.rebind(&first), client.request(&first)];
        for (n, request) in requests.iter().enumerate() {
            assert_hold_is_kept_and_hidden(node, kea, &five_relays_deep(request));
            assert_hold_is_kept_and_hidden(node, kea, &named(request, &format!("name{left}-{n}")));
        }
        assert_eq!(node.v6().ask(&named(&client.solicit(), "other")).times(), [ORDINARY; 2]);
    }
}

#[test]
fn a_daemon_that_starts_without_keas_api_shortens_no_hold_of_a_prefix() {
    let Site { mut node, mut kea, lab: _lab } = Site::start(site::config(LONG), &QUICK_SYNC);
    let renewals = [1, 2].map(|n| node.v6().settle(&Client::new(n).only_prefix()));
    renewals.iter().for_each(|renewal| hold_at(&kea, renewal, 8 * LONG));
    wait_for_sync(&node);

    kea.kill_agent();
    node.can_sync = false;
    node.restart();

    for request in [named(&renewals[0], "new"), five_relays_deep(&renewals[1])] {
        assert_eq!(node.v6().reply(&request).times(), [ORDINARY]);
        // Kea's answer to a Solicit shows the lifetime of the lease.
        let solicit = request.into_kind(Kind::SOLICIT).without(code::SERVER_ID);
        assert!(kea.v6().ask(&solicit).leases()[0].valid > 7 * LONG);
    }
}

#[test]
fn a_hold_in_kea_2_2_doubles_is_never_shortened_and_is_never_shown() {
    holds_are_earned_kept_and_hidden(Version::V2_2);
}

#[test]
fn a_hold_in_kea_2_6_doubles_is_never_shortened_and_is_never_shown() {
    holds_are_earned_kept_and_hidden(Version::V2_6);
}

#[test]
fn a_hold_in_kea_3_0_doubles_is_never_shortened_and_is_never_shown() {
    holds_are_earned_kept_and_hidden(Version::V3_0);
}

#[test]
fn nothing_is_granted_past_the_end_of_keas_lease() {
    let Site { node, kea, .. } = &mut Site::start(site::config(LONG), &QUICK_SYNC);
    let renewal = node.v6().settle(&Client::new(1).with_prefix());
    kea.age_leases6(&renewal, LONG, 100);
    wait_for_sync(node);
    let expiry = kea.leases6_in(&renewal).iter().map(|it| it.expiry).fold(f64::MAX, f64::min);

    kea.kill();

    let reply = wait_for("a ride-out", || node.v6().try_ask(&renewal, Duration::from_secs(1)));
    assert_eq!(reply.times().len(), 2);
    for [valid, preferred, t1, t2] in reply.times() {
        assert!(reply.at + f64::from(valid) <= expiry, "{reply:?} outlasts {expiry}");
        assert!(0 < t1 && t1 < t2 && t2 <= preferred && preferred <= valid, "{reply:?}");
    }
}

#[test]
fn shadow_mode_forwards_everything_earns_no_hold_and_counts_what_would_have_hit() {
    let Site { node, kea, .. } =
        &Site::start(site::config(LONG), &[&QUICK_SYNC[..], &["--shadow"]].concat());
    let client = Client::new(1).with_prefix();
    let renewal = node.v6().settle(&client);
    for request in [&renewal, &client.inform()] {
        node.v6().ask(request).assert_same_as(&kea.v6().ask(request));
    }
    kea.age_leases6(&renewal, LONG, LONG / 3);
    wait_for_sync(node);

    node.v6().reply(&renewal);

    assert_eq!(lifetimes_in(kea, &renewal), [LONG; 2]);
    assert_eq!(figure(node, "/hits"), 0);
    let verdicts =
        ["agreed", "differed"].map(|it| figure(node, &format!("/forwarder/shadow_{it}")));
    assert_eq!(verdicts, [2, 0]);
}

#[test]
fn bypass_sends_all_to_kea_and_shortens_no_hold() {
    let Site { node, kea, .. } = &Site::start(site::config(LONG), &[]);
    let renewal = node.v6().settle(&Client::new(1).with_prefix());
    hold_at(kea, &renewal, 10_000);
    run(&mut node.cli("sync"));
    node.hit6(&renewal);

    run(node.cli("bypass").arg("on"));
    assert_hold_is_kept_and_hidden(node, kea, &renewal);
    assert_eq!(node.status6()["bypass"], true);

    run(node.cli("bypass").arg("off"));
    node.hit6(&renewal);
}

#[test]
fn the_held_prefixes_of_clients_that_have_left_go_to_newcomers() {
    const LIFETIME: u32 = 8;
    let mut config = site::config(LIFETIME);
    config["subnet6"][0]["pd-pools"][0]["prefix-len"] = json!(53);
    let Site { node, kea, .. } = &Site::start(config, &[]);
    let client = |n| Client::new(n).only_prefix();
    let renewals = Vec::from_iter((0..8).map(|n| node.v6().settle(&client(n))));
    let holds = wait_for("the holds", || {
        sleep_until(now() + f64::from(LIFETIME) / 4.0);
        renewals.iter().for_each(|renewal| _ = node.v6().reply(renewal));
        Some(kea.leases6()).filter(|all| all.iter().all(|lease| lease.lifetime >= 8 * LIFETIME))
    });
    // Only the kernel knows that this one stays, and for longer than the others' leases.
    let stayer = node.hit6(&renewals[0].clone().hinting(4 * LIFETIME)).leases().remove(0);

    // Each asks until it has a prefix, and keeps it for the rest of the test.
    let admit = |client: Client| {
        wait_for("a prefix", || {
            let ask = |request| node.v6().try_ask(&request, Duration::from_secs(1));
            let advertise = ask(client.solicit()).filter(|it| !it.leases().is_empty())?;
            let reply = ask(client.request(&advertise).hinting(3600))?;
            reply.leases().iter().find(|lease| lease.valid > 0).map(|lease| lease.address)
        })
    };
    let newcomers = BTreeSet::from_iter((10..17).map(client).map(admit));

    assert!(holds.iter().all(|hold| now() < hold.expiry), "the newcomers waited for holds to end");
    assert!(newcomers.len() == 7 && !newcomers.contains(&stayer.address), "{newcomers:?}");
    assert_eq!(kea.lease6_of(&stayer).unwrap().duid, client(0).duid_text());
}
