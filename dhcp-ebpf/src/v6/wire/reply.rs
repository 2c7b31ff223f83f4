//! A reply under construction, and the headers that send it on its way.

use core::ops::ControlFlow::Continue;

use zerocopy::{IntoBytes, transmute_ref};

use super::code::{self, port};
use super::{
    Frame, IA_ADDRESS_LEN, IA_LEN, IA_PREFIX_LEN, IP_LEN, MAX_RELAYS, OPTION_HEADER_LEN,
    RELAY_HEADER_LEN, Request, message,
};
use crate::maps::plain;
use crate::v6::maps::{Duid, Lease, Told};
use crate::verifier::{barrier, chunk, copy, opaque, repeat_hot, set_chunk};
use crate::wire::checksum::{for_udp, sum, to_unfinished};
use crate::wire::{Append, OPTIONS_ROOM, PROTOCOL_UDP, STRIDE, UDP_LEN, link_start};

plain! {
    pub struct Reply {
        pub frame: Frame,
        /// The length of the message so far. Past the buffer's end it still counts, and the bytes
        /// wrap around, so check it before [`Reply::finish`].
        pub len: u32,
        link_len: u32,
        /// Where the message inside each Relay-reply starts.
        inner_at: [u32; MAX_RELAYS],
        sum: u64,
    }
}

impl Append for Reply {
    #[inline(always)]
    fn buffer(&mut self) -> (&mut [u8; OPTIONS_ROOM], &mut u32) {
        (&mut self.frame.message, &mut self.len)
    }
}

impl Reply {
    /// Writes a Relay-reply for each Relay-forward, and the header of the message inside them.
    #[inline(always)]
    pub fn begin(&mut self, request: &Request, kind: u8) {
        self.len = 0;
        repeat_hot::<1>(
            request.relay_count as usize,
            #[inline(always)]
            |i| {
                let (relay, from) = (request.relay(i), &request.frame.message);
                self.push([message::RELAY_REPLY]);
                self.push::<{ RELAY_HEADER_LEN - 1 }>(chunk(from, relay.at as usize + 1));
                for echoed in [&relay.interface_id, &relay.port] {
                    if !echoed.is_empty() {
                        let at = echoed.at().wrapping_sub(OPTION_HEADER_LEN);
                        self.push_from(from, at, OPTION_HEADER_LEN + echoed.len());
                    }
                }
                self.push_header(code::RELAY_MESSAGE, 0);
                self.inner_at[opaque(i) % MAX_RELAYS] = self.len;
                Continue(())
            },
        );
        let [_, a, b, c] = request.header;
        self.push([kind, a, b, c]);
    }

    #[inline(always)]
    pub fn push_header(&mut self, code: u16, len: usize) {
        self.push_number(u32::from(code) << 16 | len as u32);
    }

    #[inline(always)]
    fn push_number(&mut self, number: u32) {
        self.push(number.to_be_bytes());
    }

    #[inline(always)]
    pub fn push_duid(&mut self, code: u16, duid: &Duid) {
        self.push_header(code, duid.len.into());
        set_chunk::<32, _>(&mut self.frame.message, self.len as usize, *transmute_ref!(duid));
        self.len += u32::from(duid.len);
    }

    /// An IA with this one lease.
    #[inline(always)]
    pub fn push_ia(&mut self, lease: &Lease, told: &Told) {
        let (code, inner_code, inner_len) = match lease.prefix_len {
            0 => (code::IA_NA, code::IA_ADDRESS, IA_ADDRESS_LEN),
            _ => (code::IA_PD, code::IA_PREFIX, IA_PREFIX_LEN),
        };
        self.push_header(code, IA_LEN + OPTION_HEADER_LEN + inner_len);
        self.push(lease.iaid);
        self.push_number(told.renew);
        self.push_number(told.rebind);
        self.push_header(inner_code, inner_len);
        if code == code::IA_NA {
            self.push(lease.address);
        }
        self.push_number(told.preferred);
        self.push_number(told.valid);
        if code == code::IA_PD {
            self.push([lease.prefix_len as u8]);
            self.push(lease.address);
        }
    }

