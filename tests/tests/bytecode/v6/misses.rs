//! What must go to Kea, and what is none of our business. Either passes as it came.

use dhcp_datapath::clock::now_ms;
use dhcp_ebpf::maps::{Control, Interface};
use dhcp_ebpf::reason::Reason::{self, *};
use dhcp_engine::v6::maps::LeaseMap;
use dhcp_lab::Lab;
use dhcp_lab::bytecode::NODE_MAC;
use dhcp_lab::bytecode6::{Bytecode6, arriving, arriving_from, with_extension};
use dhcp_lab::v6::{Client, Frame, Kind, code, site};

use super::{HOLD, client, hit, miss, passes, reference_site};

const HOP_BY_HOP: u8 = 0;
const FRAGMENT: u8 = 44;
const DESTINATION_OPTIONS: u8 = 60;
/// An extension header that holds only padding, and the fragment headers of a datagram's two parts.
const PADDING: [u8; 7] = [0, 1, 4, 0, 0, 0, 0];
const FIRST: [u8; 7] = [0, 0, 1, 0, 0, 0, 9];
const LAST: [u8; 7] = [0, 0, 8, 0, 0, 0, 9];

#[test]
fn what_kea_might_answer_otherwise_misses() {
    let lab = Lab::new();
    let (bytecode, leased) = reference_site(&lab);
    let renewal = || client().renew(&leased);
    let changed = |change: fn(&mut dhcp_lab::v6::Ia)| renewal().map_ias(change);
    let via = |change: fn(&mut dhcp_lab::v6::Relay)| {
        let mut request = renewal();
        change(&mut request.relays[0]);
        request
    };
    let cases = [
        (Client::new(2).solicit(), NoLease),
        (Client::new(2).renew(&leased), OtherClient),
        (changed(|ia| ia.iaid += 5), OtherClient),
        (changed(|ia| ia.leases[0].prefix_len = ia.is_prefix.then_some(60)), NoLease),
        (changed(|ia| ia.leases.push(ia.leases[0].clone())), OptionLayout),
        (changed(|ia| ia.leases[0].address = 0.into()), OddState),
        (client().on_lan(14).rebind(&leased), OtherSubnet),
        (client().on_lan(14).confirm(&leased), OtherSubnet),
        (client().on_lan(99).rebind(&leased), NotServed),
        (via(|relay| relay.link = relay.peer), NotServed),
        (via(|relay| relay.options.push((66, vec![]))), NotWitnessed),
        (renewal().with(code::SERVER_ID, b"\0\x03\0\x01others"), OtherServer),
        (renewal().without(code::SERVER_ID), OddState),
        (renewal().without(code::CLIENT_ID), OddState),
        (renewal().into_kind(Kind::REBIND), OddState),
        (renewal().into_kind(Kind(10)), MessageType),
        (renewal().with(code::REQUEST_LIST, [0, 23, 0]), NotWitnessed),
        (renewal().with(code::CLIENT_ID, [1; 32]), OptionLayout),
        ((0..4).fold(renewal(), |request, _| request.relayed_again()), RelayOption),
    ];
    for (request, reason) in cases {
        assert_eq!(miss(&bytecode, &request), reason, "{request:?}");
    }
    let mut direct = renewal();
    direct.relays.clear();
    assert_eq!(miss(&bytecode, &direct), OddState);
}

#[test]
fn a_solicit_misses_where_kea_would_commit_at_once() {
    let mut config = site::config(1200);
    let lab = Lab::new();
    for (is_rapid, outcome) in [(false, Ok(())), (true, Err(MessageType))] {
        config["subnet6"][0]["rapid-commit"] = is_rapid.into();
        let mut bytecode = Bytecode6::load(&lab, &config);
        bytecode.lease(&client(), 1, HOLD, HOLD);

        assert_eq!(bytecode.run(&arriving(&client().solicit().with(14, []))).1, Some(outcome));
    }
}

#[test]
fn the_nodes_state_holds_answers_back() {
    let lab = Lab::new();
    let (mut bytecode, leased) = reference_site(&lab);
    let (renewal, usual) = (client().renew(&leased), bytecode.maps.control().unwrap());
    let hiding = Interface { index: 1, mac: NODE_MAC.0, hides_tags: 1, bonds: 0 };
    let cases: [(Control, Reason); 5] = [
        (Control { sync_deadline_ms: now_ms(), ..usual }, SyncDeadline),
        (Control { shadow: Control::SHADOW, ..usual }, Shadow),
        (Control { failover: 1, ..usual }, Failover),
        (Control { retired: 1, ..usual }, Changing),
        (Control { interfaces: [hiding; _], ..usual }, VlanOffload),
    ];
    for (control, reason) in cases {
        bytecode.control(|it| *it = control);
        assert_eq!(miss(&bytecode, &renewal), reason);
    }
    bytecode.control(|it| *it = usual);
    bytecode.lease(&client(), 1, HOLD, HOLD / 2);
    assert_eq!(miss(&bytecode, &renewal), Refill);

    let torn = bytecode.leases.iter().next().unwrap();
    bytecode.leases.put(&dhcp_ebpf::v6::maps::Lease { expires_ms: u64::MAX, ..torn });
    assert_eq!(miss(&bytecode, &renewal), Changing);
}

