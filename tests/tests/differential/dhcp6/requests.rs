//! Generated clients and their requests: mostly ordinary, and some odd or malformed.

use std::net::Ipv6Addr;

use dhcp_lab::v6::{Ia, Kind, Lease, Message, Relay, code};
use serde_json::{Value, json};

use super::options::any_code;
use super::world::{Ways, address};
use crate::dice::Dice;

const RAPID_COMMIT: u16 = 14;
const LINK_LAYER_ADDRESS: u16 = 79;
/// Longer than any that a config allows, so that no answer is cut short.
const LIFETIME: u32 = 10_000_000;

/// What a client may say of itself.
const TRAITS: &[(u16, u32, &[&[u8]])] = &[
    (15, 30, &[b"\0\x04iPXE", b"\0\x04iPXE\0\x01x", b"\0\x03iPX", b"iPXE", b""]),
    (61, 35, &[&[0, 7], &[0, 16], &[0, 7, 0, 9]]),
    (62, 10, &[&[1, 3, 16]]),
    (20, 15, &[&[]]),
    (210, 8, &[b"a value that takes more than one test", b"a value that takes more than one tes"]),
    (17, 4, &[b"\0\0\x11\x8b\0\x01\0\x02\0\x20", b"\0\0\x01\x57"]),
    (39, 3, &[b"\x01\x04host"]),
    (
        16,
        25,
        &[
            b"\0\0\x01\x57\0\x0aHTTPClient",
            b"\0\0\x01\x57\0\x14PXEClient:Arch:00007",
            b"\0\0\x01\x57\0\x0aHTTPClient\0\x09docsis3.0",
            b"\0\0\x01\x57\0\x04HTTP\0\x06Client",
            b"\0\0\x11\x8b\0\x09docsis3.0",
            b"\0\0\x9f\x08\0\x06dhcpcd",
        ],
    ),
];

#[derive(Clone)]
pub struct Held {
    pub subnet: u32,
    pub iaid: u32,
    pub address: Ipv6Addr,
    pub prefix_len: Option<u8>,
}

pub struct Tenant {
    pub duid: Vec<u8>,
    pub held: Vec<Held>,
    mac: [u8; 6],
    /// Else Kea finds the MAC in the DUID, if at all.
    relay_tells_mac: bool,
    ways: Ways,
}

impl Tenant {
    pub fn new(dice: &Dice, number: u16, ways: Ways) -> Self {
        let [high, low] = number.to_be_bytes();
        let mac = [2, 6, 0, 0, high, low];
        let duid = match dice.roll(1..=20) {
            1..=7 => [&[0, 3, 0, 1][..], &mac].concat(),
            8..=12 => [&[0, 1, 0, 1, 9, 9, 9, 9][..], &mac].concat(),
            13..=15 => [&[0, 4, high, low][..], &dice.bytes(14..=14)].concat(),
            _ => [&[0, 2, 0, 0, 0xab, 0x11, high, low][..], &dice.bytes(0..=26)].concat(),
        };
        Self { duid, held: Vec::new(), mac, relay_tells_mac: dice.chance(50), ways }
    }

    pub fn mac_text(&self) -> String {
        self.mac.map(|byte| format!("{byte:02x}")).join(":")
    }

    /// The arguments of `lease6-add`.
    pub fn leases(&self) -> impl Iterator<Item = Value> {
        self.held.iter().map(|Held { subnet, iaid, address, prefix_len }| {
            let mut lease = json!({
                "subnet-id": subnet, "ip-address": address, "duid": hex::encode(&self.duid),
                "iaid": iaid, "valid-lft": LIFETIME,
            });
            if let Some(len) = prefix_len {
                (lease["type"], lease["prefix-len"]) = (json!("IA_PD"), json!(len));
            }
            if self.relay_tells_mac || self.duid.ends_with(&self.mac) {
                lease["hw-address"] = self.mac_text().into();
            }
            lease
        })
    }

