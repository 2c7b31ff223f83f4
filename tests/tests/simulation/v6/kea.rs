//! A model of how kea-dhcp6 2.2 answers.

use std::net::{IpAddr, Ipv6Addr};

use dhcp_engine::address::v6;
use dhcp_lab::v6::{Ia, Kind, Lease, Message, code};
use serde_json::{Value, json};

use super::mac_in;
use crate::{
    family::Served,
    kea::{End, Kea, MAX_LIFETIME, Pool},
};

/// The relay's address.
pub const LINK: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0xff00, 0, 0, 0, 0, 1);
pub const PREFIX_LEN: u8 = 56;
/// A DUID-LL.
pub const DUID: [u8; 10] = [0, 3, 0, 1, 2, 0, 0, 0, 0, 0x11];

const NO_ADDRESSES: u16 = 2;
const NO_BINDING: u16 = 3;
const NOT_ON_LINK: u16 = 4;
const NO_PREFIXES: u16 = 6;

pub fn pools(prefixes: usize, addresses: usize) -> Vec<Pool> {
    let first_prefix = Ipv6Addr::new(0x2001, 0xdb8, 0x1300, 0, 0, 0, 0, 0).into();
    vec![
        Pool { first: first_prefix, size: prefixes, host_bits: (128 - PREFIX_LEN).into() },
        Pool {
            first: Ipv6Addr::from_bits(LINK.to_bits() + 9).into(),
            size: addresses,
            host_bits: 0,
        },
    ]
}

pub fn config(kea: &Kea) -> Value {
    let (prefixes, addresses) = (kea.pools[0], kea.pools[1]);
    // In Kea the size of a pool of prefixes is a power of two, so it takes several.
    let parts = (0..16).rev().filter(|bits| prefixes.size >> bits & 1 == 1).map(|bits| {
        let first = prefixes.at(prefixes.size >> (bits + 1) << (bits + 1));
        json!({"prefix": first, "prefix-len": PREFIX_LEN - bits, "delegated-len": PREFIX_LEN})
    });
    let subnet = json!({
        "id": 1,
        "subnet": "2001:db8:ff00::/64",
        "pools": [{"pool": format!("{} - {}", addresses.first, addresses.at(addresses.size - 1))}],
        "pd-pools": Vec::from_iter(parts),
        "option-data": [{"name": "dns-servers", "data": LINK}],
    });
    json!({
        "server-id": {"type": "LL", "htype": 1, "identifier": hex::encode(&DUID[4..]), "persist": false},
        "min-valid-lifetime": 1,
        "valid-lifetime": kea.lifetime,
        "max-valid-lifetime": MAX_LIFETIME,
        // So clients renew when those of DHCPv4 do.
        "preferred-lifetime": kea.lifetime,
        "subnet6": [subnet],
    })
}

