//! What real clients and relays need of a reply.

use std::net::Ipv6Addr;

use dhcp_datapath::clock::now_ms;
use dhcp_ebpf::reason::Reason;
use dhcp_ebpf::v6::maps::Answer;
use dhcp_engine::v6::maps::LeaseMap;
use dhcp_lab::Lab;
use dhcp_lab::bytecode::{NODE_MAC, ROUTER_MAC};
use dhcp_lab::bytecode6::{Bytecode6, SERVER_IDS, arriving, arriving_from, with_tag};
use dhcp_lab::v6::{Client, Ia, Kind, Message, SERVED, code, site};
use serde_json::json;

use super::{HOLD, client, hit, hit_frame, miss, reference_site};

const ORDINARY: [u32; 4] = [1200, 900, 450, 720];

fn leases(message: &Message) -> Vec<(Ipv6Addr, Option<u8>)> {
    message.leases().iter().map(|lease| (lease.address, lease.prefix_len)).collect()
}

#[test]
fn an_address_and_a_prefix_are_renewed_with_the_ordinary_times() {
    let lab = Lab::new();
    let (bytecode, leased) = reference_site(&lab);
    let client = client();
    for request in [client.renew(&leased), client.rebind(&leased), client.request(&leased)] {
        let reply = hit(&bytecode, &request);

        assert_eq!((reply.kind, &reply.relays), (Kind::REPLY, &request.relays));
        assert_eq!((leases(&reply), reply.times()), (leases(&leased), vec![ORDINARY; 2]));
        assert_eq!(reply.option(code::CLIENT_ID), Some(&client.duid[..]));
        assert_eq!(reply.option(code::SERVER_ID), Some(SERVER_IDS[0]));
        assert_eq!(reply.option(code::DOMAIN_SEARCH), Some(&b"\x07example\x03net\0"[..]));
        assert_eq!((reply.source_mac, reply.destination_mac), (NODE_MAC, ROUTER_MAC));
        assert_eq!((*reply.source.ip(), *reply.destination.ip()), (SERVED, site::ROUTER));
    }
}

#[test]
fn a_client_gets_back_the_server_id_that_it_named() {
    let lab = Lab::new();
    let (bytecode, leased) = reference_site(&lab);
    let reply = hit(&bytecode, &client().renew(&leased).with(code::SERVER_ID, SERVER_IDS[1]));

    assert_eq!(reply.option(code::SERVER_ID), Some(SERVER_IDS[1]));
}

#[test]
fn four_ias_hit_and_five_miss() {
    let lab = Lab::new();
    let (mut bytecode, _) = reference_site(&lab);
    let ia = |iaid| Ia { iaid, is_prefix: iaid % 2 == 0, ..Ia::default() };
    let [four, five] = [4, 5].map(|n| Client { ias: (0..n).map(ia).collect(), ..Client::new(n) });
    let leased = [(&four, 10), (&five, 20)].map(|(it, n)| bytecode.lease(it, n, HOLD, HOLD));

    assert_eq!(leases(&hit(&bytecode, &four.renew(&leased[0]))), leases(&leased[0]));
    assert_eq!(miss(&bytecode, &five.renew(&leased[1])), Reason::OptionLayout);
}

#[test]
fn a_solicit_is_offered_the_clients_leases_and_a_confirm_or_an_inform_gets_none() {
    let lab = Lab::new();
    let (bytecode, leased) = reference_site(&lab);

    let advertise = hit(&bytecode, &client().solicit());
    assert_eq!((advertise.kind, leases(&advertise)), (Kind::ADVERTISE, leases(&leased)));
    let confirmed = hit(&bytecode, &client().confirm(&leased));
    assert_eq!((confirmed.status(), confirmed.ias()), (Some(0), vec![]));
    let informed = hit(&bytecode, &Client::new(9).inform().without(code::CLIENT_ID));
    let codes = Vec::from_iter(informed.options.iter().map(|option| option.0));
    assert_eq!(codes, [code::SERVER_ID, code::DNS_SERVERS, code::DOMAIN_SEARCH]);
}

#[test]
fn each_relay_gets_its_layer_back_with_a_right_checksum_at_every_length() {
    let lab = Lab::new();
    let (bytecode, leased) = reference_site(&lab);
    for len in 1..=255 {
        let mut request = client().renew(&leased);
        for _ in 0..len % 4 {
            request = request.relayed_again();
        }
        for (relay, byte) in request.relays.iter_mut().zip(0xfc..=0xff) {
            relay.options = vec![(code::INTERFACE_ID, vec![byte; len])];
        }
        let layers = request.relays.clone();
        request.relays[0].options.push((37, b"\0\0\0\x09remote".into()));

        assert_eq!(hit(&bytecode, &request).relays, layers);
    }
}

#[test]
fn only_option_135_of_the_last_relay_picks_the_port() {
    let lab = Lab::new();
    let (bytecode, leased) = reference_site(&lab);
    let mut request = client().renew(&leased).relayed_again();
    for (relay, port) in [(0, 547), (1, 10_547)] {
        request.relays[relay].options.push((code::RELAY_PORT, vec![0, 0]));
        let reply = hit_frame(&bytecode, &arriving_from(10_547, &request.encode()));

        assert_eq!((reply.destination.port(), &reply.relays), (port, &request.relays));
    }
}

