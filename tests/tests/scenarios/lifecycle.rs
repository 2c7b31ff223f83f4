//! Promise 7, and what an operator sees of the pinned maps.

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use dhcp_lab::*;
use serde_json::Value;

use crate::LONG;

/// Runs `upheaval` while `renewal` is sent again and again. Each must be answered, and none by Kea.
pub fn assert_no_hit_is_lost(
    site: &mut Site,
    renewal: &Request,
    upheaval: impl FnOnce(&mut Node) + Send,
) {
    let before = site.kea.statistic("pkt4-request-received");
    assert_each_is_answered(site, renewal, upheaval);
    assert_eq!(site.kea.statistic("pkt4-request-received"), before, "a renewal missed");
}

/// The same without asking Kea, for when it is down and so cannot have answered.
pub fn assert_each_is_answered(
    site: &mut Site,
    renewal: &Request,
    upheaval: impl FnOnce(&mut Node) + Send,
) {
    let port = Endpoint::new(&site.lab, SERVED, site.node.host.mac);
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            let give_up = now() + PATIENCE.as_secs_f64();
            while !done.load(Ordering::Relaxed) && now() < give_up {
                sleep_until(port.ack(renewal).at + 0.002);
            }
        });
        upheaval(&mut site.node);
        done.store(true, Ordering::Relaxed);
    });
}

fn site_with_a_client() -> (Site, Request) {
    let site = Site::start(LONG, &[]);
    let client = Client::new(1).with(12, "My_Host 1");
    let renewal = site.node.settle(&client);
    site.node.hit(&renewal);
    (site, renewal)
}

#[test]
fn hits_go_on_through_a_crash_and_a_restart() {
    let (mut site, renewal) = site_with_a_client();
    let first_program = site.node.xdp()["prog"]["id"].take();

    assert_no_hit_is_lost(&mut site, &renewal, |node| {
        node.restart();
        node.terminate();
        node.restart();
    });

    assert_ne!(site.node.xdp()["prog"]["id"], first_program, "the program was not swapped");
    site.node.hit(&renewal);
    site.node.lease(&Client::new(2));
}

#[test]
fn hits_go_on_while_the_maps_are_rebuilt_in_another_size() {
    let (mut site, renewal) = site_with_a_client();
    let kea = site.kea.host.address.to_string();

    assert_no_hit_is_lost(&mut site, &renewal, |node| {
        node.kill();
        node.launch(node.run_command().args(["--kea", &kea, "--max-leases", "1000"]));
    });

    site.node.hit(&renewal);
    let map = run(site
        .node
        .host
        .tool("bpftool")
        .args(["map", "show", "pinned"])
        .arg(site.node.pin_path.join("leases")));
    assert!(map.contains("max_entries 1000 "), "{map}");
}

#[test]
fn detach_leaves_nothing_behind() {
    let (mut site, renewal) = site_with_a_client();
    site.node.terminate();
    site.node.hit(&renewal);

    run(&mut site.node.cli("detach"));

    wait_until("the hook to be free", || site.node.xdp().is_null());
    assert!(!site.node.pin_path.exists());
    assert!(site.node.kernel_answer(&renewal).is_none());
}

#[test]
fn detach_can_wait_for_the_daemon_to_stop() {
    let (mut site, renewal) = site_with_a_client();
    let detach = site.node.host.spawn("detach", site.node.cli("detach").arg("--wait"));
    detach.wait_for_log("Waiting for the daemon");
    site.node.hit(&renewal);

    site.node.terminate();

    detach.wait_for_log("Detached from eth0");
    assert!(detach.wait().success() && !site.node.pin_path.exists());
}

#[test]
fn bpftool_prints_named_fields() {
    let (site, renewal) = site_with_a_client();
    let dump = |map| serde_json::from_str::<Vec<Value>>(&site.node.dump(map)).unwrap();

    let (leases, subnets) = (dump("leases"), dump("subnets"));

    let subnet = subnets
        .iter()
        .map(|entry| &entry["value"])
        .find(|subnet| subnet["id"] == 13)
        .expect("subnet 13");
    assert_eq!((&subnet["network"], &subnet["prefix"]), (&[198, 18, 13, 0].into(), &24.into()));
    assert_eq!(leases.len(), 1);
    assert_eq!(leases[0]["value"]["mac"], Value::from(renewal.mac.0));
    assert_eq!(leases[0]["value"]["subnet"], 13);
}

