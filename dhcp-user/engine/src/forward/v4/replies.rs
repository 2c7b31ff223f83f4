//! Kea's reply on its way to the client.

use std::net::IpAddr;

use dhcp_config::site::Site;
use dhcp_ebpf::maps::Control;
use dhcp_ebpf::wire::code::{self, message, port, relay};
use dhcp_ebpf::wire::{BOOT_REPLY, Destination, MAX_OPTIONS_LEN, UNSET};

use super::{
    Context, Dropped, Errand, Forwarded, Forwarder, HeldNak, Kept, Message, Miss, datagram, edit,
};
use crate::forward::upkeep::MAX_PASSED_OVER;
use crate::history::if_set;
use crate::leases::{KeaLease, Learnt, LeaseMap};
use crate::siblings::{Acked, End, Line};
use crate::witness::{self, Verdict, Witness};
use crate::{Action, Instant, Seconds, host};

impl<M: LeaseMap> Forwarder<M> {
    /// Returns whether it was Kea's answer to one of our requests.
    pub(super) fn reply(&mut self, from: IpAddr, payload: &[u8], mut cx: Context<'_, M>) -> bool {
        let reply = self.read_reply(from, payload);
        let is_ack = reply.as_ref().is_ok_and(|reply| reply.kind() == Some(message::ACK));
        let matched = reply.and_then(|reply| {
            let taken = self.pending.take(reply.header.xid, |errand| match errand {
                Errand::Client(it) if !answers(&reply, &it.request.miss.message) => false,
                Errand::Client(it) if reply.kind() == Some(message::NAK) => {
                    self.routes.is_last_nak(&mut it.targets, from)
                }
                _ => true,
            });
            taken.map(|(errand, sent)| (reply, errand, sent)).ok_or(Dropped::UnsolicitedReply)
        });
        let (was_awaited, mut acked) = (matched.is_ok(), None);
        let passed = matched.and_then(|(reply, errand, sent)| match errand {
            Errand::Probe => Ok(()),
            Errand::Repeat { holder, told } => {
                let (address, lifetime) =
                    (reply.header.yiaddr.into(), reply.lease_time().map(Seconds));
                acked = lifetime.filter(|_| is_ack).map(|lifetime| Acked {
                    address,
                    holder,
                    lifetime,
                    told,
                    shares_reply: false,
                });
                acked.into_iter().for_each(|ack| cx.leases.hinted(cx.site, ack, cx.now));
                Ok(())
            }
            Errand::Sample => {
                self.limit.sample_was_answered();
                Ok(())
            }
            Errand::Client(forwarded) if is_worth_passing_over(&reply, &forwarded.request, &cx) => {
                self.ask_for_another(&reply, forwarded, &mut cx);
                Ok(())
            }
            Errand::Client(forwarded) => {
                let asking = forwarded.asking;
                self.pass_on(reply, &forwarded, sent, &mut acked, &mut cx)
                    .inspect_err(|&why| cx.history.note_dropped(asking, why, cx.now))
            }
        });
        if was_awaited {
            self.limit.count_answer();
        }
        if is_ack {
            cx.actions.push(Action::Feed(acked.map_or(Line::OtherAcks(1), Line::Acked)));
        }
        if let Err(why) = passed {
            self.count_dropped_reply(why, from);
        }
        self.send_waiting(&mut cx);
        was_awaited
    }

    fn read_reply(&self, from: IpAddr, payload: &[u8]) -> Result<Message, Dropped> {
        if !self.routes.leads_to(from) {
            return Err(Dropped::ForeignReply);
        }
        let reply = Message::parse(payload).filter(|reply| reply.header.op == BOOT_REPLY);
        reply.ok_or(Dropped::UnsolicitedReply)
    }

    fn ask_for_another(
        &mut self,
        offer: &Message,
        mut forwarded: Box<Forwarded<M>>,
        cx: &mut Context<'_, M>,
    ) {
        forwarded.request.passed_over.push(offer.header.yiaddr);
        let (mut out, targets) = (forwarded.request.again(offer.header.xid), forwarded.targets);
        out.header.xid = self.pending.insert(out.header.xid, Errand::Client(forwarded), cx.now);
        self.send(out, targets, cx.actions);
    }

