//! Generated clients and their requests, from the ordinary to the odd.

use std::net::{Ipv4Addr, SocketAddrV4};

use dhcp_lab::{Client, Request, SERVED};
use serde_json::{Value, json};

use crate::{
    dice::Dice,
    options::{CODES, hex_spellings},
};

/// Longer than any lifetime that a config gives.
const HOLD: u32 = 200_000;

/// Who has the lease on a tenant's address.
#[derive(Clone, Copy, PartialEq)]
pub enum Holder {
    Tenant,
    Nobody,
    Stranger,
    Declined,
}

impl Holder {
    pub const OF_RESERVED: [Self; 7] = [
        Self::Tenant,
        Self::Tenant,
        Self::Tenant,
        Self::Nobody,
        Self::Nobody,
        Self::Stranger,
        Self::Declined,
    ];
}

/// A client that has a lease, or a reservation.
pub struct Tenant {
    pub holder: Holder,
    pub address: Ipv4Addr,
    pub subnet: u32,
    pub client: Client,
    /// Its last request that went through the daemon.
    pub forwarded: Option<Request>,
}

/// A client with the id and the name that it keeps.
pub fn client(dice: &Dice, number: u32, gateway: Ipv4Addr) -> Client {
    let client = Client { gateway, ..Client::new(number) };
    let mac = client.mac.0;
    let client = match dice.roll(1..=6) {
        1 | 2 => client.with(61, [&[1], &mac[..]].concat()),
        3 => client.with(61, [&[255, 0, 0, 0, 1, 0, 3, 0, 1], &mac[..]].concat()),
        4 => client.with(61, format!("\0machine-{number}")),
        _ => client,
    };
    let name = format!("host{number}");
    match dice.roll(1..=10) {
        1..=3 => client.with(12, name),
        4 => client.with(12, format!("My_Host {number}")),
        5 => client.with(12, &name).with(81, [&[0, 0, 0], name.as_bytes()].concat()),
        6 => {
            client.with(81, [&[5, 0, 0, name.len() as u8], name.as_bytes(), b"\x03lab\0"].concat())
        }
        _ => client,
    }
}

impl Tenant {
    pub fn new(address: Ipv4Addr, subnet: u32, client: Client) -> Self {
        Self { holder: Holder::Tenant, address, subnet, client, forwarded: None }
    }

    fn option(&self, code: u8) -> Option<&[u8]> {
        self.client.options.iter().find(|option| option.0 == code).map(|option| &option.1[..])
    }

    pub fn id(&self) -> Option<&[u8]> {
        self.option(61)
    }

    /// Takes the MAC of `other`, and with `same_id` its client id too.
    pub fn become_twin_of(&mut self, other: &Self, same_id: bool) {
        self.client.mac = other.client.mac;
        self.client.options.retain(|option| option.0 != 61);
        let own_id = format!("twin of {}", self.address).into_bytes();
        let id = if same_id { other.id().map(Vec::from) } else { Some(own_id) };
        self.client.options.extend(id.map(|id| (61, id)));
    }

    /// The arguments of `lease4-add`.
    pub fn lease(&self) -> Option<Value> {
        let mut lease = json!({
            "ip-address": self.address,
            "subnet-id": self.subnet,
            "hw-address": self.client.mac.to_string(),
            "valid-lft": HOLD,
            "hostname": String::from_utf8_lossy(self.option(12).unwrap_or_default()).to_lowercase().replace(['_', ' '], ""),
        });
        match (self.holder, self.id()) {
            (Holder::Nobody, _) => return None,
            (Holder::Tenant, None) => {}
            (Holder::Tenant, Some(id)) => lease["client-id"] = json!(hex_spellings(id)[3]),
            (Holder::Stranger | Holder::Declined, _) => {
                lease["hw-address"] =
                    json!(hex_spellings(&[&[6, 6], &self.address.octets()[..]].concat())[3]);
                lease["state"] = u8::from(self.holder == Holder::Declined).into();
            }
        }
        Some(lease)
    }

    /// A REQUEST for its lease, under its own id.
    pub fn usual_request(&self, dice: &Dice) -> Request {
        let (client, address) = (&self.client, self.address);
        let states = [client.renew(address), client.rebind(address), client.reboot(address)];
        with_software(dice, dice.pick(&states).clone())
    }

