//! A reply under construction, and the headers that send it on its way.

use core::mem::offset_of;
use core::ops::ControlFlow::Continue;

use zerocopy::{IntoBytes, transmute_ref};

use super::checksum::{complement, fold, for_udp, sum, to_unfinished};
use super::code::{self, port};
use super::{
    Append, Arrival, BROADCAST, BROADCAST_FLAG, Frame, HEADER_LEN, Header, IP_LEN, Ip, LINK_ROOM,
    OPTIONS_ROOM, PROTOCOL_UDP, STRIDE, UDP_LEN, UNSET, Udp,
};
use crate::maps::{Ipv4, Mac, plain};
use crate::verifier::{barrier, chunk, chunk_mut, copy, opaque, repeat_hot, set_chunk};

/// Some relays drop a message under 300 bytes (RFC 1542, section 2.1).
const MIN_OPTIONS_LEN: usize = 300 - HEADER_LEN;

plain! {
    pub struct Reply {
        pub frame: Frame,
        /// The length of the options so far. Past the buffer's end it still counts, and the bytes
        /// wrap around, so check it before [`Reply::finish`].
        pub options_len: u32,
        link_len: u32,
        sum: u64,
        /// What `sname` and `file` add to the checksum. It is 0 only if both are empty.
        pub names_sum: u32,
        zero: u32,
    }
}

/// Where a reply goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Destination {
    pub mac: Mac,
    pub address: Ipv4,
    pub port: u16,
}

impl Destination {
    /// RFC 2131, section 4.1, for the reply whose header is `reply`. A routed reply goes back to
    /// the MAC that the request came from.
    #[inline(always)]
    pub fn of(request: &Frame, arrival: &Arrival, reply: &Header) -> Self {
        let [_, _, _, _, _, _, mac @ ..] = link_bytes::<12>(&request.link, arrival);
        let (mac, address, port) = if request.udp.destination == port::BOOT_SERVER.to_be_bytes() {
            (mac, request.ip.source, u16::from_be_bytes(request.udp.source))
        } else if reply.giaddr != UNSET {
            (mac, reply.giaddr, port::SERVER)
        } else if request.dhcp.ciaddr != UNSET {
            (mac, request.dhcp.ciaddr, port::CLIENT)
        } else if request.ip.source != UNSET {
            (mac, request.ip.source, port::CLIENT)
        } else if reply.flags[0] & BROADCAST_FLAG != 0
            || reply.yiaddr == UNSET
            || !reply.is_ethernet()
        {
            (everyone(), BROADCAST, port::CLIENT)
        } else {
            (reply.chaddr, reply.yiaddr, port::CLIENT)
        };
        Self { mac, address, port }
    }
}

/// The broadcast MAC. As a constant it would be written by `memset`.
#[inline(always)]
fn everyone() -> Mac {
    let [mac @ .., _, _] = (opaque(usize::MAX) as u64).to_ne_bytes();
    mac
}

/// Where the Ethernet header starts in [`Frame::link`]: 10, 6 or 2.
#[inline(always)]
pub fn link_start(link_len: u32) -> usize {
    opaque(LINK_ROOM.wrapping_sub(link_len as usize)).min(10)
}

#[inline(always)]
fn link_bytes<const N: usize>(link: &[u8; LINK_ROOM], arrival: &Arrival) -> [u8; N] {
    link[link_start(arrival.link_len)..].first_chunk().copied().unwrap_or([0; N])
}

impl Append for Reply {
    #[inline(always)]
    fn buffer(&mut self) -> (&mut [u8; OPTIONS_ROOM], &mut u32) {
        (&mut self.frame.options, &mut self.options_len)
    }
}

impl Reply {
    /// Appends the first `len` of `bytes`.
    #[inline(always)]
    pub fn push_start<const N: usize>(&mut self, bytes: &[u8; N], len: u32) {
        if let Some(place) = chunk_mut::<N, _>(&mut self.frame.options, self.options_len as usize) {
            if let (Some(place), Some(bytes)) =
                (place.first_chunk_mut::<STRIDE>(), bytes.first_chunk())
                && opaque(len as usize) <= STRIDE
            {
                copy(place, bytes);
            } else {
                copy(place, bytes);
            }
        }
        self.options_len += len;
    }