    fn relays(&self, dice: &Dice) -> Vec<Relay> {
        let peer =
            Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 1, u16::from_be_bytes([self.mac[4], self.mac[5]]));
        let mut own = Relay { hops: 0, link: *dice.pick(&self.ways.links), peer, options: vec![] };
        let id = self.ways.interface_id.clone().filter(|_| dice.chance(80));
        let id = id.or_else(|| dice.chance(70).then(|| format!("port{}", dice.roll(1..=2))));
        own.options.extend(id.map(|id| (code::INTERFACE_ID, id.into_bytes())));
        if self.relay_tells_mac {
            own.options.push((LINK_LAYER_ADDRESS, [&[0, 1][..], &self.mac].concat()));
        }
        own.options.extend(dice.chance(15).then(|| (37, dice.bytes(5..=20))));
        own.options.extend(dice.chance(10).then(|| (38, dice.bytes(1..=20))));
        let mut relays = vec![own];
        while dice.chance(15) {
            let link = any_link(dice);
            let id = dice.chance(50).then(|| (code::INTERFACE_ID, any_interface(dice)));
            let (hops, peer) = (relays.len() as u8, address([0xfe, 0], 9));
            relays.push(Relay { hops, link, peer, options: Vec::from_iter(id) });
        }
        // A lightweight relay (RFC 6221) names no link, and leaves that to the next.
        if relays.len() > 1 && dice.chance(30) {
            relays[1].link = std::mem::replace(&mut relays[0].link, Ipv6Addr::UNSPECIFIED);
        }
        if let Some(last) = relays.last_mut().filter(|_| dice.chance(5)) {
            last.options.push((code::RELAY_PORT, vec![0, 0]));
        }
        relays
    }

    fn ias(&self, dice: &Dice, kind: Kind) -> Vec<Ia> {
        let hint = || match dice.roll(1..=10) {
            1 => dice.one_of([1, 7200, 7500, u32::MAX]),
            2 => dice.roll(100..=20_000),
            _ => 0,
        };
        let wanted = self.held.iter().filter(|it| kind != Kind::CONFIRM || it.prefix_len.is_none());
        let ias = wanted.filter(|_| dice.chance(95)).map(
            |&Held { iaid, address, prefix_len, .. }| {
                let lease = Lease {
                    address,
                    prefix_len,
                    preferred: hint(),
                    valid: hint(),
                    options: vec![],
                };
                let is_named = dice.chance(if kind == Kind::SOLICIT { 30 } else { 95 });
                let leases = Vec::from_iter(is_named.then_some(lease));
                Ia {
                    is_prefix: prefix_len.is_some(),
                    iaid,
                    t1: hint(),
                    t2: hint(),
                    leases,
                    options: vec![],
                }
            },
        );
        ias.filter(|_| kind != Kind::INFORMATION_REQUEST).collect()
    }

    fn request(&self, dice: &Dice, kind: Kind, server: &[u8]) -> Message {
        let mut options =
            vec![(code::CLIENT_ID, self.duid.clone()), (code::ELAPSED_TIME, dice.bytes(2..=2))];
        let is_optional = kind == Kind::INFORMATION_REQUEST;
        if ![Kind::SOLICIT, Kind::REBIND, Kind::CONFIRM].contains(&kind)
            && (!is_optional || dice.chance(30))
        {
            options.push((code::SERVER_ID, server.into()));
        }
        if dice.chance(90) {
            options.push((
                code::REQUEST_LIST,
                dice.several(1..=7, || any_code(dice).to_be_bytes()).concat(),
            ));
        }
        if dice.chance(if kind == Kind::SOLICIT { 30 } else { 2 }) {
            options.push((RAPID_COMMIT, Vec::new()));
        }
        let traits = TRAITS.iter().filter(|(_, percent, _)| dice.chance(*percent));
        options.extend(traits.map(|(code, _, values)| (*code, dice.pick(values).to_vec())));
        options.extend(self.ias(dice, kind).iter().map(Ia::encode));
        dice.shuffle(&mut options);
        Message { kind, xid: 0, options, relays: self.relays(dice) }.anew()
    }
}

