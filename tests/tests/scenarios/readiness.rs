//! A node withdraws only when a sibling can do better, and the nodes never all at once.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use dhcp_lab::*;
use serde_json::{Value, json};

use crate::LONG;

/// Three siblings whose 200 clients fill 85% of their pools, and have holds of eight leases.
fn settled_fleet(lab: &Lab, database: Option<Value>) -> (Crowd, [Node; 3], Kea) {
    let mut config = site::config(20);
    for (subnet, lan) in config["subnet4"].as_array_mut().unwrap().iter_mut().zip(site::LANS) {
        subnet["pools"] = json!([{"pool": format!("198.18.{lan}.10 - 198.18.{lan}.56")}]);
    }
    database.into_iter().for_each(|database| config["lease-database"] = database);
    let kea = Kea::start(lab, config);
    let nodes = Node::start_fleet(lab, &[&kea], &[]);
    let crowd = Crowd::new(lab, &nodes);
    crowd.admit(200);
    wait_within(Duration::from_secs(200), "the clients to settle", || {
        crowd.all_renew();
        kea.leases().iter().all(|lease| lease.lifetime >= 160).then_some(())
    });
    (crowd, nodes, kea)
}

/// Fails if one of `nodes` is unready at any time during `work`.
#[track_caller]
fn stay_ready(nodes: &[Node], work: impl FnOnce()) {
    struct SetOnDrop<'a>(&'a AtomicBool);
    impl Drop for SetOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let (hosts, is_over) =
        (Vec::from_iter(nodes.iter().map(|node| &node.host)), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                hosts
                    .iter()
                    .for_each(|host| assert!(Node::is_ready_on(host), "{} withdrew", host.name));
                thread::sleep(Duration::from_millis(100));
            }
        });
        let _over = SetOnDrop(&is_over);
        work();
    });
}

fn wait_for_state(nodes: &[Node], state: &str) {
    nodes.iter().for_each(|node| wait_until(state, || node.metric("state", state) == 1.0));
}

/// For longer than the sync deadline of 30 s.
fn ride_out(crowd: &Crowd, nodes: &[Node]) {
    wait_for_state(nodes, "ride-out");
    (0..4).for_each(|_| crowd.all_renew());
}

#[test]
fn full_pools_ride_out_a_kea_that_hangs_and_no_route_flaps_when_it_is_back() {
    let lab = Lab::new();
    let (crowd, nodes, kea) = settled_fleet(&lab, None);

    stay_ready(&nodes, || {
        kea.process().freeze();
        ride_out(&crowd, &nodes);
        kea.process().thaw();
        wait_for_state(&nodes, "normal");
        crowd.all_renew();
    });

    crowd.assert_backed_by(&kea);
}

#[test]
fn a_kea_that_has_lost_its_lease_database_is_ridden_out() {
    let lab = Lab::new();
    let mut postgres = Postgres::start(&lab);
    let mut database = postgres.for_kea();
    (database["max-reconnect-tries"], database["reconnect-wait-time"]) = (1000.into(), 1000.into());
    let (crowd, nodes, kea) = settled_fleet(&lab, Some(database));

    stay_ready(&nodes, || {
        postgres.kill();
        ride_out(&crowd, &nodes);
    });

    assert!(kea.command("status-get", Value::Null)["uptime"].is_u64(), "Kea has exited");
    assert!(nodes[0].status_text().contains("Kea's lease database"));
}

#[test]
fn a_node_that_reboots_while_kea_is_down_is_not_ready_until_kea_is_back() {
    let lab = Lab::new();
    let mut kea = Kea::start(&lab, site::config(LONG));
    kea.lease(&Client::new(1));
    let [mut rebooted, other] = Node::start_fleet(&lab, &[&kea], &[]);
    kea.kill();

    stay_ready(std::slice::from_ref(&other), || {
        rebooted.kill();
        run(&mut rebooted.cli("detach"));
        rebooted.respawn();
        wait_until("its verdict", || {
            assert!(!rebooted.is_ready());
            rebooted.status_text().contains("NOT READY: Kea is down, and a sibling can answer")
        });

        kea.restart();
        wait_until("it to be ready", || rebooted.is_ready());
    });
}

#[test]
fn a_node_whose_dhcp_does_not_reach_kea_withdraws_unless_it_is_the_last() {
    let lab = Lab::new();
    let kea = Kea::start(&lab, site::config(LONG));
    let [cut, mut other] = Node::start_fleet(&lab, &[&kea], &[]);

    cut.host.run("nft add table partition { chain output { type filter hook output priority 0; udp dport 67 drop; }; }");

    wait_until("it to withdraw", || !cut.is_ready());
    let path = format!("UDP port 67 between {} and {}", cut.host.address, kea.host.address);
    assert!(cut.status_text().contains(&path), "{}", cut.status_text());
    assert!(other.is_ready());

    other.terminate();
    wait_until("it to come back", || cut.is_ready());
}

#[test]
fn a_kea_that_drops_strangers_is_not_taken_for_gone() {
    let (mut config, client) = (site::config(LONG), Client::new(1));
    let test = format!("not pkt4.mac == 0x{}", hex::encode(client.mac.0));
    config["client-classes"] = json!([{"name": "DROP", "test": test}]);
    let lab = Lab::new();
    let (kea, mut node) = (Kea::start(&lab, config), Node::new(&lab));
    kea.lease(&client);
    node.start(&[&kea], &[]);
    wait_for_state(std::slice::from_ref(&node), "normal");

    let enough = kea.statistic("pkt4-ack-sent") + 4;
    wait_until("some more probes", || {
        assert_eq!(node.metric("state", "normal"), 1.0);
        kea.statistic("pkt4-ack-sent") >= enough
    });
}
