//! The daemon as a relay towards Kea, seen on the wire. Shadow mode makes every request take that way.

use std::net::{Ipv4Addr, SocketAddrV4};

use dhcp_lab::*;
use serde_json::json;

use crate::LONG;

/// Sub-options out of order, which Kea would sort.
const RELAY_INFO: &[u8] = b"\x02\x06remote\x01\x04port";

fn forwarding_site() -> Site {
    Site::start(LONG, &["--shadow"])
}

#[test]
fn a_forwarded_reply_is_keas_own_from_the_served_address() {
    let Site { node, kea, lab: _lab } = forwarding_site();
    let client = Client::new(1).with(61, b"\0one").with(12, "My_Host 1");
    let address = node.lease(&client).yiaddr();

    for request in [
        client.discover().with(93, [0, 7]),
        Request { flags: Request::BROADCAST_FLAG, hops: 3, ..client.reboot(address) },
        client.renew(address),
        Request { flags: Request::BROADCAST_FLAG, ..client.renew(address) },
        client.renew(address).with(81, b"\x01\0\0ascii-name"),
        client.rebind(address).with(82, RELAY_INFO),
        client.inform(address),
        client.inform(address).relayed_by(client.gateway),
    ] {
        let (ours, keas) = (node.ask(&request), kea.ask(&request));
        ours.assert_same_as(&keas);
        assert_eq!(
            (ours.source, ours.destination),
            (SocketAddrV4::new(SERVED, 67), keas.destination),
            "{request:?}"
        );
        assert_eq!((ours.server_id(), ours.number(51)), (Some(SERVED), keas.number(51)));
        assert!(ours.checksums_ok);
    }
}

#[test]
fn replies_suit_real_relays_from_the_daemon_and_from_the_kernel() {
    for site in [forwarding_site as fn() -> Site, || Site::start(LONG, &[])] {
        let Site { node, kea: _kea, lab: _lab } = site();
        let client = Client::new(1);
        let address = node.lease(&client).yiaddr();
        let from_elsewhere = SocketAddrV4::new(site::ROUTER, 67);
        let short = client.renew(address).without(55);
        assert_eq!(short.payload().len(), 244);

        let relayed = node.ack(&Request {
            source: from_elsewhere,
            ..client.rebind(address).with(82, RELAY_INFO)
        });
        let direct = node.ack(&short);

        assert_eq!(relayed.destination, SocketAddrV4::new(client.gateway, 67));
        assert_eq!(relayed.options().last(), Some(&(82, RELAY_INFO)));
        assert_eq!(direct.option(82), None);
        for reply in [relayed, direct] {
            assert_eq!(reply.options()[0].0, 53);
            assert!(reply.payload.len() >= 300, "only {} bytes", reply.payload.len());
        }
    }
}

#[test]
fn a_relays_own_link_selection_and_server_id_are_honoured() {
    let Site { node, kea: _kea, lab: _lab } = Site::start(LONG, &[]);
    let (client, relay) = (Client::new(1), site::gateway(14));
    let info = [&[5, 4, 198, 18, 14, 0, 11, 4][..], &relay.octets()].concat();
    let client = client.with(82, &info);

    let ack = node.lease(&client);
    let again = node.ack(&client.rebind(ack.yiaddr()));

    for reply in [ack, again] {
        assert_eq!(reply.yiaddr().octets()[..3], [198, 18, 14]);
        assert_eq!((reply.server_id(), reply.option(82)), (Some(relay), Some(&info[..])));
    }
}

#[test]
fn a_client_keeps_the_served_address_if_it_has_selected_it_or_the_relay_names_none() {
    let Site { node, kea: _kea, lab: _lab } = forwarding_site();
    let offer = node.ask(&Client::new(1).with(82, [11, 4, 0, 0, 0, 0]).discover());
    assert_eq!(offer.server_id(), Some(SERVED));

    let ack = node.ack(&Client::new(1).with(82, [11, 4, 198, 18, 13, 254]).select(&offer));
    assert_eq!(ack.server_id(), Some(SERVED));
}

#[test]
fn a_nak_names_the_served_address_and_is_broadcast_by_the_relay() {
    let Site { node, kea: _kea, lab: _lab } = Site::start(LONG, &[]);
    let client = Client::new(1);
    node.lease(&client);

    let nak = node.ask(&client.reboot(Ipv4Addr::new(198, 18, 13, 200)));

    assert!(nak.is(MessageType::Nak));
    assert_eq!((nak.server_id(), nak.message.giaddr()), (Some(SERVED), client.gateway));
    assert!(nak.message.flags().broadcast());
}

