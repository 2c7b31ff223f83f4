//! A model of Kea with one subnet. It remembers every version of every lease, for the checks.

use std::{collections::BTreeMap, net::Ipv4Addr};

use dhcp_ebpf::wire::{BOOT_REPLY, Header, UNSET, code::message};
use dhcp_fastpath::{forward::Message, leases::KeaLease};
use serde_json::{Value, json};

pub const LIFETIME: u32 = 1200;
const MAX_LIFETIME: u32 = 86_400;
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);
const FIRST: u32 = 0x0a00_000a;

#[derive(Clone, Debug)]
pub struct Lease {
    pub mac: [u8; 6],
    pub id: Vec<u8>,
    pub lifetime: u32,
    pub expires_ms: u64,
}

impl Lease {
    fn belongs_to(&self, mac: [u8; 6], id: &[u8]) -> bool {
        if self.id.is_empty() || id.is_empty() { self.mac == mac } else { self.id == id }
    }
}

pub struct Kea {
    size: u32,
    /// Kea counts in whole seconds of its own clock, which is this far ahead of the nodes'.
    skew_ms: u64,
    pub leases: BTreeMap<Ipv4Addr, Lease>,
    /// By address: the leases that were replaced or removed, and when.
    pub past: BTreeMap<Ipv4Addr, Vec<(u64, Lease)>>,
    last_offered: u32,
}

impl Kea {
    pub fn new(size: u32, skew_ms: u64) -> Self {
        Self {
            size,
            skew_ms,
            leases: BTreeMap::new(),
            past: BTreeMap::new(),
            last_offered: size - 1,
        }
    }

    /// The pool.
    pub fn addresses(&self) -> impl Iterator<Item = Ipv4Addr> + use<> {
        (FIRST..FIRST + self.size).map(Ipv4Addr::from_bits)
    }

    /// The config that this models.
    pub fn config(&self) -> Value {
        let subnet = json!({
            "id": 1,
            "subnet": "10.0.0.0/16",
            "pools": [{"pool": format!("{} - {}", Ipv4Addr::from_bits(FIRST), Ipv4Addr::from_bits(FIRST + self.size - 1))}],
            "option-data": [{"name": "routers", "data": GATEWAY}],
        });
        json!({"valid-lifetime": LIFETIME, "max-valid-lifetime": MAX_LIFETIME, "subnet4": [subnet]})
    }

    fn second_at(&self, now_ms: u64) -> u64 {
        now_ms - (now_ms + self.skew_ms) % 1000
    }

    pub fn live(&self, address: Ipv4Addr, now_ms: u64) -> Option<&Lease> {
        self.leases.get(&address).filter(|lease| lease.expires_ms > now_ms)
    }

    /// The share of the pool that is taken.
    pub fn fullness(&self, now_ms: u64) -> f64 {
        let taken = self.leases.values().filter(|lease| lease.expires_ms > now_ms).count();
        taken as f64 / f64::from(self.size)
    }

    pub fn delete(&mut self, address: Ipv4Addr, now_ms: u64) {
        if let Some(lease) = self.leases.remove(&address) {
            self.past.entry(address).or_default().push((now_ms, lease));
        }
    }

    /// A page of leases after `from`, with the times that a node works out for a request at `asked_ms`.
    pub fn page(&self, from: Ipv4Addr, limit: usize, asked_ms: u64, now_ms: u64) -> Vec<KeaLease> {
        let page = self.leases.range(from..).filter(|(address, _)| **address != from).take(limit);
        page.map(|(&address, lease)| {
            let left_ms = lease.expires_ms.saturating_sub(self.second_at(now_ms) + 1000);
            KeaLease {
                address,
                subnet: 1,
                mac: Some(lease.mac),
                client_id: lease.id.clone(),
                host_name: String::new(),
                expires_ms: if left_ms > 0 { asked_ms + left_ms } else { 0 },
                lifetime: lease.lifetime,
                assigned: true,
            }
        })
        .collect()
    }

    pub fn address_of(&self, mac: [u8; 6], id: &[u8]) -> Option<Ipv4Addr> {
        let find = |wanted: &dyn Fn(&Lease) -> bool| {
            self.leases.iter().find(|(_, lease)| wanted(lease)).map(|(address, _)| *address)
        };
        find(&|lease| !id.is_empty() && lease.id == id)
            .or_else(|| find(&|lease| lease.belongs_to(mac, id)))
    }

    pub fn answer(&mut self, request: &Message, now_ms: u64) -> Option<Message> {
        let (mac, id) = (request.header.chaddr, request.get(61));
        let own = self.address_of(mac, &id);
        let wanted = request.requested_address().map(Ipv4Addr::from);
        let lifetime = request.lease_time().unwrap_or(LIFETIME).clamp(LIFETIME, MAX_LIFETIME);
        let is_free = |address: Ipv4Addr| self.live(address, now_ms).is_none();
        let (kind, address) = match request.kind()? {
            message::INFORM => (message::ACK, None),
            message::DISCOVER => {
                let hinted = wanted.filter(|&address| is_free(address));
                let in_turn = (1..=self.size).map(|step| (self.last_offered + step) % self.size);
                let next =
                    in_turn.map(|index| Ipv4Addr::from_bits(FIRST + index)).find(|&at| is_free(at));
                if own.or(hinted).is_none() {
                    self.last_offered = next?.to_bits() - FIRST;
                }
                (message::OFFER, own.or(hinted).or(next))
            }
            message::REQUEST => {
                let (wanted, reboots) = (wanted?, request.has(50) && !request.has(54));
                if reboots && own.is_none() {
                    return None;
                }
                if own == Some(wanted) || (!reboots && is_free(wanted)) {
                    own.into_iter()
                        .chain([wanted])
                        .for_each(|address| self.delete(address, now_ms));
                    let expires_ms = self.second_at(now_ms) + u64::from(lifetime) * 1000;
                    self.leases.insert(wanted, Lease { mac, id, lifetime, expires_ms });
                    (message::ACK, Some(wanted))
                } else {
                    (message::NAK, None)
                }
            }
            _ => {
                if self.leases.get(&wanted?)?.belongs_to(mac, &id) {
                    self.delete(wanted?, now_ms);
                }
                return None;
            }
        };

        let mut reply = Message::new(Header {
            op: BOOT_REPLY,
            secs: [0; 2],
            ciaddr: if kind == message::ACK { request.header.ciaddr } else { UNSET },
            yiaddr: address.map_or(UNSET, |address| address.octets()),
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
}
