//! Under the real kube-proxy, which rewrites the destination of what the kernel passes on.

use std::net::{Ipv4Addr, SocketAddrV4};

use dhcp_lab::kubernetes::{Cluster, Pod};
use dhcp_lab::*;
use serde_json::json;

use crate::{Deployed, LONG, launch};

/// Returns once its ruleset has each of `rules`.
fn start_proxy(cluster: &Cluster, node: &Node, rules: &[String]) -> Process {
    let Host { name, address, .. } = &node.host;
    let mut command = node.host.tool("kube-proxy");
    command.arg("--kubeconfig").arg(cluster.admin_kubeconfig());
    command.args([format!("--hostname-override={name}"), format!("--bind-address={address}")]);
    // The zeros keep it from tuning conntrack, some of whose settings are the whole machine's.
    command.args([
        "--proxy-mode=nftables",
        "--conntrack-max-per-core=0",
        "--conntrack-tcp-timeout-established=0",
        "--conntrack-tcp-timeout-close-wait=0",
        "--oom-score-adj=0",
    ]);
    let proxy = node.host.spawn("kube-proxy", &mut command);
    wait_until("kube-proxy's rules", || {
        assert!(proxy.is_running(), "kube-proxy refused to start");
        let ruleset = node.host.run("nft list ruleset");
        rules.iter().all(|rule| ruleset.contains(rule))
    });
    proxy
}

#[test]
fn every_reply_leaves_from_the_served_address_and_port() {
    let Deployed { mut node, kea: _kea, cluster, lab } = Deployed::new();
    let (name, address) = (node.host.name.clone(), node.host.address);
    let status = json!({"addresses": [{"type": "InternalIP", "address": address}]});
    cluster.apply(
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": status}),
    );
    let announced = json!({"status": {"loadBalancer": {"ingress": [{"ip": SERVED}]}}}).to_string();
    cluster.kubectl(&[
        "patch",
        "service/dhcp-fastpath",
        "--subresource=status",
        "--patch",
        &announced,
    ]);
    cluster.report_endpoints(
        "dhcp-fastpath",
        json!([{"addresses": [address], "nodeName": name, "conditions": {"ready": true}}]),
        json!([{"name": "dhcp", "port": 67, "protocol": "UDP"}, {"name": "pxe", "port": 4011, "protocol": "UDP"}]),
    );
    let rules = [
        format!("dnat to {address}:67"),
        format!("dnat to {address}:4011"),
        format!("{SERVED} . udp . 67"),
    ];
    let _proxy = start_proxy(&cluster, &node, &rules);
    let pod = Pod::new(&cluster, &node);
    launch(&mut node, &pod);
    wait_until("the resources to be read", || node.metric("subnet_served", "") == 5.0);
    let wire = lab.router.wire();

    // One relay speaks from its giaddr. The other speaks for two LANs from its uplink.
    let uplink = SocketAddrV4::new(site::ROUTER, 67);
    for (n, lan, source) in
        [(1, 13, None), (2, 14, Some(uplink)), (3, 15, Some(uplink)), (4, 13, Some(uplink))]
    {
        let client = Client::new(n).on_lan(lan);
        let relayed =
            |request: Request| Request { source: source.unwrap_or(request.source), ..request };
        let offer = node.ask(&relayed(client.discover()));
        let ack = node.ack(&relayed(client.select(&offer)));
        assert_eq!(ack.destination, SocketAddrV4::new(client.gateway, 67));
        node.hit(&relayed(client.rebind(ack.yiaddr())));
        node.ack(&client.renew(ack.yiaddr()).with(12, "renamed"));
        let nak = node.ask(&relayed(client.reboot(Ipv4Addr::new(198, 18, 99, 1))));
        assert!(nak.is(MessageType::Nak), "{nak:?}");
    }
    let _relay = lab.relay(SERVED);
    let real = RealClient::start(&lab, Program::Udhcpc, "lan16");
    assert_eq!(real.address(), real.renew());

    let ours = |frame: &&Frame| frame.is_reply() && frame.source_mac == node.host.mac;
    let frames = wire.frames();
    assert!(frames.iter().filter(ours).count() >= 23);
    for reply in frames.iter().filter(ours) {
        assert_eq!(reply.source, SocketAddrV4::new(SERVED, 67), "{reply:?}");
        assert!(reply.checksums_ok, "{reply:?}");
    }

    // Option 81 makes it miss.
    let firmware = SocketAddrV4::new(Ipv4Addr::new(198, 18, 13, 5), 4011);
    let boot = Client::new(5).renew(*firmware.ip()).with(81, b"\x01\0\0name");
    let (boot, hits) = (Request { source: firmware, port: 4011, ..boot }, node.hits());
    assert_eq!(node.ack(&boot).source, SocketAddrV4::new(SERVED, 4011));
    assert_eq!((node.hits(), node.host.unreachables_sent()), (hits, 0));
}

#[test]
fn the_chart_serves_ipv6_alone() {
    let lab = Lab::dual_stack();
    let cluster = Cluster::with_service_ranges(&lab, "10.96.0.0/24,fd00:96::/112");
    let kea = KeaSetup::dhcp6(Version::V2_2).start(&lab, v6::site::config(LONG));
    let mut node = Node::new(&lab);
    let (name, address) = (node.host.name.clone(), v6::site::twin(node.host.address));
    let values = [
        "serverIP=".into(),
        format!("ipv6.serverIP={}", v6::SERVED),
        format!("ipv6.kea.addresses={{{}}}", v6::site::twin(kea.host.address)),
    ];
    cluster.install_chart("six", &values.each_ref().map(String::as_str));
    // Server-side apply refuses two addresses of one type.
    cluster.apply(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}}));
    let own = [node.host.address.to_string(), address.to_string()];
    let own = own.map(|it| json!({"type": "InternalIP", "address": it}));
    let status = json!({"status": {"addresses": own}}).to_string();
    cluster.kubectl(&[
        "patch",
        "node",
        &name,
        "--subresource=status",
        "--type=merge",
        "-p",
        &status,
    ]);
    let announced =
        json!({"status": {"loadBalancer": {"ingress": [{"ip": v6::SERVED}]}}}).to_string();
    cluster.kubectl(&[
        "patch",
        "service/dhcp-fastpath-ipv6",
        "--subresource=status",
        "--patch",
        &announced,
    ]);
    cluster.report_endpoints(
        "dhcp-fastpath",
        json!([{"addresses": [node.host.address]}]),
        json!([]),
    );
    cluster.apply(json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": "ipv6", "labels": {"kubernetes.io/service-name": "dhcp-fastpath-ipv6"}},
        "addressType": "IPv6",
        "endpoints": [{"addresses": [address], "nodeName": name, "conditions": {"ready": true}}],
        "ports": [{"name": "dhcpv6", "port": 547, "protocol": "UDP"}],
    }));
    let rules = [format!("dnat to [{address}]:547"), format!("{} . udp . 547", v6::SERVED)];
    let _proxy = start_proxy(&cluster, &node, &rules);
    let pod = Pod::new(&cluster, &node);
    node.families = vec![Family::V6];
    node.launch(&mut pod.command());
    wait_until("the node to find itself", || node.status6()["in_touch"] == true);

    let renewal = node.v6().settle(&v6::Client::new(1).with_prefix());

    let keas = kea.v6().reply(&renewal);
    kea.process().freeze();
    assert_eq!(node.hit6(&renewal).differences(&keas), [""; 0]);
    assert_eq!(node.status6()["forwarder"]["unsolicited_replies"], 0);
}
