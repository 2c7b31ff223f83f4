//! Whatever a relay and Kea send, the engine for DHCPv6 changes what it must, and nothing else.
//!
//! The input is the length of a request in two bytes, the request, and Kea's reply.

use std::net::{IpAddr, Ipv6Addr, SocketAddrV6};
use std::time::Duration;

use dhcp_engine::forward::{Arrived, v6::fragments};
use dhcp_engine::kea::Server;
use dhcp_engine::leases::{self, KeaLease};
use dhcp_engine::v6::maps::MemoryLeases;
use dhcp_engine::{Action, Engine, Event, Seconds, V6};
use fastrand::Rng;
use serde_json::json;

use super::engine::{self, START};
use super::{Property, noise};
use crate::Mac;
use crate::site::{FIRST_KEA, FIRST_NODE};
use crate::v6::{Client, Frame, Ia, Kind, Lease, Message, SERVER_PORT, code, site};

const KEA: IpAddr = IpAddr::V6(site::twin(FIRST_KEA));
const KEAS_DUID: [u8; 10] = [0, 3, 0, 1, 2, 0, 0, 0, 0, 0x11];
const ORDINARY: u32 = 1200;
const HOLD: u32 = 9600;
/// Kea's own limit.
const MAX_RELAYS: usize = 32;
/// The engine's, for all layers together.
const MAX_OPTIONS: usize = 256;
const MAX_PAYLOAD: usize = 65_527;

pub struct Edits6;

/// The one client that has leases, and those, which are holds.
fn holder() -> (Client, [Ia; 2]) {
    let ia = |iaid, address: &str, prefix_len: Option<u8>| {
        let address = address.parse().unwrap();
        let lease = Lease { address, prefix_len, preferred: 0, valid: 0, options: Vec::new() };
        Ia { is_prefix: prefix_len.is_some(), iaid, leases: vec![lease], ..Ia::default() }
    };
    (Client::new(1), [ia(1, "2001:db8:13::1000", None), ia(2, "2001:db8:1300::", Some(56))])
}

impl Property for Edits6 {
    fn example(&self, rng: &mut Rng) -> Vec<u8> {
        let (holder, ias) = holder();
        let client = if rng.u8(..4) > 0 { holder } else { Client::new(2) };
        let kind =
            Kind(rng.choice([1, 3, 4, 5, 5, 5, 6, 6, 8, 9, 11, rng.clone().u8(..)]).unwrap());
        let mut request = Client { ias: ias.into(), ..client }.solicit().into_kind(kind);
        request.xid = rng.u32(..1 << 24);
        if ![Kind::SOLICIT, Kind::CONFIRM, Kind::REBIND].contains(&kind) {
            request = request.with(code::SERVER_ID, KEAS_DUID);
        }
        for _ in 0..rng.choice([0, 0, 0, 0, 1, 4, MAX_RELAYS - 1, MAX_RELAYS, 200]).unwrap() {
            request = request.relayed_again();
        }
        let answer = if kind == Kind::SOLICIT { Kind::ADVERTISE } else { Kind::REPLY };
        let reply =
            request.clone().into_kind(answer).with(code::SERVER_ID, KEAS_DUID).hinting(HOLD);
        let [request, reply] = [request, reply].map(|message| mutated(message, rng));
        [&(request.len() as u16).to_be_bytes()[..], &request, &reply].concat()
    }

    fn check(&mut self, input: &[u8]) -> bool {
        let Some((&len, rest)) = input.split_first_chunk() else { return false };
        let len = usize::from(u16::from_be_bytes(len)).min(MAX_PAYLOAD).min(rest.len());
        let (request, reply) = rest.split_at(len);
        let ends = [site::ROUTER, site::SERVED].map(|it| SocketAddrV6::new(it, SERVER_PORT, 0, 0));
        let frame = &Frame::encode([Mac([2; 6]), Mac([6; 6])], ends, request);
        let (mut engine, waited) = (synced_engine(), Duration::ZERO);
        engine.keep_history(8, START);

        let arrived = Arrived { frame, interface: 1, udp_is_vouched_for: false, waited };
        let mut actions = Vec::from_iter(engine.handle(Event::Request(arrived), START));
        let sent = actions.drain(..).find_map(|action| match action {
            Action::ToKea { payload, .. } => Some(payload),
            _ => None,
        });
        check_request(request, sent.as_deref());

        actions.extend(engine.handle(Event::Reply { from: KEA, payload: reply }, START));
        let later = START + Duration::from_secs(20);
        engine.handle(Event::Timer, later);
        engine.snapshot(later);
        actions
            .iter()
            .any(|it| matches!(it, Action::ToClient { frame, .. } if check_reply(reply, frame)))
    }
}

fn mutated(mut message: Message, rng: &mut Rng) -> Vec<u8> {
    for _ in 0..rng.u8(..3) {
        let place = rng.usize(..message.options.len());
        match rng.u8(..8) {
            0 => message.options.push(message.options[place].clone()),
            1 => message = message.map_ias(|ia| ia.leases.clear()),
            2 => message = message.hinting(rng.choice([1, 7500, u32::MAX]).unwrap()),
            // In an IA, the last option then overruns it.
            3 => _ = message.options[place].1.pop(),
            4 => message.options[place].1.extend([0, 5, 255, 255]),
            5 => message.options[place].1.extend(vec![0; rng.usize(..25_000)]),
            6 => message.relays[0].options.push((rng.choice([9, 18, 135]).unwrap(), noise(rng, 2))),
            _ => message.options.push((rng.u16(..70), noise(rng, rng.clone().usize(..30)))),
        }
    }
    message.options.iter_mut().for_each(|option| option.1.truncate(25_000));
    let mut bytes = message.encode();
    let place = rng.usize(..bytes.len());
    match rng.u8(..10) {
        0 => bytes.truncate(place),
        1 => bytes.extend(noise(rng, 1 + place % 9)),
        2 | 3 => bytes[place] = rng.u8(..),
        _ => {}
    }
    bytes
}

