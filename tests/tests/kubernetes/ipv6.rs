//! A dual-stack cluster in which IPv6 comes first.

use std::net::Ipv6Addr;

use dhcp_lab::kubernetes::{Cluster, Pod};
use dhcp_lab::*;
use serde_json::{Value, json};

use crate::LONG;

#[test]
fn nodes_whose_primary_address_is_ipv6_serve_and_hear_each_other() {
    let lab = Lab::new();
    let cluster = Cluster::with_service_ranges(&lab, "fd00:96::/112,10.96.0.0/24");
    let kea = Kea::start(&lab, site::config(LONG));
    cluster.install_site("v1alpha1");
    cluster.report_kea(&[&kea], true);
    cluster.deploy("base");
    let families = cluster.get("service/dhcp-fastpath")["spec"]["ipFamilies"].take();
    assert_eq!(families, json!(["IPv6", "IPv4"]), "the served address needs IPv4");

    let nodes = [Node::new(&lab), Node::new(&lab)];
    let ipv6 = |node: &Node| {
        Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, node.host.address.octets()[3].into())
    };
    let endpoints = nodes.iter().map(|node| json!({"addresses": [node.host.address]}));
    cluster.report_endpoints("dhcp-fastpath", Value::from_iter(endpoints), json!([]));
    cluster.apply(json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": "ipv6", "labels": {"kubernetes.io/service-name": "dhcp-fastpath"}},
        "addressType": "IPv6",
        "endpoints": nodes.each_ref().map(|node| json!({"addresses": [ipv6(node)]})),
    }));
    let daemons = nodes.each_ref().map(|node| {
        node.host.sysctl("ipv6/conf/all/disable_ipv6", "0");
        node.host.ip(&format!("address add {}/64 dev eth0 nodad", ipv6(node)));
        let mut pod = Pod::new(&cluster, node);
        pod.host_ip = ipv6(node).into();
        node.host.spawn("daemon", &mut pod.command())
    });

    let fleet = wait_for("`status --all` to find both nodes well", || {
        assert!(daemons.iter().all(Process::is_running), "a daemon refused to start");
        let done = output(nodes[0].cli("status").arg("--all"));
        let is_in_touch = |node: &Node| node.status()["in_touch"] == true;
        (done.status.success() && nodes.iter().all(is_in_touch))
            .then(|| String::from_utf8(done.stdout).unwrap())
    });
    for node in &nodes {
        assert!(fleet.contains(&format!("[{}]:9067", ipv6(node))), "{fleet}");
    }
    let client = Client::new(1);
    let renewal = client.renew(nodes[0].lease(&client).yiaddr());
    wait_until("a hit", || {
        nodes[0].ack(&renewal);
        nodes[0].status()["hits"].as_u64() > Some(0)
    });
}