#[test]
fn a_client_without_an_ethernet_address_is_served_by_kea() {
    let Site { node, kea: _kea, lab: _lab } = Site::start(LONG, &[]);
    let client = Client { mac: Mac([0; 6]), ..Client::new(1) }.with(61, b"\xffinfiniband");
    let infiniband = |request| Request { htype: 32, hlen: 0, ..request };

    let offer = node.ask(&infiniband(client.discover()));
    let renewal = infiniband(client.renew(node.ack(&infiniband(client.select(&offer))).yiaddr()));

    assert!(node.kernel_answer(&renewal).is_none());
    assert_eq!(node.ack(&renewal).yiaddr(), offer.yiaddr());
}

/// How much room a veth leaves around a packet depends on the version of Linux.
#[test]
fn a_long_reply_is_whole_and_comes_from_kea_if_the_packets_buffer_has_no_room() {
    let mut config = site::config(LONG);
    let long = |code| json!({"code": code, "csv-format": false, "data": "ab".repeat(230)});
    config["subnet4"][0]["option-data"].as_array_mut().unwrap().extend((224..228).map(long));
    let lab = Lab::new();
    let kea = Kea::start(&lab, config);
    let mut node = Node::new(&lab);
    node.start(&[&kea], &["--log-level", "debug"]);
    let renewal = node.settle(&Client::new(1));
    let greedy = renewal.with(55, [224, 225, 226, 227]).with(57, 1500_u16.to_be_bytes());

    node.ack(&greedy).assert_same_as(&kea.ack(&greedy));

    let without_room = node.metric("misses_total", "no_room");
    assert_eq!(node.hits() + without_room, 1.0);
    wait_until("the program's own log line for a miss", || {
        node.daemon().log().matches("no room for a reply").count() as f64 == without_room
    });
}

#[test]
fn under_dnat_replies_still_leave_from_the_served_address_and_port_67() {
    let Site { node, kea: _kea, lab: _lab } = forwarding_site();
    let rules = format!(
        "table ip proxy {{
            chain services {{
                type nat hook prerouting priority dstnat
                ip daddr {SERVED} udp dport 67 dnat to {}:67
            }}
        }}\n",
        node.host.address
    );
    run(node.host.tool("nft").arg("--file").arg(node.host.write("rules", rules)));
    let client = Client::new(1);
    let ack = node.lease(&client);
    let from_elsewhere =
        Request { source: SocketAddrV4::new(site::ROUTER, 67), ..client.rebind(ack.yiaddr()) };

    for reply in [node.ack(&from_elsewhere), node.ack(&client.renew(ack.yiaddr())), ack] {
        assert_eq!(
            (reply.source, reply.server_id()),
            (SocketAddrV4::new(SERVED, 67), Some(SERVED))
        );
    }
}

#[test]
fn a_miss_with_a_wrong_checksum_is_dropped_as_kea_alone_would_drop_it() {
    let Site { node, kea, lab } = &Site::start(LONG, &[]);
    let (ip_checksum, udp_checksum) = (24, 40);
    for server in [node.endpoint(), kea.endpoint()] {
        for at in [ip_checksum, udp_checksum] {
            let mut frame =
                Client::new(1).discover().frame(lab.router.mac, server.mac, server.address);
            frame[at] ^= 0x10;
            server.wire.send(&frame);
        }
        // Each is served in order, so the two before it have had their turn.
        server.ask(&Client::new(2).discover());
    }

    assert_eq!(kea.statistic("pkt4-discover-received"), 2);
    assert_eq!(node.metric("dropped_total", "corrupt_request"), 2.0);
}

#[test]
fn a_miss_whose_checksum_was_left_unfinished_on_a_virtual_link_is_forwarded() {
    for mode in ["native", "generic", "tc"] {
        let Site { node, kea, lab } = &Site::start(LONG, &["--xdp-mode", mode]);
        for interface in ["core", &node.host.name] {
            lab.router.run(&format!("ethtool -K {interface} tx on"));
        }
        let discover = Client::new(1).discover().payload();

        lab.router
            .enter(|| std::net::UdpSocket::bind("0.0.0.0:0")?.send_to(&discover, (SERVED, 67)))
            .unwrap();

        wait_until("Kea to get it", || kea.statistic("pkt4-discover-received") == 1);
        assert!(node.endpoint().wire.frames().iter().any(|frame| !frame.checksums_ok));
    }
}
