//! The relay for DHCPv4.

mod datagram;
mod edit;
mod fit;
mod lease_query;
mod message;
mod miss;
mod own;
mod parked;
mod replies;
mod requests;
mod selection;

use std::net::IpAddr;

use dhcp_ebpf::decide::Work;
use dhcp_ebpf::maps::{Ipv4, Lease};
use dhcp_ebpf::wire::code::message as kind;
use dhcp_ebpf::wire::layers;

pub use datagram::fragments;
pub use edit::{Cut, Selection, for_client, for_kea};
pub use message::Message;
pub(crate) use message::items;
pub(crate) use miss::Miss;
pub use miss::{Received, message_in, reply_of};
use parked::Parked;

use super::{Arrived, Dropped, HeldNak, Protocol, Targets, checksum};
use crate::address::v4;
use crate::history::{Asking, Client, Purpose, if_set};
use crate::leases::LeaseMap;
use crate::{Action, V4, host};

type Forwarder<M> = super::Forwarder<V4<M>>;
type Context<'a, M> = super::Context<'a, V4<M>>;
type Errand<M> = super::Errand<V4<M>>;
type Forwarded<M> = super::Forwarded<V4<M>>;

pub struct Kept {
    miss: Miss,
    parked: Parked,
    /// The digest of the config in force at the time.
    config: u64,
    server_id: Ipv4,
    cut: Option<Cut>,
    /// In shadow mode, the reply that the kernel held back.
    shadow: Option<Box<Message>>,
    /// The offers that were not passed on, as another client may be using the address.
    passed_over: Vec<Ipv4>,
    /// The subnet that was named, and others to name if Kea stays silent.
    named: Selection,
    untried: std::vec::IntoIter<Selection>,
}

impl Kept {
    /// The DISCOVER once more.
    fn again(&self, xid: [u8; 4]) -> Message {
        let mut out = for_kea(&self.miss.message, self.named, self.server_id, None);
        out.header.xid = xid;
        out
    }
}

impl<M: LeaseMap> Protocol for V4<M> {
    /// Its `request` is the one at hand, as the kernel's parser has read it.
    type Work = Box<Work>;
    type Request = Kept;
    const XID_LEN: usize = 4;

    fn new_work() -> Box<Work> {
        host::new_work()
    }

    fn ends_a_lease(frame: &[u8]) -> bool {
        let found = layers(frame).and_then(|layers| message_in(frame, layers.udp_at)?.kind());
        matches!(found, Some(kind::RELEASE | kind::DECLINE))
    }

    fn take_request(forwarder: &mut Forwarder<M>, arrived: Arrived<'_>, cx: &mut Context<'_, M>) {
        forwarder.take_request(arrived, cx);
    }

    fn reply(
        forwarder: &mut Forwarder<M>,
        from: IpAddr,
        payload: &[u8],
        cx: Context<'_, M>,
    ) -> bool {
        forwarder.reply(from, payload, cx)
    }

    fn inform(
        forwarder: &mut Forwarder<M>,
        as_client: bool,
        errand: Errand<M>,
        cx: &mut Context<'_, M>,
    ) {
        forwarder.inform(as_client, errand, cx);
    }

    fn release(forwarder: &mut Forwarder<M>, address: IpAddr, cx: &mut Context<'_, M>) {
        forwarder.release(address, cx);
    }

    fn repeat_request(forwarder: &mut Forwarder<M>, entry: &Lease, cx: &mut Context<'_, M>) {
        forwarder.repeat_request(entry, cx);
    }

    fn beat(forwarder: &mut Forwarder<M>, cx: &mut Context<'_, M>) {
        forwarder.try_next_subnets(cx);
    }
}

impl<M: LeaseMap> Forwarder<M> {
    /// Each peer gets it from the node's address on the route there.
    fn send(&self, mut request: Message, targets: Targets, actions: &mut Vec<Action>) {
        if let Some(port) = self.routes.relay_port {
            edit::name_relay_port(&mut request, port);
        }
        fit::put_essentials_first(&mut request);
        for route in self.routes.chosen(targets) {
            request.header.giaddr = v4(route.own);
            actions.push(Action::ToKea { peer: route.peer, payload: request.to_bytes() });
        }
    }
}

impl Asking {
    pub(crate) fn of(request: &Message) -> Self {
        Self {
            client: Client::Mac(request.header.chaddr),
            address: request.requested_address().map(IpAddr::from),
            relay: if_set(request.header.giaddr),
            kind: request.kind().unwrap_or(0),
            purpose: match request.kind() {
                Some(kind::DISCOVER) => Purpose::Seeks,
                Some(kind::REQUEST) => Purpose::Requests,
                Some(kind::RELEASE | kind::DECLINE) => Purpose::Ends,
                _ => Purpose::Other,
            },
        }
    }
}
