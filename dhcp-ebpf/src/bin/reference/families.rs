//! The load generator's requests, and what it checks of their replies.

#![allow(unsafe_code, non_upper_case_globals)]

use aya_ebpf::btf_maps::Array;
use aya_ebpf::macros::btf_map;
use dhcp_ebpf::flood::*;
use dhcp_ebpf::v6::wire::message::REPLY;
use dhcp_ebpf::verifier::copy;
use dhcp_ebpf::wire::PROTOCOL_UDP;

use crate::flood::Family;

/// Each client's request, with 0 for its xid, `secs` and variant. The loader sets the size.
#[btf_map]
static script: Array<[u8; REQUEST_LEN], 1> = Array::new();
#[btf_map]
static script6: Array<[u8; v6::REQUEST_LEN], 1> = Array::new();

pub struct V4;
pub struct V6;

impl Family for V4 {
    type Request = [u8; REQUEST_LEN];
    type Head = [u8; OPTIONS + 3];

    #[inline(always)]
    fn xid(reply: &Self::Head) -> Option<u32> {
        Some(u32::from_ne_bytes(field(reply, XID)))
    }

    #[inline(always)]
    fn is_right(reply: &Self::Head, _len: usize, awaited: &Awaited, expects_echo: bool) -> bool {
        let address = number(awaited.address);
        let (op, kind, yiaddr) = if expects_echo { (1, 3, 0) } else { (2, 5, address) };
        let difference = number(field::<1>(reply, OP)) ^ op
            | number(field::<3>(reply, OPTIONS)) ^ number([53, 1, kind])
            | number(field::<4>(reply, YIADDR)) ^ yiaddr
            | number(field::<4>(reply, IP_DESTINATION)) ^ address
            | number(field::<6>(reply, CHADDR)) ^ number(awaited.mac);
        difference == 0
    }

    #[inline(always)]
    fn write(frame: &mut Self::Request, state: &Run, xid: u32) -> Option<Awaited> {
        let request = script.get(state.next)?;
        let secs = (state.next.wrapping_add(state.lap) as u16 % 8).to_be();
        let variant = if state.varies != 0 { state.lap as u16 } else { 0 };
        let added = (xid >> 16) + (xid & 0xffff) + u32::from(secs) + u32::from(variant);
        let checksum = checksum_with(field(request, UDP_CHECKSUM), added);

        copy(frame, request);
        set(frame, UDP_CHECKSUM, checksum);
        set(frame, XID, xid.to_ne_bytes());
        set(frame, SECS, secs.to_ne_bytes());
        set(frame, VARIANT, variant.to_ne_bytes());
        let (address, mac) = (field(request, CIADDR), field(request, CHADDR));
        Some(Awaited { xid, address, mac, is_under_way: 1 })
    }
}

impl Family for V6 {
    type Request = [u8; v6::REQUEST_LEN];
    type Head = [u8; v6::MAC + 6];

    #[inline(always)]
    fn xid(reply: &Self::Head) -> Option<u32> {
        (reply[v6::NEXT_HEADER] == PROTOCOL_UDP).then(|| u32::from_le_bytes(field(reply, v6::XID)))
    }

    /// Servers put the IA in different places. A refusal has another length.
    #[inline(always)]
    fn is_right(reply: &Self::Head, len: usize, awaited: &Awaited, _expects_echo: bool) -> bool {
        let is_its = number(field::<6>(reply, v6::MAC)) == number(awaited.mac);
        is_its && reply[v6::TYPE] == REPLY && len == v6::REPLY_LEN
    }

    #[inline(always)]
    fn write(frame: &mut Self::Request, state: &Run, xid: u32) -> Option<Awaited> {
        let (request, xid) = (script6.get(state.next)?, xid & 0xff_ffff);
        let added = (xid.to_le() >> 16) + (xid.to_le() & 0xffff);
        copy(frame, request);
        set(frame, v6::UDP_CHECKSUM, checksum_with(field(request, v6::UDP_CHECKSUM), added));
        set(frame, v6::XID, xid.to_le_bytes());
        Some(Awaited { xid, address: [0; 4], mac: field(request, v6::MAC), is_under_way: 1 })
    }
}

/// RFC 1624, for fields that were 0 when the checksum was made.
#[inline(always)]
fn checksum_with(checksum: [u8; 2], added: u32) -> [u8; 2] {
    let sum = u32::from(!u16::from_ne_bytes(checksum)) + added;
    let sum = (sum & 0xffff) + (sum >> 16);
    let checksum = !((sum + (sum >> 16)) as u16);
    if checksum == 0 { 0xffff } else { checksum }.to_ne_bytes()
}

#[inline(always)]
fn field<const N: usize>(frame: &[u8], at: usize) -> [u8; N] {
    frame[at..].first_chunk().copied().unwrap_or([0; N])
}

#[inline(always)]
fn set<const N: usize>(frame: &mut [u8], at: usize, to: [u8; N]) {
    frame[at..][..N].copy_from_slice(&to);
}

/// Arrays would be compared by `memcmp`, a byte at a time.
#[inline(always)]
fn number<const N: usize>(bytes: [u8; N]) -> u64 {
    let mut word = [0; 8];
    word[..N].copy_from_slice(&bytes);
    u64::from_le_bytes(word)
}