    /// A well-formed request in any state that the kernel answers.
    pub fn ordinary_request(&self, dice: &Dice) -> Request {
        let (client, address) = (&self.client, self.address);
        let request = match dice.roll(1..=10) {
            1 | 2 => client.renew(address),
            3 => client.rebind(address),
            4 => client.reboot(address),
            5 => client.reboot(address).with(54, SERVED.octets()),
            6 => client.discover(),
            7 => client.discover().with(50, address.octets()),
            8 => client.inform(address),
            9 => client.inform(address).relayed_by(client.gateway),
            _ => {
                let source = SocketAddrV4::new(address, dice.one_of([68, 4011]));
                Request { port: 4011, source, ..client.renew(address) }
            }
        };
        let mut request = with_software(dice, request);
        for _ in 0..dice.roll(0..=2) {
            request = self.vary(dice, request);
        }
        if !request.giaddr.is_unspecified() && dice.chance(50) {
            request.options.push((82, self.relay_option(dice, &mut request.source)));
        }
        request
    }

    /// A change that must not make a request miss.
    fn vary(&self, dice: &Dice, mut request: Request) -> Request {
        match dice.roll(1..=15) {
            13 => return request.without(81).with(12, ""),
            14 => return request.with(124, b"\0\0\x0d\xe9\x03abc"),
            15 => return request.with(125, b"\0\0\x0d\xe9\x08\x01\x02ab\x02\x02cd"),
            1 => request.flags = Request::BROADCAST_FLAG,
            2 => request.secs = dice.byte().into(),
            3 => request.vlan = Some(dice.roll(1..=4094) as u16),
            4 => dice.shuffle(&mut request.options),
            5 => request.trailer = [vec![255], dice.bytes(1..=60)].concat(),
            6 => request.trailer = vec![0; dice.roll(0..=9) as usize],
            7 => return request.without(61),
            8 => return request.without(12).without(81),
            9 => return request.with(51, dice.one_of([0_u32, 60, 700, 1200]).to_be_bytes()),
            10 if self.id().is_none() => {
                return request.with(61, [&[1], &self.client.mac.0[..]].concat());
            }
            11 => return request.with(118, self.address.octets()),
            _ => return request.with(dice.one_of([80, 128, 161, 200, 250]), dice.bytes(0..=12)),
        }
        request
    }

    fn relay_option(&self, dice: &Dice, source: &mut SocketAddrV4) -> Vec<u8> {
        let part = |code: u8, data: &[u8]| [&[code, data.len() as u8], data].concat();
        let port = dice.one_of([1, self.client.mac.0[5]]);
        let mut parts = vec![part(1, format!("port{port}").as_bytes())];
        if dice.chance(40) {
            parts.push(part(2, &dice.bytes(1..=8)));
            source.set_ip(Ipv4Addr::new(172, 31, 0, 1));
        }
        if dice.chance(20) {
            parts.push(part(5, &self.address.octets()));
        }
        if dice.chance(10) {
            parts.extend([part(151, b"\0blue"), part(152, b"")]);
        }
        dice.shuffle(&mut parts);
        parts.concat()
    }
}

/// Adds what one kind of firmware or DHCP client sends.
fn with_software(dice: &Dice, request: Request) -> Request {
    let mut asked = [vec![1, 3], dice.several(0..=16, || dice.one_of(CODES))].concat();
    if dice.chance(10) {
        asked.extend([12, 51, 58, 59, 61, 82, 118, 125]);
    }
    asked.retain(|&code| code != 108 || dice.chance(20));
    let request = if dice.chance(90) { request.with(55, asked) } else { request.without(55) };
    let firmware = |kind: &str, architecture: u16| {
        request
            .clone()
            .with(57, 1472_u16.to_be_bytes())
            .with(60, format!("{kind}:Arch:{architecture:05}:UNDI:003016"))
            .with(93, architecture.to_be_bytes())
            .with(94, [1, 3, 16])
            .with(97, [vec![0], dice.bytes(16..=16)].concat())
    };
    match dice.roll(1..=10) {
        1 | 2 => firmware("PXEClient", dice.one_of([0, 7, 9, 11])),
        3 => firmware("HTTPClient", 16),
        4 => firmware("PXEClient", dice.one_of([0, 7]))
            .with(77, dice.one_of(["iPXE", "\x04iPXE"]))
            .with(
                175,
                [
                    &b"\xb1\x05\x01\x1a\xf4\x10\x41\xeb\x03\x01\x15\x01"[..],
                    dice.one_of([&b"\x13\x01\x01"[..], b""]),
                ]
                .concat(),
            ),
        5 => request.with(60, "MSFT 5.0").with(43, [0xdc, 1, 0]),
        6 => request.with(60, "udhcp 1.35.0").with(57, 576_u16.to_be_bytes()),
        7 => request
            .with(60, "dhcpcd-9.4.1:Linux-6.1.0:x86_64:GenuineIntel")
            .with(116, [1])
            .with(145, [1]),
        8 => request.with(190, [0, dice.one_of([1, 2])]).with(191, "lab"),
        _ => request,
    }
}

