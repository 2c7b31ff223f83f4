//! What is not a well-formed request, or is not for us.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::time::Duration;

use dhcp_lab::v6::{Client, Endpoint, Frame, Kind, Message, SERVED, SERVER_PORT, Site, code, site};
use dhcp_lab::{Node, PATIENCE, wait_until};

use crate::{LONG, figure};

const HOP_BY_HOP: u8 = 0;
const FRAGMENT: u8 = 44;
const DESTINATION_OPTIONS: u8 = 60;

/// The kernel's misses, and the requests that the daemon has dropped.
fn counted(node: &Node) -> u64 {
    let status = node.status6();
    let dropped = status["forwarder"].as_object().unwrap().iter();
    let dropped = dropped.filter(|(name, _)| name.ends_with("_requests"));
    status["misses"].as_object().unwrap().iter().chain(dropped).flat_map(|it| it.1.as_u64()).sum()
}

/// Sends the frames of each case to the node, which must count them and have no hit.
fn assert_each_is_counted(node: &Node, renewal: &Message, cases: Vec<(&str, Vec<Vec<u8>>)>) {
    node.hit6(renewal);
    for (name, frames) in cases {
        let before = counted(node);
        frames.iter().for_each(|frame| node.v6().wire.send(frame));
        wait_until(&format!("{name} to be counted"), || counted(node) > before);
        assert_eq!(figure(node, "/hits"), 1, "{name} hit");
    }
    node.hit6(&node.v6().settle(&Client::new(2)));
    assert!(!node.daemon().log().contains("panicked"));
}

/// The frame's headers, then an extension header of this kind, then `carried`.
fn extended(frame: &[u8], kind: u8, rest_of_header: [u8; 7], carried: &[u8]) -> Vec<u8> {
    let mut headers = frame[..Frame::UDP_AT].to_vec();
    let ip = &mut headers[Frame::IP_AT..];
    let next = std::mem::replace(&mut ip[6], kind);
    ip[4..6].copy_from_slice(&(8 + carried.len() as u16).to_be_bytes());
    [&headers[..], &[next], &rest_of_header, carried].concat()
}

#[test]
fn a_malformed_request_is_a_miss_or_a_counted_drop() {
    for mode in ["native", "tc"] {
        let Site { node, .. } = &Site::start(site::config(LONG), &["--xdp-mode", mode]);
        let renewal = node.v6().settle(&Client::new(1));
        let (whole, ia) = (renewal.encode(), renewal.option(code::IA_NA).unwrap());
        let with_ia = |ia: &[u8]| renewal.clone().with(code::IA_NA, ia).encode();
        // The last byte of the length of its address option.
        let mut overrun = ia.to_vec();
        overrun[15] += 8;
        let mut two_clients = renewal.clone();
        two_clients.options.push((code::CLIENT_ID, Client::new(9).duid));
        let payloads = [
            ("an empty datagram", Vec::new()),
            ("half of a relay's header", whole[..20].to_vec()),
            ("a relay's header alone", whole[..34].to_vec()),
            ("a cut-off message", whole[..whole.len() - 3].to_vec()),
            ("half of an option's header", [&whole[..], &[0, 18]].concat()),
            ("an IA that is too short", with_ia(&ia[..7])),
            ("an address that overruns its IA", with_ia(&overrun)),
            ("no client id", renewal.clone().without(code::CLIENT_ID).encode()),
            ("an empty client id", renewal.clone().with(code::CLIENT_ID, []).encode()),
            ("two client ids", two_clients.encode()),
            ("a Renew that names no server", renewal.clone().without(code::SERVER_ID).encode()),
            ("an unknown type", renewal.clone().into_kind(Kind(99)).encode()),
            ("no relay", Message { relays: Vec::new(), ..renewal.clone() }.encode()),
            ("25 relays", (1..25).fold(renewal.clone(), |it, _| it.relayed_again()).encode()),
        ];

        let frames = |payload: &[u8]| vec![node.v6().frame_from(SERVER_PORT, payload)];
        let cases = payloads.map(|(name, payload)| (name, frames(&payload)));
        assert_each_is_counted(node, &renewal, cases.into());
    }
}

