//! Three nodes behind ECMP, a Kea pair and 200 clients, while the API server or a path goes away.

use std::time::Duration;

use dhcp_lab::kubernetes::{Cluster, Pod};
use dhcp_lab::*;
use serde_json::json;

use crate::{status, wait_for_status};

#[test]
fn clients_renew_through_a_cut_off_node_a_hung_kea_a_stopped_api_server_and_then_kea_down() {
    let lab = Lab::new();
    let mut cluster = Cluster::start(&lab);
    let timers =
        json!({"heartbeat-delay": 1000, "max-response-delay": 10_000, "max-unacked-clients": 0});
    let mut keas = KeaSetup::default().start_pair(&lab, site::config(20), timers);
    cluster.install_site("v1alpha1");
    cluster.report_kea(&keas.each_ref(), true);
    cluster.deploy("base");
    let mut nodes = [(); 3].map(|()| Node::new(&lab));
    let pods = nodes.each_ref().map(|node| Pod::new(&cluster, node));
    nodes.iter_mut().zip(&pods).for_each(|(node, pod)| node.launch(&mut pod.command()));
    let endpoint = |node: &Node| json!({"addresses": [node.host.address]});
    cluster.report_endpoints("dhcp-fastpath", nodes.iter().map(endpoint).collect(), json!([]));
    nodes.iter().for_each(Node::wait_until_in_touch);
    let crowd = Crowd::new(&lab, &nodes);
    crowd.admit(200);
    wait_within(Duration::from_secs(200), "the clients to settle", || {
        crowd.all_renew();
        keas[0].leases().iter().all(|lease| lease.lifetime >= 160).then_some(())
    });
    let renewal = crowd.renewals().remove(0);

    // Its siblings reach Kea, so a node that cannot withdraws, and stops answering.
    nodes[1].host.cut_off_from(&keas.each_ref().map(|kea| kea.host.address));
    wait_until("the cut-off node to withdraw", || !nodes[1].is_ready());
    wait_until("its deadline to pass", || {
        nodes[1].try_ask(&renewal, Duration::from_secs(1)).is_none()
    });
    assert!(nodes[0].is_ready() && nodes[2].is_ready() && !nodes[1].is_ready());
    crowd.all_renew();
    crowd.assert_backed_by(&keas[0]);
    nodes[1].host.reconnect();
    wait_until("the node to come back", || nodes[1].is_ready());
    wait_until("its next sync", || nodes[1].status()["ride_out_seconds"].as_u64() > Some(0));

    // Kubernetes goes on reporting a Kea that hangs as ready.
    keas.iter().for_each(|kea| kea.process().freeze());
    nodes.iter().for_each(|node| wait_for_status(node, "ride-out"));
    crowd.all_renew();
    assert!(nodes.iter().all(Node::is_ready));
    keas.iter().for_each(|kea| kea.process().thaw());
    keas.iter().for_each(|kea| kea.wait_for_ha_state("hot-standby"));

    // A frozen server keeps its connections open, so nothing tells that it has gone.
    cluster.api_server().freeze();
    nodes.iter().for_each(|node| wait_for_status(node, "the API server does not answer"));
    nodes[0].kill();
    nodes[0].launch(&mut pods[0].command());
    nodes[0].wait_for_sync();
    let newcomer = Client::new(1000);
    nodes[0].hit(&newcomer.renew(nodes[0].lease(&newcomer).yiaddr()));
    crowd.all_renew();
    crowd.assert_backed_by(&keas[0]);

    // Its last word was that Kea is ready. That must not withdraw every node now.
    keas.iter_mut().for_each(Kea::kill);
    for _ in 0..4 {
        crowd.all_renew();
        assert!(nodes.iter().all(Node::is_ready));
    }

    // When it is back, it reports the pods as they are, and the ride-out goes on.
    cluster.host.cut_off_from(&nodes.each_ref().map(|node| node.host.address));
    cluster.api_server().thaw();
    cluster.report_kea(&keas.each_ref(), false);
    cluster.host.reconnect();
    for node in &nodes {
        wait_until("the watch to resume", || !status(node).contains("API server"));
    }
    crowd.all_renew();
    assert!(nodes.iter().all(Node::is_ready));

    keas.iter_mut().for_each(Kea::restart);
    cluster.restart();
    cluster.kubectl(&["delete", "keasubnet/net-13"]);
    nodes.iter().for_each(|node| wait_for_status(node, "no valid KeaSubnet"));
}