/// A request from one of `tenants`, which may be odd or not its to make.
pub fn any(dice: &Dice, tenants: &[Tenant]) -> Request {
    let (tenant, other) = (dice.pick(tenants), dice.pick(tenants));
    let request = match &tenant.forwarded {
        Some(request) if dice.chance(40) => request.clone(),
        _ => tenant.ordinary_request(dice),
    };
    if dice.chance(30) { make_odd(dice, request, other) } else { request }
}

fn make_odd(dice: &Dice, mut request: Request, other: &Tenant) -> Request {
    let elsewhere = other.address.octets();
    let relay =
        dice.one_of([other.client.gateway, Ipv4Addr::new(172, 16, 0, dice.roll(1..=9) as u8)]);
    match dice.roll(1..=27) {
        1 => request.mac = other.client.mac,
        2 => {
            (request.htype, request.hlen) = dice.one_of([(32, 0), (6, 6), (0, 6), (1, 5), (1, 16)])
        }
        3 => request.options.push(dice.pick(&request.options).clone()),
        4 => request.trailer = dice.bytes(1..=6),
        5 => request.hops = dice.byte(),
        6 => request.flags = dice.roll(0..=0xffff) as u16,
        7 => return request.relayed_by(relay),
        8 => return request.with(61, other.id().unwrap_or(b"another")),
        9 => return request.with(61, dice.bytes(0..=3)),
        10 => return request.with(dice.one_of([50, 54, 118]), elsewhere),
        11 => return request.with(51, dice.one_of([1_u32, 5000, 80_000, u32::MAX]).to_be_bytes()),
        12 => return request.with(52, [dice.one_of([1, 2, 3])]),
        13 => return request.with(53, [dice.one_of([0, 1, 2, 3, 5, 8, 10])]),
        14 => return request.with(57, (dice.roll(0..=700) as u16).to_be_bytes()),
        15 => return request.with(60, dice.one_of(["MSFT 5.0\0", "\0", "", "PXE"])),
        16 => return request.with(12, dice.one_of(["host1", "HOST1", "host1\0", "", ".", "a.b."])),
        17 => return request.with(93, dice.pick(&[&[0, 7, 0, 9][..], &[7], &[0, 7, 0]])),
        18 => return request.with(82, [&[dice.one_of([5, 11]), 4][..], &elsewhere].concat()),
        19 | 20 => {
            let data = dice.bytes(0..=6);
            let code = dice.one_of([dice.roll(1..=21) as u8, dice.byte(), 151, 152]);
            return request.with(82, [vec![code, data.len() as u8], data].concat());
        }
        21..=23 => {
            let mut parts = dice
                .several(0..=3, || {
                    [dice.one_of([0, 1, 2, 19, 176, 235, 255]), dice.one_of([0, 1, 1, 2]), 0]
                })
                .concat();
            parts.truncate(parts.len().saturating_sub(dice.one_of([0, 0, 1])));
            let len = parts.len() as u8 + dice.one_of([0, 0, 0, 1]);
            let vendors =
                [&dice.one_of([4491_u32, 2636, 3561]).to_be_bytes()[..], &[len], &parts].concat();
            let code = dice.one_of([124, 125, 175]);
            return request.with(code, if code == 175 { parts } else { vendors });
        }
        // Any option, with data that may not suit it. A RELEASE would end the lease.
        _ => {
            return request.with(
                dice.one_of([dice.roll(1..=52), dice.roll(54..=254)]) as u8,
                dice.bytes(0..=9),
            );
        }
    }
    request
}
