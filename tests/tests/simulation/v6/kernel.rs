//! The program for DHCPv6, and its maps of leases.

use std::{cell::RefCell, rc::Rc};

use dhcp_ebpf::v6::{
    decide::{Kind, decide},
    maps::{Answer, Identity, Ipv6, Lease},
    wire::recognise,
};
use dhcp_engine::v6::{
    host::HostMaps,
    maps::{LeaseMap, MemoryLeases},
};
use dhcp_lab::v6::Message;

use super::{Dhcp6, mac_in};
use crate::family::{Family, Hit, Run};

/// The program and the daemon both write to these.
#[derive(Clone, Default)]
pub struct PinnedLeases(Rc<RefCell<MemoryLeases>>);

pub fn run(run: Run<'_, Dhcp6>) -> Option<Hit<Message>> {
    let Run { work, arrived, tables, leases, control, clock_ms, now_ms } = run;
    let identity = leases.identity();
    let arrival = recognise(arrived.frame, control, &identity, arrived.interface).unwrap();
    work.request.load(arrived.frame, arrival);
    let maps = HostMaps { tables, leases: Some(leases) };
    let outcome = decide(work, &maps, control, &identity, clock_ms);

    let request = &work.request;
    for ia in request.ias[..request.ia_count as usize].iter().filter(|_| work.kind == Kind::RELEASE)
    {
        if leases.get(ia.address).is_some_and(|it| it.client == request.client) {
            leases.remove(ia.address);
        }
    }
    outcome.ok()?;
    let mut granted = Vec::new();
    for (i, lease) in work.leases[..work.lease_count as usize].iter().enumerate() {
        let granted_until = work.granted_until(i, now_ms).max(lease.granted_until);
        leases.put(&Lease { answered_at: (now_ms / 1000) as u32, granted_until, ..*lease });
        granted
            .extend((work.kind != Kind::DISCOVER).then(|| (lease.address.into(), work.granted[i])));
    }
    let mac = mac_in(request.client.as_slice());
    Some(Hit { reply: Dhcp6::in_frame(work.reply.bytes()), mac, granted })
}

impl LeaseMap for PinnedLeases {
    fn get(&self, address: Ipv6) -> Option<Lease> {
        self.0.borrow().get(address)
    }

    fn put(&mut self, lease: &Lease) -> bool {
        self.0.borrow_mut().put(lease)
    }

    fn remove(&mut self, address: Ipv6) {
        self.0.borrow_mut().remove(address)
    }

    fn client(&self, key: u64) -> Option<Ipv6> {
        self.0.borrow().client(key)
    }

    fn set_client(&mut self, key: u64, address: Option<Ipv6>) {
        self.0.borrow_mut().set_client(key, address)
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

    fn identity(&self) -> Identity {
        self.0.borrow().identity()
    }

    fn set_identity(&mut self, identity: &Identity) {
        self.0.borrow_mut().set_identity(identity)
    }
}
