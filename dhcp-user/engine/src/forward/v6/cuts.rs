//! Asks Kea for holds by lifetime hints, and keeps them from the client.
//!
//! Kea grants the first hint of an IA in a Renew or a Rebind, and a Renew without one shrinks the lease
//! again. In a Solicit or a Request for a running lease it ignores the hint, and shows the hold.

use std::net::IpAddr;

use dhcp_config::site::Standing;
use dhcp_config::v6::Client;
use dhcp_ebpf::v6::maps::{Duid, Times};
use dhcp_ebpf::v6::wire::message;

use super::{Association, Context, Forwarder, Leased, Message};
use crate::Seconds;
use crate::address::v6;
use crate::config::{Outline, View};
use crate::leases::{KeaLease, Record, hold};
use crate::siblings::Holder;
use crate::v6::maps::LeaseMap;

/// What one IA must be told, if Kea gives it more.
#[derive(Clone, Copy)]
pub struct Cut {
    holder: Holder,
    ordinary: Seconds,
    times: Times,
    asked_preferred: u32,
    /// Its lease is a hold, or has been asked to become one.
    is_hold: bool,
}

impl<M: LeaseMap> Forwarder<M> {
    /// The decision has just been run on `request`.
    pub(super) fn ask_for_holds(&mut self, request: &mut Message, cx: &Context<'_, M>) -> Vec<Cut> {
        let renews = matches!(request.kind, message::RENEW | message::REBIND);
        if !renews && !matches!(request.kind, message::SOLICIT | message::REQUEST) {
            return Vec::new();
        }
        let kind = request.kind;
        // A client that has moved gets a new lease, and Kea leaves its old one alone.
        let link_of = |subnet| cx.site.tables.subnets.get(&subnet).map(|it| it.link);
        let here = link_of(self.work.decision.subnet);
        let is_here = |at| {
            here.is_none() || subnet_of(at, cx).and_then(link_of).is_none_or(|it| Some(it) == here)
        };
        let (duid, mut cuts, mut has_asked) = (request.client().to_vec(), Vec::new(), false);
        request.edit_ias(|ia| {
            let holder = Holder::of_ia(&duid, ia.id, ia.is_prefix);
            let held = Vec::from_iter(cx.leases.held_by(holder).take(8).filter(|it| is_here(it.0)));
            let named = held.iter().find(|it| ia.addresses().any(|address| address == it.0));
            let lease = named.or(held.iter().max_by_key(|it| it.1.expires)).copied();
            let Some((cut, asked)) = self.cut_for(ia, &duid, lease, cx) else { return };
            // A new lease gets the client's own hint, which may be above the longest hold.
            let wishes_more = ia.leases.first().is_some_and(|hint| hint.valid > cut.ordinary.0);
            if let Some(asked) = asked.filter(|_| renews || wishes_more) {
                if let (None, Some((address, _))) = (ia.leases.first(), lease) {
                    let known = cx.leases.store.client_of(address);
                    let prefix_len = known.map_or(0, |(_, ia)| ia.prefix_len);
                    // Kea would tell the client that the address `::` is no longer valid.
                    let can_name = known.is_some() || !ia.is_prefix;
                    let address = if can_name { v6(address) } else { [0; _] };
                    ia.leases.push(Leased { address, prefix_len, ..Leased::default() });
                }
                if let Some(hint) = ia.leases.first_mut() {
                    hint.valid = asked.0;
                    has_asked |= kind != message::SOLICIT;
                }
            }
            cuts.push(cut);
        });
        self.counts.holds_asked += u64::from(has_asked);
        cuts
    }

