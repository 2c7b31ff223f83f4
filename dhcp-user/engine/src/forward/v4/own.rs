//! The messages that a node sends Kea of its own accord.

use std::net::IpAddr;

use dhcp_ebpf::maps::{Ipv4, Lease, Subnet};
use dhcp_ebpf::wire::code::{self, message};

use super::{Context, Errand, Forwarder, Message, Targets, edit, selection};
use crate::address::v4;
use crate::leases::LeaseMap;
use crate::siblings::{End, Holder};
use crate::{Instant, Seconds};

impl<M: LeaseMap> Forwarder<M> {
    pub(super) fn inform(&mut self, as_client: bool, errand: Errand<M>, cx: &mut Context<'_, M>) {
        let subnets = &cx.site.tables.subnets;
        let subnet = subnets.values().nth(self.probed % subnets.len().max(1));
        let client = subnet.filter(|_| as_client).and_then(|subnet| {
            let (first, last) = subnet.range();
            cx.leases.some_mac((first.into(), last.into()))
        });
        let mut inform = Message::request(client.unwrap_or(cx.control.interfaces[0].mac));
        inform.push(code::MESSAGE_TYPE, &[message::INFORM]);
        // Kea answers an INFORM even from a subnet that it does not know.
        let near = subnet.map_or(cx.control.served[0], |subnet| Subnet::first_host(subnet));
        self.send_own(&inform, near, Some(errand), cx);
    }

    /// Kea goes by the MAC of a RELEASE that has no client id.
    pub(super) fn release(&mut self, address: IpAddr, cx: &mut Context<'_, M>) {
        let Some(holder) = cx.leases.record(address).map(|record| record.holder()) else { return };
        let Some(mac) = holder.mac else { return };
        let mut release = Message::request(mac);
        release.header.ciaddr = v4(address);
        release.push(code::MESSAGE_TYPE, &[message::RELEASE]);
        release.push(code::SERVER_ID, &cx.control.served[0]);
        self.send_own(&release, v4(address), None, cx);
        self.counts.holds_given_back += 1;
        cx.end_lease(address, holder, End::Released);
    }

    pub(super) fn repeat_request(&mut self, lease: &Lease, cx: &mut Context<'_, M>) {
        let mut request = Message::request(lease.mac);
        request.header.ciaddr = lease.address;
        request.push(code::MESSAGE_TYPE, &[message::REQUEST]);
        if !lease.client_id().is_empty() {
            request.push(code::CLIENT_ID, lease.client_id());
        }
        if let [code::HOST_NAME, len, name @ ..] = &lease.names[..] {
            request.push(code::HOST_NAME, name.get(..usize::from(*len)).unwrap_or_default());
        }
        // Never less than Kea had, since another node may have asked for that again.
        let (granted_until, now) = (Instant::from_seconds(lease.granted_until), cx.now);
        let told = Seconds::rounded_up(granted_until - now);
        let expires = cx.leases.record(lease.address.into()).map_or(now, |record| record.expires);
        let asked = Seconds::rounded_up(expires.max(granted_until) - now).0.saturating_add(2);
        request.push(code::LEASE_TIME, &asked.to_be_bytes());
        let errand =
            Errand::Repeat { holder: Holder::new(Some(lease.mac), lease.client_id()), told };
        self.send_own(&request, lease.address, Some(errand), cx);
        self.counts.requests_repeated += 1;
    }

    fn send_own(
        &mut self,
        message: &Message,
        near: Ipv4,
        errand: Option<Errand<M>>,
        cx: &mut Context<'_, M>,
    ) {
        let mut out =
            edit::for_kea(message, selection::naming(near, cx.site), cx.control.served[0], None);
        out.header.xid = (cx.now.as_millis() as u32).to_be_bytes();
        if let Some(errand) = errand {
            out.header.xid = self.pending.insert(out.header.xid, errand, cx.now);
        }
        // Any Kea answers an INFORM.
        let is_inform = message.kind() == Some(message::INFORM);
        let targets =
            if is_inform { Targets::ALL } else { self.routes.choose(near.into(), cx.owners) };
        self.send(out, targets, cx.actions);
    }
}
