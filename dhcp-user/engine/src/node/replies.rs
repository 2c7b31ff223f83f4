//! Kea's reply on its way to the client.

use dhcp_ebpf::wire::code::{self, message, port, relay};
use dhcp_ebpf::wire::{BOOT_REPLY, Destination, MAX_OPTIONS_LEN, UNSET};

use super::{Errand, Forwarded, Node};
use crate::forward::{self, Message};
use crate::host;
use crate::leases::{KeaLease, LeaseMap};

/// A frame to send.
pub struct Answer {
    pub interface: u32,
    pub frame: Vec<u8>,
}

impl<M: LeaseMap> Node<M> {
    /// Takes a UDP payload from one of Kea's addresses. The maps are updated before the client can
    /// act on the answer. Also returns when the request was sent.
    pub fn on_reply(&mut self, payload: &[u8], now_ms: u64) -> Option<(Answer, u64)> {
        let reply = Message::parse(payload).filter(|reply| reply.header.op == BOOT_REPLY);
        let taken = reply
            .as_ref()
            .and_then(|reply| self.pending.take(reply.header.xid, |errand| answers(reply, errand)));
        let Some((reply, (errand, sent_ms))) = reply.zip(taken) else {
            self.counts.unsolicited_replies += 1;
            return None;
        };
        self.health.heard_dhcp = true;
        let Errand::Client(forwarded) = errand else { return None };

        if reply.kind() == Some(message::NAK) && self.may_have_misplaced(&forwarded.request) {
            self.counts.doubtful_naks += 1;
            return None;
        }
        let lease = self.lease_in(&reply, &forwarded.request, sent_ms);
        let reply =
            forward::for_client(reply, &forwarded.request, forwarded.server_id, forwarded.cut);
        let learnt = self.witness(&forwarded, &reply, lease.as_ref(), now_ms);
        match (reply.kind(), lease) {
            (Some(message::ACK), Some(lease)) => {
                self.count_assigned(lease.subnet, lease.address, now_ms);
                self.leases.acked(&self.site, &lease, learnt, sent_ms, now_ms);
            }
            (Some(message::OFFER), Some(lease)) if self.site.offers_shorten_leases => {
                self.leases.doubt(lease.address, now_ms)
            }
            (Some(message::NAK), _) => {
                self.evict_for(&forwarded.request, forwarded.request.requested_address(), now_ms)
            }
            // BOOTP.
            (None, _) => {
                let address = reply.header.yiaddr;
                if let Some((link, mac)) =
                    host::link_of(&self.site.tables, address).zip(forwarded.request.mac())
                {
                    self.leases.moved(link.link, mac, address.into(), now_ms);
                }
            }
            _ => {}
        }
        Some((self.frame(&forwarded, &reply)?, sent_ms))
    }

    /// Until Kea's config has been read, a relay may be in a `relay` list that we do not know. Kea's
    /// NAK is then our doing, and would make the client drop a good lease.
    fn may_have_misplaced(&self, request: &Message) -> bool {
        let giaddr = request.header.giaddr;
        let is_known = match self.site.relays.get(&giaddr.into()) {
            Some(ids) => ids.iter().all(|id| self.site.tables.subnets.contains_key(id)),
            None => host::subnet_of(&self.site.tables, giaddr).is_some(),
        };
        self.site.subnets.is_empty() && giaddr != UNSET && !is_known
    }

    /// The lease that an ACK commits or an OFFER proposes.
    fn lease_in(&self, reply: &Message, request: &Message, sent_ms: u64) -> Option<KeaLease> {
        matches!(request.kind(), Some(message::DISCOVER | message::REQUEST)).then_some(())?;
        let lifetime = reply.lease_time()?;
        let subnet = host::subnet_of(&self.site.tables, reply.header.yiaddr);
        let stores_id = subnet.is_none_or(|subnet| subnet.match_client_id != 0);
        Some(KeaLease {
            address: reply.header.yiaddr.into(),
            subnet: subnet.map_or(0, |subnet| subnet.id),
            mac: request.mac(),
            client_id: if stores_id { request.get(code::CLIENT_ID) } else { Vec::new() },
            host_name: String::new(),
            expires_ms: sent_ms + u64::from(lifetime) * 1000,
            lifetime,
            assigned: true,
        })
    }

    fn frame(&mut self, forwarded: &Forwarded, reply: &Message) -> Option<Answer> {
        let options = reply.raw_options();
        if options.len() >= MAX_OPTIONS_LEN {
            self.counts.oversized_replies += 1;
            return None;
        }
        forwarded.received.load_into(&mut self.work);
        let (request, out) = (&self.work.request, &mut self.work.reply);
        out.frame.dhcp = reply.header;
        out.frame.options[..options.len()].copy_from_slice(options);
        out.options_len = options.len() as u32;

        let mut to = Destination::of(&request.frame, &request.arrival, &reply.header);
        if to.port == port::SERVER && forwarded.request.relay_option(relay::SOURCE_PORT).is_some() {
            to.port = u16::from_be_bytes(request.frame.udp.source);
        }
        out.finish(&request.frame, &request.arrival, to);
        self.counts.answered += 1;
        Some(Answer { interface: forwarded.interface, frame: out.bytes().to_vec() })
    }
}

fn answers(reply: &Message, errand: &Errand) -> bool {
    let Errand::Client(forwarded) = errand else { return true };
    let request = &forwarded.request;
    let same_client = request.mac().is_none_or(|mac| mac == reply.header.chaddr);
    match request.kind() {
        Some(message::DISCOVER) => same_client && reply.kind() != Some(message::ACK),
        Some(message::REQUEST | message::INFORM) => {
            same_client && reply.kind() != Some(message::OFFER)
        }
        _ => true,
    }
}
