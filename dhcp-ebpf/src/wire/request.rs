//! A request, copied out of the packet and indexed.

use core::ops::ControlFlow::{Break, Continue};

use super::code::{self, relay};
use super::{
    Arrival, BOOT_REQUEST, COOKIE, Frame, HEADER_LEN, IP_LEN, LINK_ROOM, MAX_OPTIONS_LEN, UDP_LEN,
    UNSET,
};
use crate::bits::Bits;
use crate::digest::mix;
use crate::maps::{Ipv4, Lengths, plain};
use crate::reason::{Outcome, Reason, require};
use crate::verifier::{chunk, copy, reload, repeat, repeat_hot, word, zero};

plain! {
    pub struct Request {
        pub frame: Frame,
        pub arrival: Arrival,
        /// How many bytes of the packet are in `frame`, from the IP header on.
        pub ip_len: u32,
        /// The codes of the options. The rest of the index is valid only for these.
        pub present: Bits,
        /// Where each option starts in `frame.options`.
        pub starts: [u16; 256],
        /// Sub-options 5 and 11, or 0.
        pub link_selection: Ipv4,
        pub server_id_override: Ipv4,
        /// Where sub-option 1 starts, or 0.
        circuit_id: u64,
        /// Where the options end: at END, or else with the datagram.
        end: u32,
        cursor: u32,
        digest: u64,
    }
}

/// Where an option's data is in [`Frame::options`].
#[derive(Clone, Copy)]
pub struct Span {
    pub at: usize,
    pub len: usize,
}

impl Request {
    /// The most bytes that fit, from the IP header on.
    pub const MAX_IP_LEN: usize = IP_LEN + UDP_LEN + HEADER_LEN + MAX_OPTIONS_LEN;

    /// Copies in a packet on the host. The XDP program does the same with a helper.
    pub fn load(&mut self, packet: &[u8], arrival: Arrival) {
        let link_len = arrival.link_len as usize;
        let packet = &packet[..packet.len().min(link_len + Self::MAX_IP_LEN)];
        let frame = zerocopy::IntoBytes::as_mut_bytes(&mut self.frame);
        frame[LINK_ROOM - link_len..][..packet.len()].copy_from_slice(packet);
        self.arrival = arrival;
        self.ip_len = packet.len().saturating_sub(link_len) as u32;
    }

    /// Checks the headers and indexes the options. Afterwards the client is on Ethernet, and every
    /// option lies inside the datagram, occurs once and has a length that `lengths` allows.
    #[inline(always)]
    pub fn parse(&mut self, lengths: &[Lengths; 256]) -> Outcome {
        let Frame { ip, udp, dhcp, .. } = &self.frame;
        let total_len = usize::from(u16::from_be_bytes(ip.total_len));
        let udp_len = usize::from(u16::from_be_bytes(udp.len));
        let sound = ip.version_and_len == 0x45
            && total_len <= self.ip_len as usize
            && IP_LEN + udp_len <= total_len
            && udp_len >= UDP_LEN + HEADER_LEN
            && dhcp.op == BOOT_REQUEST
            && dhcp.cookie == COOKIE;
        require(sound, Reason::Malformed)?;
        require(dhcp.is_ethernet(), Reason::NotEthernet)?;

        self.end = (udp_len - UDP_LEN - HEADER_LEN) as u32;
        self.cursor = 0;
        copy(&mut self.present, &Bits::NONE);
        repeat_hot::<12>(
            MAX_OPTIONS_LEN,
            #[inline(always)]
            |_| {
                let at = self.cursor as usize;
                let [code, len] = chunk(&self.frame.options, at);
                if at >= self.end as usize {
                    return Break(());
                }
                if code == code::END {
                    self.end = self.cursor;
                    return Break(());
                }
                if code == code::PAD {
                    self.cursor += 1;
                    return Continue(());
                }
                let Lengths { min, max, align } = lengths[usize::from(code)];
                if self.present.contains(code) || len < min || len > max || len & align != 0 {
                    // Kea passes over an empty text.
                    if len == 0
                        && matches!(code, code::HOST_NAME | code::DOMAIN_NAME | code::VENDOR_ID)
                    {
                        self.cursor += 2;
                        return Continue(());
                    }
                    return Break(());
                }
                self.present.insert(code);
                self.starts[usize::from(code)] = at as u16;
                self.cursor += 2 + u32::from(len);
                Continue(())
            },
        );
        require(self.cursor == self.end && !self.has(code::OVERLOAD), Reason::OptionLayout)?;
        self.parse_relay_option()
    }

