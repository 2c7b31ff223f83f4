//! The checksums of a miss. A packet socket gets a frame before IP and UDP have checked it, and
//! Kea would get it with fresh ones.

use dhcp_ebpf::wire::{Layers, PROTOCOL_UDP};

use super::Arrived;

/// Whether the sums are right, as far as there are any. A datagram that is cut short passes here,
/// and is refused as malformed.
pub fn is_intact(arrived: &Arrived<'_>, Layers { ip_at, udp_at, .. }: Layers) -> bool {
    let ip = arrived.frame.get(ip_at..udp_at).unwrap_or_default();
    let udp_is_intact = || {
        let udp = arrived.frame.get(udp_at..)?;
        let [.., high, low, a, b] = *udp.first_chunk::<8>()?;
        let datagram = udp.get(..u16::from_be_bytes([high, low]).into())?;
        // RFC 768: 0 means that the sender made none.
        Some(
            [a, b] == [0; 2]
                || adds_up(&[ip.get(12..20)?, &[0, PROTOCOL_UDP, high, low], datagram]),
        )
    };
    adds_up(&[ip]) && (arrived.udp_is_vouched_for || udp_is_intact().unwrap_or(true))
}

/// The checksum that makes `parts` add up. It is never 0, which UDP takes for none.
pub fn of(parts: &[&[u8]]) -> [u8; 2] {
    (0xffff - remainder(parts)).to_be_bytes()
}

pub fn adds_up(parts: &[&[u8]]) -> bool {
    remainder(parts) == 0
}

/// RFC 1071. Only the last part may have an odd length.
fn remainder(parts: &[&[u8]]) -> u16 {
    let sum = parts.iter().map(|part| {
        let (words, rest) = part.as_chunks();
        let words = words.iter().map(|&word| u64::from(u16::from_be_bytes(word)));
        words.sum::<u64>() + rest.first().map_or(0, |&last| u64::from(last) << 8)
    });
    (sum.sum::<u64>() % 0xffff) as u16
}
