//! A client's states (RFC 8415, section 18.2). It takes what it can get, and asks for the rest in
//! each renewal.

use std::net::{Ipv6Addr, SocketAddrV6};

use dhcp_lab::{
    Mac,
    v6::{self, Frame, Ia, Kind, Lease, Message, SERVER_PORT, code, site},
};
use fastrand::Rng;

use super::{IAID, kea, mac_in};
use crate::{
    checks::{Bases, Basis},
    client::{self, Binding, Retry, Sent, Timers, Upset},
};

/// What dhclient asks for, whatever it has been given.
const DHCLIENT_HINTS: (u32, u32) = (7200, 7500);
const LINKS: u8 = 4;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Init,
    Selecting,
    Rebooting,
    Bound { rebind_ms: u64 },
}

/// An IA's lease, or what it has been offered.
#[derive(Clone, Copy)]
struct Held {
    address: Ipv6Addr,
    expires_ms: u64,
    basis: Basis,
}

pub struct Client {
    script: v6::Client,
    state: State,
    /// The prefix, and the address if it wants one.
    ias: Vec<Option<Held>>,
    server: Vec<u8>,
    /// The preferred and the valid lifetime.
    hints: (u32, u32),
}

/// On the link of the model's subnet.
pub fn script(number: u32) -> v6::Client {
    let mut script = v6::Client::new(number);
    script.relay.link = kea::LINK;
    script
}

pub fn ia(is_prefix: bool, address: Option<Ipv6Addr>, (preferred, valid): (u32, u32)) -> Ia {
    let prefix_len = is_prefix.then_some(kea::PREFIX_LEN);
    let lease = |address| Lease { address, prefix_len, preferred, valid, options: Vec::new() };
    Ia { is_prefix, iaid: IAID, leases: Vec::from_iter(address.map(lease)), ..Ia::default() }
}

impl Client {
    fn message(&self, kind: Kind) -> Message {
        let ias = self.ias.iter().enumerate().filter(|it| it.1.is_some() || kind != Kind::RELEASE);
        let ias = ias.map(|(i, held)| ia(i == 0, held.map(|it| it.address), self.hints));
        let message = v6::Client { ias: ias.collect(), ..self.script.clone() }.solicit();
        match kind {
            Kind::SOLICIT | Kind::REBIND => message.into_kind(kind),
            _ => message.into_kind(kind).with(code::SERVER_ID, &self.server),
        }
    }
}

impl client::Client for Client {
    type Request = Message;
    type Message = Message;
    const XID_MASK: u32 = 0xff_ffff;

    fn new(place: usize, rng: &mut Rng) -> Self {
        let script = script(rng.u32(..));
        let hints = if rng.u8(..8) == 0 { DHCLIENT_HINTS } else { (0, 0) };
        Self {
            script,
            state: State::Init,
            ias: vec![None; 1 + place % 2],
            server: Vec::new(),
            hints,
        }
    }

    fn mac(&self) -> [u8; 6] {
        mac_in(&self.script.duid)
    }

    fn leases(&self) -> impl Iterator<Item = Binding> {
        let held = self.ias.iter().flatten().filter(|_| matches!(self.state, State::Bound { .. }));
        held.map(|&Held { address, expires_ms, basis }| Binding {
            mac: self.mac(),
            address: address.into(),
            expires_ms,
            basis,
        })
    }

    fn lacks_a_lease(&self, now_ms: u64) -> bool {
        self.leases().filter(|lease| now_ms < lease.expires_ms).count() < self.ias.len()
    }

    fn next(&mut self, now_ms: u64) -> (Message, Retry) {
        let state = std::mem::replace(&mut self.state, State::Init);
        let is_over = |held: &mut Held| state == State::Init || held.expires_ms <= now_ms;
        self.ias.iter_mut().for_each(|held| _ = held.take_if(is_over));
        let (kind, retry) = match (state, self.ias.iter().flatten().map(|it| it.expires_ms).min()) {
            (State::Init, _) | (_, None) => (Kind::SOLICIT, Retry::BackingOff),
            (State::Selecting, _) => (Kind::REQUEST, Retry::Soon),
            // A Confirm does not cover prefixes.
            (State::Rebooting, _) => (Kind::REBIND, Retry::Soon),
            (State::Bound { rebind_ms }, Some(expires_ms)) => {
                self.state = state;
                let kind = if now_ms < rebind_ms { Kind::RENEW } else { Kind::REBIND };
                (kind, Retry::Slowly(expires_ms))
            }
        };
        (self.message(kind), retry)
    }

    fn upset(&mut self, upset: Upset) -> Option<Message> {
        self.state = State::Init;
        match upset {
            Upset::Reboots => self.state = State::Rebooting,
            Upset::BootsAfresh => {}
            // A DUID-LLT with another time.
            Upset::ChangesId(id) => {
                self.script.duid = [&[0, 1, 0, 1], &id.to_be_bytes()[4..], &self.mac()].concat()
            }
            Upset::Releases => return Some(self.message(Kind::RELEASE)),
        }
        None
    }

    /// Everything is relayed. Each link has two routers, and either may be the one to pass it on.
    fn send(request: Message, xid: u32) -> Sent {
        let link = mac_in(request.option(code::CLIENT_ID).unwrap())[5] % LINKS;
        let ends = [site::ROUTER, site::SERVED].map(|it| SocketAddrV6::new(it, SERVER_PORT, 0, 0));
        let frame =
            Frame::encode([Mac([2; 6]), Mac([6; 6])], ends, &Message { xid, ..request }.encode());
        Sent { frame, flow: u64::from(link) * 2 + u64::from(xid % 2) }
    }

    fn xid_of(reply: &Message) -> u32 {
        reply.xid
    }

    fn receive(&mut self, reply: &Message, on: Bases, timers: &mut Timers, now_ms: u64) -> bool {
        let (is_offer, sent_ms) = (reply.kind == Kind::ADVERTISE, timers.sent_ms);
        let after = |seconds: u32| sent_ms + u64::from(seconds) * 1000;
        let (mut renew, mut rebind, mut ends_ms) = (u32::MAX, u32::MAX, u64::MAX);
        self.ias.fill(None);
        for (ia, basis) in reply.ias().into_iter().zip(on) {
            let Some(lease) = ia.leases.iter().find(|lease| lease.valid > 0) else { continue };
            assert!(lease.preferred <= lease.valid, "a client must discard {reply:?}");
            let expires_ms = if is_offer { u64::MAX } else { after(lease.valid) };
            self.ias[usize::from(!ia.is_prefix)] =
                Some(Held { address: lease.address, expires_ms, basis });
            (renew, rebind, ends_ms) =
                (renew.min(ia.t1), rebind.min(ia.t2), ends_ms.min(expires_ms));
        }
        let first = self.ias.iter().flatten().next();
        if !is_offer {
            timers.keeps_until_ms = first.map(|held| held.expires_ms);
        }
        (self.state, timers.wakes_ms) = match first {
            None if is_offer => return false,
            None => (State::Init, now_ms + 1000),
            Some(_) if is_offer => (State::Selecting, now_ms),
            Some(_) => {
                // T1 is half of the lease.
                let renew_ms = sent_ms + u64::from(renew.max(1)) * 2 * timers.renews_at;
                (State::Bound { rebind_ms: after(rebind) }, renew_ms.min(ends_ms).max(now_ms))
            }
        };
        self.server = reply.option(code::SERVER_ID).unwrap().into();
        true
    }
}