    /// Appends those options that have a number.
    #[inline(always)]
    pub fn push_numbers(&mut self, options: [(u8, Option<u32>); 3]) {
        let Some(place) = chunk_mut::<24, _>(&mut self.frame.options, self.options_len as usize)
        else {
            return;
        };
        let mut len = 0;
        for (code, number) in options {
            if let Some(number) = number
                && let Some(place) = place[len..].first_chunk_mut()
            {
                let word = u64::from(code) | 4 << 8 | u64::from(number.swap_bytes()) << 16;
                copy(place, &word.to_le_bytes());
                len += 6;
            }
        }
        self.options_len += len as u32;
    }

    #[inline(always)]
    pub fn push_option(&mut self, code: u8, data: [u8; 4]) {
        self.push([code, 4]);
        self.push(data);
    }

    /// Sets [`Reply::names_sum`].
    #[inline(always)]
    pub fn sum_names(&mut self) {
        let Header { sname, file, .. } = &self.frame.dhcp;
        // A part at a time: in one expression LLVM loads every word first, and spills most of them.
        self.sum = sum(sname);
        for part in file.as_chunks::<64>().0 {
            barrier();
            self.sum += sum(part);
        }
        self.names_sum = fold(fold(self.sum)) as u32;
    }

    /// Ends and pads the options, and writes the UDP, IP and Ethernet headers. The request's VLAN
    /// tags are kept. [`Reply::names_sum`] must be set.
    #[inline(always)]
    pub fn finish(&mut self, request: &Frame, arrival: &Arrival, to: Destination) {
        // With the padding, and zeros for the checksum to run over up to its next stride.
        let mut end = [0; 64];
        end[0] = code::END;
        set_chunk(&mut self.frame.options, self.options_len as usize, end);
        self.options_len = (self.options_len + 1).max(MIN_OPTIONS_LEN as u32);
        self.link_len = arrival.link_len;

        copy(&mut self.frame.link, &request.link);
        if let Some(macs) = self.frame.link[link_start(arrival.link_len)..].first_chunk_mut::<12>()
        {
            macs[..6].copy_from_slice(&to.mac);
            macs[6..].copy_from_slice(&arrival.own_mac);
        }
        let udp_len = (UDP_LEN + HEADER_LEN) as u16 + self.options_len as u16;
        let ip = Ip {
            version_and_len: 0x45,
            tos: 0,
            total_len: (IP_LEN as u16 + udp_len).to_be_bytes(),
            id: [0; 2],
            // "Don't fragment", which lets the id be a constant (RFC 6864).
            fragment: [0x40, 0],
            ttl: 64,
            protocol: PROTOCOL_UDP,
            checksum: [0; 2],
            source: arrival.served,
            destination: to.address,
        };
        self.frame.ip = Ip { checksum: complement(sum::<IP_LEN>(transmute_ref!(&ip))), ..ip };
        self.frame.udp = Udp {
            source: request.udp.destination,
            destination: to.port.to_be_bytes(),
            len: udp_len.to_be_bytes(),
            checksum: [0; 2],
        };
        self.frame.udp.checksum = self.udp_checksum();
    }

    #[inline(always)]
    fn udp_checksum(&mut self) -> [u8; 2] {
        const FIRST: usize = MIN_OPTIONS_LEN.next_multiple_of(STRIDE);
        let Frame { udp, dhcp, options, .. } = &self.frame;
        self.sum = self.pseudo_header_sum() + sum::<UDP_LEN>(transmute_ref!(udp));
        barrier();
        let before_names = dhcp.as_bytes().first_chunk::<{ offset_of!(Header, sname) }>();
        self.sum += before_names.map_or(0, sum) + u64::from(self.names_sum) + sum(&dhcp.cookie);
        barrier();
        self.sum += options.first_chunk::<FIRST>().map_or(0, sum);
        if self.options_len as usize > FIRST {
            repeat_hot::<2>(
                (self.options_len as usize - FIRST).div_ceil(STRIDE),
                #[inline(always)]
                |i| {
                    self.sum += sum::<STRIDE>(&chunk(&self.frame.options, FIRST + i * STRIDE));
                    Continue(())
                },
            );
        }
        for_udp(self.sum)
    }

    /// What to add to the finished UDP checksum, in ones' complement, to get the pseudo-header's sum.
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
        self.options_len as usize + IP_LEN + UDP_LEN + HEADER_LEN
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
}