#[test]
fn a_release_or_a_decline_evicts_only_its_clients_leases() {
    let lab = Lab::new();
    let (mut bytecode, leased) = reference_site(&lab);
    assert_eq!(miss(&bytecode, &Client::new(2).release(&leased)), Release);
    hit(&bytecode, &client().renew(&leased));

    for (request, left) in [(client().decline(&leased), 1), (client().release(&leased), 0)] {
        bytecode.lease(&client(), 1, HOLD, HOLD);
        assert_eq!(miss(&bytecode, &request), Release);
        assert_eq!(bytecode.leases.iter().count(), left);
        assert_eq!(miss(&bytecode, &client().solicit()), NoLease);
    }
}

#[test]
fn a_request_that_is_cut_off_anywhere_misses() {
    let lab = Lab::new();
    let (bytecode, leased) = reference_site(&lab);
    let payload = client().renew(&leased).relayed_again().encode();
    let whole = arriving_from(547, &payload);
    for len in 0..payload.len() {
        // With the lengths in the headers mended, and as they were.
        for frame in [&arriving_from(547, &payload[..len])[..], &whole[..Frame::UDP_AT + 8 + len]] {
            assert_eq!(passes(&bytecode, frame), Some(Malformed), "at {len}");
        }
    }
}

#[test]
fn an_option_that_overruns_its_parent_misses() {
    let lab = Lab::new();
    let (bytecode, leased) = reference_site(&lab);
    for ia in [code::IA_NA, code::IA_PD] {
        let renewal = client().renew(&leased);
        let mut data = renewal.option(ia).unwrap().to_vec();
        // The address or prefix takes in a part of the option after its IA.
        data[15] += 1;
        assert_eq!(miss(&bytecode, &renewal.with(ia, data).with(20, [])), Malformed);
    }
    let mut payload = client().renew(&leased).with(15, "class").encode();
    let len_at = payload.len() - "class".len() - 1;
    payload[len_at] += 4;
    // The client's last option takes in one of the relay's.
    payload.extend([0, 200, 0, 0]);
    assert_eq!(passes(&bytecode, &arriving_from(547, &payload)), Some(Malformed));
}

#[test]
fn extension_headers_and_a_first_fragment_miss() {
    let lab = Lab::new();
    let (bytecode, leased) = reference_site(&lab);
    let frame = arriving(&client().renew(&leased));
    let long = with_extension(&frame, DESTINATION_OPTIONS, &[&[1, 1, 12][..], &[0; 12]].concat());
    let fragment = with_extension(&frame, FRAGMENT, &FIRST);
    let both = with_extension(&fragment, HOP_BY_HOP, &PADDING);

    for (frame, is_fragment) in [(long, 0), (fragment, 1), (both, 1)] {
        assert_eq!(passes(&bytecode, &frame), Some(Malformed));
        let arrival = bytecode.on_host(&frame).1.request.arrival;
        assert_eq!(arrival.is_fragment, is_fragment);
        assert_eq!(frame[arrival.udp_at as usize + 2..][..2], 547_u16.to_be_bytes());
    }
}

#[test]
fn other_traffic_passes_untouched_and_uncounted() {
    let lab = Lab::new();
    let (bytecode, leased) = reference_site(&lab);
    let frame = arriving(&client().renew(&leased));
    let with = |at: usize, byte: u8| [&frame[..at], &[byte], &frame[at + 1..]].concat();
    let (tcp, icmp) = (with(Frame::IP_AT + 6, 6), with(Frame::IP_AT + 6, 58));
    let others = [
        ("a Relay-reply", arriving(&leased)),
        ("another port", with(Frame::UDP_AT + 3, 0x22)),
        ("another address", with(Frame::UDP_AT - 1, 0x11)),
        ("another network", with(Frame::UDP_AT - 16, 0x30)),
        ("a later fragment", with_extension(&frame, FRAGMENT, &LAST)),
        ("MLD", with_extension(&icmp, HOP_BY_HOP, &PADDING)),
        ("TCP", tcp),
        ("ICMPv6", icmp),
    ];
    for (name, frame) in others {
        assert_eq!(passes(&bytecode, &frame), None, "{name}");
    }
    assert!(bytecode.datapath.node_maps().unwrap().counters().unwrap().values().all(|n| *n == 0));
}