    /// With what to ask Kea for in place of the ordinary time, if anything.
    fn cut_for(
        &self,
        ia: &Association,
        duid: &[u8],
        lease: Option<(IpAddr, &Record)>,
        cx: &Context<'_, M>,
    ) -> Option<(Cut, Option<Seconds>)> {
        let (work, (address, record)) = (&self.work.decision, lease.unzip());
        let id = address.and_then(|it| subnet_of(it, cx)).unwrap_or(work.subnet);
        let subnet = cx.site.tables.subnets.get(&id)?;
        let knows_times = work.knows_times != 0 && work.subnet == id;
        let times = if knows_times { work.times } else { subnet.times };
        // Its lifetime may be one that the tables do not show. Then it has never had a hold.
        let is_ours = |(at, it): (_, &Record)| it.ordinary > Seconds(0) || cx.leases.is_mapped(at);
        let is_unusual = |at| {
            let lease = (v6(at).into(), ia.leases.first().map_or(0, |it| it.prefix_len));
            !ia.leases.is_empty()
                && cx.site.standing(id, lease, Client { duid, mac: None }) == Standing::Refused
        };
        let is_certain = knows_times && !address.is_some_and(is_unusual);
        (is_certain || !cx.site.is_from_kea() || lease.is_some_and(is_ours)).then_some(())?;
        let hint = ia.leases.first();
        let asked_valid = hint.map(|hint| hint.valid);

        // A hold is of no use to a client whose requests the kernel will not answer.
        let may_hit = knows_times
            && subnet.forwarded == 0
            && Duid::new(duid).is_some()
            && !record.is_some_and(Record::differs)
            && !address.is_some_and(|address| self.never_hits(address));
        let given = Seconds(times.valid.given(asked_valid));
        let ordinary = Seconds(cx.control.ordinary(&times.valid, asked_valid));
        let ordinary = if may_hit { ordinary } else { given };
        let longest =
            cx.holds.longest(&Outline::from(&**subnet), address, times.valid, cx.freshness);
        let longest = longest.ok().filter(|_| may_hit).unwrap_or_default();
        let slowest_page = cx.freshness.slowest_page;
        let earned = record.and_then(|it| hold::ask(it, ordinary, longest, slowest_page, cx.now));
        // A client that asks for long need not earn its hold, as Kea alone would give it as much.
        let wished = given.min(Seconds(cx.control.longest_hold(&times.valid)));
        let asked = earned.max((given > ordinary).then_some(wished));

        let is_hold = earned.is_some() || record.is_some_and(|it| it.ordinary > Seconds(0));
        let cut = Cut {
            holder: Holder::of_ia(duid, ia.id, ia.is_prefix),
            ordinary,
            times,
            asked_preferred: hint.map_or(0, |hint| hint.preferred),
            is_hold,
        };
        (is_hold || may_hit).then_some((cut, asked))
    }
}

/// A config that was taken over from the maps does not have the pools of prefixes.
fn subnet_of<M: LeaseMap>(address: IpAddr, cx: &Context<'_, M>) -> Option<u32> {
    cx.site.subnet_id_at(address).or_else(|| Some(cx.leases.store.map.get(v6(address))?.subnet))
}

/// Rewrites the four times of each IA of `reply` that shows a hold. `leases` are those in it.
pub fn apply<M: LeaseMap>(
    cuts: &[Cut],
    reply: &mut Message,
    leases: &[KeaLease],
    cx: &Context<'_, M>,
) {
    let duid = reply.client().to_vec();
    reply.edit_ias(|ia| {
        let holder = Holder::of_ia(&duid, ia.id, ia.is_prefix);
        // Such a client may have a lifetime of its own, which the tables do not show.
        let is_unusual =
            |it: &KeaLease| it.holder() == holder && it.standing6(cx.site) == Standing::Refused;
        let cut = cuts.iter().find(|cut| cut.holder == holder);
        let Some(cut) = cut.filter(|cut| cut.is_hold || !leases.iter().any(is_unusual)) else {
            return;
        };
        let told = cut.times.told(cut.ordinary.0, cut.asked_preferred);
        for leased in ia.leases.iter_mut().filter(|leased| leased.valid > told.valid) {
            (leased.valid, leased.preferred) = (told.valid, told.preferred);
            (ia.renew, ia.rebind) = (told.renew, told.rebind);
        }
    });
}
