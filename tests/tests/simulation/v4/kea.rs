//! A model of how kea-dhcp4 answers.

use std::net::{IpAddr, Ipv4Addr};

use dhcp_ebpf::wire::{BOOT_REPLY, Header, UNSET, code::message};
use dhcp_engine::{address::v4, forward::Message};
use serde_json::{Value, json};

use crate::kea::{End, Kea, Lease, MAX_LIFETIME, Pool};

pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);

pub fn pool(size: usize) -> Pool {
    Pool { first: Ipv4Addr::new(10, 0, 0, 10).into(), size, host_bits: 0 }
}

pub fn config(kea: &Kea) -> Value {
    let pool = kea.pools[0];
    let subnet = json!({
        "id": 1,
        "subnet": "10.0.0.0/16",
        "pools": [{"pool": format!("{} - {}", pool.first, pool.at(pool.size - 1))}],
        "option-data": [{"name": "routers", "data": GATEWAY}],
    });
    json!({
        "min-valid-lifetime": 1,
        "valid-lifetime": kea.lifetime,
        "max-valid-lifetime": MAX_LIFETIME,
        "subnet4": [subnet],
    })
}

fn belongs_to(lease: &Lease, mac: [u8; 6], id: &[u8]) -> bool {
    if lease.id.is_empty() || id.is_empty() { lease.mac == mac } else { lease.id == id }
}

/// The client's lease, expired or not.
pub fn address_of(kea: &Kea, mac: [u8; 6], id: &[u8]) -> Option<IpAddr> {
    let by_id = || kea.find(0, |lease| lease.id == id);
    let by_mac = || kea.find(0, |lease| lease.mac == mac && belongs_to(lease, mac, id));
    (!id.is_empty()).then(by_id).flatten().or_else(by_mac)
}

/// Kea answers no RELEASE, and no DISCOVER for which it has no address.
pub fn answer(kea: &mut Kea, request: &Message, now_ms: u64) -> Option<Message> {
    let (mac, id) = (request.header.chaddr, request.get(61));
    let wanted = request.requested_address().map(IpAddr::from);
    let lifetime = request.lease_time().unwrap_or(kea.lifetime).min(MAX_LIFETIME);
    let is_free = |address: IpAddr| kea.live(address, now_ms).is_none();
    let (kind, address) = match request.kind()? {
        message::INFORM => (message::ACK, None),
        message::DISCOVER => {
            let known = address_of(kea, mac, &id).or(wanted.filter(|&at| is_free(at)));
            (message::OFFER, Some(known.or_else(|| kea.pick(0, now_ms))?))
        }
        message::REQUEST => {
            let (wanted, reboots) = (wanted?, request.has(50) && !request.has(54));
            let own = address_of(kea, mac, &id);
            if reboots && own.is_none() {
                return None;
            }
            if own == Some(wanted) || (!reboots && is_free(wanted)) {
                kea.commit(wanted, mac, id, lifetime, now_ms);
                if let Some(other) = own.filter(|&own| own != wanted) {
                    kea.end(other, End::Moved, now_ms);
                }
                (message::ACK, Some(wanted))
            } else {
                (message::NAK, None)
            }
        }
        _ => {
            if belongs_to(kea.slot(wanted?).lease.as_ref()?, mac, &id) {
                kea.end(wanted?, End::Released, now_ms);
            }
            return None;
        }
    };

    kea.acks += i64::from(kind == message::ACK);
    let mut reply = Message::new(Header {
        op: BOOT_REPLY,
        secs: [0; 2],
        ciaddr: if kind == message::ACK { request.header.ciaddr } else { UNSET },
        yiaddr: address.map_or(UNSET, v4),
        ..request.header
    });
    reply.push(53, &[kind]);
    if address.is_some() {
        reply.push(1, &[255, 255, 0, 0]);
        reply.push(51, &lifetime.to_be_bytes());
    }
    if kind != message::NAK {
        reply.push(3, &GATEWAY.octets());
    }
    let echoed = request.options().filter(|option| matches!(option.0, 61 | 82));
    echoed.for_each(|(code, data)| reply.push(code, data));
    Some(reply)
}
