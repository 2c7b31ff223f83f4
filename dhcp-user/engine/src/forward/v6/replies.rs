//! Kea's reply on its way to the client.

use std::net::IpAddr;

use dhcp_ebpf::maps::Control;
use dhcp_ebpf::v6::wire::{code, message};

use super::servers::INQUIRER;
use super::{Context, Errand, Forwarded, Forwarder, Kept, Message, cuts};
use crate::config::View;
use crate::forward::upkeep::MAX_PASSED_OVER;
use crate::forward::{Dropped, Targets};
use crate::leases::v6::Learnt;
use crate::leases::{Ia, KeaLease};
use crate::siblings::{Acked, End, Line};
use crate::v6::maps::LeaseMap;
use crate::witness::v6::{self as witness, Verdict, Witness};
use crate::{Action, Instant, Seconds};

impl<M: LeaseMap> Forwarder<M> {
    pub(super) fn reply(&mut self, from: IpAddr, payload: &[u8], mut cx: Context<'_, M>) -> bool {
        let reply = Message::parse(payload).filter(|reply| !reply.relays.is_empty());
        let reply = match reply {
            _ if !self.routes.leads_to(from) => Err(Dropped::ForeignReply),
            reply => reply.ok_or(Dropped::UnsolicitedReply),
        };
        let serves = match reply {
            Ok(reply) => self.take_reply(from, reply, &mut cx),
            Err(why) => {
                self.count_dropped_reply(why, from);
                false
            }
        };
        self.send_waiting(&mut cx);
        serves
    }

    /// Returns whether a peer that serves has answered one of our requests.
    fn take_reply(&mut self, from: IpAddr, reply: Message, cx: &mut Context<'_, M>) -> bool {
        if reply.client() == INQUIRER {
            self.note_server(from, &reply, false, cx);
            return false;
        }
        // The watch reads the counters only of the peers that serve.
        let is_counted = reply.kind == message::REPLY && !self.is_idle(from, cx);
        let [a, b, c] = reply.xid;
        let taken = self.pending.take([a, b, c, 0], |errand| match errand {
            Errand::Client(it) => answers(&reply, &it.request.miss.message),
            _ => true,
        });
        let (was_awaited, mut acked) = (taken.is_some(), Vec::new());
        // A standby answers every type of message that its HA hook does not share out.
        let serves = taken.as_ref().is_some_and(|(errand, _)| match errand {
            Errand::Client(it) => it.asking.kind < message::INFORMATION_REQUEST,
            _ => true,
        });
        self.note_server(from, &reply, serves, cx);
        match taken {
            None => self.count_dropped_reply(Dropped::UnsolicitedReply, from),
            Some((Errand::Probe, _)) => {}
            Some((Errand::Sample, _)) => self.limit.sample_was_answered(),
            Some((Errand::Repeat { holder, told }, sent)) => {
                let ack = |KeaLease { address, lifetime, .. }| Acked {
                    address,
                    holder,
                    lifetime,
                    told,
                    shares_reply: false,
                };
                acked.extend(leases_in(&reply, sent, cx).into_iter().map(ack).take(1));
                acked.iter().for_each(|&ack| cx.leases.hinted(cx.site, ack, cx.now));
            }
            Some((Errand::Client(forwarded), _))
                if self.is_worth_passing_over(&reply, &forwarded.request, cx) =>
            {
                self.ask_for_another(&reply, forwarded, cx)
            }
            Some((Errand::Client(mut forwarded), sent)) => {
                if let Err(why) = self.pass_on(reply, &forwarded, sent, &mut acked, cx) {
                    cx.history.note_dropped(forwarded.asking, why, cx.now);
                    self.count_dropped_reply(why, from);
                }
                // Each Kea would have got it from the relay, and the client chooses among them.
                if forwarded.request.answers_left > 1 {
                    forwarded.request.answers_left -= 1;
                    (forwarded.expects_ack, forwarded.is_overdue) = (false, true);
                    self.await_reply([a, b, c], Errand::Client(forwarded), sent);
                }
            }
        }
        if was_awaited {
            self.limit.count_answer();
        }
        if is_counted && acked.is_empty() {
            cx.actions.push(Action::Feed(Line::OtherAcks(1)));
        }
        cx.actions.extend(acked.into_iter().map(|ack| Action::Feed(Line::Acked(ack))));
        serves
    }

