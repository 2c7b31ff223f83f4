//! The habits that the clients of both families share.

use std::net::IpAddr;

use fastrand::Rng;

use crate::checks::{Bases, Basis, Obstacle};

const QUICK_RETRY_MS: u64 = 4000;
const SLOWEST_RETRY_MS: u64 = 64_000;
const RENEWAL_RETRY_MS: u64 = 60_000;
const HOUR_MS: u64 = 3_600_000;

/// A client's states, in one family.
pub trait Client {
    type Request;
    type Message;
    const XID_MASK: u32;

    /// `place` is its number at the site, which a replacement takes over.
    fn new(place: usize, rng: &mut Rng) -> Self;
    fn mac(&self) -> [u8; 6];
    /// What it was last told, while it is bound. That may have run out.
    fn leases(&self) -> impl Iterator<Item = Binding>;
    /// It has asked for more than it has.
    fn lacks_a_lease(&self, now_ms: u64) -> bool;
    fn next(&mut self, now_ms: u64) -> (Self::Request, Retry);
    fn upset(&mut self, upset: Upset) -> Option<Self::Request>;
    fn send(request: Self::Request, xid: u32) -> Sent;
    fn xid_of(reply: &Self::Message) -> u32;
    /// Returns whether it has taken that for the answer.
    fn receive(&mut self, reply: &Self::Message, on: Bases, timers: &mut Timers, now: u64) -> bool;
}

/// When to go on, if no answer comes.
pub enum Retry {
    BackingOff,
    Soon,
    /// But no later than this.
    Slowly(u64),
}

pub enum Upset {
    Reboots,
    /// It does not remember its lease.
    BootsAfresh,
    ChangesId(u64),
    Releases,
}

pub struct Sent {
    pub frame: Vec<u8>,
    /// What ECMP goes by.
    pub flow: u64,
}

/// A client's use of an address, or of a prefix.
#[derive(Clone, Copy, Debug)]
pub struct Binding {
    pub mac: [u8; 6],
    pub address: IpAddr,
    pub expires_ms: u64,
    pub basis: Basis,
}

#[derive(Default)]
pub struct Timers {
    /// It renews at this share of the lease, in thousandths. dhclient is early.
    pub renews_at: u64,
    pub sent_ms: u64,
    pub wakes_ms: u64,
    /// When the lease ends that it has, or had when it rebooted.
    pub keeps_until_ms: Option<u64>,
}

pub struct Machine<C> {
    pub client: C,
    place: usize,
    pub timers: Timers,
    xid: u32,
    /// How long it waits for an offer. That doubles while none comes.
    patience_ms: u64,
    /// Since when Kea has had no address for it, and what kept holds from being given back then.
    pub turned_away: Option<(u64, Option<Obstacle>)>,
}

impl<C: Client> Machine<C> {
    pub fn new(place: usize, rng: &mut Rng, wakes_ms: u64) -> Self {
        let client = C::new(place, rng);
        let renews_at = if rng.bool() { 500 } else { rng.u64(390..480) };
        let timers = Timers { renews_at, wakes_ms, ..Timers::default() };
        Self { client, place, timers, xid: 0, patience_ms: QUICK_RETRY_MS, turned_away: None }
    }

    pub fn bindings(&self, now_ms: u64) -> impl Iterator<Item = Binding> {
        self.client.leases().filter(move |binding| now_ms < binding.expires_ms)
    }

    pub fn binding(&self, address: IpAddr, now_ms: u64) -> Option<Binding> {
        self.bindings(now_ms).find(|binding| binding.address == address)
    }

    /// Whether its lease has run out without an answer to its renewals, or to its reboot. That is
    /// said once.
    pub fn has_lost_its_lease(&mut self, now_ms: u64) -> bool {
        let has_asked = self.xid != 0 || self.client.leases().next().is_some();
        self.timers.keeps_until_ms.take_if(|until_ms| *until_ms <= now_ms && has_asked).is_some()
    }

    /// Does what is due at `wakes_ms`.
    pub fn wake(&mut self, rng: &mut Rng, now_ms: u64) -> Sent {
        let (request, retry) = self.client.next(now_ms);
        self.timers.wakes_ms = match retry {
            Retry::BackingOff => {
                let doubled_ms = (self.patience_ms * 2).min(SLOWEST_RETRY_MS);
                now_ms + std::mem::replace(&mut self.patience_ms, doubled_ms) + rng.u64(..1000)
            }
            Retry::Soon => now_ms + QUICK_RETRY_MS,
            Retry::Slowly(by_ms) => (now_ms + RENEWAL_RETRY_MS).min(by_ms),
        };
        (self.xid, self.timers.sent_ms) = (rng.u32(..) & C::XID_MASK, now_ms);
        C::send(request, self.xid)
    }

    /// Reboots, gets a new id, releases its lease, or is replaced by another machine.
    pub fn upset(&mut self, rng: &mut Rng, now_ms: u64) -> Option<Sent> {
        self.bindings(now_ms).next()?;
        (self.xid, self.timers.wakes_ms) = (0, now_ms + rng.u64(1000..60_000));
        let upset = match rng.u8(..20) {
            0..8 => Upset::Reboots,
            8..14 => Upset::BootsAfresh,
            14 => Upset::ChangesId(rng.u64(..)),
            15..18 => {
                self.timers.keeps_until_ms = None;
                Upset::Releases
            }
            _ => {
                let arrival_ms = now_ms + rng.u64(..HOUR_MS);
                *self = Self::new(self.place, rng, arrival_ms);
                return None;
            }
        };
        // It waits for no answer to this.
        self.client.upset(upset).map(|release| C::send(release, C::XID_MASK))
    }

    pub fn receive(&mut self, reply: &C::Message, bases: Bases, now_ms: u64) {
        if C::xid_of(reply) == self.xid
            && self.client.receive(reply, bases, &mut self.timers, now_ms)
        {
            (self.xid, self.patience_ms) = (0, QUICK_RETRY_MS);
        }
    }
}
