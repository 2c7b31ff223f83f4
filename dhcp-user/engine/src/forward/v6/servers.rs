//! Learns the DUIDs of Kea's peers, which no command of its control API tells.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use dhcp_ebpf::v6::maps::Duid;
use dhcp_ebpf::v6::wire::message;

use super::own::link_of;
use super::{Context, Forwarder, Message};
use crate::forward::Targets;
use crate::siblings::Line;
use crate::v6::maps::LeaseMap;
use crate::{Action, Instant};

/// The DUID under which a node asks. It has a MAC that no interface has, and so no probe.
pub const INQUIRER: [u8; 10] = [0, 3, 0, 1, 255, 255, 255, 255, 255, 255];
/// A standby answers nothing else, so it is asked this often.
const INQUIRY_PAUSE: Duration = Duration::from_secs(5);
/// A peer that has not served for this long is no longer the one to answer as.
const SERVES_FOR: Duration = Duration::from_secs(12);

#[derive(Default)]
pub struct Servers {
    by_peer: BTreeMap<IpAddr, Server>,
    next_inquiry: Instant,
}

struct Server {
    duid: Duid,
    heard: Instant,
    served: Option<Instant>,
}

impl Servers {
    pub fn duid_of(&self, peer: IpAddr) -> Option<&Duid> {
        self.by_peer.get(&peer).map(|server| &server.duid)
    }
}

impl<M: LeaseMap> Forwarder<M> {
    pub(super) fn learn_servers(&mut self, cx: &mut Context<'_, M>) {
        let servers = &mut self.work.servers;
        servers.by_peer.retain(|&peer, _| self.routes.leads_to(peer));
        let peers = Vec::from_iter(self.routes.chosen(Targets::ALL).map(|route| route.peer));
        let is_due =
            |peer| servers.by_peer.get(peer).is_none_or(|it| cx.now >= it.heard + INQUIRY_PAUSE);
        if cx.now < servers.next_inquiry || peers.len() < 2 || !peers.iter().any(is_due) {
            return;
        }
        servers.next_inquiry = cx.now + INQUIRY_PAUSE;
        let subnet = cx.site.tables.subnets.keys().next().copied().unwrap_or(0);
        let link = link_of(subnet, cx);
        self.send(Message::relayed(message::INFORMATION_REQUEST, &INQUIRER, &link), false, cx);
        // Counted now, as a Reply that is lost would look like DHCP that bypasses the nodes.
        let counted = peers.iter().filter(|&&peer| !self.is_idle(peer, cx)).count();
        cx.actions.push(Action::Feed(Line::OtherAcks(counted as u32)));
    }

    /// The kernel answers as a peer that `serves`, and stays with that one for as long as it does.
    pub(super) fn note_server(
        &mut self,
        from: IpAddr,
        reply: &Message,
        serves: bool,
        cx: &mut Context<'_, M>,
    ) {
        let Some(duid) = reply.server().and_then(Duid::new) else { return };
        let (all, now) = (&mut self.work.servers.by_peer, cx.now);
        let served = if serves { Some(now) } else { all.get(&from).and_then(|it| it.served) };
        all.insert(from, Server { duid, heard: now, served });
        let first = cx.leases.store.identity().servers[0];
        let first_serves = all.iter().any(|(&peer, it)| {
            it.duid == first && it.served.is_some_and(|at| now < at + SERVES_FOR) && peer != from
        });
        cx.leases.store.add_server(duid, serves && !first_serves);
    }
}
