//! Forwarded messages that do not fit a link.

use std::net::{Ipv4Addr, UdpSocket};

use dhcp_lab::*;
use serde_json::json;

use crate::LONG;

const FIRST_LONG: u8 = 224;

/// A relay with an IP stack, which puts fragments together, behind the router.
struct Relay {
    socket: UdpSocket,
    client: Client,
    _host: Host,
}

impl Relay {
    fn new(lab: &Lab) -> Self {
        let (host, address) = (lab.client_host("lan13"), Ipv4Addr::new(198, 18, 13, 2));
        let gateway = site::gateway(13);
        host.ip(&format!("address add {address}/24 dev eth0\nroute add default via {gateway}"));
        let socket = host.enter(|| UdpSocket::bind((address, 67))).unwrap();
        socket.set_read_timeout(Some(PATIENCE / 4)).unwrap();
        Self { socket, client: Client { gateway: address, ..Client::new(1) }, _host: host }
    }

    /// Checks that an offer comes, and has so many of the long options whole.
    #[track_caller]
    fn assert_gets(&self, server: Ipv4Addr, options: u8) {
        let codes = Vec::from_iter(FIRST_LONG..FIRST_LONG + options);
        let discover = self.client.discover().with(55, &codes).with(57, 4000_u16.to_be_bytes());
        self.socket.send_to(&discover.payload(), (server, 67)).unwrap();
        let mut reply = [0; 4000];
        let Ok((len, from)) = self.socket.recv_from(&mut reply) else {
            panic!("no reply from {server} with {options} long options")
        };
        assert_eq!((from, &reply[4..8]), ((server, 67).into(), &discover.xid.to_be_bytes()[..]));
        for code in codes {
            let option = [&[code, 230][..], &[code; 230]].concat();
            assert!(reply[..len].windows(option.len()).any(|it| it == option), "option {code}");
        }
    }
}

fn site_with_long_options() -> Site {
    let mut config = site::config(LONG);
    let data = |code| format!("{code:02x}").repeat(230);
    let long = |code: u8| json!({"code": code, "csv-format": false, "data": data(code)});
    let options = config["subnet4"][0]["option-data"].as_array_mut().unwrap();
    options.extend((FIRST_LONG..FIRST_LONG + 10).map(long));
    Site::with_config(config, &[])
}

#[test]
fn a_reply_above_the_mtu_arrives_in_fragments_as_from_kea_alone() {
    let Site { node, kea, lab } = site_with_long_options();
    let relay = Relay::new(&lab);

    // About 1,250 and 2,650 bytes.
    for (mtu, options) in [(1000, 4), (1000, 10), (1500, 10)] {
        for (host, address) in [(&kea.host, kea.host.address), (&node.host, SERVED)] {
            lab.router.ip(&format!("link set {} mtu {mtu}", host.name));
            host.ip(&format!("link set eth0 mtu {mtu}"));
            relay.assert_gets(address, options);
        }
    }
}

#[test]
fn a_router_may_split_a_reply_for_a_narrow_link() {
    let Site { node: _node, kea: _kea, lab } = site_with_long_options();
    let relay = Relay::new(&lab);
    lab.router.ip("link set lan13 mtu 1000");

    relay.assert_gets(SERVED, 4);
}

#[test]
fn a_request_that_fills_a_frame_is_served_from_its_own_subnet_by_either_kind_of_socket() {
    let fill = |request: Request| {
        let request = (224..228).fold(request, |it, code| it.with(code, [code; 250]));
        let room = 1472 - request.payload().len() - 2;
        request.with(228, vec![1; room])
    };
    for (version, sockets) in
        [(Version::V2_2, "udp"), (Version::V2_2, "raw"), (Version::V3_0, "raw")]
    {
        let lab = Lab::new();
        let mut config = crate::on_link::config_with_the_core_subnet();
        config["interfaces-config"] = json!({"interfaces": ["eth0"], "dhcp-socket-type": sockets});
        let kea = KeaSetup::version(version).start(&lab, config);
        let mut node = Node::new(&lab);
        node.start(&[&kea], &[]);
        let client = Client::new(1);

        let offer = node.ask(&fill(client.discover()));
        let ack = node.ack(&fill(client.select(&offer)));

        assert_eq!(ack.yiaddr().octets()[..3], [198, 18, 13], "{version:?} {sockets}");
    }
}
