//! Tells our requests from all other traffic, by reading as little as it can.

use super::code::port;
use super::{BOOT_REPLY, BROADCAST, IP_LEN, PROTOCOL_UDP, UDP_LEN, same_mac};
use crate::maps::{Control, Ipv4, Mac, OnLinkKey, plain};

const ETHERTYPE_IPV4: [u8; 2] = [0x08, 0x00];
const ETHERTYPE_AT: usize = 12;
const TAG_LEN: usize = 4;
/// "More fragments" and the fragment offset.
const FRAGMENTED: u16 = 0x3fff;

/// Bytes in a packet. The verifier refuses a slice's bounds checks on packet memory.
pub trait Packet {
    fn get<const N: usize>(&self, at: usize) -> Option<[u8; N]>;
}

impl Packet for [u8] {
    fn get<const N: usize>(&self, at: usize) -> Option<[u8; N]> {
        <[u8]>::get(self, at..)?.first_chunk().copied()
    }
}

/// Where the headers are in a UDP packet.
#[derive(Clone, Copy)]
pub struct Layers {
    pub ip_at: usize,
    pub udp_at: usize,
    /// The outer tag's VLAN, or 0.
    pub vlan: u16,
}

plain! {
    /// How a request reached this node.
    pub struct Arrival {
        /// The length of the Ethernet header, tags included.
        pub link_len: u32,
        /// The served address that replies come from.
        pub served: Ipv4,
        /// An address in the subnet of the link that the frame came from, if clients on that link
        /// are served and the request was a broadcast. Otherwise 0.
        pub on_link: Ipv4,
        /// The MAC that replies come from.
        pub own_mac: Mac,
        /// The frame may have had a VLAN tag that the NIC took off.
        pub tag_hidden: u16,
    }
}

/// The headers of a packet to one of DHCP's server ports.
#[inline(always)]
pub fn layers<P: Packet + ?Sized>(packet: &P) -> Option<Layers> {
    let layers = udp_layers(packet)?;
    let port = u16::from_be_bytes(packet.get(layers.udp_at + 2)?);
    matches!(port, port::SERVER | port::BOOT_SERVER).then_some(layers)
}

/// The same for any port.
#[inline(always)]
pub fn udp_layers<P: Packet + ?Sized>(packet: &P) -> Option<Layers> {
    let (ip_at, vlan) = after_link(packet, ETHERTYPE_IPV4)?;
    let [version_and_len, .., fragment_high, fragment_low, _ttl, protocol] =
        packet.get::<10>(ip_at)?;
    let whole = u16::from_be_bytes([fragment_high, fragment_low]) & FRAGMENTED == 0;
    let ip_len = usize::from(version_and_len & 15) * 4;
    (protocol == PROTOCOL_UDP && whole && version_and_len >> 4 == 4 && ip_len >= IP_LEN)
        .then_some(())?;
    Some(Layers { ip_at, udp_at: ip_at + ip_len, vlan })
}

/// Where the Ethernet header ends, and the outer tag's VLAN or 0, if the frame has this type.
#[inline(always)]
pub fn after_link<P: Packet + ?Sized>(packet: &P, ethertype: [u8; 2]) -> Option<(usize, u16)> {
    let is_tag = |at| matches!(packet.get(at), Some([0x81, 0x00] | [0x88, 0xa8]));
    let (mut type_at, mut vlan) = (ETHERTYPE_AT, 0);
    if packet.get(type_at)? != ethertype {
        is_tag(type_at).then_some(())?;
        vlan = u16::from_be_bytes(packet.get(type_at + 2)?) & 0xfff;
        type_at += if is_tag(type_at + TAG_LEN) { 2 * TAG_LEN } else { TAG_LEN };
        (packet.get(type_at)? == ethertype).then_some(())?;
    }
    Some((type_at + 2, vlan))
}

/// Whether the packet is a request for this node. `on_link` looks up the map of that name.
#[inline(always)]
pub fn recognise<P: Packet + ?Sized>(
    packet: &P,
    layers: Layers,
    control: &Control,
    interface_index: u32,
    on_link: impl FnOnce(OnLinkKey) -> Option<Ipv4>,
) -> Option<Arrival> {
    // Kea's replies come to port 67 too, and the node's own address may be a served one.
    (packet.get(layers.udp_at + UDP_LEN) != Some([BOOT_REPLY])).then_some(())?;
    let (to, destination): (Mac, _) = (packet.get(0)?, packet.get(layers.ip_at + 16)?);
    let (interface, own_mac, hides_tags) = match control.interface(interface_index, to) {
        Some(interface) => (interface.index, interface.mac, u16::from(interface.hides_tags)),
        None => (interface_index, to, 0),
    };
    let (served, on_link) = if control.serves(destination) {
        (destination, [0; 4])
    } else if destination == BROADCAST && control.on_link != 0 {
        (packet.get(layers.udp_at + 2)? == port::SERVER.to_be_bytes()).then_some(())?;
        (control.served[0], on_link(OnLinkKey { interface, vlan: layers.vlan.into() })?)
    } else {
        return None;
    };

    // A switch floods frames for another node to this one too, and that node has the same address.
    let is_group = to[0] & 1 != 0;
    (is_group || same_mac(to, own_mac)).then_some(Arrival {
        link_len: layers.ip_at as u32,
        served,
        on_link,
        own_mac,
        tag_hidden: hides_tags & u16::from(layers.ip_at == ETHERTYPE_AT + 2),
    })
}
