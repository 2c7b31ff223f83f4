//! A miss on its way to Kea.

use std::net::Ipv4Addr;
use std::time::Duration;

use dhcp_ebpf::decide::decide_parsed;
use dhcp_ebpf::maps::{Control, Ipv4};
use dhcp_ebpf::reason::Reason;
use dhcp_ebpf::wire::Request;
use dhcp_ebpf::wire::code::{self, message, port};

use super::{
    Arrived, Context, Cut, Dropped, Errand, Forwarded, Forwarder, Message, Miss, Parked, Received,
    Targets, edit, lease_query, pending, reply_of, selection,
};
use crate::history::Asking;
use crate::host::{self, HostMaps};
use crate::leases::{LeaseMap, Record, hold};
use crate::siblings::{End, Line};
use crate::{Action, Instant, Seconds};

/// RFC 1542, section 4.1.1.
const MAX_HOPS: u8 = 16;
/// Kea's silence for this long means that the subnet does not admit the client.
const SILENCE: Duration = Duration::from_millis(500);
const MAX_DELAYED: usize = 256;

impl Forwarder {
    pub(super) fn take_request<M: LeaseMap>(
        &mut self,
        arrived: Arrived<'_>,
        cx: &mut Context<'_, M>,
    ) {
        let Some(received) = Received::recognise(arrived, cx.control, &self.on_link) else {
            return;
        };
        let miss = received.parse(arrived, &cx.site.tables, &mut self.work);
        let wanted = miss.as_ref().ok().and_then(|miss| wanted_address(&miss.message, cx));
        if let Some(address) = wanted.filter(|&address| cx.giving_back.is_locked(address, cx.now)) {
            if self.delayed.len() < MAX_DELAYED {
                return self.delayed.push((arrived.frame.into(), arrived.interface, address));
            }
            return *self.counts.dropped_mut(Dropped::StaleRequest) += 1;
        }
        let asking = match &miss {
            Ok(miss) => Some(self.note_miss(miss, cx)),
            Err(_) => received.message(arrived.frame).as_ref().map(Asking::of),
        };
        match miss.and_then(|miss| self.forward(miss, cx)) {
            Ok(()) => self.counts.forwarded += 1,
            Err(why) => {
                asking.into_iter().for_each(|it| cx.history.note_dropped(it, why, cx.now));
                return *self.counts.dropped_mut(why) += 1;
            }
        }
        // Its ACK may be on its way while the hold is being given back.
        wanted.into_iter().for_each(|at| cx.leases.granted(at, cx.now + pending::TIMEOUT));
        if cx.adapts_limit && self.limit.count() {
            self.inform(false, Errand::Sample, cx);
        }
    }

    pub fn has_delayed(&self) -> bool {
        !self.delayed.is_empty()
    }

    /// Forwards the REQUESTs whose addresses are no longer being given back.
    pub fn resume<M: LeaseMap>(&mut self, cx: &mut Context<'_, M>) {
        let is_free = |(.., address): &mut (_, _, _)| !cx.giving_back.is_locked(*address, cx.now);
        for (frame, interface, _) in Vec::from_iter(self.delayed.extract_if(.., is_free)) {
            let (frame, waited) = (&frame[..], Duration::ZERO);
            self.take_request(Arrived { frame, interface, udp_is_vouched_for: true, waited }, cx);
        }
    }

    fn forward<M: LeaseMap>(
        &mut self,
        mut miss: Miss,
        cx: &mut Context<'_, M>,
    ) -> Result<(), Dropped> {
        let (site, header) = (cx.site, &miss.message.header);
        let is_ours = self.routes.is_own(header.giaddr);
        if header.hops > MAX_HOPS || is_ours || cx.control.serves(header.giaddr) {
            return Err(Dropped::LoopingRequest);
        }

        if lease_query::is_one(&miss.message) && !self.may_ask_in_place_of(&miss.message, cx) {
            self.leave_to_kea(miss.message, cx);
            return Ok(());
        }

        // What the kernel's decision can tell of it.
        let is_parsed = miss.is_parsed_for(&site.tables);
        let shadow = is_parsed.then(|| self.held_back_reply(cx)).flatten().map(Box::new);
        let rules = is_parsed.then(|| host::rules_of(&mut self.work, &site.tables)).flatten();

        // What Kea must be told: the client's subnet, the served address, and a hold.
        let mut subnets =
            selection::subnets_for(&miss.message, &self.work.request, rules, site).into_iter();
        let subnet = subnets.next().ok_or(Dropped::UnroutableRequest)?;
        as_kea_serves_it(&mut miss.message, &self.work.request)?;
        let request = &miss.message;
        let server_id = edit::server_id(request, self.work.request.arrival.served, cx.control);
        let cut = match request.kind() {
            Some(message::REQUEST) => self.hold_for(request, subnet, is_parsed, cx),
            _ => None,
        };
        let targets = self.routes.choose(selection::as_kea_selects(request, subnet), cx.owners);
        let named = |subnet| selection::naming(subnet, site);
        let mut out = edit::for_kea(request, named(subnet), server_id, cut.map(|cut| cut.asked));
        lease_query::drop_served_id(&mut out, cx.control);

        match request.kind() {
            // Kea answers neither.
            Some(message::RELEASE) => {
                cx.end_lease(request.header.ciaddr.into(), request.holder(), End::Released)
            }
            Some(message::DECLINE) => cx.refuse(request),
            _ => {
                let untried = Vec::from_iter(subnets.map(named)).into_iter();
                let parked = Parked::new(&self.work.request);
                let config = site.tables.settings.kea_config_digest;
                let is_known =
                    wanted_address(request, cx).is_some_and(|at| cx.leases.record(at).is_some());
                let expects_ack = is_known || request.fixed(code::SERVER_ID) == Some(server_id);
                let forwarded = Forwarded {
                    expects_ack,
                    miss,
                    parked,
                    config,
                    server_id,
                    targets,
                    cut,
                    shadow,
                    passed_over: Vec::new(),
                    named: named(subnet),
                    untried,
                    asked: cx.now,
                    is_overdue: false,
                };
                let errand = Errand::Client(Box::new(forwarded));
                out.header.xid = self.pending.insert(out.header.xid, errand, cx.now);
            }
        }
        self.routes.send(out, targets, cx.actions);
        Ok(())
    }