fn any_link(dice: &Dice) -> Ipv6Addr {
    let elsewhere = address([dice.roll(1..=7) as u16, 0], 1);
    dice.one_of([Ipv6Addr::UNSPECIFIED, Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1), elsewhere])
}

fn any_interface(dice: &Dice) -> Vec<u8> {
    format!("vlan{}", dice.roll(1..=12)).into()
}

/// A request to the Kea whose DUID is `server`.
pub fn any(dice: &Dice, tenants: &[Tenant], server: &[u8]) -> Message {
    let kind = match dice.roll(1..=50) {
        1 => Kind(dice.one_of([0, 2, 7, 8, 9, 10, 14, 20, 36])),
        2..=18 => Kind::RENEW,
        _ => dice.one_of([
            Kind::REBIND,
            Kind::SOLICIT,
            Kind::REQUEST,
            Kind::CONFIRM,
            Kind::INFORMATION_REQUEST,
        ]),
    };
    let mut request = dice.pick(tenants).request(dice, kind, server);
    while dice.chance(25) {
        request = twisted(dice, request, dice.pick(tenants), server);
    }
    request
}

/// With one thing odd. `other` is any client.
fn twisted(dice: &Dice, mut request: Message, other: &Tenant, server: &[u8]) -> Message {
    let odd_option = || {
        let code = if dice.chance(80) { dice.roll(0..=150) as u16 } else { any_code(dice) };
        let len = dice.one_of([0, 1, 2, 3, 4, 6, 16, 25]);
        (code, if dice.chance(50) { dice.bytes(len..=len) } else { vec![0; len as usize] })
    };
    let Held { address, prefix_len, .. } = other.held[0];
    let theirs = Lease { address, prefix_len, preferred: 0, valid: 0, options: vec![] };
    let at = dice.roll(0..=request.options.len().max(1) as u32 - 1) as usize;
    let relay = dice.roll(0..=request.relays.len() as u32 - 1) as usize;
    match (dice.roll(1..=16), request.options.get_mut(at)) {
        (1 | 2, _) => request.options.push(odd_option()),
        (3, Some(_)) => drop(request.options.remove(at)),
        (4, Some(option)) => {
            let again = option.clone();
            request.options.push(again);
        }
        (5, Some((_, data))) => data.truncate(dice.roll(0..=data.len() as u32) as usize),
        (6, Some((_, data))) => data.extend(dice.bytes(1..=5)),
        (7, Some((_, data))) if !data.is_empty() => {
            let at = dice.roll(0..=data.len() as u32 - 1) as usize;
            data[at] ^= 1 << dice.roll(0..=7);
        }
        (8, _) => request.relays[relay].options.push(odd_option()),
        (9, _) => request.relays[relay].link = any_link(dice),
        (10, _) => {
            request.relays[relay].options.insert(0, (code::INTERFACE_ID, any_interface(dice)))
        }
        (11, _) => request.relays[relay].hops = dice.byte(),
        (12, _) => return request.with(code::SERVER_ID, dice.one_of([server, &other.duid])),
        (13, _) => request.options.extend(other.ias(dice, Kind::RENEW).iter().map(Ia::encode)),
        _ => {
            return request.map_ias(|ia| match (dice.roll(1..=7), ia.leases.first_mut()) {
                (1, _) => ia.leases.insert(0, theirs.clone()),
                (2, _) => ia.leases.extend(ia.leases.clone()),
                (3, _) => ia.options.push(odd_option()),
                (4, Some(lease)) => lease.options.push(odd_option()),
                (5, Some(lease)) => lease.address = dice.one_of([address, Ipv6Addr::UNSPECIFIED]),
                (6, Some(lease)) => {
                    lease.prefix_len = lease.prefix_len.map(|_| dice.one_of([0, 48, 64, 200]))
                }
                _ => ia.iaid ^= 1,
            });
        }
    }
    request
}
