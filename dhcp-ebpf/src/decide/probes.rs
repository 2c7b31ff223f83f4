//! The parts of a request that class tests look at.

use core::ops::ControlFlow::{Break, Continue};

use super::{Maps, Work};
use crate::bits::Bits;
use crate::maps::{Classifier, Fact, MAX_PROBE_BYTES, Probe};
use crate::verifier::{barrier, chunk, reload, repeat, set_chunk, word};
use crate::wire::code::{self, message, port};
use crate::wire::{MAX_OPTIONS_LEN, Span};

/// The facts follow the longest options in the request's buffer, so that a probe reads both alike.
/// Each has eight bytes: its length, 0 if it is absent, and its data.
const FACTS_AT: usize = (MAX_OPTIONS_LEN + 256).next_multiple_of(8);
/// In `work.copy_end`.
const ABSENT: u32 = 0;
const UNSURE: u32 = u32::MAX;

/// RFC 3074, section 6.
#[rustfmt::skip]
static MIXING_TABLE: [u8; 256] = [
    251, 175, 119, 215,  81,  14,  79, 191, 103,  49, 181, 143, 186, 157,   0, 232,
     31,  32,  55,  60, 152,  58,  17, 237, 174,  70, 160, 144, 220,  90,  57, 223,
     59,   3,  18, 140, 111, 166, 203, 196, 134, 243, 124,  95, 222, 179, 197,  65,
    180,  48,  36,  15, 107,  46, 233, 130, 165,  30, 123, 161, 209,  23,  97,  16,
     40,  91, 219,  61, 100,  10, 210, 109, 250, 127,  22, 138,  29, 108, 244,  67,
    207,   9, 178, 204,  74,  98, 126, 249, 167, 116,  34,  77, 193, 200, 121,   5,
     20, 113,  71,  35, 128,  13, 182,  94,  25, 226, 227, 199,  75,  27,  41, 245,
    230, 224,  43, 225, 177,  26, 155, 150, 212, 142, 218, 115, 241,  73,  88, 105,
     39, 114,  62, 255, 192, 201, 145, 214, 168, 158, 221, 148, 154, 122,  12,  84,
     82, 163,  44, 139, 228, 236, 205, 242, 217,  11, 187, 146, 159,  64,  86, 239,
    195,  42, 106, 198, 118, 112, 184, 172,  87,   2, 173, 117, 176, 229, 247, 253,
    137, 185,  99, 164, 102, 147,  45,  66, 231,  52, 141, 211, 194, 206, 246, 238,
     56, 110,  78, 248,  63, 240, 189,  93,  92,  51,  53, 183,  19, 171,  72,  50,
     33, 104, 101,  69,   8, 252,  83, 120,  76, 135,  85,  54, 202, 125, 188, 213,
     96, 235, 136, 208, 162, 129, 190, 132, 156,  38,  47,   1,   7, 254,  24,   4,
    216, 131,  89,  21,  28, 133,  37, 153, 149,  80, 170,  68,   6, 169, 234, 151,
];

#[inline(always)]
pub fn note_facts(work: &mut Work, classifier: &Classifier) {
    let frame = &work.request.frame;
    let [a, b, c, d, e, f] = frame.dhcp.chaddr;
    let [kind] = work.request.fixed(code::MESSAGE_TYPE).unwrap_or_default();
    let to_boot_server = frame.udp.destination == port::BOOT_SERVER.to_be_bytes();
    let kind = if to_boot_server { message::INFORM } else { kind };
    let number = |number: u32| u64::from(number) << 8 | u64::from(number != 0) << 2;
    note(work, Fact::Mac, u64::from_le_bytes([6, a, b, c, d, e, f, 0]));
    note(work, Fact::MessageType, u64::from_le_bytes([4, 0, 0, 0, kind, 0, 0, 0]));
    note(work, Fact::Host, number(work.reservation.host.classes));
    note(work, Fact::Scope, number(work.scope.additional));
    if classifier.uses & Classifier::BALANCING != 0 {
        let partner = balancing_hash(work) % 2;
        note(work, Fact::Partner, u64::from_le_bytes([1, partner, 0, 0, 0, 0, 0, 0]));
    }
}

