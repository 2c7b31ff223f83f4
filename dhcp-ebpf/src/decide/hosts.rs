//! Which reservation Kea finds for a request.

use core::ops::ControlFlow::{Break, Continue};

use zerocopy::transmute_ref;

use super::{Kind, Maps, Work};
use crate::digest::mix;
use crate::maps::{Classifier, Host, HostKey, Identifier, Key, Settings, Subnet, plain};
use crate::reason::{Outcome, Reason, require};
use crate::verifier::{chunk, copy, opaque, reload, repeat, word};
use crate::wire::{Request, Span, UNSET, code};

/// Each [`Identifier`] on the link, and then among the global reservations.
const LOOKUPS: usize = 8;
const DUID_TYPE: u8 = 255;
/// The type and the IAID.
const BEFORE_DUID: usize = 5;
const TEXT_AT: usize = core::mem::offset_of!(Host, text);

// Marks beside those of `Host`.
const FOUND: u8 = 64;
/// It is for another address than the one in question.
const ELSEWHERE: u8 = 128;

plain! {
    pub struct Reservation {
        /// Its numbers are 0 if there is none, or if it is unclear.
        pub host: Host,
        /// Lets a read of the text start anywhere.
        room: [u8; 104],
        key: HostKey,
        /// The [`HostKey::client`] that `host` was found by.
        pub client: u64,
        link: u32,
        /// One bit for each of the [`LOOKUPS`] that may find something.
        lookups: u16,
        /// Those of all that were found.
        marks: u8,
        zero: u8,
    }
}

impl Reservation {
    #[inline(always)]
    pub fn is(&self, mark: u8) -> bool {
        self.marks & mark != 0
    }

    /// As for a client that has none.
    #[inline(always)]
    pub fn clear(&mut self) {
        self.marks = 0;
        self.disregard();
    }

    #[inline(always)]
    fn disregard(&mut self) {
        let bytes: &mut [u8; size_of::<Host>()] = zerocopy::transmute_mut!(&mut self.host);
        if let Some(numbers) = bytes.first_chunk_mut() {
            copy(numbers, &[0; TEXT_AT]);
        }
    }

    /// Fills `field` with `len` bytes of the text, and then zeros.
    #[inline(always)]
    pub(super) fn unpack<const N: usize>(&self, at: usize, len: usize, field: &mut [u8; N]) {
        let bytes: &[u8; size_of::<Self>()] = transmute_ref!(self);
        repeat(N / 8, |i| {
            let word = word(bytes, TEXT_AT + at + i * 8, len.saturating_sub(i * 8));
            if let Some(place) = field.as_chunks_mut().0.get_mut(opaque(i)) {
                *place = word.to_le_bytes();
            }
            Continue(())
        });
    }
}

/// Looks on the link of `work.subnet`. Call [`settle`] before using the result.
#[inline(always)]
pub fn find(work: &mut Work, maps: &impl Maps, settings: &Settings) {
    work.reservation.clear();
    let Classifier { hosts_version, uses, .. } = &settings.classifier;
    if *hosts_version == 0 {
        return;
    }
    let Some(subnet) = maps.subnet(&Key { generation: work.generation, id: work.subnet }) else {
        return;
    };
    let identifiers = u16::from(uses & Classifier::IDENTIFIERS);
    let if_marked = |mark| identifiers * u16::from(subnet.is(mark));
    let found = &mut work.reservation;
    found.lookups = if_marked(Subnet::HOSTS) | if_marked(Subnet::GLOBAL_HOSTS) << (LOOKUPS / 2);
    (found.key.version, found.link) = (*hosts_version, subnet.link);
    repeat(LOOKUPS, |i| {
        let lookups = reload(&work.reservation.lookups) >> (i % 8);
        if lookups & 1 != 0 {
            look_up(work, maps, i);
        }
        if lookups > 1 { Continue(()) } else { Break(()) }
    });
}

#[inline(always)]
fn look_up(work: &mut Work, maps: &impl Maps, lookup: usize) {
    let (is_global, identifier) = (lookup >= LOOKUPS / 2, lookup % (LOOKUPS / 2));
    let request = &mut work.request;
    let client = if identifier == Identifier::Mac as usize {
        let [a, b, c, d, e, f] = request.frame.dhcp.chaddr;
        mix(mix(identifier as u64, 7), u64::from_le_bytes([a, b, c, d, e, f, 0, 0]))
    } else {
        let Some(span) = span_of(identifier, request) else { return };
        request.digest_of(identifier as u64, span)
    };

    let found = &mut work.reservation;
    found.key.link = if is_global { HostKey::GLOBAL } else { found.link };
    found.key.client = client;
    if maps.read_host(&found.key, &mut found.host) {
        let address = found.host.address;
        // Which of several Kea prefers varies with its settings and the size of the shared network.
        let several = if found.is(FOUND) { Host::UNCLEAR } else { 0 };
        let moved = if address != UNSET && address != work.state.address { ELSEWHERE } else { 0 };
        found.marks |= found.host.marks | FOUND | several | moved;
        found.client = found.key.client;
    }
}

#[inline(always)]
fn span_of(identifier: usize, request: &Request) -> Option<Span> {
    if identifier == Identifier::CircuitId as usize {
        return request.circuit_id();
    }
    let Span { at, len } = request.option(code::CLIENT_ID)?;
    if identifier == Identifier::ClientId as usize {
        return Some(Span { at, len });
    }
    (len > BEFORE_DUID && chunk(&request.frame.options, at) == [DUID_TYPE])
        .then(|| Span { at: at + BEFORE_DUID, len: len - BEFORE_DUID })
}

/// Judges what was found, now that `work.subnet` is the one that Kea would answer from.
#[inline(always)]
pub fn settle(work: &mut Work) -> Outcome {
    let found = &mut work.reservation;
    if !found.is(FOUND) {
        return Ok(());
    }
    if found.host.subnet != 0 && found.host.subnet != work.subnet {
        found.marks |= Host::UNCLEAR;
    }
    let names_address = work.state.kind != Kind::DISCOVER && work.state.kind != Kind::INFORM;
    require(!names_address || !found.is(ELSEWHERE), Reason::NoLease)?;
    if found.is(Host::UNCLEAR) {
        found.disregard();
        require(!found.is(Host::MAY_SET_LIFETIME), Reason::Class)?;
        require(names_address, Reason::NotWitnessed)?;
    }
    Ok(())
}
