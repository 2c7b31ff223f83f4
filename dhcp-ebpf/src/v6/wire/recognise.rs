//! Tells our requests from all other traffic, by reading as little as it can.

use core::mem::offset_of;

use super::code::port;
use super::{IP_LEN, Ip, message, same};
use crate::maps::{Control, Mac, plain};
use crate::v6::maps::{Identity, Ipv6};
use crate::wire::{PROTOCOL_UDP, Packet, UDP_LEN, after_link, same_mac};

const ETHERTYPE_IPV6: [u8; 2] = [0x86, 0xdd];
const UNTAGGED_LEN: usize = 14;
/// A packet with more extension headers than this counts as other traffic.
pub const MAX_EXTENSIONS: usize = 4;

const HOP_BY_HOP: u8 = 0;
const ROUTING: u8 = 43;
const FRAGMENT: u8 = 44;
const DESTINATION_OPTIONS: u8 = 60;

plain! {
    /// How a request reached this node.
    pub struct Arrival {
        /// The served address that replies come from.
        pub served: Ipv6,
        /// The length of the Ethernet header, tags included.
        pub link_len: u32,
        /// From the start of the frame.
        pub udp_at: u32,
        /// The MAC that replies come from.
        pub own_mac: Mac,
        /// The frame may have had a VLAN tag that the NIC took off.
        pub tag_hidden: u8,
        /// Not 0: this is the first fragment of several.
        pub is_fragment: u8,
    }
}

/// A quick test that every request passes, and little else.
#[inline(always)]
pub fn may_be_request<P: Packet + ?Sized>(packet: &P) -> bool {
    let Some((ip_at, _)) = after_link(packet, ETHERTYPE_IPV6) else { return false };
    match packet.get(ip_at + offset_of!(Ip, next_header)) {
        Some([PROTOCOL_UDP]) => is_to_server(packet, ip_at + IP_LEN),
        Some([HOP_BY_HOP | ROUTING | FRAGMENT | DESTINATION_OPTIONS]) => true,
        _ => false,
    }
}

#[inline(always)]
fn is_to_server<P: Packet + ?Sized>(packet: &P, udp_at: usize) -> bool {
    packet.get(udp_at + 2) == Some(port::SERVER.to_be_bytes())
}

/// Where the UDP header is, and whether more fragments follow.
#[inline(always)]
fn find_udp<P: Packet + ?Sized>(packet: &P, ip_at: usize) -> Option<(usize, u8)> {
    let [version, .., mut next] = packet.get::<7>(ip_at)?;
    (version >> 4 == 6).then_some(())?;
    let (mut at, mut more) = (ip_at + IP_LEN, 0);
    for _ in 0..MAX_EXTENSIONS {
        if next == PROTOCOL_UDP {
            break;
        }
        let [following, len, high, low] = packet.get(at)?;
        at += match next {
            HOP_BY_HOP | ROUTING | DESTINATION_OPTIONS => usize::from(len) * 8 + 8,
            FRAGMENT if u16::from_be_bytes([high, low]) >> 3 == 0 => {
                more |= low & 1;
                8
            }
            _ => return None,
        };
        next = following;
    }
    (next == PROTOCOL_UDP).then_some((at, more))
}

/// Where the IP and the UDP header are, in any packet that has both.
pub fn udp_at(frame: &[u8]) -> Option<(usize, usize)> {
    let (ip_at, _) = after_link(frame, ETHERTYPE_IPV6)?;
    Some((ip_at, find_udp(frame, ip_at)?.0))
}

/// Whether the packet is a request for this node.
#[inline(always)]
pub fn recognise<P: Packet + ?Sized>(
    packet: &P,
    control: &Control,
    identity: &Identity,
    interface_index: u32,
) -> Option<Arrival> {
    let (ip_at, _) = after_link(packet, ETHERTYPE_IPV6)?;
    let (udp_at, is_fragment) = find_udp(packet, ip_at)?;
    // Kea's replies come to this port too, and the node's own address may be a served one.
    let is_reply = packet.get(udp_at + UDP_LEN) == Some([message::RELAY_REPLY]);
    (is_to_server(packet, udp_at) && !is_reply).then_some(())?;
    let served = packet.get(ip_at + offset_of!(Ip, destination))?;
    identity.served.iter().any(|it| same(it, &served)).then_some(())?;

    let to: Mac = packet.get(0)?;
    let (own_mac, hides_tags) = match control.interface(interface_index, to) {
        Some(interface) => (interface.mac, interface.hides_tags),
        None => (to, 0),
    };
    // A switch floods frames for another node to this one too, and that node has the same address.
    let is_group = to[0] & 1 != 0;
    (is_group || same_mac(to, own_mac)).then_some(Arrival {
        served,
        link_len: ip_at as u32,
        udp_at: udp_at as u32,
        own_mac,
        tag_hidden: hides_tags & u8::from(ip_at == UNTAGGED_LEN),
        is_fragment,
    })
}