    /// Kea advertises the next free lease to each Solicit. Holds leave fewer, and so it comes round
    /// sooner to one that it has lost. If it has no other, the client gets that one.
    fn is_worth_passing_over(&self, reply: &Message, kept: &Kept, cx: &Context<'_, M>) -> bool {
        reply.kind == message::ADVERTISE
            && cx.control.shadow != Control::SHADOW
            && kept.passed_over.len() < MAX_PASSED_OVER
            && strays_in(reply, cx).any(|stray| !kept.passed_over.contains(&stray))
            && self.is_one_service(cx)
    }

    fn ask_for_another(
        &mut self,
        advertise: &Message,
        mut forwarded: Box<Forwarded<M>>,
        cx: &mut Context<'_, M>,
    ) {
        forwarded.request.passed_over.extend(strays_in(advertise, cx).take(MAX_PASSED_OVER));
        let mut solicit = forwarded.request.miss.message.clone();
        solicit.xid = self.await_reply(advertise.xid, Errand::Client(forwarded), cx.now);
        self.send(solicit, false, cx);
    }

    pub(super) fn is_idle(&self, peer: IpAddr, cx: &Context<'_, M>) -> bool {
        let route = self.routes.chosen(Targets::ALL).find(|route| route.peer == peer);
        route.and_then(|route| route.api.as_ref()).is_some_and(|api| cx.probes.is_idle(api))
    }

    /// The maps are updated before the client can act on the answer. `acked` gets the leases.
    fn pass_on(
        &mut self,
        mut reply: Message,
        forwarded: &Forwarded<M>,
        sent: Instant,
        acked: &mut Vec<Acked>,
        cx: &mut Context<'_, M>,
    ) -> Result<(), Dropped> {
        let kept @ Kept { miss, cuts, .. } = &forwarded.request;
        let (request, now) = (&miss.message, cx.now);
        let grants = [message::SOLICIT, message::REQUEST, message::RENEW, message::REBIND];
        let leases = match grants.contains(&request.kind) {
            true => leases_in(&reply, sent, cx),
            false => Vec::new(),
        };
        as_for_client(&mut reply, request);
        cuts::apply(cuts, &mut reply, &leases, cx);
        let told = Vec::from_iter(reply.ias().flat_map(|ia| ia.leases).filter(is_granted));
        let commits = reply.kind == message::REPLY && grants.contains(&request.kind);
        let learnt = self.witness(kept, &reply, &leases, commits, cx);

        if commits {
            end_others(request, &leases, cx);
        }
        for (lease, told) in leases.iter().zip(&told).filter(|_| commits) {
            let (&KeaLease { address, lifetime, .. }, told) = (lease, Seconds(told.valid));
            cx.holds.count_assigned(address, cx.leases, now);
            cx.leases.acked(cx.site, lease, told, learnt, sent, now);
            let shares_reply = !acked.is_empty();
            acked.push(Acked { address, holder: lease.holder(), lifetime, told, shares_reply });
        }

        let frame = miss.frame_for(&reply).ok_or(Dropped::OversizedReply)?;
        let events = told.iter().map(|it| (Some(it.address.into()), it.valid));
        for lease in events.chain(told.is_empty().then_some((None, 0))) {
            cx.history.note_reply(forwarded.asking, reply.kind, lease, now);
        }
        self.counts.answered += 1;
        cx.actions.push(Action::ToClient { interface: miss.interface, frame, waited: now - sent });
        Ok(())
    }

