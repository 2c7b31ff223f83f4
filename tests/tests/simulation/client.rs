//! A client's states (RFC 2131, section 4.4), and its habits.

use std::net::Ipv4Addr;

use dhcp_ebpf::wire::code::message;
use dhcp_engine::forward::Message;
use dhcp_lab::{Client, Request, SERVED};
use fastrand::Rng;

use crate::{
    checks::{Basis, Obstacle},
    kea::GATEWAY,
};

const QUICK_RETRY_MS: u64 = 4000;
const SLOWEST_RETRY_MS: u64 = 64_000;
const RENEWAL_RETRY_MS: u64 = 60_000;
const HOUR_MS: u64 = 3_600_000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Init,
    Selecting(Ipv4Addr),
    Rebooting(Ipv4Addr),
    Bound { address: Ipv4Addr, rebind_ms: u64, expires_ms: u64, basis: Basis },
}

/// A client's use of an address.
#[derive(Clone, Copy, Debug)]
pub struct Binding {
    pub mac: [u8; 6],
    pub address: Ipv4Addr,
    pub expires_ms: u64,
    pub basis: Basis,
}

pub struct Machine {
    pub client: Client,
    state: State,
    /// It renews at this share of the lease, in thousandths. dhclient is early.
    renews_at: u64,
    /// It is in its boot ROM, which sends no client id.
    in_rom: bool,
    xid: u32,
    sent_ms: u64,
    /// How long it waits for an OFFER. That doubles while none comes.
    patience_ms: u64,
    pub wakes_ms: u64,
    /// Since when Kea has had no address for it, and what kept holds from being given back then.
    pub turned_away: Option<(u64, Option<Obstacle>)>,
    /// When the lease ends that it has, or had when it rebooted.
    keeps_until_ms: Option<u64>,
}

impl Machine {
    pub fn new(rng: &mut Rng, wakes_ms: u64) -> Self {
        let client = Client { gateway: GATEWAY, ..Client::new(rng.u32(..)) };
        let id = [&[1], &client.mac.0[..]].concat();
        let client = if rng.bool() { client.with(61, id) } else { client };
        let renews_at = if rng.bool() { 500 } else { rng.u64(390..480) };
        Self {
            client,
            state: State::Init,
            renews_at,
            in_rom: false,
            xid: 0,
            sent_ms: 0,
            patience_ms: QUICK_RETRY_MS,
            wakes_ms,
            turned_away: None,
            keeps_until_ms: None,
        }
    }

    pub fn binding(&self, now_ms: u64) -> Option<Binding> {
        let State::Bound { address, expires_ms, basis, .. } = self.state else { return None };
        (now_ms < expires_ms).then_some(Binding {
            mac: self.client.mac.0,
            address,
            expires_ms,
            basis,
        })
    }

    /// The address that it is using.
    pub fn address(&self, now_ms: u64) -> Option<Ipv4Addr> {
        self.binding(now_ms).map(|binding| binding.address)
    }

    /// Whether its lease has run out without an answer to its renewals, or to its reboot. That is
    /// said once.
    pub fn has_lost_its_lease(&mut self, now_ms: u64) -> bool {
        let has_asked = self.xid != 0 || matches!(self.state, State::Bound { .. });
        self.keeps_until_ms.take_if(|until_ms| *until_ms <= now_ms && has_asked).is_some()
    }

    /// Does what is due at `wakes_ms`.
    pub fn wake(&mut self, rng: &mut Rng, now_ms: u64) -> Request {
        if matches!(self.state, State::Bound { .. }) && self.address(now_ms).is_none() {
            self.state = State::Init;
        }
        self.wakes_ms = now_ms + QUICK_RETRY_MS;
        let request = match self.state {
            State::Init => {
                self.wakes_ms = now_ms + self.patience_ms + rng.u64(..1000);
                self.patience_ms = (self.patience_ms * 2).min(SLOWEST_RETRY_MS);
                self.client.discover()
            }
            State::Selecting(address) => {
                self.state = State::Init;
                self.client.reboot(address).with(54, SERVED.octets())
            }
            State::Rebooting(address) => {
                self.state = State::Init;
                self.client.reboot(address)
            }
            State::Bound { address, rebind_ms, expires_ms, .. } => {
                self.wakes_ms = (now_ms + RENEWAL_RETRY_MS).min(expires_ms);
                if now_ms < rebind_ms {
                    self.client.renew(address)
                } else {
                    self.client.rebind(address)
                }
            }
        };
        self.sent(if self.in_rom { request.without(61) } else { request }, rng, now_ms)
    }

    fn sent(&mut self, request: Request, rng: &mut Rng, now_ms: u64) -> Request {
        (self.xid, self.sent_ms) = (rng.u32(..), now_ms);
        Request { xid: self.xid, ..request }
    }

    /// Reboots, gets a new client id, releases its lease, or is replaced by another machine.
    pub fn upset(&mut self, rng: &mut Rng, now_ms: u64) -> Option<Request> {
        let address = self.address(now_ms)?;
        (self.xid, self.wakes_ms) = (0, now_ms + rng.u64(1000..60_000));
        match rng.u8(..20) {
            0..8 => self.state = State::Rebooting(address),
            8..14 => (self.state, self.in_rom) = (State::Init, true),
            14 => {
                self.client = self.client.clone().with(61, rng.u64(..).to_be_bytes());
                self.state = State::Rebooting(address);
            }
            15..18 => {
                (self.state, self.keeps_until_ms) = (State::Init, None);
                return Some(
                    self.client
                        .renew(address)
                        .with(53, [message::RELEASE])
                        .with(54, SERVED.octets()),
                );
            }
            _ => {
                let arrival_ms = now_ms + rng.u64(..HOUR_MS);
                *self = Self::new(rng, arrival_ms);
            }
        }
        None
    }

    pub fn receive(&mut self, reply: &Message, basis: Basis, now_ms: u64) {
        if u32::from_be_bytes(reply.header.xid) != self.xid {
            return;
        }
        let address = reply.header.yiaddr.into();
        let time = u64::from(reply.lease_time().unwrap_or(0));
        let after = |thousandths: u64| self.sent_ms + time * thousandths;
        (self.state, self.wakes_ms) = match reply.kind() {
            Some(message::OFFER) => (State::Selecting(address), now_ms),
            Some(message::ACK) if self.in_rom => (State::Rebooting(address), now_ms + 30_000),
            Some(message::ACK) => (
                State::Bound { address, rebind_ms: after(875), expires_ms: after(1000), basis },
                after(self.renews_at).max(now_ms),
            ),
            _ => (State::Init, now_ms + 1000),
        };
        match reply.kind() {
            Some(message::ACK) => self.keeps_until_ms = Some(after(1000)),
            Some(message::NAK) => self.keeps_until_ms = None,
            _ => {}
        }
        self.in_rom &= reply.kind() != Some(message::ACK);
        (self.xid, self.patience_ms) = (0, QUICK_RETRY_MS);
    }
}
