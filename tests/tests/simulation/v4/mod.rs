//! DHCPv4.

mod client;
mod kea;
mod kernel;
mod real_kea;

use std::net::{IpAddr, Ipv4Addr};

use dhcp_ebpf::{decide::Work, wire::code::message};
use dhcp_engine::{
    Policy, V4,
    address::v4,
    forward::{Message, message_in},
    host,
    leases::{Ia, LeaseMap, Leases},
};
use dhcp_lab::site;
use serde_json::{Value, json};

use crate::{
    family::{Family, Gist, Hit, Run, Served},
    kea::{Kea, Pool},
};
use kernel::PinnedLeases;

const UDP_AT: usize = 34;

pub struct Dhcp4;

impl Family for Dhcp4 {
    type Protocol = V4<PinnedLeases>;
    type Pinned = PinnedLeases;
    type Work = Work;
    type Message = Message;
    type Client = client::Client;

    const NAME: &str = "DHCPv4";
    const HOURS: u64 = 24;
    const SERVED: IpAddr = IpAddr::V4(site::SERVED);
    const KEA: IpAddr = IpAddr::V4(site::FIRST_KEA);
    const NODE: IpAddr = IpAddr::V4(site::FIRST_NODE);
    const FIRST_BALLAST: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 16, 0));

    fn pools(size: usize) -> Vec<Pool> {
        vec![kea::pool(size)]
    }

    fn config(kea: &Kea) -> Value {
        json!({"Dhcp4": kea::config(kea)})
    }

    fn answer(kea: &mut Kea, request: &Message, now_ms: u64) -> Served<Message> {
        let reply = kea::answer(kea, request, now_ms);
        let commits = |it: &&Message| it.kind() == Some(message::ACK) && it.lease_time().is_some();
        Served {
            committed: reply.iter().filter(commits).map(|it| it.header.yiaddr.into()).collect(),
            is_exhausted: reply.is_none() && request.kind() == Some(message::DISCOVER),
            reply,
        }
    }

    fn ia(_: IpAddr) -> Option<Ia> {
        None
    }

    fn parse(payload: &[u8]) -> Message {
        Message::parse(payload).unwrap()
    }

    fn payload(message: &Message) -> Vec<u8> {
        message.to_bytes()
    }

    fn in_frame(frame: &[u8]) -> Message {
        message_in(frame, UDP_AT).unwrap()
    }

    fn gist(message: &Message) -> Gist {
        let is = |kind| message.kind() == Some(kind);
        Gist {
            mac: message.header.chaddr,
            may_commit: is(message::REQUEST),
            is_afresh: message.has(50),
            released: Vec::from_iter(is(message::RELEASE).then(|| message.header.ciaddr.into())),
        }
    }

    fn drop_hold(request: &mut Message) {
        if request.header.ciaddr == [0; 4] {
            request.remove(51);
        }
    }

    fn adopt(pinned: &PinnedLeases, kea: &Kea, policy: &Policy) -> Leases<Self::Protocol> {
        let mut leases = Leases::new(V4::new(pinned.clone()), policy.max_records());
        leases.adopt(kea.addresses().filter_map(|at| pinned.get(v4(at))).map(Ok)).unwrap();
        leases
    }

    fn new_work() -> Box<Work> {
        host::new_work()
    }

    fn in_kernel(run: Run<'_, Self>) -> Option<Hit<Message>> {
        kernel::run(run)
    }
}
