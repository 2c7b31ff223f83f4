//! A miss on its way to Kea.

use std::net::Ipv4Addr;

use dhcp_ebpf::decide::decide;
use dhcp_ebpf::maps::Ipv4;
use dhcp_ebpf::reason::Reason;
use dhcp_ebpf::wire::BOOT_REQUEST;
use dhcp_ebpf::wire::code::{self, message, port};

use super::{Errand, Forwarded, Node};
use crate::forward::{self, Message, Received};
use crate::host::{self, HostMaps};
use crate::leases::LeaseMap;

/// RFC 1542, section 4.1.1.
const MAX_HOPS: u8 = 16;

impl<M: LeaseMap> Node<M> {
    /// Takes a frame from an interface, and returns what to send to Kea. `own` holds the addresses
    /// that this node puts in `giaddr`.
    pub fn on_request(
        &mut self,
        frame: &[u8],
        interface: u32,
        own: &[Ipv4Addr],
        now_ms: u64,
    ) -> Option<Message> {
        let received = Received::recognise(frame, &self.control, interface, &self.on_link)?;
        let Some(mut request) =
            received.message().filter(|request| request.header.op == BOOT_REQUEST)
        else {
            self.counts.malformed_requests += 1;
            return None;
        };
        let giaddr = request.header.giaddr;
        if request.header.hops > MAX_HOPS
            || own.contains(&giaddr.into())
            || self.control.serves(giaddr)
        {
            self.counts.looping_requests += 1;
            return None;
        }
        received.load_into(&mut self.work);
        let server_id = forward::server_id(&request, received.arrival.served, &self.control);
        let shadow = self.held_back_reply(now_ms);
        let rules = host::rules_of(&mut self.work, &self.site.tables);
        let mut links = self.link_addresses(&request, rules).into_iter();
        let Some(link) = links.next().filter(|_| self.as_kea_serves_it(&mut request)) else {
            self.counts.unroutable_requests += 1;
            return None;
        };

        let cut = match request.kind() {
            Some(message::REQUEST) => self.hold_for(&request, link, rules.is_some(), now_ms),
            _ => None,
        };
        let mut out =
            forward::for_kea(&request, self.selection(link), server_id, cut.map(|cut| cut.asked));
        self.counts.forwarded += 1;
        match request.kind() {
            Some(message::RELEASE) => self.evict_for(&request, Some(request.header.ciaddr), now_ms),
            Some(message::DECLINE) => self.evict_for(&request, request.requested_address(), now_ms),
            _ => {
                let forwarded = Forwarded {
                    received,
                    interface,
                    request,
                    server_id,
                    cut,
                    shadow,
                    untried: links.map(|link| self.selection(link)).collect::<Vec<_>>().into_iter(),
                    asked_ms: now_ms,
                };
                out.header.xid = self.pending.insert(
                    out.header.xid,
                    Errand::Client(Box::new(forwarded)),
                    now_ms,
                );
            }
        }
        Some(out)
    }

    /// The `round`th probe. Each is for the next subnet, as a class guard may keep Kea silent in one.
    pub fn probe(&mut self, round: usize, now_ms: u64) -> Message {
        let (subnets, served) = (&self.site.tables.subnets, self.control.served[0]);
        // Kea answers an INFORM even from a link that it does not know.
        let link = subnets
            .values()
            .nth(round % subnets.len().max(1))
            .map_or(served, |subnet| subnet.first_host());
        let mut probe =
            forward::probe(self.control.interfaces[0].mac, self.selection(link), served);
        probe.header.xid =
            self.pending.insert((now_ms as u32).to_be_bytes(), Errand::Probe, now_ms);
        probe
    }

    /// Evicts a lease, unless the request is plainly another client's.
    pub(super) fn evict_for(&mut self, request: &Message, address: Option<Ipv4>, now_ms: u64) {
        if let Some(address) = address.map(Ipv4Addr::from)
            && let Some(record) = self.leases.record(address)
            && record.might_be_of(request.mac(), &request.get(code::CLIENT_ID))
        {
            self.leases.evict(address, now_ms);
        }
    }

    fn held_back_reply(&mut self, now_ms: u64) -> Option<Message> {
        let maps = HostMaps { tables: &self.site.tables, leases: Some(&self.leases.map) };
        let would_hit = self.control.shadow != 0
            && decide(&mut self.work, &maps, &self.control, now_ms) == Err(Reason::Shadow);
        would_hit.then(|| forward::reply_of(&self.work))?
    }

    /// Kea has no port 4011, but what a client wants there is what an INFORM gets. False for
    /// anything else sent to that port.
    fn as_kea_serves_it(&self, request: &mut Message) -> bool {
        if self.work.request.frame.udp.destination != port::BOOT_SERVER.to_be_bytes() {
            return true;
        }
        let wants_options = matches!(request.kind(), Some(message::REQUEST | message::INFORM));
        request.set(code::MESSAGE_TYPE, &[message::INFORM]);
        wants_options
    }
}
