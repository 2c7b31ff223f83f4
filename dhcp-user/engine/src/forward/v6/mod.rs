//! The relay for DHCPv6. It adds no layer of its own: Kea answers whoever sent it a Relay-forward.

mod cuts;
mod datagram;
mod message;
mod own;
mod replies;
mod requests;
mod servers;

use std::net::IpAddr;

use dhcp_ebpf::reason::Outcome;
use dhcp_ebpf::v6::decide::{Work, decide};
use dhcp_ebpf::v6::maps::{Duid, Lease};
use dhcp_ebpf::v6::wire::{Arrival, code, message as kind};

use cuts::Cut;
pub use datagram::{fragments, message_in, reply_of};
pub use message::{Association, Leased, Message, Options, Relay};
use servers::Servers;

use super::{Arrived, Protocol, Targets};
use crate::history::{Asking, Client, HostName, Purpose};
use crate::v6::host::{self, HostMaps};
use crate::v6::maps::LeaseMap;
use crate::{Action, Instant, V6};

type Forwarder<M> = super::Forwarder<V6<M>>;
type Context<'a, M> = super::Context<'a, V6<M>>;
type Errand<M> = super::Errand<V6<M>>;
type Forwarded<M> = super::Forwarded<V6<M>>;

pub struct Desk {
    /// Where the kernel's decision is run on the host.
    decision: Box<Work>,
    servers: Servers,
}

/// A request, as it came.
#[derive(Clone)]
pub struct Miss {
    pub frame: Box<[u8]>,
    pub interface: u32,
    pub arrival: Arrival,
    pub message: Message,
}

pub struct Kept {
    miss: Miss,
    cuts: Vec<Cut>,
    /// In shadow mode, the reply that the kernel held back.
    shadow: Option<Box<Message>>,
    /// How many more Keas may answer it.
    answers_left: usize,
    /// What Kea has advertised, and the client has not been shown.
    passed_over: Vec<IpAddr>,
}

impl<M: LeaseMap> Protocol for V6<M> {
    type Work = Desk;
    type Request = Kept;
    const XID_LEN: usize = 3;

    fn new_work() -> Desk {
        Desk { decision: host::new_work(), servers: Servers::default() }
    }

    fn ends_a_lease(frame: &[u8]) -> bool {
        message_in(frame).is_some_and(|it| matches!(it.kind, kind::RELEASE | kind::DECLINE))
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
        forwarder.learn_servers(cx);
    }
}

impl<M: LeaseMap> Forwarder<M> {
    fn decide(&mut self, miss: &Miss, cx: &Context<'_, M>) -> Outcome {
        let (work, store) = (&mut self.work.decision, &cx.leases.store);
        let maps = HostMaps { tables: &cx.site.tables, leases: Some(&store.map) };
        work.request.load(&miss.frame, miss.arrival);
        decide(work, &maps, cx.control, store.identity(), cx.now.as_millis())
    }

    /// Whether `request` names a server, and it is one of Kea's, now or lately.
    fn names_kea(request: &Message, cx: &Context<'_, M>) -> bool {
        let named = request.server().and_then(Duid::new);
        named.is_some_and(|named| cx.leases.store.identity().servers.contains(&named))
    }

    /// Whether all peers have the same leases, so that any may stand in for the one that is named.
    fn is_one_service(&self, cx: &Context<'_, M>) -> bool {
        let is_pair = cx.owners.has_ha && cx.owners.origins.iter().all(|it| it.1.config == 0);
        is_pair || self.routes.chosen(Targets::ALL).count() < 2
    }

    /// A peer drops what names another, even its partner. So if it `is_for_any`, each gets it under
    /// its own DUID.
    fn send(&self, mut request: Message, is_for_any: bool, cx: &mut Context<'_, M>) {
        if let (Some(_), Some(relay)) = (self.routes.relay_port, request.relays.first_mut())
            && relay.options.get(code::RELAY_PORT).is_none()
        {
            // Kea then replies to the port that this comes from (RFC 8357).
            relay.options.set(code::RELAY_PORT, &[0; 2]);
        }
        for route in self.routes.chosen(Targets::ALL) {
            let mut request = request.clone();
            if let Some(own) = self.work.servers.duid_of(route.peer).filter(|_| is_for_any) {
                request.options.set(code::SERVER_ID, own.as_slice());
            }
            cx.actions.push(Action::ToKea { peer: route.peer, payload: request.to_bytes() });
        }
    }

    /// Gives the `xid` under which it must go.
    fn await_reply(&mut self, [a, b, c]: [u8; 3], errand: Errand<M>, now: Instant) -> [u8; 3] {
        let [xid @ .., _] = self.pending.insert([a, b, c, 0], errand, now);
        xid
    }
}

impl Asking {
    fn of_v6(request: &Message) -> Self {
        Self {
            client: Client::of_duid(request.client()),
            address: request.ias().find_map(|ia| ia.addresses().next()),
            relay: request.link(),
            kind: request.kind,
            purpose: match request.kind {
                kind::SOLICIT => Purpose::Seeks,
                kind::RELEASE | kind::DECLINE => Purpose::Ends,
                _ => Purpose::Other,
            },
        }
    }
}

impl Message {
    /// From option 39, whose name is always in labels (RFC 4704, section 4.2).
    pub fn host_name(&self) -> HostName {
        match self.options.get(code::CLIENT_FQDN) {
            Some([_, len, labels @ ..]) => {
                labels.get(..usize::from(*len)).map_or(HostName::NONE, HostName::new)
            }
            _ => HostName::NONE,
        }
    }
}
