//! DHCPv6. The clients and Kea read and write it with the lab's code, and not the product's.

mod client;
mod kea;
mod kernel;
mod real_kea;

use std::net::{IpAddr, Ipv6Addr};

use dhcp_ebpf::v6::decide::Work;
use dhcp_engine::{
    Policy, V6,
    address::v6,
    leases::{Ia, Leases},
    v6::{host, maps::LeaseMap},
};
use dhcp_lab::{
    site::{FIRST_KEA, FIRST_NODE},
    v6::{Frame, Kind, Message, code, site},
};
use serde_json::{Value, json};

use crate::{
    family::{Family, Gist, Hit, Run, Served},
    kea::{Kea, Pool},
};
use kernel::PinnedLeases;

/// Of every IA. Only their kinds tell a client's two apart.
const IAID: u32 = 1;

pub struct Dhcp6;

/// Every DUID here ends in a MAC.
fn mac_in(duid: &[u8]) -> [u8; 6] {
    *duid.last_chunk().unwrap()
}

impl Family for Dhcp6 {
    type Protocol = V6<PinnedLeases>;
    type Pinned = PinnedLeases;
    type Work = Work;
    type Message = Message;
    type Client = client::Client;

    const NAME: &str = "DHCPv6";
    const HOURS: u64 = 4;
    const SERVED: IpAddr = IpAddr::V6(site::SERVED);
    const KEA: IpAddr = IpAddr::V6(site::twin(FIRST_KEA));
    const NODE: IpAddr = IpAddr::V6(site::twin(FIRST_NODE));
    const FIRST_BALLAST: IpAddr = IpAddr::V6(Ipv6Addr::from_bits(kea::LINK.to_bits() + 0x1_0000));

    /// Every client wants a prefix, and every other one an address.
    fn pools(size: usize) -> Vec<Pool> {
        kea::pools(size, size / 2)
    }

    fn config(kea: &Kea) -> Value {
        json!({"version-get": "2.2.0", "Dhcp6": kea::config(kea)})
    }

    fn answer(kea: &mut Kea, request: &Message, now_ms: u64) -> Served<Message> {
        kea::answer(kea, request, now_ms)
    }

    fn ia(address: IpAddr) -> Option<Ia> {
        let prefix_len = if address < kea::LINK { kea::PREFIX_LEN } else { 0 };
        Some(Ia { id: IAID.to_be_bytes(), prefix_len })
    }

    fn parse(payload: &[u8]) -> Message {
        Message::decode(payload).unwrap()
    }

    fn payload(message: &Message) -> Vec<u8> {
        message.encode()
    }

    fn in_frame(frame: &[u8]) -> Message {
        Frame::decode(frame).filter(|frame| frame.checksum_ok).unwrap().message
    }

    fn gist(message: &Message) -> Gist {
        let released = if message.kind == Kind::RELEASE { message.leases() } else { Vec::new() };
        Gist {
            mac: mac_in(message.option(code::CLIENT_ID).unwrap()),
            may_commit: [Kind::REQUEST, Kind::RENEW, Kind::REBIND].contains(&message.kind),
            is_afresh: message.kind == Kind::REQUEST,
            released: released.into_iter().map(|lease| lease.address.into()).collect(),
        }
    }

    fn drop_hold(request: &mut Message) {
        if request.kind == Kind::REBIND {
            *request = request.clone().hinting(0);
        }
    }

    fn adopt(pinned: &PinnedLeases, kea: &Kea, policy: &Policy) -> Leases<Self::Protocol> {
        let mut leases = Leases::new(V6::new(pinned.clone(), &policy.served), policy.max_records());
        leases.adopt(kea.addresses().filter_map(|at| pinned.get(v6(at))).map(Ok)).unwrap();
        leases
    }

    fn new_work() -> Box<Work> {
        host::new_work()
    }

    fn in_kernel(run: Run<'_, Self>) -> Option<Hit<Message>> {
        kernel::run(run)
    }
}
