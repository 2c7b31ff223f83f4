//! A miss on its way to Kea.

use std::net::IpAddr;

use dhcp_ebpf::decide::decide_parsed;
use dhcp_ebpf::maps::{Control, Ipv4};
use dhcp_ebpf::reason::Reason;
use dhcp_ebpf::wire::Request;
use dhcp_ebpf::wire::code::{self, message, port};

use super::{
    Arrived, Context, Cut, Dropped, Errand, Forwarded, Forwarder, Kept, Message, Miss, Parked,
    Received, Targets, edit, lease_query, reply_of, selection,
};
use crate::Seconds;
use crate::address::v4;
use crate::forward::upkeep::SILENCE;
use crate::history::{Asking, HostName};
use crate::host::{self, HostMaps};
use crate::leases::{LeaseMap, Record, hold};
use crate::siblings::End;

/// RFC 1542, section 4.1.1.
const MAX_HOPS: u8 = 16;

impl<M: LeaseMap> Forwarder<M> {
    pub(super) fn take_request(&mut self, arrived: Arrived<'_>, cx: &mut Context<'_, M>) {
        let Some(received) = Received::recognise(arrived, cx.control, &self.on_link) else {
            return;
        };
        let miss = received.parse(arrived, &cx.site.tables, &mut self.work);
        let wanted = miss.as_ref().ok().and_then(|miss| wanted_address(&miss.message, cx));
        if self.delays(arrived, wanted.as_slice(), cx) {
            return;
        }
        let asking = match &miss {
            Ok(miss) => Some(self.note_miss(miss, cx)),
            Err(_) => received.message(arrived.frame).as_ref().map(Asking::of),
        };
        let forwarded = miss.and_then(|miss| self.forward(miss, cx));
        self.count_request(forwarded, asking, wanted.as_slice(), cx);
    }

    /// `self.work` holds the request. The kernel does not say why it missed, so its decision is run
    /// again, unless other misses are waiting.
    fn note_miss(&mut self, miss: &Miss, cx: &mut Context<'_, M>) -> Asking {
        let served = self.work.request.arrival.served;
        if cx.control.serves(served) {
            self.reached.insert(served.into());
        }
        let asking = Asking::of(&miss.message);
        if cx.history.is_kept() {
            let maps = HostMaps { tables: &cx.site.tables, leases: Some(&cx.leases.store.map) };
            let reason = (miss.is_parsed_for(&cx.site.tables) && !self.has_backlog()).then(|| {
                decide_parsed(&mut self.work, &maps, cx.control, cx.now.as_millis()).err()
            });
            let name = HostName::in_options(miss.message.options());
            cx.history.note_miss(asking, reason.flatten(), name, cx.now);
        }
        asking
    }

    fn forward(&mut self, mut miss: Miss, cx: &mut Context<'_, M>) -> Result<(), Dropped> {
        let (site, header) = (cx.site, &miss.message.header);
        let is_ours = self.routes.is_own(header.giaddr.into());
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
        let targets =
            self.routes.choose(selection::as_kea_selects(request, subnet).into(), cx.owners);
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
                let chosen = request.fixed(code::SERVER_ID);
                let forwarded = Forwarded {
                    asking: Asking::of(request),
                    targets,
                    expects_ack: is_known || chosen == Some(server_id),
                    asked: cx.now,
                    is_overdue: chosen.is_some_and(|server| server != server_id),
                    request: Kept {
                        miss,
                        parked,
                        config,
                        server_id,
                        cut,
                        shadow,
                        passed_over: Vec::new(),
                        named: named(subnet),
                        untried,
                    },
                };
                let errand = Errand::Client(Box::new(forwarded));
                out.header.xid = self.pending.insert(out.header.xid, errand, cx.now);
            }
        }
        self.send(out, targets, cx.actions);
        Ok(())
    }

    fn held_back_reply(&mut self, cx: &Context<'_, M>) -> Option<Message> {
        let maps = HostMaps { tables: &cx.site.tables, leases: Some(&cx.leases.store.map) };
        let would_hit = cx.control.shadow == Control::SHADOW
            && decide_parsed(&mut self.work, &maps, cx.control, cx.now.as_millis())
                == Err(Reason::Shadow);
        would_hit.then(|| reply_of(&self.work))?
    }

    /// What to ask Kea for in place of the ordinary time, if anything. `near` is an address in the
    /// client's subnet. `is_parsed` says that `self.work` holds the request.
    fn hold_for(
        &mut self,
        request: &Message,
        near: Ipv4,
        is_parsed: bool,
        cx: &Context<'_, M>,
    ) -> Option<Cut> {
        let tables = &cx.site.tables;
        // Given no address, Kea renews whichever lease the client has.
        let by_mac = || cx.leases.address_of(host::subnet_of(tables, near)?.link, request.mac()?);
        let address = request.requested_address().map(IpAddr::from).or_else(by_mac)?;
        let record = cx.leases.record(address).filter(|it| it.might_be_of(request.holder()));
        let subnet = host::subnet_of(tables, v4(address))?;

        let known = is_parsed
            .then(|| host::lifetime_of(&mut self.work, tables, subnet, v4(address).into()));
        let known = known.flatten();
        let lifetime = known.map_or(subnet.lifetime, |known| known.0);
        let given = Seconds(lifetime.given(request.lease_time()));
        // A hold is of no use to a client whose requests the kernel will not answer.
        let may_hit = known.is_some_and(|known| known.1)
            && subnet.forwarded == 0
            && !record.is_some_and(Record::differs);
        let ordinary = Seconds(cx.control.ordinary(&lifetime, request.lease_time()));
        let ordinary = if may_hit { ordinary } else { given };
        let longest = cx.holds.longest(&subnet.into(), Some(address), lifetime, cx.freshness);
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

    /// Repeats each DISCOVER that Kea has left unanswered for its next subnet.
    pub(super) fn try_next_subnets(&mut self, cx: &mut Context<'_, M>) {
        let now = cx.now;
        let mut retries = Vec::new();
        self.pending.for_each(|xid, errand| {
            if let Errand::Client(forwarded) = errand
                && now >= forwarded.asked + SILENCE
                && let Some(next) = forwarded.request.untried.next()
            {
                (forwarded.asked, forwarded.request.named) = (now, next);
                retries.push(forwarded.request.again(xid));
            }
        });
        retries.into_iter().for_each(|retry| self.send(retry, Targets::ALL, cx.actions));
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
fn wanted_address<M: LeaseMap>(request: &Message, cx: &Context<'_, M>) -> Option<IpAddr> {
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