#[inline(always)]
fn note(work: &mut Work, fact: Fact, bytes: u64) {
    set_chunk(&mut work.request.frame.options, FACTS_AT + fact as usize * 8, bytes.to_le_bytes());
}

#[inline(always)]
fn balancing_hash(work: &mut Work) -> u8 {
    let mac = Span { at: FACTS_AT + Fact::Mac as usize * 8 + 1, len: 6 };
    let key = work.request.option(code::CLIENT_ID).unwrap_or(mac);
    (work.cursor, work.copy_end) = (key.len as u32, (key.at + key.len) as u32);
    repeat(key.len, |_| {
        work.copy_end -= 1;
        let [byte] = chunk(&work.request.frame.options, work.copy_end as usize);
        work.cursor = MIXING_TABLE[usize::from(work.cursor as u8 ^ byte)].into();
        Continue(())
    });
    work.cursor as u8
}

/// The rules that a probe leaves standing, or `None` if Kea might read the option differently. The
/// bytes that it has looked up stay in `work.classes.key`.
#[inline(always)]
pub fn run<'a>(work: &mut Work, probe: &'a Probe, maps: &'a impl Maps) -> Option<&'a Bits> {
    let span = if probe.code == Fact::CODE {
        let at = FACTS_AT + usize::from(probe.sub) * 8;
        let [len] = chunk(&work.request.frame.options, at);
        (len != 0).then_some(Span { at: at + 1, len: len.into() })
    } else {
        work.request.option(probe.code)
    };
    let Some(Span { at, len }) = span else { return Some(&probe.absent) };
    (work.cursor, work.copy_end) = (at as u32, (at + len) as u32);
    if probe.code != Fact::CODE && probe.sub != 0 {
        narrow_to_sub_option(work, probe.sub);
        match reload(&work.copy_end) {
            ABSENT => return Some(&probe.absent),
            UNSURE => return None,
            _ => {}
        }
    }
    let last = (work.copy_end as usize).wrapping_sub(1);
    if probe.text != 0 && chunk(&work.request.frame.options, last) == [0] {
        return None;
    }
    if probe.field != 0 {
        narrow_to_field(work, probe);
    }

    let (at, end) = (reload(&work.cursor) as usize, reload(&work.copy_end) as usize);
    let at = at + usize::from(probe.start);
    let len = end.saturating_sub(at).min(probe.len.into());
    if probe.has_values == 0 || len > MAX_PROBE_BYTES {
        return Some(&probe.other);
    }
    let (key, options) = (&mut work.classes.key, &work.request.frame.options);
    key.len = len as u16;
    for (i, place) in key.bytes.as_chunks_mut().0.iter_mut().enumerate() {
        *place = word(options, at + i * 8, len.saturating_sub(i * 8)).to_le_bytes();
        barrier();
    }
    Some(maps.rules_for(key).unwrap_or(&probe.other))
}

/// This and the next narrow the bytes from `work.cursor` to `work.copy_end`.
#[inline(always)]
fn narrow_to_sub_option(work: &mut Work, wanted: u8) {
    work.classes.walk = [work.cursor, work.copy_end];
    work.copy_end = ABSENT;
    repeat(128, |_| {
        let [at, end] = work.classes.walk;
        let [code, len] = chunk(&work.request.frame.options, at as usize);
        if at >= end {
            return Break(());
        }
        let next = at + 2 + u32::from(len);
        if code == wanted {
            // Some versions of Kea join two of a kind.
            work.copy_end = if work.copy_end == ABSENT { next } else { UNSURE };
            work.cursor = at + 2;
        }
        work.classes.walk[0] = next;
        Continue(())
    });
}

#[inline(always)]
fn narrow_to_field(work: &mut Work, probe: &Probe) {
    work.classes.walk = [work.cursor, probe.field.into()];
    if probe.field > 1 {
        work.cursor = work.copy_end;
    }
    repeat(256, |_| {
        let [at, fields_left] = work.classes.walk;
        if at >= work.copy_end {
            return Break(());
        }
        work.classes.walk[0] = at + 1;
        if chunk(&work.request.frame.options, at as usize) == [probe.split_at] {
            match fields_left {
                1 => work.copy_end = at,
                2 => work.cursor = at + 1,
                _ => {}
            }
            work.classes.walk[1] -= 1;
        }
        Continue(())
    });
}
