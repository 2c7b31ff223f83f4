//! A request, copied out of the packet and indexed.

use core::ops::ControlFlow::Continue;

use super::code::member;
use super::{Arrival, Frame, IP_LEN, Ia, MAX_MESSAGE_LEN};
use crate::bits::Bits;
use crate::digest::mix;
use crate::maps::plain;
use crate::v6::maps::{Duid, Ipv6};
use crate::v6::steps::Fault;
use crate::verifier::{opaque, reload, repeat, word};
use crate::wire::{LINK_ROOM, UDP_LEN};

/// A request with more relays, IAs or options than these misses.
pub const MAX_RELAYS: usize = 4;
pub const MAX_IAS: usize = 4;
pub const MAX_OPTIONS: usize = 32;
pub(super) const MAX_PARTS: usize = 2 * MAX_OPTIONS;

plain! {
    pub struct Request {
        pub frame: Frame,
        pub arrival: Arrival,
        /// The codes of the client's options, but for its IAs. `spans` is valid only for these.
        pub present: Bits,
        /// Those of the relays' options.
        pub relayed: Bits,
        pub(super) spans: [Span; 256],
        /// All zeros if the request has none, or one that is too long.
        pub client: Duid,
        pub server: Duid,
        /// That of the relay nearest to the client which gives a global one, or 0.
        pub link_address: Ipv6,
        /// The outermost comes first.
        pub relays: [Relay; MAX_RELAYS],
        pub ias: [Ia; MAX_IAS],
        /// What the fingerprint covers, besides the IAs.
        pub(super) parts: [Part; MAX_PARTS],
        pub(super) part_count: u32,
        pub relay_count: u32,
        pub ia_count: u32,
        /// How many bytes of the packet are in `frame`, from the IP header on.
        pub ip_len: u32,
        /// The type and the transaction id of the client's message.
        pub header: [u8; 4],
        /// [`Request::UNUSUAL`] and [`Request::ODD`].
        pub marks: u32,
        /// The state of the walk: the options still to read, and the message inside them.
        pub(super) cursor: u32,
        pub(super) end: u32,
        pub(super) inner: Span,
        pub(super) fault: Fault,
        digest: u64,
        sum: u64,
    }

    /// Some bytes of [`Frame::message`].
    pub struct Span {
        at: u16,
        len: u16,
    }

    pub struct Relay {
        /// Where its Relay-forward starts.
        pub at: u32,
        /// The data of options 18 and 135, or [`Span::NONE`].
        pub interface_id: Span,
        pub port: Span,
        zero: u32,
    }

    pub struct Part {
        pub(super) span: Span,
        /// Tells what the bytes are, and whose.
        pub(super) label: u32,
    }
}

impl Span {
    pub const NONE: Self = Self { at: 0, len: 0 };

    #[inline(always)]
    pub fn new(at: usize, len: usize) -> Self {
        Self { at: at as u16, len: len as u16 }
    }

    #[inline(always)]
    pub fn at(self) -> usize {
        self.at.into()
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        self.len.into()
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }
}

impl AsMut<Fault> for Request {
    #[inline(always)]
    fn as_mut(&mut self) -> &mut Fault {
        &mut self.fault
    }
}

impl Request {
    /// The most bytes that fit, from the IP header on.
    pub const MAX_IP_LEN: usize = IP_LEN + UDP_LEN + MAX_MESSAGE_LEN;
    /// Only Kea's own answer shows what it makes of some option.
    pub const UNUSUAL: u32 = 1;
    /// The index lacks something: a long DUID, or an IA or a part of one.
    pub const ODD: u32 = 2;

    /// Copies in a packet on the host. The kernel does the same with a helper.
    pub fn load(&mut self, packet: &[u8], arrival: Arrival) {
        let link_len = arrival.link_len as usize;
        let packet = &packet[..packet.len().min(link_len + Self::MAX_IP_LEN)];
        let frame = zerocopy::IntoBytes::as_mut_bytes(&mut self.frame);
        frame[LINK_ROOM - link_len..][..packet.len()].copy_from_slice(packet);
        self.arrival = arrival;
        self.ip_len = packet.len().saturating_sub(link_len) as u32;
    }

    #[inline(always)]
    pub fn is(&self, mark: u32) -> bool {
        self.marks & mark != 0
    }

    /// The type of the client's message.
    #[inline(always)]
    pub fn message(&self) -> u8 {
        self.header[0]
    }

    #[inline(always)]
    pub fn has(&self, code: u16) -> bool {
        self.present.contains(member(code))
    }

    /// The data of one of the client's options.
    #[inline(always)]
    pub fn option(&self, code: u16) -> Option<Span> {
        self.has(code).then(|| self.spans[usize::from(member(code))])
    }

    #[inline(always)]
    pub fn relay(&self, i: usize) -> &Relay {
        &self.relays[opaque(i) % MAX_RELAYS]
    }

    #[inline(always)]
    pub fn ia(&self, i: usize) -> &Ia {
        &self.ias[opaque(i) % MAX_IAS]
    }

    /// What [`crate::digest::of`] gives for these bytes.
    #[inline(always)]
    pub fn digest_of(&mut self, seed: u64, span: Span) -> u64 {
        self.digest = mix(seed, span.len() as u64 + 1);
        self.inner = span;
        repeat(span.len().div_ceil(8), |i| {
            let (at, len) = (self.inner.at() + i * 8, self.inner.len().wrapping_sub(i * 8));
            self.digest = mix(self.digest, word(&self.frame.message, at, len));
            Continue(())
        });
        reload(&self.digest)
    }

    /// A digest, never 0, of everything in the request that a reservation or a hook could act on.
    /// A client's Request, Renew and Rebind have the same, in whatever order their options come.
    #[inline(always)]
    pub fn fingerprint(&mut self) -> u64 {
        self.sum = 0;
        repeat(self.part_count as usize, |i| {
            let Part { span, label } = self.parts[opaque(i) % MAX_PARTS];
            let digest = self.digest_of(label.into(), span);
            self.sum = self.sum.wrapping_add(mix(digest, 0));
            Continue(())
        });
        repeat(self.ia_count as usize, |i| {
            self.sum = self.sum.wrapping_add(mix(mix(0, self.ia(i).key()), 0));
            Continue(())
        });
        reload(&self.sum) | 1
    }

    /// Stands for the client in the limits on misses. Without a DUID, its address is in these bytes.
    #[inline(always)]
    pub fn sender(&self) -> u64 {
        let words = match self.client.len {
            0 => &self.frame.message[16..48],
            _ => zerocopy::IntoBytes::as_bytes(&self.client),
        };
        words.as_chunks().0.iter().fold(0, |digest, word| mix(digest, u64::from_le_bytes(*word)))
    }
}
