//! A model of Kea with one subnet. It remembers how each lease ended, for the checks.

use std::{
    net::Ipv4Addr,
    time::{Duration, UNIX_EPOCH},
};

use dhcp_ebpf::wire::{BOOT_REPLY, Header, UNSET, code::message};
use dhcp_engine::{Instant, Seconds, forward::Message, kea::KeaClock, leases::KeaLease};
use serde_json::{Value, json};

const MAX_LIFETIME: u32 = 86_400;
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);
const FIRST: u32 = 0x0a00_000a;

#[derive(Clone, Debug)]
pub struct Lease {
    pub mac: [u8; 6],
    pub id: Vec<u8>,
    pub lifetime: u32,
    pub expires_ms: u64,
    /// When the address had last changed before this: by an ACK, an early end or an expiry.
    pub prior_change_ms: u64,
    /// The node that asked for it had not synced since that change.
    pub from_old_news: bool,
}

impl Lease {
    fn belongs_to(&self, mac: [u8; 6], id: &[u8]) -> bool {
        if self.id.is_empty() || id.is_empty() { self.mac == mac } else { self.id == id }
    }

    pub fn written_ms(&self) -> u64 {
        self.expires_ms - u64::from(self.lifetime) * 1000
    }

    /// Kea keeps an address through the second in which its lease ends.
    pub fn free_ms(&self) -> u64 {
        self.expires_ms + 1000
    }
}

/// What took a lease out of Kea before its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum End {
    Deleted,
    Released,
    /// Kea has restarted without it.
    Lost,
    /// Its client took another address.
    Moved,
    ShortenedWithoutSync,
    /// By a node that found the pool too full for the hold that another had just asked for.
    ShortenedAtPoolLimit,
    /// By a node that could not foresee the hold that another had just asked for from old news.
    ShortenedAfterOldNews,
    Renewed,
}

#[derive(Clone, Debug)]
pub struct Ended {
    pub lease: Lease,
    pub at_ms: u64,
    pub end: End,
}

#[derive(Clone, Default)]
pub struct Slot {
    /// It stays when it has expired, until it is flushed or the address is used again.
    pub lease: Option<Lease>,
    /// Earlier leases that would still run, oldest first.
    pub past: Vec<Ended>,
    changed_ms: u64,
}

pub struct Kea {
    lifetime: u32,
    /// What Kea's clock shows, in milliseconds since 1970, when the nodes' shows 0.
    epoch_ms: u64,
    pool: Vec<Slot>,
    last_offered: usize,
    /// Since its start.
    pub acks: i64,
    pub gone: i64,
}

fn address_at(index: usize) -> Ipv4Addr {
    Ipv4Addr::from_bits(FIRST + index as u32)
}

fn index_of(address: Ipv4Addr) -> usize {
    (address.to_bits() - FIRST) as usize
}

impl Kea {
    pub fn new(size: usize, lifetime: u32, epoch_ms: u64) -> Self {
        let pool = vec![Slot::default(); size];
        Self { lifetime, epoch_ms, pool, last_offered: size - 1, acks: 0, gone: 0 }
    }

    pub fn restart(&mut self, keeps_leases: bool, now_ms: u64) {
        self.addresses().filter(|_| !keeps_leases).for_each(|at| self.end(at, End::Lost, now_ms));
        (self.last_offered, self.acks, self.gone) = (self.pool.len() - 1, 0, 0);
    }

    /// The pool.
    pub fn addresses(&self) -> impl Iterator<Item = Ipv4Addr> + use<> {
        (0..self.pool.len()).map(address_at)
    }

    /// The config that this models.
    pub fn config(&self) -> Value {
        let subnet = json!({
            "id": 1,
            "subnet": "10.0.0.0/16",
            "pools": [{"pool": format!("{} - {}", address_at(0), address_at(self.pool.len() - 1))}],
            "option-data": [{"name": "routers", "data": GATEWAY}],
        });
        json!({
            "min-valid-lifetime": 1,
            "valid-lifetime": self.lifetime,
            "max-valid-lifetime": MAX_LIFETIME,
            "subnet4": [subnet],
        })
    }

    pub fn slot(&self, address: Ipv4Addr) -> &Slot {
        &self.pool[index_of(address)]
    }

    pub fn slot_mut(&mut self, address: Ipv4Addr) -> &mut Slot {
        &mut self.pool[index_of(address)]
    }

    fn leases(&self) -> impl Iterator<Item = (Ipv4Addr, &Lease)> {
        let slots = self.pool.iter().zip(0..);
        slots.filter_map(|(slot, index)| Some((address_at(index), slot.lease.as_ref()?)))
    }

    pub fn live(&self, address: Ipv4Addr, now_ms: u64) -> Option<&Lease> {
        self.slot(address).lease.as_ref().filter(|lease| lease.free_ms() > now_ms)
    }

    pub fn taken(&self, now_ms: u64) -> impl Iterator<Item = Ipv4Addr> {
        self.addresses().filter(move |&address| self.live(address, now_ms).is_some())
    }