    /// Returns what the reply taught about the client, or `None` if the kernel's would have differed.
    fn witness(
        &mut self,
        Kept { miss, shadow, .. }: &Kept,
        reply: &Message,
        leases: &[KeaLease],
        commits: bool,
        cx: &mut Context<'_, M>,
    ) -> Option<Learnt> {
        match shadow.as_ref().map(|held_back| witness::agree(held_back, reply)) {
            Some(true) => self.counts.shadow_agreed += 1,
            Some(false) => self.counts.shadow_differed += 1,
            None => {}
        }
        let (work, identity) = (&mut *self.work.decision, cx.leases.store.identity());
        let witness = Witness { work, site: cx.site, control: cx.control, identity, now: cx.now };
        let verdict = witness.judge(miss, reply, leases, cx.drifts);
        if matches!(miss.message.kind, message::RENEW | message::REBIND) && commits {
            let could_hit = matches!(verdict, Verdict::Agreed(..));
            leases.iter().for_each(|lease| self.note_grant(lease.address, true, could_hit, cx));
        }
        match verdict {
            Verdict::None => Some(Learnt::default()),
            Verdict::Agreed(learnt, answer) => {
                self.counts.witness_agreed += 1;
                if let Some(answer) = answer.filter(|_| commits) {
                    cx.leases.store.add_answer(learnt.answer, &answer);
                }
                Some(learnt)
            }
            Verdict::Differed => {
                self.counts.witness_differed += 1;
                None
            }
        }
    }
}

/// What `reply` offers though another client may still be using it.
fn strays_in<M: LeaseMap>(reply: &Message, cx: &Context<'_, M>) -> impl Iterator<Item = IpAddr> {
    reply.ias().flat_map(|ia| {
        let is_stray = |&at: &IpAddr| cx.leases.strays.is_anothers(at, reply.holder(&ia), cx.now);
        Vec::from_iter(ia.addresses().filter(is_stray))
    })
}

fn answers(reply: &Message, request: &Message) -> bool {
    reply.client() == request.client()
        && (reply.kind != message::ADVERTISE || request.kind == message::SOLICIT)
}

/// Undoes what the request was given on its way.
fn as_for_client(reply: &mut Message, request: &Message) {
    reply.xid = request.xid;
    if let Some(named) = request.server() {
        reply.options.set(code::SERVER_ID, named);
    }
    if let (Some(back), Some(forth)) = (reply.relays.first_mut(), request.relays.first())
        && forth.options.get(code::RELAY_PORT).is_none()
    {
        back.options.remove(code::RELAY_PORT);
    }
}

fn is_granted(leased: &super::Leased) -> bool {
    leased.valid != 0
}

/// The leases that a Reply commits or an Advertise proposes, in their order.
fn leases_in<M: LeaseMap>(reply: &Message, sent: Instant, cx: &Context<'_, M>) -> Vec<KeaLease> {
    let mut leases = Vec::new();
    for ia in reply.ias() {
        leases.extend(ia.leases.into_iter().filter(is_granted).map(|leased| KeaLease {
            address: leased.address.into(),
            subnet: cx.site.subnet_id_at(leased.address.into()).unwrap_or(0),
            mac: None,
            client_id: reply.client().into(),
            ia: Some(Ia { id: ia.id, prefix_len: leased.prefix_len }),
            host_name: String::new(),
            expires: sent + Seconds(leased.valid).duration(),
            lifetime: Seconds(leased.valid),
            assigned: true,
        }));
    }
    leases
}

/// Kea has answered each IA with all that it has on this link. Any other lease it may have ended.
fn end_others<M: LeaseMap>(request: &Message, leases: &[KeaLease], cx: &mut Context<'_, M>) {
    for ia in request.ias() {
        let holder = request.holder(&ia);
        let is_other = |&(address, record): &(IpAddr, &crate::leases::Record)| {
            record.is_taken(cx.now) && leases.iter().all(|lease| lease.address != address)
        };
        let others = cx.leases.held_by(holder).filter(is_other).map(|(address, _)| address);
        for address in Vec::from_iter(others) {
            let is_named = ia.addresses().any(|named| named == address);
            cx.end_lease(address, holder, if is_named { End::Refused } else { End::Changed });
        }
    }
}
