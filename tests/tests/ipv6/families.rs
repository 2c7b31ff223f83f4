//! One family or both in a daemon, and where their Keas are.

use std::time::Duration;

use dhcp_lab::*;

use crate::{LONG, figure};

pub fn start_keas(lab: &Lab) -> [Kea; 2] {
    let kea6 = KeaSetup::dhcp6(Version::V2_2).start(lab, v6::site::config(LONG));
    [Kea::start(lab, site::config(LONG)), kea6]
}

/// A new client gets a lease, and its renewal hits.
#[track_caller]
fn assert_serves(node: &Node, family: Family, client: u32) {
    match family {
        Family::V4 => drop(node.hit(&node.settle(&Client::new(client)))),
        Family::V6 => drop(node.hit6(&node.v6().settle(&v6::Client::new(client)))),
    }
}

#[test]
fn each_family_has_its_own_figures_and_goes_on_while_the_others_kea_is_down() {
    let lab = Lab::dual_stack();
    let [mut kea4, mut kea6] = start_keas(&lab);
    let mut node = Node::new(&lab);
    node.start(&[&kea4, &kea6], &[]);
    let renewal4 = node.settle(&Client::new(1));
    let renewal6 = node.v6().settle(&v6::Client::new(1).with_prefix());
    node.hit(&renewal4);
    (0..3).for_each(|_| _ = node.hit6(&renewal6));
    let status = node.status();
    assert_eq!([&status["leases"], &status["hits"]], [1, 1]);
    assert_eq!([figure(&node, "/leases"), figure(&node, "/hits")], [2, 3]);
    assert_eq!(node.hits(), 1.0, "the released series counts only DHCPv4");
    let wait_for_states = |states: [&str; 2]| {
        wait_until(&format!("the states {states:?}"), || {
            let status = node.status();
            [&status["state"], &status["ipv6"]["state"]] == states
        });
    };

    kea6.kill();
    wait_for_states(["normal", "ride-out"]);
    assert_serves(&node, Family::V4, 2);
    node.hit6(&renewal6);
    assert!(node.is_ready());

    kea6.restart();
    kea4.kill();
    wait_for_states(["ride-out", "normal"]);
    wait_for("a hit after Kea's restart", || node.kernel_answer6(&renewal6));
    assert_serves(&node, Family::V6, 2);
    node.hit(&renewal4);
    assert!(node.is_ready());
}

#[test]
fn a_family_that_is_given_the_wrong_api_says_so_and_forwards_while_the_other_hits() {
    let lab = Lab::dual_stack();
    let [kea4, kea6] = start_keas(&lab);
    let mut node = Node::new(&lab);
    (node.families, node.can_sync) = (vec![Family::V4, Family::V6], false);
    let addresses = [&kea4, &kea6].map(|kea| kea.address().to_string());

    for (n, good, wrong_flag) in [(1, &kea4, "--kea6-api"), (2, &kea6, "--kea-api")] {
        node.kill();
        let mut command = node.run_command();
        command.args(["--kea", &addresses[0], "--kea6", &addresses[1]]);
        node.launch(command.args([wrong_flag, &good.api_url()]));

        wait_until("one family to sync, and the other to say why it cannot", || {
            let status = node.status();
            let mut syncs = [&status["sync"], &status["ipv6"]["sync"]];
            syncs.rotate_left(good.setup.family as usize);
            syncs[0]["error"].is_null()
                && syncs[0]["completed"] != 0
                && syncs[1]["error"].is_string()
        });
        assert_serves(&node, good.setup.family, n);
        node.lease(&Client::new(10 + n));
        node.v6().lease(&v6::Client::new(10 + n));
    }
}

#[test]
fn a_node_touches_only_the_family_that_it_serves() {
    let lab = Lab::dual_stack();
    let [kea4, kea6] = start_keas(&lab);
    let (mut only4, mut only6) = (Node::new(&lab), Node::new(&lab));
    only4.start(&[&kea4], &[]);
    only6.start(&[&kea6], &[]);
    assert_serves(&only4, Family::V4, 1);
    assert_serves(&only6, Family::V6, 1);

    let patience = Duration::from_secs(1);
    assert!(only4.v6().try_ask(&v6::Client::new(2).solicit(), patience).is_none());
    assert!(only6.try_ask(&Client::new(2).discover(), patience).is_none());

    assert!(only6.pin_path.join("ipv6").exists() && !only4.pin_path.join("ipv6").exists());
    assert!(only4.status6().is_null());
    assert!(output(&mut only6.cli("status")).status.success(), "{}", only6.status_text());
    only6.host.enter(|| std::net::UdpSocket::bind("0.0.0.0:67")).expect("port 67 is taken");
    only4.host.enter(|| std::net::UdpSocket::bind("[::]:547")).expect("port 547 is taken");
}

#[test]
fn a_node_that_stops_serving_ipv6_answers_it_no_more() {
    let lab = Lab::dual_stack();
    let [kea4, kea6] = start_keas(&lab);
    let mut node = Node::new(&lab);
    node.start(&[&kea4, &kea6], &[]);
    let (renewal4, renewal6) =
        (node.settle(&Client::new(1)), node.v6().settle(&v6::Client::new(1)));
    node.hit6(&renewal6);

    node.start(&[&kea4], &[]);

    assert!(node.kernel_answer6(&renewal6).is_none() && !node.pin_path.join("ipv6").exists());
    node.hit(&renewal4);
}

#[test]
fn kea_may_run_on_the_nodes_own_machine_and_either_may_restart() {
    let lab = Lab::dual_stack();
    let mut node = Node::new(&lab);
    let mut kea =
        KeaSetup::dhcp6(Version::V2_2).start_on(&lab, node.host.clone(), v6::site::config(LONG));
    node.start(&[&kea], &[]);
    assert_serves(&node, Family::V6, 1);

    kea.restart();
    let renewal = node.v6().settle(&v6::Client::new(2));
    wait_for("a hit after Kea's restart", || node.kernel_answer6(&renewal));

    node.restart();
    assert_serves(&node, Family::V6, 3);
    assert_eq!(kea.leases6().len(), 3);
}
