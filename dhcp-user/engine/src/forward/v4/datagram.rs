//! Long replies. A packet socket sends below IP, so what IP would do for Kea is done here.

use dhcp_ebpf::wire::{IP_LEN, Layers, PROTOCOL_UDP, UDP_LEN, udp_layers};

use super::checksum;

const MORE_FRAGMENTS: u16 = 0x2000;

/// A frame that is addressed as `model` is, and carries `payload`. `None` if no datagram holds it.
pub(super) fn carrying(model: &[u8], payload: &[u8]) -> Option<Vec<u8>> {
    let Layers { ip_at, udp_at, .. } = udp_layers(model)?;
    let (link, ip) = (model.get(..ip_at)?, model.get(ip_at..)?.first_chunk::<IP_LEN>()?);
    let len = u16::try_from(UDP_LEN + payload.len()).ok()?.to_be_bytes();
    let ports = model.get(udp_at..udp_at + 4)?;
    let sum = checksum::of(&[&ip[12..], &[0, PROTOCOL_UDP], &len, ports, &len, payload]);
    packet(link, *ip, &[ports, &len, &sum, payload].concat())
}

/// A reply's frame as packets of at most `mtu` bytes, which a router may split further. Nobody
/// would hear its "fragmentation needed".
pub fn fragments(frame: &[u8], mtu: usize) -> Option<Vec<Vec<u8>>> {
    let Layers { ip_at, udp_at, .. } = udp_layers(frame)?;
    let (link, mut ip) = (frame.get(..ip_at)?, *frame.get(ip_at..)?.first_chunk::<IP_LEN>()?);
    let udp = frame.get(udp_at..)?;
    // The UDP checksum makes the id, so nodes that share an address need not agree on a counter.
    ip[4..6].copy_from_slice(udp.get(6..UDP_LEN)?);
    let room = mtu.checked_sub(IP_LEN).filter(|&room| room >= 8)?;
    let step = if udp.len() <= room { room } else { room / 8 * 8 };
    let fragment = |(place, part): (usize, &[u8])| {
        let more = if place * step + part.len() < udp.len() { MORE_FRAGMENTS } else { 0 };
        ip[6..8].copy_from_slice(&(more | (place * step / 8) as u16).to_be_bytes());
        packet(link, ip, part)
    };
    udp.chunks(step).enumerate().map(fragment).collect()
}

fn packet(link: &[u8], mut ip: [u8; IP_LEN], data: &[u8]) -> Option<Vec<u8>> {
    ip[2..4].copy_from_slice(&u16::try_from(IP_LEN + data.len()).ok()?.to_be_bytes());
    let sum = checksum::of(&[&ip[..10], &ip[12..]]);
    ip[10..12].copy_from_slice(&sum);
    Some([link, &ip, data].concat())
}