    pub fn end(&mut self, address: Ipv4Addr, end: End, now_ms: u64) {
        // One that has expired counts as reclaimed.
        self.gone += i64::from(end != End::Renewed && self.live(address, now_ms).is_some());
        let Slot { lease, past, changed_ms } = self.slot_mut(address);
        *changed_ms = now_ms;
        past.extend(lease.take().map(|lease| Ended { lease, at_ms: now_ms, end }));
        past.retain(|ended| ended.lease.free_ms() > now_ms);
    }

    /// Forgets the leases that had expired by `by_ms`.
    pub fn flush(&mut self, by_ms: u64) {
        for slot in &mut self.pool {
            slot.lease.take_if(|lease| lease.free_ms() <= by_ms);
        }
    }

    /// A page of leases, as a node reads it that has asked at `asked`.
    pub fn page(
        &self,
        after: Option<Ipv4Addr>,
        limit: usize,
        asked: Instant,
        now_ms: u64,
    ) -> Vec<KeaLease> {
        let seconds = |ms: u64| (self.epoch_ms + ms) / 1000;
        let date = UNIX_EPOCH + Duration::from_secs(seconds(now_ms));
        let clock = KeaClock::from_date(date, asked);
        let leases = self.leases().filter(|(address, _)| Some(*address) > after).take(limit);
        let mut page = Vec::with_capacity(limit);
        page.extend(leases.map(|(address, lease)| KeaLease {
            ia: None,
            address: address.into(),
            subnet: 1,
            mac: Some(lease.mac),
            client_id: lease.id.clone(),
            host_name: String::new(),
            expires: clock.expiry(seconds(lease.written_ms()) as i64, Seconds(lease.lifetime)),
            lifetime: Seconds(lease.lifetime),
            assigned: lease.free_ms() > now_ms,
        }));
        page
    }

    /// The client's lease, expired or not.
    pub fn address_of(&self, mac: [u8; 6], id: &[u8]) -> Option<Ipv4Addr> {
        let by_id = || self.leases().find(|(_, lease)| lease.id == id);
        let by_mac = || self.leases().find(|(_, at)| at.mac == mac && at.belongs_to(mac, id));
        (!id.is_empty()).then(by_id).flatten().or_else(by_mac).map(|(address, _)| address)
    }

    /// The next free address in turn.
    fn pick(&mut self, now_ms: u64) -> Option<Ipv4Addr> {
        let next = self.last_offered + 1;
        let mut in_turn = (next..self.pool.len()).chain(0..next).map(address_at);
        let free = in_turn.find(|&address| self.live(address, now_ms).is_none())?;
        self.last_offered = index_of(free);
        Some(free)
    }

    pub fn answer(&mut self, request: &Message, now_ms: u64) -> Option<Message> {
        let (mac, id) = (request.header.chaddr, request.get(61));
        let wanted = request.requested_address().map(Ipv4Addr::from);
        let lifetime = request.lease_time().unwrap_or(self.lifetime).min(MAX_LIFETIME);
        let is_free = |address: Ipv4Addr| self.live(address, now_ms).is_none();
        let (kind, address) = match request.kind()? {
            message::INFORM => (message::ACK, None),
            message::DISCOVER => {
                let known = self.address_of(mac, &id).or(wanted.filter(|&at| is_free(at)));
                (message::OFFER, Some(known.or_else(|| self.pick(now_ms))?))
            }
            message::REQUEST => {
                let (wanted, reboots) = (wanted?, request.has(50) && !request.has(54));
                let own = self.address_of(mac, &id);
                if reboots && own.is_none() {
                    return None;
                }
                if own == Some(wanted) || (!reboots && is_free(wanted)) {
                    let Slot { lease, changed_ms, .. } = self.slot(wanted);
                    let expiry_ms = lease.as_ref().map(|lease| lease.expires_ms);
                    // A sync takes a lease in its last second for expired.
                    let prior_change_ms =
                        expiry_ms.filter(|&ms| ms <= now_ms + 1000).unwrap_or(*changed_ms);
                    self.end(wanted, End::Renewed, now_ms);
                    own.into_iter().for_each(|own| self.end(own, End::Moved, now_ms));
                    let second_ms = now_ms - (self.epoch_ms + now_ms) % 1000;
                    let expires_ms = second_ms + u64::from(lifetime) * 1000;
                    self.slot_mut(wanted).lease = Some(Lease {
                        mac,
                        id,
                        lifetime,
                        expires_ms,
                        prior_change_ms,
                        from_old_news: false,
                    });
                    (message::ACK, Some(wanted))
                } else {
                    (message::NAK, None)
                }
            }
            _ => {
                if self.slot(wanted?).lease.as_ref()?.belongs_to(mac, &id) {
                    self.end(wanted?, End::Released, now_ms);
                }
                return None;
            }
        };

        self.acks += i64::from(kind == message::ACK);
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