    /// The maps are updated before the client can act on the answer. `acked` gets the lease, if any.
    fn pass_on(
        &mut self,
        reply: Message,
        forwarded: &Forwarded<M>,
        sent: Instant,
        acked: &mut Option<Acked>,
        cx: &mut Context<'_, M>,
    ) -> Result<(), Dropped> {
        let (asking, forwarded) = (forwarded.asking, &forwarded.request);
        let (site, now, miss) = (cx.site, cx.now, &forwarded.miss);
        let request = &miss.message;
        if reply.kind() == Some(message::NAK) && may_have_misplaced(request, site) {
            return Err(Dropped::DoubtfulNak);
        }
        forwarded.parked.restore(&mut self.work.request);
        let lease = lease_in(&reply, request, sent, site);
        let reply = edit::for_client(reply, request, forwarded.server_id, forwarded.cut);
        let learnt = self.witness(forwarded, &reply, lease.as_ref(), cx);

        match (reply.kind(), lease) {
            (Some(message::ACK), Some(lease)) => {
                let KeaLease { address, lifetime, .. } = lease;
                let told = reply.lease_time().map_or(lifetime, Seconds);
                cx.holds.count_assigned(address, cx.leases, now);
                cx.leases.acked(site, &lease, told, learnt, sent, now);
                let holder = lease.holder();
                *acked = Some(Acked { address, holder, lifetime, told, shares_reply: false });
            }
            (Some(message::OFFER), Some(lease)) if site.offers_shorten_leases => {
                cx.end_lease(lease.address, request.holder(), End::Changed)
            }
            (Some(message::NAK), _) => cx.refuse(request),
            // BOOTP.
            (None, _) => {
                let address = reply.header.yiaddr;
                if let Some((link, mac)) = host::link_of(&site.tables, address).zip(request.mac()) {
                    cx.leases.moved(link.link, mac, address.into(), now);
                }
            }
            _ => {}
        }

        let frame = self.frame(miss, &reply)?;
        cx.history.note_reply(
            asking,
            reply.kind().unwrap_or(0),
            (if_set(reply.header.yiaddr), reply.lease_time().unwrap_or(0)),
            now,
        );
        let action = Action::ToClient { interface: miss.interface, frame, waited: now - sent };
        let is_relayed = request.header.giaddr != UNSET;
        if reply.kind() == Some(message::NAK) && is_relayed && cx.can_check_config {
            return self.hold_nak(HeldNak { action, since: now, config: forwarded.config });
        }
        self.counts.answered += 1;
        cx.actions.push(action);
        Ok(())
    }

    /// Returns what the reply taught about the client, or `None` if the kernel's would have differed.
    fn witness(
        &mut self,
        forwarded: &Kept,
        reply: &Message,
        lease: Option<&KeaLease>,
        cx: &mut Context<'_, M>,
    ) -> Option<Learnt> {
        match forwarded.shadow.as_ref().map(|held_back| witness::agree(held_back, reply)) {
            Some(true) => self.counts.shadow_agreed += 1,
            Some(false) => self.counts.shadow_differed += 1,
            None => {}
        }
        let (site, control, leases) = (cx.site, cx.control, &cx.leases.store.map);
        let witness = Witness { work: &mut self.work, site, control, leases, now: cx.now };
        let verdict = witness.judge(&forwarded.miss, reply, lease, cx.drifts);
        let could_hit = matches!(verdict, Verdict::Agreed(_) | Verdict::OwnAnswer(..));
        let request = &forwarded.miss.message;
        if let Some(lease) = lease.filter(|_| request.kind() == Some(message::REQUEST)) {
            self.note_grant(lease.address, request.header.ciaddr != UNSET, could_hit, cx);
        }
        match verdict {
            Verdict::None => Some(Learnt::NOTHING),
            Verdict::Agreed(learnt) => {
                self.counts.witness_agreed += 1;
                Some(learnt)
            }
            Verdict::OwnAnswer(learnt, answer) => {
                self.counts.witness_agreed += 1;
                cx.leases.store.add_answer(learnt.names_digest, &answer);
                Some(learnt)
            }
            Verdict::Differed => {
                self.counts.witness_differed += 1;
                None
            }
        }
    }

