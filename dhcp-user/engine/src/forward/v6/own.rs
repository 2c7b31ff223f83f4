//! The messages that a node sends Kea of its own accord.

use std::net::IpAddr;

use dhcp_ebpf::v6::maps::{Duid, Ipv6, Lease};
use dhcp_ebpf::v6::wire::{code, message};

use super::{Association, Context, Errand, Forwarder, Leased, Message};
use crate::address::v6;
use crate::config::View;
use crate::leases::v6::client_of;
use crate::leases::{Ia, Store};
use crate::siblings::End;
use crate::v6::maps::LeaseMap;
use crate::{Instant, Seconds, V6};

impl<M: LeaseMap> Forwarder<M> {
    /// It sends a Confirm, since a standby would answer an Information-request too.
    pub(super) fn inform(&mut self, as_client: bool, errand: Errand<M>, cx: &mut Context<'_, M>) {
        let subnets = &cx.site.tables.subnets;
        let subnet = subnets.keys().nth(self.probed % subnets.len().max(1)).copied().unwrap_or(0);
        let ranges = if as_client { cx.site.ranges(subnet) } else { Vec::new() };
        let leases = ranges.into_iter().flat_map(|range| cx.leases.within(range));
        let client = leases.take(16).find_map(|(address, _)| cx.leases.store.client_of(address));
        let own = [&[0, 3, 0, 1][..], &cx.control.interfaces[0].mac].concat();
        let duid = client.map_or(own, |(duid, _)| duid.as_slice().into());
        // Kea answers this even from a link that it does not know, and whoever has the address.
        let link = link_of(subnet, cx);
        let mut confirm = Message::relayed(message::CONFIRM, &duid, &link);
        let leases = vec![Leased { address: link.0, ..Leased::default() }];
        confirm.push_ia(&Association { leases, ..Association::default() });
        self.send_own(confirm, errand, cx);
    }

    pub(super) fn release(&mut self, address: IpAddr, cx: &mut Context<'_, M>) {
        let Some(holder) = cx.leases.record(address).map(|record| record.holder()) else { return };
        let Some(client) = cx.leases.store.client_of(address) else { return };
        let release = about_lease(message::RELEASE, address, client, Seconds(0), cx);
        self.send_own(release, Errand::Probe, cx);
        self.counts.holds_given_back += 1;
        cx.end_lease(address, holder, End::Released);
    }

    /// Kea takes a Renew for a free address as a hint, and grants it.
    pub(super) fn repeat_request(&mut self, entry: &Lease, cx: &mut Context<'_, M>) {
        let (stored, now) = (V6::<M>::describe(entry), cx.now);
        // Never less than Kea had, since another node may have asked for that again.
        let granted_until = Instant::from_seconds(stored.granted_until);
        let expires = cx.leases.record(stored.address).map_or(now, |record| record.expires);
        let asked = Seconds::rounded_up(expires.max(granted_until) - now).0.saturating_add(2);
        // Kea keeps that lifetime for a later Request, and the preferred one must fit into it.
        let usual = cx.site.subnet_at(stored.address).map_or(0, |subnet| subnet.lifetime.default);
        let asked = asked.max(usual);
        let renew =
            about_lease(message::RENEW, stored.address, client_of(entry), Seconds(asked), cx);
        let told = Seconds::rounded_up(granted_until - now);
        self.send_own(renew, Errand::Repeat { holder: stored.holder, told }, cx);
        self.counts.requests_repeated += 1;
    }

    fn send_own(&mut self, mut message: Message, errand: Errand<M>, cx: &mut Context<'_, M>) {
        let [.., a, b, c] = cx.now.as_millis().to_be_bytes();
        message.xid = self.await_reply([a, b, c], errand, cx.now);
        let is_for_any = message.server().is_some();
        self.send(message, is_for_any, cx);
    }
}

pub(super) fn link_of<M: LeaseMap>(subnet: u32, cx: &Context<'_, M>) -> (Ipv6, Vec<u8>) {
    let inherited = cx.site.tables.subnets.get(&subnet).map(|subnet| subnet.network);
    match cx.site.subnets.get(&subnet) {
        Some(facts) => facts.selected_by.clone(),
        None => (inherited.unwrap_or(cx.leases.store.identity().served[0]), Vec::new()),
    }
}

fn about_lease<M: LeaseMap>(
    kind: u8,
    address: IpAddr,
    (duid, Ia { id, prefix_len }): (Duid, Ia),
    valid: Seconds,
    cx: &Context<'_, M>,
) -> Message {
    let link = link_of(cx.site.subnet_id_at(address).unwrap_or(0), cx);
    let mut message = Message::relayed(kind, duid.as_slice(), &link);
    message.options.set(code::SERVER_ID, cx.leases.store.identity().servers[0].as_slice());
    let leases =
        vec![Leased { address: v6(address), prefix_len, valid: valid.0, ..Leased::default() }];
    message.push_ia(&Association {
        is_prefix: prefix_len != 0,
        id,
        leases,
        ..Association::default()
    });
    message
}
