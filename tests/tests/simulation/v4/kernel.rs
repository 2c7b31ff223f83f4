//! The program for DHCPv4, and its maps of leases.

use std::{cell::RefCell, rc::Rc};

use dhcp_ebpf::{
    decide::{Kind, decide},
    maps::{Answer, ClientKey, Ipv4, Lease},
};
use dhcp_engine::{
    forward::{Message, Received, reply_of},
    host::HostMaps,
    leases::{LeaseMap, MemoryLeases},
};

use super::Dhcp4;
use crate::family::{Hit, Run};

/// The program and the daemon both write to these.
#[derive(Clone, Default)]
pub struct PinnedLeases(Rc<RefCell<MemoryLeases>>);

pub fn run(run: Run<'_, Dhcp4>) -> Option<Hit<Message>> {
    let Run { work, arrived, tables, leases, control, clock_ms, now_ms } = run;
    Received::recognise(arrived, control, &[]).unwrap().load(arrived.frame, work);
    let outcome = decide(work, &HostMaps { tables, leases: Some(leases) }, control, clock_ms);

    let (mac, address) = (work.request.frame.dhcp.chaddr, work.state.address);
    if work.state.kind == Kind::RELEASE && leases.get(address).is_some_and(|it| it.mac == mac) {
        leases.remove(address);
    }
    outcome.ok()?;
    let granted_until = work.granted_until(now_ms).max(work.lease.granted_until);
    leases.put(&Lease { answered_at: (now_ms / 1000) as u32, granted_until, ..work.lease });
    let granted = (work.state.kind != Kind::DISCOVER).then(|| (address.into(), work.granted));
    Some(Hit { reply: reply_of(work).unwrap(), mac, granted: Vec::from_iter(granted) })
}

impl LeaseMap for PinnedLeases {
    fn get(&self, address: Ipv4) -> Option<Lease> {
        self.0.borrow().get(address)
    }

    fn put(&mut self, lease: &Lease) -> bool {
        self.0.borrow_mut().put(lease)
    }

    fn remove(&mut self, address: Ipv4) {
        self.0.borrow_mut().remove(address)
    }

    fn client(&self, key: ClientKey) -> Option<Ipv4> {
        self.0.borrow().client(key)
    }

    fn set_client(&mut self, key: ClientKey, address: Option<Ipv4>) {
        self.0.borrow_mut().set_client(key, address)
    }

    fn is_withheld(&self, address: Ipv4) -> bool {
        self.0.borrow().is_withheld(address)
    }

    fn set_withheld(&mut self, address: Ipv4, since: Option<u32>) -> bool {
        self.0.borrow_mut().set_withheld(address, since)
    }

    fn all_withheld(&self) -> Vec<(Ipv4, u32)> {
        self.0.borrow().all_withheld()
    }

    fn answer(&self, digest: u64) -> Option<Answer> {
        self.0.borrow().answer(digest)
    }

    fn set_answer(&mut self, digest: u64, answer: Option<&Answer>) {
        self.0.borrow_mut().set_answer(digest, answer)
    }

    fn all_answers(&self) -> Vec<u64> {
        self.0.borrow().all_answers()
    }
}
