//! The daemon may die.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use dhcp_lab::v6::{Client, Endpoint, SERVED, Site, site};
use dhcp_lab::{Kea, Node, PATIENCE, now, run, sleep_until, wait_until};

use crate::{LONG, named};

#[test]
fn hits_go_on_through_a_crash_a_restart_and_a_change_of_size_or_of_hook() {
    let Site { mut node, kea, lab } = Site::start(site::config(LONG), &[]);
    let plain = node.v6().settle(&Client::new(1).with_prefix());
    let witnessed = named(&node.v6().settle(&Client::new(2)), "witnessed");
    node.v6().reply(&witnessed);
    let (port, done) = (Endpoint::new(&lab, SERVED, node.host.mac), AtomicBool::new(false));
    let before = kea.statistic("pkt6-renew-received");
    let upheavals: [fn(&mut Node, &Kea); 4] = [
        |node, _| node.restart(),
        |node, _| {
            node.terminate();
            node.restart();
        },
        |node, kea| node.start(&[kea], &["--max-leases", "1000"]),
        |node, kea| node.start(&[kea], &["--max-leases", "1000", "--xdp-mode", "tc"]),
    ];

    thread::scope(|scope| {
        scope.spawn(|| {
            let give_up = now() + PATIENCE.as_secs_f64();
            while !done.load(Ordering::Relaxed) && now() < give_up {
                port.reply(&witnessed);
                sleep_until(port.reply(&plain).at + 0.002);
            }
        });
        let forwarded = upheavals.map(|upheaval| {
            upheaval(&mut node, &kea);
            kea.statistic("pkt6-renew-received") - before
        });
        done.store(true, Ordering::Relaxed);
        // While the hook changes, the daemon's socket also sees some that the kernel then answers.
        assert_eq!(forwarded[..3], [0; 3]);
    });

    node.hit6(&node.v6().settle(&Client::new(3)));
}

#[test]
fn detach_leaves_nothing_behind() {
    let Site { node, .. } = &mut Site::start(site::config(LONG), &[]);
    let renewal = node.v6().settle(&Client::new(1));
    node.terminate();
    node.hit6(&renewal);

    run(&mut node.cli("detach"));

    wait_until("the hook to be free", || node.xdp().is_null());
    assert!(!node.pin_path.exists());
    assert!(node.kernel_answer6(&renewal).is_none());
}