/// The lab reads no others.
fn has_sound_ias(message: &Message) -> bool {
    let is_ia = |option: &&(u16, _)| [code::IA_NA, code::IA_PD].contains(&option.0);
    message.options.iter().filter(is_ia).count() == message.ias().len()
}

fn check_request(request: &[u8], sent: Option<&[u8]>) {
    let asked = Message::decode(request);
    let Some(sent) = sent else {
        let has_two_messages = |it: &Message| {
            it.relays.iter().flat_map(|relay| &relay.options).any(|it| it.0 == code::RELAY_MESSAGE)
        };
        let is_sound = |it: &Message| {
            let of_relays: usize = it.relays.iter().map(|relay| relay.options.len() + 1).sum();
            it.options.len() + of_relays <= MAX_OPTIONS
                && (1..=MAX_RELAYS).contains(&it.relays.len())
                && !it.is_answer()
                && !has_two_messages(it)
        };
        return assert!(asked.filter(is_sound).is_none(), "a request was dropped");
    };
    // The xid changes only if a probe has the same.
    let differing =
        Vec::from_iter((0..request.len()).filter(|&i| sent.get(i) != Some(&request[i])));
    let is_xid = |asked: &Message| {
        Message::decode(sent).is_some_and(|it| Message { xid: asked.xid, ..it } == *asked)
    };
    let is_short = differing.last().is_some_and(|last| last - differing[0] < 3);
    if sent.len() == request.len()
        && (differing.is_empty() || is_short && asked.as_ref().is_none_or(is_xid))
    {
        return;
    }

    let duid = holder().0.duid;
    let may_hold = request.windows(duid.len()).any(|it| it == duid);
    assert!(sent.len() == request.len() || (may_hold && sent.len() > request.len()));
    let Some(asked) = asked.filter(has_sound_ias) else { return };
    let renews = may_hold && [Kind::RENEW, Kind::REBIND].contains(&asked.kind);
    let wishes_more = asked.leases().iter().any(|hint| hint.valid > ORDINARY);
    assert!(renews || wishes_more, "this request needed no edit");
    let sent = Message::decode(sent).expect("an edit has spoilt the request");
    let others =
        |it: &Message| Message { xid: 0, ..it.clone() }.without(code::IA_NA).without(code::IA_PD);
    assert_eq!((others(&sent), sent.ias().len()), (others(&asked), asked.ias().len()));
    for (mut sent, asked) in sent.ias().into_iter().zip(asked.ias()) {
        match asked.leases.first() {
            Some(hint) => sent.leases[0].valid = hint.valid,
            None => _ = sent.leases.pop(),
        }
        assert_eq!(sent, asked);
    }
}

/// Returns whether a lease was cut back.
fn check_reply(keas: &[u8], frame: &[u8]) -> bool {
    let parts = fragments(frame, 1500).unwrap();
    assert!(parts.iter().all(|part| part.len() <= Frame::IP_AT + 1500));
    let Some(keas) = Message::decode(keas).filter(has_sound_ias) else { return false };
    let told = Frame::decode(frame).expect("an edit has spoilt the reply");
    assert!(told.checksum_ok && *told.destination.ip() == site::ROUTER);

    let comparable = |reply: &Message| {
        let mut reply = reply.clone().without(code::SERVER_ID);
        let outermost = reply.relays.last_mut().unwrap();
        outermost.options.retain(|option| option.0 != code::RELAY_PORT);
        reply
    };
    comparable(&told).assert_same_as(&comparable(&keas));
    let valid = |reply: &Message| Vec::from_iter(reply.leases().into_iter().map(|it| it.valid));
    let (told, keas) = (valid(&told), valid(&keas));
    assert!(told.iter().zip(&keas).all(|(told, keas)| told <= keas), "more than Kea granted");
    told != keas
}

fn synced_engine() -> Engine<V6<MemoryLeases>> {
    let (client, ias) = holder();
    let lease = |Ia { iaid, leases, .. }: Ia| KeaLease {
        address: leases[0].address.into(),
        subnet: 13,
        mac: None,
        client_id: client.duid.clone(),
        ia: Some(leases::Ia {
            id: iaid.to_be_bytes(),
            prefix_len: leases[0].prefix_len.unwrap_or(0),
        }),
        host_name: String::new(),
        expires: START + Seconds(HOLD / 2).duration(),
        lifetime: Seconds(HOLD),
        assigned: true,
    };
    let (own, served): (Ipv6Addr, _) = (site::twin(FIRST_NODE), site::SERVED.into());
    let servers = vec![Server { address: KEA, own: Ok(own.into()), api: None }];
    let store = V6::new(MemoryLeases::default(), &[served]);
    let config = json!({"Dhcp6": site::config(ORDINARY)});
    let mut engine = engine::synced(store, served, servers, Vec::new(), &config, &ias.map(lease));
    // From this it learns Kea's DUID.
    let reply = client.inform().into_kind(Kind::REPLY).with(code::SERVER_ID, KEAS_DUID);
    engine.handle(Event::Reply { from: KEA, payload: &reply.encode() }, START);
    engine
}
