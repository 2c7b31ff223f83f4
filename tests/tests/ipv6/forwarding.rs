//! Requests that take Kea's word before they hit, or always.

use std::net::{Ipv6Addr, UdpSocket};

use dhcp_lab::v6::{Client, Endpoint, Message, SERVED, SERVER_PORT, Site, code, site};
use dhcp_lab::{PATIENCE, Version};
use serde_json::json;

use crate::{LONG, five_relays_deep, named};

const NOT_ON_LINK: u16 = 4;

#[test]
fn a_client_with_a_name_hits_only_with_the_name_that_kea_has_answered() {
    for version in Version::ALL {
        let Site { node, kea, .. } = &Site::with_version(version, site::config(LONG), &[]);
        let renewal = node.v6().settle(&Client::new(1).with_prefix());

        for name in ["first", "second"] {
            let renewal = named(&renewal, name);
            assert!(node.kernel_answer6(&renewal).is_none(), "{name} hit before Kea saw it");
            node.v6().reply(&renewal);

            assert!(kea.leases6_in(&renewal)[0].hostname.starts_with(name));
            let ours = node.hit6(&renewal);
            assert!(ours.option(code::FQDN).is_some());
            ours.assert_same_as(&kea.v6().reply(&renewal));
        }
        assert!(node.kernel_answer6(&renewal).is_none(), "Kea must hear that the name is gone");
    }
}

#[test]
fn a_reserved_client_gets_its_own_leases_and_options_and_no_other_client_does() {
    let (reserved, other) = (Client::new(1).with_prefix(), Client::new(2).with_prefix());
    let own = ["2001:db8:13::77", "2001:db8:7700::", "2001:db8:19::77"];
    let mut config = site::config(LONG);
    config["subnet6"][0]["reservations"] = json!([{
        "duid": reserved.duid_text(),
        "ip-addresses": [own[0]],
        "prefixes": [format!("{}/48", own[1])],
        "option-data": [{"name": "dns-servers", "data": own[2]}],
    }]);
    let Site { node, kea, .. } = &Site::start(config, &[]);

    let [ours, _] = [reserved, other].map(|client| {
        for request in [client.inform(), client.solicit()] {
            assert_eq!(
                node.v6().ask(&request).option(code::DNS_SERVERS),
                kea.v6().ask(&request).option(code::DNS_SERVERS)
            );
        }
        let renewal = node.v6().settle(&client);
        node.v6().reply(&renewal);
        let ours = node.hit6(&renewal);
        ours.assert_same_as(&kea.v6().reply(&renewal));
        ours
    });

    let [address, prefix, dns] = own.map(|it| it.parse::<Ipv6Addr>().unwrap());
    assert_eq!(Vec::from_iter(ours.leases().iter().map(|it| it.address)), [address, prefix]);
    assert_eq!(ours.option(code::DNS_SERVERS), Some(&dns.octets()[..]));
}

#[test]
fn only_kea_tells_a_client_that_it_has_moved() {
    let Site { node, kea, .. } = &Site::start(site::config(LONG), &[]);
    let reply = node.v6().lease(&Client::new(1));
    let moved = Client::new(1).on_lan(14);
    assert_eq!(node.hit6(&Client::new(1).confirm(&reply)).status(), Some(0));

    for request in [moved.confirm(&reply), moved.rebind(&reply)] {
        assert!(node.kernel_answer6(&request).is_none(), "{request:?} hit");
    }

    let ours = node.v6().ask(&moved.confirm(&reply));
    assert_eq!(ours.status(), Some(NOT_ON_LINK));
    ours.assert_same_as(&kea.v6().ask(&moved.confirm(&reply)));
    let withdrawn = node.v6().ask(&moved.rebind(&reply)).leases();
    assert!(withdrawn.iter().any(|it| it.address == reply.leases()[0].address && it.valid == 0));
}

#[test]
fn five_nested_relays_are_forwarded_and_each_gets_its_layer_back() {
    let Site { node, kea, .. } = &Site::start(site::config(LONG), &[]);
    let client = Client::new(1).with_prefix();

    let advertise = node.v6().ask(&five_relays_deep(&client.solicit()));
    let reply = node.v6().reply(&five_relays_deep(&client.request(&advertise)));

    let renewal = five_relays_deep(&client.renew(&reply));
    assert!(node.kernel_answer6(&renewal).is_none());
    let ours = node.v6().reply(&renewal);
    assert_eq!(ours.relays, renewal.relays);
    ours.assert_same_as(&kea.v6().reply(&renewal));
}

#[test]
fn a_relay_that_sends_option_135_is_answered_on_its_own_port() {
    let Site { node, kea, .. } = &Site::start(site::config(LONG), &[]);
    let mut client = Client::new(1);
    client.relay.options.push((code::RELAY_PORT, vec![0, 0]));

    let forwarded = node.v6().lease(&client);
    let renewal = client.renew(&forwarded);
    let (ours, keas) = (node.v6().reply(&renewal), kea.v6().reply(&renewal));

    ours.assert_same_as(&keas);
    assert_eq!([forwarded, ours, keas].map(|it| it.destination.port()), [Endpoint::OTHER_PORT; 3]);
}

#[test]
fn a_reply_above_the_mtu_arrives_in_fragments_as_from_kea_alone() {
    const LONG_OPTIONS: [u16; 3] = [200, 201, 202];
    let mut config = site::config(LONG);
    let long = |code: u16| json!({"code": code, "csv-format": false, "data": "5a".repeat(900)});
    config["subnet6"][0]["option-data"] = LONG_OPTIONS.map(long).into();
    let Site { node: _node, kea, lab } = Site::start(config, &[]);
    // Unlike the lab's own relay, a socket puts fragments together.
    let relay = lab.router.enter(|| UdpSocket::bind((site::ROUTER, SERVER_PORT))).unwrap();
    relay.set_read_timeout(Some(PATIENCE / 4)).unwrap();
    let ask = |server: Ipv6Addr, request: &Message| {
        relay.send_to(&request.anew().encode(), (server, SERVER_PORT)).unwrap();
        let mut reply = [0; 4000];
        let (len, from) = relay.recv_from(&mut reply).expect("no reply");
        assert!(from == (server, SERVER_PORT).into() && len > 2700, "{len} bytes from {from}");
        Message::decode(&reply[..len]).unwrap()
    };
    let client =
        Client::new(1).with(code::REQUEST_LIST, LONG_OPTIONS.map(u16::to_be_bytes).concat());

    let reply = ask(SERVED, &client.request(&ask(SERVED, &client.solicit())));

    for request in [client.renew(&reply), client.inform()] {
        ask(SERVED, &request).assert_same_as(&ask(kea.host.address6(), &request));
    }
}
