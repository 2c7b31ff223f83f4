//! DHCPLEASEQUERY (RFC 4388). Kea answers only a `giaddr` that is among its `requesters`.
//!
//! A query under the node's `giaddr` would be judged as the node's. So it goes that way only if Kea
//! is known to list both. Any other keeps its `giaddr`: Kea decides, and answers past the node.

use dhcp_ebpf::maps::Control;
use dhcp_ebpf::wire::code;

use super::{Context, Forwarder, Message, Targets};
use crate::Action;
use crate::address::v4;
use crate::leases::LeaseMap;

const LEASE_QUERY: u8 = 10;

/// Kea goes by the first byte of option 53, whatever its length.
pub fn is_one(request: &Message) -> bool {
    let mut options = request.options();
    options.any(|(code, data)| code == code::MESSAGE_TYPE && data.first() == Some(&LEASE_QUERY))
}

/// The hook refuses an option 54 that is not Kea's own, and does not read sub-option 11.
pub fn drop_served_id(query: &mut Message, control: &Control) {
    if is_one(query) && query.fixed(code::SERVER_ID).is_some_and(|id| control.serves(id)) {
        query.remove(code::SERVER_ID);
    }
}

impl<M: LeaseMap> Forwarder<M> {
    pub(super) fn may_ask_in_place_of(&self, query: &Message, cx: &Context<'_, M>) -> bool {
        let is_current = cx.freshness.is_synced && cx.control.shadow != Control::IN_DOUBT;
        let mut askers = self.routes.own_addresses().chain([query.header.giaddr.into()]);
        // The hook may answer to port 67 whatever we ask for.
        let has_port_67 = self.routes.relay_port.is_none();
        is_current
            && has_port_67
            && askers.all(|address| cx.site.requesters.include(v4(address).into()))
    }

    /// No reply comes back here.
    pub(super) fn leave_to_kea(&self, mut query: Message, cx: &mut Context<'_, M>) {
        query.header.hops = query.header.hops.saturating_add(1);
        drop_served_id(&mut query, cx.control);
        let peers = self.routes.chosen(Targets::ALL).map(|route| route.peer);
        cx.actions.extend(peers.map(|peer| Action::ToKea { peer, payload: query.to_bytes() }));
    }
}