#[test]
fn metrics_count_hits_and_name_the_reasons_for_misses() {
    let (site, renewal) = site_with_a_client();
    let Site { node, .. } = &site;
    let counts = || (node.hits(), node.metric("misses_total", "reason="));
    let (hits, misses) = counts();

    (0..3).for_each(|_| drop(node.ack(&renewal)));
    node.lease(&Client::new(2));

    assert_eq!(counts(), (hits + 3.0, misses + 2.0));
    assert_eq!(node.host.http_get("127.0.0.1:9067".parse().unwrap(), "/healthz").unwrap().0, 200);
}

#[test]
fn maps_of_another_layout_serve_until_a_sync_has_filled_new_ones() {
    let mut site = Site::start(LONG, &[]);
    let renewal = Client::new(1).renew(site.node.lease(&Client::new(1)).yiaddr());
    site.node.kill();
    let layout = |node: &Node| {
        serde_json::from_str::<Value>(&node.dump("control")).unwrap()[0]["value"]["layout_version"]
            .take()
    };
    let mut old = dhcp_datapath::NodeMaps::pinned(&site.node.pin_path).unwrap();
    old.set_control(&dhcp_ebpf::maps::Control { layout_version: 99, ..old.control().unwrap() })
        .unwrap();

    site.kea.agent().freeze();
    site.node.can_sync = false;
    assert_no_hit_is_lost(&mut site, &renewal, Node::restart);
    assert_eq!(layout(&site.node), 99);

    site.kea.agent().thaw();
    assert_no_hit_is_lost(&mut site, &renewal, |node| {
        wait_until("the new maps", || {
            node.pin_path.join("control").exists() && node.metric("attached", "") == 1.0
        });
    });
    assert_eq!(layout(&site.node), dhcp_ebpf::maps::LAYOUT_VERSION);
    site.node.hit(&renewal);
}

#[test]
fn a_lost_attachment_is_made_again() {
    let (site, renewal) = site_with_a_client();
    let program = || site.node.xdp()["prog"]["id"].take();
    let link = site.node.pin_path.join(format!("link-{}", site.node.host.interface));
    site.node.daemon().freeze();
    run(site.node.host.tool("bpftool").args(["link", "detach", "pinned"]).arg(link));
    assert_eq!(program(), Value::Null);
    site.node.daemon().thaw();

    wait_until("the program to be back", || !program().is_null());
    site.node.hit(&renewal);
}

#[test]
fn pins_that_are_removed_under_a_running_daemon_are_made_again() {
    let (mut site, renewal) = site_with_a_client();
    let (folder, leases) = (site.node.pin_path.clone(), site.node.pin_path.join("leases"));
    let pins = || fs::read_dir(&folder).map_or(0, Iterator::count);
    let all = pins();

    for removed in [&folder, &leases] {
        site.node.daemon().freeze();
        fs::remove_dir_all(removed).or_else(|_| fs::remove_file(removed)).unwrap();
        wait_until("the link to go with its pin", || {
            removed == &leases || site.node.xdp().is_null()
        });
        site.node.daemon().thaw();

        wait_until("the pins to be back", || pins() == all);
        site.node.hit(&renewal);
    }

    let refusal = output(&mut site.node.cli("detach")).stderr;
    assert!(String::from_utf8(refusal).unwrap().contains("a daemon is running"));
    site.node.kill();
    site.node.hit(&renewal);
    assert_eq!(site.node.status()["leases"], 1);
}

#[test]
fn an_interface_that_is_made_anew_is_served_again() {
    let (site, renewal) = site_with_a_client();
    site.node.daemon().freeze();
    site.lab.recreate_interface(&site.node.host);
    assert_eq!(site.node.xdp(), Value::Null);
    site.node.daemon().thaw();

    wait_until("the program to be back", || !site.node.xdp().is_null());
    site.node.hit(&renewal);
    let newcomer = Client::new(2);
    site.node.hit(&site.node.settle(&newcomer));
}

#[test]
fn sigterm_makes_the_node_unready_while_it_forwards_on() {
    let site = Site::start(LONG, &["--drain", "10m"]);
    site.node.daemon().signal(nix::sys::signal::Signal::SIGTERM);

    wait_until("the node to be unready", || !site.node.is_ready());
    site.node.lease(&Client::new(1));
}
