//! DHCPv6 end to end, in the lab.

mod commands;
mod failover;
mod families;
mod forwarding;
mod holds;
mod kea_alone;
mod lifecycle;
mod odd_packets;
mod renewals;
mod staleness;

use dhcp_lab::v6::{Message, code};
use dhcp_lab::{Kea, Node, wait_until};

/// A lease that stays fresh for the whole of a test, so that its renewals can hit at once.
const LONG: u32 = 1200;
/// The valid and preferred lifetime, T1 and T2 of such a lease.
const ORDINARY: [u32; 4] = [LONG, 900, 450, 720];

const QUICK_SYNC: [&str; 2] = ["--sync-interval", "1s"];

/// Has Kea extend the leases to `seconds` behind the node's back, as another node would.
fn hold_at(kea: &Kea, renewal: &Message, seconds: u32) {
    let reply = kea.v6().reply(&renewal.clone().hinting(seconds));
    assert!(reply.leases().iter().all(|lease| lease.valid == seconds), "{reply:?}");
}

/// Kea's valid lifetime for each lease that `message` names.
fn lifetimes_in(kea: &Kea, message: &Message) -> Vec<u32> {
    kea.leases6_in(message).iter().map(|lease| lease.lifetime).collect()
}

/// A number in the IPv6 part of the node's status, such as `/sync/completed`.
#[track_caller]
fn figure(node: &Node, pointer: &str) -> u64 {
    let status = node.status6();
    let figure = status.pointer(pointer).and_then(|it| it.as_u64());
    figure.unwrap_or_else(|| panic!("no {pointer} in {status:#}"))
}

/// Waits until a sync that started after this call has ended.
#[track_caller]
fn wait_for_sync(node: &Node) {
    let before = figure(node, "/sync/completed");
    wait_until("a sync", || figure(node, "/sync/completed") >= before + 2);
}

/// The request as it leaves its fifth relay, which is more than the kernel looks through.
fn five_relays_deep(request: &Message) -> Message {
    (1..5).fold(request.clone(), |request, _| request.relayed_again())
}

/// The request with a host name in option 39, for the server to put into DNS.
fn named(request: &Message, name: &str) -> Message {
    request.clone().with(code::FQDN, [&[1, name.len() as u8], name.as_bytes()].concat())
}
