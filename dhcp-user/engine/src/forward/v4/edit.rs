//! What changes on the way to Kea, and on the way back.

use dhcp_ebpf::maps::{Control, Ipv4, Timers};
use dhcp_ebpf::wire::code::{self, message, relay};
use dhcp_ebpf::wire::{BROADCAST_FLAG, UNSET};

use super::Message;
use crate::Seconds;

/// How to tell a client its ordinary time, when Kea was asked for more.
#[derive(Clone, Copy, Debug)]
pub struct Cut {
    /// What Kea was asked for.
    pub asked: Seconds,
    pub ordinary: Seconds,
    /// No class that only Kea can evaluate might set another lifetime.
    pub certain: bool,
    pub timers: Timers,
}

/// An address in the client's subnet, and how Kea is told of it.
#[derive(Clone, Copy, Debug)]
pub enum Selection {
    /// In sub-option 5 of option 82.
    Link(Ipv4),
    /// In option 118, for a Kea that ignores that sub-option.
    Subnet(Ipv4),
}

/// The option 54 that the client must see.
pub fn server_id(request: &Message, served: Ipv4, control: &Control) -> Ipv4 {
    let selected = request.fixed(code::SERVER_ID).filter(|&address| control.serves(address));
    let relays =
        request.relay_address(relay::SERVER_ID_OVERRIDE).filter(|&address| address != UNSET);
    selected.or(relays).unwrap_or(served)
}

/// The request as Kea gets it, but for `giaddr`, which depends on the route to each peer.
pub fn for_kea(
    request: &Message,
    selection: Selection,
    server_id: Ipv4,
    lease_time: Option<Seconds>,
) -> Message {
    let mut out = request.clone();
    out.header.hops = out.header.hops.saturating_add(1);
    if request.kind() == Some(message::INFORM) {
        // Otherwise Kea answers the client directly.
        out.header.ciaddr = UNSET;
    }
    if let Some(Seconds(time)) = lease_time {
        out.set(code::LEASE_TIME, &time.to_be_bytes());
    }

    let mut ours = Vec::new();
    // Kea takes a selection of 0.0.0.0, or of another length, as none, and would go by our `giaddr`.
    let is_usable = |address: Option<Ipv4>| address.is_some_and(|address| address != UNSET);
    let names_link = is_usable(request.relay_address(relay::LINK_SELECTION));
    match selection {
        _ if is_usable(request.fixed(code::SUBNET_SELECTION)) => {}
        Selection::Subnet(address) => out.set(code::SUBNET_SELECTION, &address),
        Selection::Link(_) if names_link => {}
        Selection::Link(address) => {
            ours.extend([relay::LINK_SELECTION, 4].into_iter().chain(address))
        }
    }
    let names_server = request.relay_address(relay::SERVER_ID_OVERRIDE) == Some(server_id);
    if !names_server {
        ours.extend([relay::SERVER_ID_OVERRIDE, 4].into_iter().chain(server_id));
    }
    // Ours go first, where a sub-option that is cut short cannot swallow them.
    let theirs = request.relay_options_with(|code| match code {
        relay::LINK_SELECTION => names_link,
        relay::SERVER_ID_OVERRIDE => names_server,
        _ => true,
    });
    set_relay_options(&mut out, &[ours, theirs].concat());
    out
}

/// Has Kea reply to the port that the request comes from (RFC 8357). The RFC's sub-option is empty,
/// but Kea 2.6 and 3.0 drop a request unless it has two bytes.
pub(super) fn name_relay_port(request: &mut Message, port: u16) {
    let ours = [[relay::SOURCE_PORT, 2], port.to_be_bytes()].concat();
    let theirs = request.relay_options_with(|code| code != relay::SOURCE_PORT);
    set_relay_options(request, &[ours, theirs].concat());
}

fn set_relay_options(request: &mut Message, all: &[u8]) {
    request.remove(code::RELAY_AGENT);
    all.chunks(255).for_each(|part| request.push(code::RELAY_AGENT, part));
}

/// Kea's reply as if Kea had got `request` itself, at the address `server_id`.
pub fn for_client(
    mut reply: Message,
    request: &Message,
    server_id: Ipv4,
    cut: Option<Cut>,
) -> Message {
    let (asked, kind) = (&request.header, reply.kind());
    (reply.header.xid, reply.header.giaddr) = (asked.xid, asked.giaddr);
    if !matches!(kind, None | Some(message::OFFER | message::ACK | message::NAK)) {
        // In the answer to a lease query, options 54 and 82 are data.
        return reply;
    }
    reply.header.hops = asked.hops;
    if asked.giaddr == UNSET {
        // Kea changes them only for a relay's sake, as 3.0 does in a NAK.
        reply.header.flags = asked.flags;
    }

    let mut relayed = true;
    if request.kind() == Some(message::INFORM) && (asked.ciaddr != UNSET || asked.giaddr == UNSET) {
        // Kea answers these straight to the client.
        (reply.header.ciaddr, reply.header.flags) = (asked.ciaddr, asked.flags);
        (reply.header.hops, reply.header.giaddr, relayed) = (0, UNSET, false);
    }
    if kind == Some(message::NAK) && asked.giaddr != UNSET {
        // RFC 2131, section 4.3.2: the client may have no usable address.
        reply.header.flags[0] |= BROADCAST_FLAG;
    }
    if kind.is_some() {
        reply.set(code::SERVER_ID, &server_id);
    }
    if let Some((cut, granted)) = cut.zip(reply.lease_time().map(Seconds))
        && granted > cut.ordinary
        && (cut.certain || granted <= cut.asked)
    {
        reply.set(code::LEASE_TIME, &cut.ordinary.0.to_be_bytes());
        let (renew, rebind) = cut.timers.for_lease(cut.ordinary.0);
        for (code, time) in [(code::RENEWAL_TIME, renew), (code::REBINDING_TIME, rebind)] {
            reply.remove(code);
            time.into_iter().for_each(|time| reply.push(code, &time.to_be_bytes()));
        }
    }

    if !request.has(code::SUBNET_SELECTION) {
        reply.remove(code::SUBNET_SELECTION);
    }
    reply.remove(code::RELAY_AGENT);
    let echoed = request
        .options()
        .filter(|(code, data)| relayed && *code == code::RELAY_AGENT && !data.is_empty());
    echoed.for_each(|(code, data)| reply.push(code, data));
    reply
}
