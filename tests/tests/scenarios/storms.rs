//! Misses are limited in the kernel, so that a storm reaches neither Kea nor the settled clients.

use dhcp_lab::*;

use crate::LONG;

const STORM: u32 = 5000;

/// Sends a storm of DISCOVERs, with a settled client's renewals in between, each of which must be
/// answered. Returns how long it took.
fn storm(node: &Node, sender: impl Fn(u32) -> Client) -> f64 {
    let settled = Client::new(1);
    let renewal = node.settle(&settled);
    let start = now();
    for n in 0..STORM {
        node.tell(&sender(n).discover());
        if n % 50 == 0 {
            node.ack(&renewal);
        }
    }
    now() - start
}

#[test]
fn a_looping_client_is_limited_and_a_new_one_gets_a_lease_at_its_first_try() {
    let Site { node, kea, lab: _lab } = Site::start(LONG, &["--client-miss-limit", "5"]);

    let seconds = storm(&node, |_| Client::new(2));
    node.lease(&Client::new(3));

    // A client may use five seconds' worth at once. Two more are the other clients'.
    let reached_kea = kea.statistic("pkt4-discover-received") as f64;
    assert!(reached_kea <= 5.0 * (seconds + 5.0) + 2.0, "{reached_kea} in {seconds} s");
    assert!(node.metric("misses_total", "client_limit") > 0.0);
}

#[test]
fn kea_gets_no_more_than_the_limit_from_a_storm_of_strangers() {
    let Site { node, kea, lab: _lab } = Site::start(LONG, &["--miss-limit", "20"]);

    let seconds = storm(&node, |n| Client::new(100 + n));
    // A second lets the limit recover, and this client queues behind what is left of the storm.
    sleep_until(now() + 1.0);
    node.lease(&Client::new(2));

    let reached_kea = kea.statistic("pkt4-discover-received") as f64;
    assert!(reached_kea <= 20.0 * (seconds + 1.0) + 2.0, "{reached_kea} in {seconds} s");
    assert!(node.metric("misses_total", "miss_limit") > 0.0);
}

#[test]
fn a_full_lease_map_sends_the_overflow_to_kea_and_says_so() {
    let Site { node, kea: _kea, lab: _lab } =
        Site::start(LONG, &["--max-leases", "4", "--sync-interval", "1s"]);

    let renewals = [1, 2, 3, 4, 5, 6].map(Client::new).map(|client| node.settle(&client));

    node.hit(&renewals[0]);
    assert!(node.kernel_answer(&renewals[5]).is_none());
    assert!(renewals.iter().all(|renewal| node.ack(renewal).yiaddr() == renewal.ciaddr));
    wait_until("status to name the cure", || node.status_text().contains("raise --max-leases"));
}

#[test]
fn a_known_clients_release_reaches_kea_when_strangers_have_used_up_the_limit() {
    let Site { node, kea, lab: _lab } = Site::start(LONG, &["--miss-limit", "2"]);
    let (client, ack) = (Client::new(1), node.lease(&Client::new(1)));

    (2..20).for_each(|n| node.tell(&Client::new(n).discover()));
    node.tell(&client.release(&ack));

    wait_until("Kea to end the lease", || kea.lease_of(ack.yiaddr()).is_none());
    assert!(node.metric("misses_total", "miss_limit") > 0.0);
}

#[test]
fn the_default_limit_lets_through_what_kea_can_answer_and_falls_when_it_cannot() {
    let Site { node, kea, lab: _lab } = Site::start(LONG, &[]);
    let flood =
        |first: u32| (first..first + STORM).for_each(|n| node.tell(&Client::new(n).discover()));

    flood(0);
    assert_eq!(node.metric("misses_total", "miss_limit"), 0.0);

    kea.process().freeze();
    wait_until("the limit to bite", || {
        flood(STORM);
        node.metric("misses_total", "miss_limit") > 0.0
    });
    kea.process().thaw();
    wait_until("it to rise again", || node.metric("miss_limit", "") >= 20_000.0);
}
