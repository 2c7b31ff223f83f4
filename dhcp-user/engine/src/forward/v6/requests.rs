//! A miss on its way to Kea.

use std::net::IpAddr;

use dhcp_ebpf::maps::Control;
use dhcp_ebpf::reason::Reason;
use dhcp_ebpf::v6::wire::{message, recognise};

use super::{Context, Errand, Forwarded, Forwarder, Kept, Message, Miss, message_in, reply_of};
use crate::forward::protocol::MAX_WAIT;
use crate::forward::{Arrived, Dropped, Targets};
use crate::history::Asking;
use crate::leases::Record;
use crate::siblings::End;
use crate::v6::maps::LeaseMap;

impl<M: LeaseMap> Forwarder<M> {
    pub(super) fn take_request(&mut self, arrived: Arrived<'_>, cx: &mut Context<'_, M>) {
        let identity = cx.leases.store.identity();
        let Some(arrival) = recognise(arrived.frame, cx.control, identity, arrived.interface)
        else {
            return;
        };
        self.reached.insert(arrival.served.into());
        let miss = match arrived.waited {
            waited if waited > MAX_WAIT => Err(Dropped::StaleRequest),
            _ => Miss::read(arrived, arrival),
        };
        let wanted = miss.as_ref().map(|miss| wanted_addresses(&miss.message, cx));
        let wanted = wanted.unwrap_or_default();
        if self.delays(arrived, &wanted, cx) {
            return;
        }
        let asking = match &miss {
            Ok(miss) => Some(Asking::of_v6(&miss.message)),
            Err(_) => message_in(arrived.frame).as_ref().map(Asking::of_v6),
        };
        let forwarded = miss.and_then(|miss| self.forward(miss, cx));
        self.count_request(forwarded, asking, &wanted, cx);
    }

    fn forward(&mut self, miss: Miss, cx: &mut Context<'_, M>) -> Result<(), Dropped> {
        // The kernel does not say why it missed, so its decision is run again.
        let (request, outcome) = (&miss.message, self.decide(&miss, cx));
        let asking = Asking::of_v6(request);
        cx.history.note_miss(asking, outcome.err(), request.host_name(), cx.now);

        let is_ours = |source| cx.leases.store.identity().served.contains(&source);
        if miss.source().is_none_or(is_ours) {
            return Err(Dropped::LoopingRequest);
        }
        // Kea would take a message that no relay has wrapped for one from this node's own link.
        let is_relayed = request.relays.iter().all(|relay| relay.kind == message::RELAY_FORWARD);
        if request.relays.is_empty() || !is_relayed {
            return Err(Dropped::UnroutableRequest);
        }
        let would_hit = cx.control.shadow == Control::SHADOW && outcome == Err(Reason::Shadow);
        let shadow = would_hit.then(|| reply_of(&self.work.decision)).flatten().map(Box::new);

        // A relay passes on what clients send to any server.
        let names_kea = Self::names_kea(request, cx);
        let is_anothers = request.server().is_some() && !names_kea;
        let mut out = request.clone();
        let cuts = self.ask_for_holds(&mut out, cx);
        let how = match request.kind {
            message::RELEASE => Some(End::Released),
            message::DECLINE => Some(End::Refused),
            _ => None,
        };
        for (ia, how) in request.ias().filter_map(|ia| Some((ia, how?))) {
            let how = if is_anothers { End::Refused } else { how };
            ia.addresses().for_each(|address| cx.end_lease(address, request.holder(&ia), how));
        }

        let is_one_service = self.is_one_service(cx);
        let all_answer = !is_one_service && request.server().is_none();
        let answers_left = if all_answer { self.routes.chosen(Targets::ALL).count() } else { 1 };
        let forwarded = Forwarded {
            asking,
            targets: Targets::ALL,
            expects_ack: !is_anothers
                && (message::REQUEST..=message::INFORMATION_REQUEST).contains(&request.kind),
            asked: cx.now,
            is_overdue: is_anothers,
            request: Kept { miss, cuts, shadow, answers_left, passed_over: Vec::new() },
        };
        out.xid = self.await_reply(out.xid, Errand::Client(Box::new(forwarded)), cx.now);
        self.send(out, names_kea && is_one_service, cx);
        Ok(())
    }
}

/// The addresses that Kea may grant their holder anew in its answer.
fn wanted_addresses<M: LeaseMap>(request: &Message, cx: &Context<'_, M>) -> Vec<IpAddr> {
    let mut wanted = Vec::new();
    let grants = [message::SOLICIT, message::REQUEST, message::RENEW, message::REBIND];
    for ia in request.ias().filter(|_| grants.contains(&request.kind)) {
        let holder = request.holder(&ia);
        let is_free =
            |&address: &IpAddr| !cx.leases.record(address).is_some_and(Record::has_client);
        wanted.extend(cx.leases.held_by(holder).map(|(address, _)| address));
        wanted.extend(ia.addresses().filter(is_free));
    }
    wanted
}