    fn held_back_reply<M: LeaseMap>(&mut self, cx: &Context<'_, M>) -> Option<Message> {
        let maps = HostMaps { tables: &cx.site.tables, leases: Some(&cx.leases.map) };
        let would_hit = cx.control.shadow == Control::SHADOW
            && decide_parsed(&mut self.work, &maps, cx.control, cx.now.as_millis())
                == Err(Reason::Shadow);
        would_hit.then(|| reply_of(&self.work))?
    }

    /// What to ask Kea for in place of the ordinary time, if anything. `near` is an address in the
    /// client's subnet. `is_parsed` says that `self.work` holds the request.
    fn hold_for<M: LeaseMap>(
        &mut self,
        request: &Message,
        near: Ipv4,
        is_parsed: bool,
        cx: &Context<'_, M>,
    ) -> Option<Cut> {
        let tables = &cx.site.tables;
        // Given no address, Kea renews whichever lease the client has.
        let by_mac = || cx.leases.address_of(host::subnet_of(tables, near)?.link, request.mac()?);
        let address = request.requested_address().map(Ipv4Addr::from).or_else(by_mac)?;
        let record = cx.leases.record(address).filter(|it| it.might_be_of(request.holder()));
        let subnet = host::subnet_of(tables, address)?;

        let known = is_parsed.then(|| host::lifetime_of(&mut self.work, tables, subnet, address));
        let known = known.flatten();
        let lifetime = known.map_or(subnet.lifetime, |known| known.0);
        let given = Seconds(lifetime.given(request.lease_time()));
        // A hold is of no use to a client whose requests the kernel will not answer.
        let may_hit = known.is_some_and(|known| known.1)
            && subnet.forwarded == 0
            && !record.is_some_and(Record::differs);
        let ordinary = Seconds(cx.control.ordinary(&lifetime, request.lease_time()));
        let ordinary = if may_hit { ordinary } else { given };
        let longest = cx.holds.longest(subnet, Some(address), lifetime, cx.freshness);
        let longest = longest.ok().filter(|_| may_hit).unwrap_or_default();
        let slowest_page = cx.freshness.slowest_page;
        let earned = record.and_then(|it| hold::ask(it, ordinary, longest, slowest_page, cx.now));
        // A client that asks for long need not earn its hold, as Kea alone would give it as much.
        let wished =
            (given > ordinary).then(|| given.min(Seconds(cx.control.longest_hold(&lifetime))));
        let asked = earned.max(wished)?;
        self.counts.holds_asked += 1;
        Some(Cut { asked, ordinary, certain: known.is_some(), timers: subnet.timers })
    }

    /// Forgets old requests, and repeats each DISCOVER that Kea has left unanswered for its next
    /// subnet.
    pub fn beat(&mut self, now: Instant, actions: &mut Vec<Action>) {
        self.limit.adapt();
        // Kea may have sent these an ACK that was lost.
        let overdue = self.pending.count_overdue(now - SILENCE, |errand| match errand {
            Errand::Client(forwarded) => forwarded.expects_ack,
            Errand::Probe | Errand::Sample | Errand::Repeat { .. } => true,
        });
        actions.extend((overdue > 0).then_some(Action::Feed(Line::OtherAcks(overdue))));
        self.pending.expire(now);
        let mut retries = Vec::new();
        self.pending.for_each(|xid, errand| {
            if let Errand::Client(forwarded) = errand
                && now >= forwarded.asked + SILENCE
                && let Some(next) = forwarded.untried.next()
            {
                (forwarded.asked, forwarded.named) = (now, next);
                retries.push(forwarded.again(xid));
            }
        });
        retries.into_iter().for_each(|retry| self.routes.send(retry, Targets::ALL, actions));
    }
}

impl<M: LeaseMap> Context<'_, M> {
    /// Ends the lease that `request` is about.
    pub(super) fn refuse(&mut self, request: &Message) {
        if let Some(address) = request.requested_address() {
            self.end_lease(address.into(), request.holder(), End::Refused);
        }
    }
}

/// The address that a REQUEST of its holder is for.
fn wanted_address<M: LeaseMap>(request: &Message, cx: &Context<'_, M>) -> Option<Ipv4Addr> {
    (request.kind() == Some(message::REQUEST)).then_some(())?;
    let address = request.requested_address()?.into();
    let is_holder = |record: &Record| record.might_be_of(request.holder());
    cx.leases.record(address).is_none_or(is_holder).then_some(address)
}

/// Kea has no port 4011, but what a client wants there is what an INFORM gets.
fn as_kea_serves_it(request: &mut Message, arrived: &Request) -> Result<(), Dropped> {
    if arrived.frame.udp.destination == port::BOOT_SERVER.to_be_bytes() {
        if !matches!(request.kind(), Some(message::REQUEST | message::INFORM)) {
            return Err(Dropped::UnroutableRequest);
        }
        request.set(code::MESSAGE_TYPE, &[message::INFORM]);
    }
    Ok(())
}