    /// The reply in a frame that is addressed as the kernel would address its own.
    fn frame(&mut self, miss: &Miss, reply: &Message) -> Result<Vec<u8>, Dropped> {
        // The kernel's buffer then gives only the headers.
        let is_long = reply.raw_options().len() >= MAX_OPTIONS_LEN;
        let options = if is_long { &[] } else { reply.raw_options() };
        let (request, out) = (&self.work.request, &mut self.work.reply);
        out.frame.dhcp = reply.header;
        out.frame.options[..options.len()].copy_from_slice(options);
        out.options_len = options.len() as u32;

        let mut to = Destination::of(&request.frame, &request.arrival, &reply.header);
        if to.port == port::SERVER && miss.message.relay_option(relay::SOURCE_PORT).is_some() {
            to.port = u16::from_be_bytes(request.frame.udp.source);
        }
        out.sum_names();
        out.finish(&request.frame, &request.arrival, to);
        if is_long {
            return datagram::carrying(out.bytes(), &reply.to_bytes())
                .ok_or(Dropped::OversizedReply);
        }
        Ok(out.bytes().to_vec())
    }
}

/// Kea offers the next free address to each DISCOVER. Holds leave fewer, and so it comes round sooner
/// to one whose lease it has lost. If it has no other to offer, the client gets that one.
fn is_worth_passing_over<M: LeaseMap>(
    reply: &Message,
    forwarded: &Kept,
    cx: &Context<'_, M>,
) -> bool {
    let (offered, passed_over) = (reply.header.yiaddr, &forwarded.passed_over);
    reply.kind() == Some(message::OFFER)
        && cx.control.shadow != Control::SHADOW
        && cx.leases.strays.is_anothers(offered.into(), forwarded.miss.message.holder(), cx.now)
        && passed_over.len() < MAX_PASSED_OVER
        && !passed_over.contains(&offered)
}

fn answers(reply: &Message, request: &Message) -> bool {
    let same_client = request.mac().is_none_or(|mac| mac == reply.header.chaddr);
    match request.kind() {
        Some(message::DISCOVER) => same_client && reply.kind() != Some(message::ACK),
        Some(message::REQUEST | message::INFORM) => {
            same_client && reply.kind() != Some(message::OFFER)
        }
        _ => true,
    }
}

/// Until Kea's config has been read, a relay may be in a `relay` list that we do not know. Kea's
/// NAK is then our doing, and would make the client drop a good lease.
fn may_have_misplaced(request: &Message, site: &Site) -> bool {
    let giaddr = request.header.giaddr;
    let is_known = match site.relays.get(&giaddr.into()) {
        Some(ids) => ids.iter().all(|id| site.tables.subnets.contains_key(id)),
        None => host::subnet_of(&site.tables, giaddr).is_some(),
    };
    site.subnets.is_empty() && giaddr != UNSET && !is_known
}

/// The lease that an ACK commits or an OFFER proposes.
fn lease_in(reply: &Message, request: &Message, sent: Instant, site: &Site) -> Option<KeaLease> {
    matches!(request.kind(), Some(message::DISCOVER | message::REQUEST)).then_some(())?;
    let lifetime = Seconds(reply.lease_time()?);
    let subnet = host::subnet_of(&site.tables, reply.header.yiaddr);
    let stores_id = subnet.is_none_or(|subnet| subnet.match_client_id != 0);
    Some(KeaLease {
        address: reply.header.yiaddr.into(),
        subnet: subnet.map_or(0, |subnet| subnet.id),
        mac: request.mac(),
        client_id: if stores_id { request.get(code::CLIENT_ID) } else { Vec::new() },
        ia: None,
        host_name: String::new(),
        expires: sent + lifetime.duration(),
        lifetime,
        assigned: true,
    })
}