    #[inline(always)]
    fn parse_relay_option(&mut self) -> Outcome {
        const SUBSCRIBER_ID: u8 = 6;
        const FLAGS: u8 = 10;
        /// RFC 6607. No other sub-option may be empty.
        const VSS_CONTROL: u8 = 152;

        (self.link_selection, self.server_id_override, self.circuit_id) =
            (UNSET, UNSET, zero().into());
        let Some(option) = self.option(code::RELAY_AGENT) else { return Ok(()) };
        self.cursor = option.at as u32;
        let end = option.at + option.len;
        repeat(128, |_| {
            let [code, len, a, b, c, d] = chunk(&self.frame.options, self.cursor as usize);
            if self.cursor as usize >= end || (len == 0) != (code == VSS_CONTROL) {
                return Break(());
            }
            let address = [a, b, c, d];
            let [last] = chunk(&self.frame.options, self.cursor as usize + 1 + usize::from(len));
            let usable = |before: Ipv4| len == 4 && address != UNSET && before == UNSET;
            match code {
                relay::LINK_SELECTION if usable(self.link_selection) => {
                    self.link_selection = address
                }
                relay::SERVER_ID_OVERRIDE if usable(self.server_id_override) => {
                    self.server_id_override = address;
                }
                relay::CIRCUIT_ID if self.circuit_id == 0 => self.circuit_id = self.cursor.into(),
                relay::CIRCUIT_ID | relay::LINK_SELECTION | relay::SERVER_ID_OVERRIDE => {
                    return Break(());
                }
                // Kea parses these as numbers or text, and may trim one or drop the request.
                SUBSCRIBER_ID if last == 0 => return Break(()),
                FLAGS if len != 1 => return Break(()),
                code::PAD | 4 | 13..=18 | code::END => return Break(()),
                // Kea leaves out a sub-option with this number.
                code::MESSAGE_TYPE => return Break(()),
                relay::SOURCE_PORT => return Break(()),
                _ => {}
            }
            self.cursor += 2 + u32::from(len);
            Continue(())
        });
        require(option.len > 0 && self.cursor as usize == end, Reason::RelayOption)
    }

    #[inline(always)]
    pub fn has(&self, code: u8) -> bool {
        self.present.contains(code)
    }

    #[inline(always)]
    pub fn option(&self, code: u8) -> Option<Span> {
        self.has(code).then(|| self.data_after(self.starts[usize::from(code)].into()))
    }

    #[inline(always)]
    pub fn circuit_id(&self) -> Option<Span> {
        (self.circuit_id != 0).then(|| self.data_after(self.circuit_id as usize))
    }

    #[inline(always)]
    fn data_after(&self, start: usize) -> Span {
        let [len] = chunk(&self.frame.options, start + 1);
        Span { at: start + 2, len: len.into() }
    }

    /// An option of exactly `N` bytes, or zeros if it is absent. (The compiler may copy the unset
    /// payload of a `None`, which the verifier refuses.)
    #[inline(always)]
    pub fn fixed<const N: usize>(&self, code: u8) -> Result<[u8; N], Reason> {
        match self.option(code) {
            None => Ok([0; N]),
            Some(span) if span.len == N => Ok(chunk(&self.frame.options, span.at)),
            Some(_) => Err(Reason::OptionLayout),
        }
    }

    /// The digest of options 12 and 81, or 0 if there is neither.
    #[inline(always)]
    pub fn names_digest(&mut self) -> u64 {
        self.digest = 0;
        self.digest_option(code::HOST_NAME);
        self.digest_option(code::CLIENT_FQDN);
        self.digest
    }

    /// What [`crate::digest::of`] gives for these bytes of the options.
    #[inline(always)]
    pub fn digest_of(&mut self, seed: u64, span: Span) -> u64 {
        self.digest = seed;
        self.fold(span);
        self.digest
    }

    /// A digest, never 0, of everything in the request that a reservation or a hook could act on.
    #[inline(always)]
    pub fn fingerprint(&mut self) -> u64 {
        let Frame { udp, dhcp, .. } = &self.frame;
        let port = u16::from_ne_bytes(udp.destination);
        self.digest = u64::from(u32::from_ne_bytes(dhcp.giaddr)) << 16 | u64::from(port);
        self.fold(Span { at: 0, len: self.end as usize });
        self.digest | 1
    }

    #[inline(always)]
    fn digest_option(&mut self, code: u8) {
        if let Some(Span { at, len }) = self.option(code) {
            self.fold(Span { at: at - 2, len: len + 2 });
        }
    }

    #[inline(always)]
    fn fold(&mut self, span: Span) {
        self.digest = mix(self.digest, span.len as u64 + 1);
        repeat_hot::<3>(
            span.len.div_ceil(8),
            #[inline(always)]
            |i| {
                let word = word(&self.frame.options, span.at + i * 8, span.len - i * 8);
                self.digest = mix(reload(&self.digest), word);
                Continue(())
            },
        );
    }
}
