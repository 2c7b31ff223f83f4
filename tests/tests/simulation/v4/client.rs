//! A client's states (RFC 2131, section 4.4).

use std::net::Ipv4Addr;

use dhcp_ebpf::wire::code::message;
use dhcp_engine::forward::Message;
use dhcp_lab::{Request, SERVED};
use fastrand::Rng;

use super::kea::GATEWAY;
use crate::{
    checks::{Bases, Basis},
    client::{self, Binding, Retry, Sent, Timers, Upset},
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Init,
    Selecting(Ipv4Addr),
    Rebooting(Ipv4Addr),
    Bound { address: Ipv4Addr, rebind_ms: u64, expires_ms: u64, basis: Basis },
}

pub struct Client {
    script: dhcp_lab::Client,
    state: State,
    /// It is in its boot ROM, which sends no client id.
    in_rom: bool,
}

impl client::Client for Client {
    type Request = Request;
    type Message = Message;
    const XID_MASK: u32 = u32::MAX;

    fn new(_place: usize, rng: &mut Rng) -> Self {
        let script = dhcp_lab::Client { gateway: GATEWAY, ..dhcp_lab::Client::new(rng.u32(..)) };
        let id = [&[1], &script.mac.0[..]].concat();
        let script = if rng.bool() { script.with(61, id) } else { script };
        Self { script, state: State::Init, in_rom: false }
    }

    fn mac(&self) -> [u8; 6] {
        self.script.mac.0
    }

    fn leases(&self) -> impl Iterator<Item = Binding> {
        let State::Bound { address, expires_ms, basis, .. } = self.state else {
            return None.into_iter();
        };
        Some(Binding { mac: self.mac(), address: address.into(), expires_ms, basis }).into_iter()
    }

    fn lacks_a_lease(&self, now_ms: u64) -> bool {
        self.leases().all(|lease| lease.expires_ms <= now_ms)
    }

    fn next(&mut self, now_ms: u64) -> (Request, Retry) {
        let (request, retry) = match std::mem::replace(&mut self.state, State::Init) {
            State::Selecting(address) => {
                (self.script.reboot(address).with(54, SERVED.octets()), Retry::Soon)
            }
            State::Rebooting(address) => (self.script.reboot(address), Retry::Soon),
            bound @ State::Bound { address, rebind_ms, expires_ms, .. } if now_ms < expires_ms => {
                self.state = bound;
                let request = match now_ms < rebind_ms {
                    true => self.script.renew(address),
                    false => self.script.rebind(address),
                };
                (request, Retry::Slowly(expires_ms))
            }
            State::Init | State::Bound { .. } => (self.script.discover(), Retry::BackingOff),
        };
        (if self.in_rom { request.without(61) } else { request }, retry)
    }

    fn upset(&mut self, upset: Upset) -> Option<Request> {
        let State::Bound { address, .. } = self.state else { return None };
        match upset {
            Upset::Reboots => self.state = State::Rebooting(address),
            Upset::BootsAfresh => (self.state, self.in_rom) = (State::Init, true),
            Upset::ChangesId(id) => {
                self.script = self.script.clone().with(61, id.to_be_bytes());
                self.state = State::Rebooting(address);
            }
            Upset::Releases => {
                self.state = State::Init;
                let release = self.script.renew(address).with(53, [message::RELEASE]);
                return Some(release.with(54, SERVED.octets()));
            }
        }
        None
    }

    /// Its relayed and unicast flows differ.
    fn send(request: Request, xid: u32) -> Sent {
        let flow = request.source.ip().to_bits().into();
        Sent { frame: Request { xid, ..request }.arriving(), flow }
    }

    fn xid_of(reply: &Message) -> u32 {
        u32::from_be_bytes(reply.header.xid)
    }

    fn receive(&mut self, reply: &Message, on: Bases, timers: &mut Timers, now_ms: u64) -> bool {
        let (address, basis, sent_ms) = (reply.header.yiaddr.into(), on[0], timers.sent_ms);
        let time = u64::from(reply.lease_time().unwrap_or(0));
        let after = |thousandths: u64| sent_ms + time * thousandths;
        (self.state, timers.wakes_ms) = match reply.kind() {
            Some(message::OFFER) => (State::Selecting(address), now_ms),
            Some(message::ACK) if self.in_rom => (State::Rebooting(address), now_ms + 30_000),
            Some(message::ACK) => (
                State::Bound { address, rebind_ms: after(875), expires_ms: after(1000), basis },
                after(timers.renews_at).max(now_ms),
            ),
            _ => (State::Init, now_ms + 1000),
        };
        match reply.kind() {
            Some(message::ACK) => timers.keeps_until_ms = Some(after(1000)),
            Some(message::NAK) => timers.keeps_until_ms = None,
            _ => {}
        }
        self.in_rom &= reply.kind() != Some(message::ACK);
        true
    }
}