pub fn answer(kea: &mut Kea, request: &Message, now_ms: u64) -> Served<Message> {
    let mut served = Served { reply: None, committed: Vec::new(), is_exhausted: false };
    if request.option(code::SERVER_ID).is_some_and(|named| named != DUID) {
        return served;
    }
    let duid = request.option(code::CLIENT_ID).unwrap();
    let mut options = vec![(code::CLIENT_ID, duid.to_vec()), (code::SERVER_ID, DUID.into())];
    let mut statuses = Vec::new();
    for asked in request.ias() {
        if request.kind == Kind::CONFIRM {
            let is_on_link = |it: &Lease| it.address.octets()[..8] == LINK.octets()[..8];
            statuses.push(if asked.leases.iter().all(is_on_link) { 0 } else { NOT_ON_LINK });
            continue;
        }
        let mut ia = Ia { is_prefix: asked.is_prefix, iaid: asked.iaid, ..Ia::default() };
        if request.kind == Kind::RELEASE {
            statuses.push(release(kea, duid, &asked, now_ms));
            ia.options.extend(statuses.last().copied().map(status));
        } else if let Some(lease) = allocate(kea, request.kind, duid, &asked, now_ms) {
            served
                .committed
                .extend((request.kind != Kind::SOLICIT).then_some(IpAddr::V6(lease.address)));
            (ia.t1, ia.t2, ia.leases) = (kea.lifetime / 2, kea.lifetime * 4 / 5, vec![lease]);
        } else {
            served.is_exhausted = true;
            ia.options.push(status(if ia.is_prefix { NO_PREFIXES } else { NO_ADDRESSES }));
        }
        if [Kind::RENEW, Kind::REBIND].contains(&request.kind) {
            let given = ia.leases.first().map(|lease| lease.address);
            let is_length_hint = |it: &Lease| asked.is_prefix && it.address.is_unspecified();
            let others = asked.leases.iter().filter(|it| Some(it.address) != given);
            let refused = others.filter(|it| !is_length_hint(it));
            ia.leases.extend(refused.map(|it| Lease { preferred: 0, valid: 0, ..it.clone() }));
        }
        options.push(ia.encode());
    }
    options.extend(statuses.into_iter().max().map(status));
    let wanted = request.option(code::REQUEST_LIST).unwrap_or_default().as_chunks().0;
    if wanted.contains(&code::DNS_SERVERS.to_be_bytes()) && request.kind != Kind::RELEASE {
        options.push((code::DNS_SERVERS, LINK.octets().into()));
    }
    options.sort_by_key(|option| option.0);

    let kind = if request.kind == Kind::SOLICIT { Kind::ADVERTISE } else { Kind::REPLY };
    kea.acks += i64::from(kind == Kind::REPLY);
    let reply = Message { kind, xid: request.xid, options, relays: request.relays.clone() };
    Served { reply: Some(reply), ..served }
}

/// Without Kea's words for it.
fn status(number: u16) -> (u16, Vec<u8>) {
    (code::STATUS, number.to_be_bytes().into())
}

/// The IA's lease, expired or not.
pub fn address_of(kea: &Kea, duid: &[u8], is_prefix: bool) -> Option<IpAddr> {
    let mac = mac_in(duid);
    kea.find((!is_prefix).into(), |lease| lease.mac == mac && lease.id == duid)
}

/// Even a renewal gets a new lease, if it has none.
fn allocate(kea: &mut Kea, kind: Kind, duid: &[u8], ia: &Ia, now_ms: u64) -> Option<Lease> {
    let hint = ia.leases.first();
    let wanted = hint.map(|it| IpAddr::V6(it.address)).filter(|it| !it.is_unspecified());
    let own = address_of(kea, duid, ia.is_prefix);
    let known = own.or(wanted.filter(|&at| kea.live(at, now_ms).is_none()));
    let address = known.or_else(|| kea.pick((!ia.is_prefix).into(), now_ms))?;
    let valid = match (own.and(kea.slot(address).lease.as_ref()), hint.map_or(0, |it| it.valid)) {
        (Some(lease), _) if [Kind::SOLICIT, Kind::REQUEST].contains(&kind) => lease.lifetime,
        (_, 0) => kea.lifetime,
        (_, hint) => hint.min(MAX_LIFETIME),
    };
    if kind != Kind::SOLICIT {
        kea.commit(address, mac_in(duid), duid.into(), valid, now_ms);
    }
    Some(Lease {
        address: v6(address).into(),
        prefix_len: ia.is_prefix.then_some(PREFIX_LEN),
        // Even if that is more than the valid one.
        preferred: kea.lifetime,
        valid,
        options: Vec::new(),
    })
}

/// Returns the status.
fn release(kea: &mut Kea, duid: &[u8], ia: &Ia, now_ms: u64) -> u16 {
    let named = ia.leases.first().map(|lease| IpAddr::V6(lease.address));
    let own = named.filter(|&at| kea.slot(at).lease.as_ref().is_some_and(|it| it.id == duid));
    own.into_iter().for_each(|own| kea.end(own, End::Released, now_ms));
    if own.is_some() { 0 } else { NO_BINDING }
}