#[test]
fn a_request_with_an_extension_header_or_in_fragments_is_a_miss_or_a_counted_drop() {
    for mode in ["native", "tc"] {
        let Site { node, .. } = &Site::start(site::config(LONG), &["--xdp-mode", mode]);
        let renewal = node.v6().settle(&Client::new(1));
        let frame = node.v6().frame(&renewal);
        let udp = &frame[Frame::UDP_AT..];
        let padded = |kind| vec![extended(&frame, kind, [0, 1, 4, 0, 0, 0, 0], udp)];
        let fragment = |id: u8, offset: u8, has_more: bool, part: &[u8]| {
            extended(&frame, FRAGMENT, [0, 0, offset | u8::from(has_more), 0, 0, 0, id], part)
        };

        let cases = vec![
            ("hop-by-hop options", padded(HOP_BY_HOP)),
            ("destination options", padded(DESTINATION_OPTIONS)),
            ("a fragment that is the whole", vec![fragment(1, 0, false, udp)]),
            (
                "two fragments",
                vec![fragment(2, 0, true, &udp[..64]), fragment(2, 64, false, &udp[64..])],
            ),
        ];
        assert_each_is_counted(node, &renewal, cases);
    }
}

#[test]
fn other_ipv6_traffic_passes_untouched() {
    for mode in ["native", "tc"] {
        let Site { node, kea, lab } = &Site::start(site::config(LONG), &["--xdp-mode", mode]);
        let renewal = node.v6().settle(&Client::new(1));
        let before = counted(node);

        for size in [56, 4000] {
            lab.router.run(&format!("busybox ping -c 1 -W 20 -s {size} {SERVED}"));
        }

        let listener = node.host.enter(|| TcpListener::bind((SERVED, SERVER_PORT))).unwrap();
        let mut stream = lab.router.enter(|| TcpStream::connect((SERVED, SERVER_PORT))).unwrap();
        stream.write_all(&renewal.encode()).unwrap();
        drop(stream);
        let mut received = Vec::new();
        listener.accept().unwrap().0.read_to_end(&mut received).unwrap();
        assert_eq!(received, renewal.encode());

        let service = node.host.enter(|| UdpSocket::bind((SERVED, 5470))).unwrap();
        service.set_read_timeout(Some(PATIENCE)).unwrap();
        let sender = lab.router.enter(|| UdpSocket::bind((site::ROUTER, SERVER_PORT))).unwrap();
        for datagram in [renewal.encode(), renewal.encode().repeat(20)] {
            sender.send_to(&datagram, (SERVED, 5470)).unwrap();
            let mut received = [0; 4000];
            let len = service.recv(&mut received).unwrap();
            assert_eq!(received[..len], datagram);
        }

        let delivered = || node.host.ipv6_counter("Ip6InDelivers");
        let (unserved, so_far) =
            (Endpoint::new(lab, node.host.address6(), node.host.mac), delivered());
        assert!(unserved.try_ask(&renewal, Duration::from_secs(1)).is_none());
        assert!(delivered() > so_far);

        assert_eq!((counted(node), figure(node, "/hits")), (before, 0));
        assert_eq!(kea.statistic("pkt6-renew-received"), 0);
    }
}

#[test]
fn a_miss_draws_no_icmp_error() {
    let Site { node, .. } = &mut Site::start(site::config(LONG), &[]);
    let errors = |node: &Node| {
        ["DestUnreachs", "ParmProblems"].map(|it| node.host.ipv6_counter(&format!("Icmp6Out{it}")))
    };
    let client = Client::new(1);

    let reply = node.v6().lease(&client);
    node.v6().ask(&client.release(&reply));
    assert_eq!(errors(node), [0, 0]);

    node.kill();
    node.v6().tell(&client.solicit());
    wait_until("an ICMP error without the daemon", || errors(node) == [1, 0]);
}
