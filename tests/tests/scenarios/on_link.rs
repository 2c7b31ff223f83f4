//! Clients on the node's own link, and frames with a VLAN tag.

use std::{net::Ipv4Addr, time::Duration};

use dhcp_lab::*;
use serde_json::{Value, json};

use crate::LONG;

const SILENCE: Duration = Duration::from_secs(2);

pub fn config_with_the_core_subnet() -> Value {
    let mut config = site::config(LONG);
    config["subnet4"].as_array_mut().unwrap().push(json!({
        "id": 19,
        "subnet": "198.18.19.0/24",
        "pools": [{"pool": "198.18.19.100 - 198.18.19.199"}],
        "option-data": [{"name": "routers", "data": site::ROUTER}],
    }));
    config
}

/// A scripted client on the core segment, and the way to broadcast from it.
fn neighbour(lab: &Lab) -> (Client, Endpoint) {
    let host = lab.client_host("core");
    (
        Client { mac: host.mac, ..Client::new(0) },
        Endpoint::seen_from(&host, Ipv4Addr::BROADCAST, Mac::BROADCAST),
    )
}

/// Has the node's link carry tags in the frame, or beside it as a NIC with VLAN offload does.
fn set_vlan_offload(lab: &Lab, node: &Node, state: &str) {
    lab.router.run(&format!("ethtool -K {} txvlan {state}", node.host.name));
    node.host.run(&format!("ethtool -K eth0 rxvlan {state} txvlan {state}"));
}

#[test]
fn broadcasts_are_left_alone_by_default() {
    let site = Site::with_config(config_with_the_core_subnet(), &[]);
    let (client, link) = neighbour(&site.lab);

    assert!(link.try_ask(&client.discover().unrelayed(), SILENCE).is_none());
}

#[test]
fn a_real_client_on_the_link_leases_and_then_renews_from_the_kernel() {
    let Site { node, kea, lab } = Site::with_config(config_with_the_core_subnet(), &["--on-link"]);
    let client = RealClient::start(&lab, Program::Udhcpc, "core");
    let address = client.address();
    assert_eq!(kea.lease_of(address).unwrap().mac, client.host.mac.to_string());

    node.daemon().freeze();

    assert_eq!(client.renew(), address);
}

#[test]
fn replies_on_the_link_follow_the_broadcast_flag_from_the_daemon_and_from_the_kernel() {
    let Site { node, kea: _kea, lab } =
        Site::with_config(config_with_the_core_subnet(), &["--on-link"]);
    let (client, link) = neighbour(&lab);
    let check_offers = || {
        let unicast = link.ask(&client.discover().unrelayed());
        assert_eq!(
            (unicast.destination_mac, *unicast.destination.ip()),
            (client.mac, unicast.yiaddr())
        );
        let broadcast =
            link.ask(&Request { flags: Request::BROADCAST_FLAG, ..client.discover().unrelayed() });
        assert_eq!(
            (broadcast.destination_mac, *broadcast.destination.ip()),
            (Mac::BROADCAST, Ipv4Addr::BROADCAST)
        );
        for offer in [&unicast, &broadcast] {
            assert_eq!((offer.source_mac, offer.destination.port()), (node.host.mac, 68));
            assert!(offer.checksums_ok && offer.message.giaddr().is_unspecified());
        }
        broadcast
    };

    let keas = check_offers();
    link.ack(&client.select(&keas).unrelayed());
    node.daemon().freeze();

    check_offers().assert_same_as(&keas);
}

#[test]
fn a_relay_list_with_zeros_does_not_catch_broadcasts() {
    let mut config = config_with_the_core_subnet();
    config["subnet4"][0]["relay"] = json!({"ip-addresses": ["0.0.0.0"]});
    let site = Site::with_config(config, &["--on-link"]);
    let (client, link) = neighbour(&site.lab);

    let offer = link.ask(&client.discover().unrelayed());

    assert_eq!(offer.yiaddr().octets()[..3], [198, 18, 19]);
}

#[test]
fn a_client_on_a_vlan_gets_that_vlans_subnet_and_tagged_replies() {
    serves_a_vlan("off", "native");
}

#[test]
fn where_the_nic_strips_tags_a_vlan_is_served_from_tc() {
    serves_a_vlan("on", "tc");
}

fn serves_a_vlan(offload: &str, mode: &str) {
    let lab = Lab::new();
    let kea = Kea::start(&lab, config_with_the_core_subnet());
    let mut node = Node::new(&lab);
    set_vlan_offload(&lab, &node, offload);
    node.start(&[&kea], &["--on-link", "--on-link-vlan", "140=198.18.14.2"]);
    assert_eq!(node.mode(), mode);
    let (client, link) = neighbour(&lab);
    let tagged = |vlan, request: Request| Request { vlan: Some(vlan), ..request.unrelayed() };

    let offer = link.ask(&tagged(140, client.discover()));
    let ack = link.ack(&tagged(140, client.select(&offer)));
    assert!(
        link.try_ask(&tagged(150, client.discover()), SILENCE).is_none(),
        "VLAN 150 is not ours"
    );
    node.daemon().freeze();
    let hit = link.ack(&tagged(140, client.reboot(ack.yiaddr())));

    hit.assert_same_as(&ack);
    for reply in [offer, ack, hit] {
        assert_eq!((reply.vlan, &reply.yiaddr().octets()[..3]), (Some(140), &[198, 18, 14][..]));
    }
}

#[test]
fn a_tagged_renewal_is_answered_with_its_tag_and_by_kea_while_the_nic_hides_it() {
    let lab = Lab::new();
    let kea = Kea::start(&lab, site::config(LONG));
    let mut node = Node::new(&lab);
    set_vlan_offload(&lab, &node, "on");
    node.start(&[&kea], &["--xdp-mode", "native"]);
    // Only a frame that enters the switch through a port has its tag taken out.
    let link = Endpoint::seen_from(&lab.client_host("core"), SERVED, node.host.mac);
    let tagged = |request| Request { vlan: Some(7), ..request };
    let client = Client::new(1);
    let offer = link.ask(&tagged(client.discover()));
    let renewal = tagged(client.renew(link.ack(&tagged(client.select(&offer))).yiaddr()));
    node.daemon().wait_for_log("run `ethtool -K eth0 rxvlan off`");

    assert_eq!(link.ack(&renewal).vlan, Some(7));
    assert_eq!(node.hits(), 0.0);
    assert!(node.metric("misses_total", "vlan_offload") > 0.0);

    set_vlan_offload(&lab, &node, "off");
    wait_until("the daemon to notice", || {
        !node.status_text().contains("hides VLAN tags from XDP,")
    });
    node.daemon().freeze();
    assert_eq!(link.ack(&renewal).vlan, Some(7));
}

#[test]
fn a_served_vlan_gets_no_untagged_reply_even_to_its_first_request() {
    let lab = Lab::new();
    let kea = Kea::start(&lab, site::config(LONG));
    let renewal = Request { vlan: Some(130), ..kea.settle(&Client::new(1)) };
    let mut node = Node::new(&lab);
    set_vlan_offload(&lab, &node, "on");
    node.start(&[&kea], &["--xdp-mode", "native", "--on-link-vlan", "130=198.18.13.2"]);
    let link = Endpoint::seen_from(&lab.client_host("core"), SERVED, node.host.mac);

    assert_eq!(link.ack(&renewal).vlan, Some(130));
}