    /// Fills in the lengths, and writes the UDP, IP and Ethernet headers. The reply goes back to
    /// where the request came from, with its VLAN tags.
    #[inline(always)]
    pub fn finish(&mut self, request: &Request) {
        for i in 0..MAX_RELAYS {
            if i >= opaque(request.relay_count as usize) {
                break;
            }
            let (at, len) = (self.inner_at[i], self.len.wrapping_sub(self.inner_at[i]) as u16);
            set_chunk(&mut self.frame.message, at.wrapping_sub(2) as usize, len.to_be_bytes());
        }
        // For the checksum to run over, up to its next stride.
        set_chunk(&mut self.frame.message, self.len as usize, [0; 2 * STRIDE]);

        let (asked, arrival, frame) = (&request.frame, &request.arrival, &mut self.frame);
        self.link_len = arrival.link_len;
        copy(&mut frame.link, &asked.link);
        if let Some(macs) = frame.link[link_start(arrival.link_len)..].first_chunk_mut::<12>() {
            let [_, _, _, _, _, _, sender @ ..] = *macs;
            macs[..6].copy_from_slice(&sender);
            macs[6..].copy_from_slice(&arrival.own_mac);
        }
        let udp_len = (UDP_LEN as u16 + self.len as u16).to_be_bytes();
        let (ip, udp) = (&mut frame.ip, &mut frame.udp);
        (ip.version_class_and_flow, ip.payload_len) = ([0x60, 0, 0, 0], udp_len);
        (ip.next_header, ip.hop_limit) = (PROTOCOL_UDP, 64);
        copy(&mut ip.source, &arrival.served);
        copy(&mut ip.destination, &asked.ip.source);
        (udp.source, udp.len, udp.checksum) = (port::SERVER.to_be_bytes(), udp_len, [0; 2]);
        // RFC 8357, section 5.2.
        udp.destination =
            if request.relays[0].port.is_empty() { udp.source } else { asked.udp.source };
        barrier();
        self.sum = self.pseudo_header_sum() + sum::<UDP_LEN>(transmute_ref!(&self.frame.udp));
        repeat_hot::<6>(
            (self.len as usize).div_ceil(2 * STRIDE),
            #[inline(always)]
            |i| {
                for half in 0..2 {
                    self.sum += sum::<STRIDE>(&chunk(&self.frame.message, (2 * i + half) * STRIDE));
                    barrier();
                }
                Continue(())
            },
        );
        self.frame.udp.checksum = for_udp(self.sum);
    }

    /// As [for DHCPv4](crate::wire::Reply::to_unfinished_checksum).
    #[inline(always)]
    pub fn to_unfinished_checksum(&self) -> u32 {
        to_unfinished(self.frame.udp.checksum, self.pseudo_header_sum())
    }

    #[inline(always)]
    fn pseudo_header_sum(&self) -> u64 {
        let Frame { ip, udp, .. } = &self.frame;
        sum(&ip.source) + sum(&ip.destination) + sum(&[0, PROTOCOL_UDP, udp.len[0], udp.len[1]])
    }

    /// The length of the finished IP packet.
    #[inline(always)]
    pub fn ip_len(&self) -> usize {
        IP_LEN + UDP_LEN + self.len as usize
    }

    #[inline(always)]
    pub fn frame_len(&self) -> usize {
        self.link_len as usize + self.ip_len()
    }

    /// The finished frame.
    pub fn bytes(&self) -> &[u8] {
        let frame = &self.frame.as_bytes()[link_start(self.link_len)..];
        &frame[..self.frame_len().min(frame.len())]
    }

    /// Its UDP payload.
    pub fn message(&self) -> &[u8] {
        &self.frame.message[..OPTIONS_ROOM.min(self.len as usize)]
    }
}