#[test]
fn vlan_tags_come_back() {
    let lab = Lab::new();
    let (bytecode, leased) = reference_site(&lab);
    let frame = arriving(&client().renew(&leased));
    let tagged = |frame: &[u8]| with_tag(&with_tag(frame, 7), 8);

    assert_eq!(bytecode.run(&tagged(&frame)).0.frame, tagged(&bytecode.run(&frame).0.frame));
}

#[test]
fn options_come_from_the_pool_the_subnet_the_class_and_the_globals_in_that_order() {
    let url = |data: &str| json!({"name": "bootfile-url", "data": data});
    let zone = |data: &str| json!({"name": "new-tzdb-timezone", "data": data});
    let mut config = site::config(1200);
    config["option-data"] = json!([url("global"), zone("global")]);
    config["client-classes"] = json!([
        {"name": "efi", "test": "option[61].hex == 0x0007", "option-data": [url("class"), zone("class")]},
    ]);
    config["subnet6"][0]["option-data"] = json!([zone("subnet")]);
    config["subnet6"][0]["pd-pools"][0]["option-data"] = json!([url("pool")]);
    let lab = Lab::new();
    let mut bytecode = Bytecode6::load(&lab, &config);
    let leased = bytecode.lease(&client(), 1, HOLD, HOLD);
    let told = |request: Message, architecture| {
        let request = request.with(code::REQUEST_LIST, [0, 59, 0, 42]).with(61, [0, architecture]);
        let reply = hit(&bytecode, &request);
        [59, 42].map(|code| String::from_utf8(reply.option(code).unwrap().into()).unwrap())
    };

    assert_eq!(told(client().renew(&leased), 7), ["pool", "subnet"]);
    assert_eq!(told(client().renew(&leased).without(code::IA_PD), 7), ["class", "subnet"]);
    assert_eq!(told(client().on_lan(14).inform(), 7), ["class", "class"]);
    assert_eq!(told(client().on_lan(14).inform(), 9), ["global", "global"]);
}

#[test]
fn the_interface_id_selects_before_the_relay_list_and_that_before_the_prefix() {
    let mut config = site::config(1200);
    config["subnet6"][1]["relay"] = json!({"ip-addresses": [site::gateway(13)]});
    config["subnet6"][2]["interface-id"] = "port8".into();
    let lab = Lab::new();
    let mut bytecode = Bytecode6::load(&lab, &config);
    let mut subnet_of = |request: &Message| {
        hit(&bytecode, request);
        bytecode.maps.hits.take::<dhcp_ebpf::v6::maps::Answered>().unwrap().0[0].subnet
    };
    let mut by_id = client().inform();
    by_id.relays[0].options = vec![(code::INTERFACE_ID, b"port8".into())];
    let mut by_outer_id = client().on_lan(16).inform().relayed_again();
    by_outer_id.relays[1].options = by_id.relays[0].options.clone();

    assert_eq!(
        [by_id, client().inform(), by_outer_id].each_ref().map(&mut subnet_of),
        [15, 14, 16]
    );
}

#[test]
fn a_witnessed_request_gets_keas_own_options_and_no_other_request_hits() {
    let lab = Lab::new();
    let (mut bytecode, leased) = reference_site(&lab);
    let named = client().with(code::FQDN, b"\x01\x04host");
    assert_eq!(miss(&bytecode, &named.renew(&leased)), Reason::HostName);

    let witnessed = bytecode.on_host(&arriving(&named.request(&leased))).1.fingerprint;
    let mut answer = Answer { len: 444, options: [5; _] };
    answer.options[..4].copy_from_slice(&[0, 39, 1, 184]);
    bytecode.leases.set_answer(7, Some(&answer));
    bytecode.change_leases(|lease| (lease.witnessed, lease.answer) = (witnessed, 7));

    let later = named.rebind(&leased).with(code::ELAPSED_TIME, [1, 0]).hinting(600);
    for request in [named.renew(&leased), later] {
        let reply = hit(&bytecode, &request);
        assert_eq!(reply.option(code::FQDN), Some(&[5; 440][..]));
        assert_eq!(reply.option(code::DNS_SERVERS), None);
    }
    let mut moved = named.renew(&leased);
    moved.relays[0].options[0].1.push(b'0');
    for request in [moved, named.solicit(), named.with(code::FQDN, b"\x01\x04hose").renew(&leased)]
    {
        assert_eq!(miss(&bytecode, &request), Reason::HostName);
    }
    assert_eq!(miss(&bytecode, &client().renew(&leased)), Reason::NotWitnessed);
}

/// Promise 1.
#[test]
fn no_grant_outlasts_keas_lease() {
    let lab = Lab::new();
    let (mut bytecode, leased) = reference_site(&lab);
    bytecode.control(|control| control.ride_out = 1);
    for left in [5, 100, 1199, 1201, 5000] {
        let expires_ms = now_ms() + left * 1000;
        bytecode.change_leases(|it| it.expires_ms = expires_ms + u64::from(it.prefix_len) * 1000);
        let asked_ms = now_ms();
        let times = hit(&bytecode, &client().renew(&leased).hinting(u32::MAX)).times();

        for ([valid, preferred, t1, t2], more) in times.into_iter().zip([0, 56]) {
            assert!(asked_ms + u64::from(valid) * 1000 <= expires_ms + more * 1000);
            assert!(u64::from(valid) + 4 >= left.min(1200), "{valid} of {left}");
            assert!(t1 <= t2 && t2 <= preferred && preferred <= valid);
        }
    }
    bytecode.change_leases(|lease| lease.expires_ms = now_ms() + 2500);
    assert_eq!(miss(&bytecode, &client().renew(&leased)), Reason::LeaseShort);
}
