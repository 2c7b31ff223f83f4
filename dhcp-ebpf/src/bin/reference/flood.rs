//! A load generator without system calls. It sits on the other end of a server's veth, checks each
//! reply, overwrites it with the next client's request, and sends that back.

#![allow(unsafe_code, non_upper_case_globals)]

use aya_ebpf::bindings::xdp_action::{XDP_DROP, XDP_TX};
use aya_ebpf::btf_maps::Array;
use aya_ebpf::helpers::{
    bpf_ktime_get_ns, bpf_xdp_adjust_head, bpf_xdp_adjust_tail, bpf_xdp_load_bytes,
};
use aya_ebpf::macros::{btf_map, xdp};
use aya_ebpf::programs::XdpContext;
use dhcp_ebpf::flood::*;
use dhcp_ebpf::verifier::{copy, opaque};

type Request = [u8; REQUEST_LEN];
/// As much of a reply as is checked.
type Head = [u8; OPTIONS + 3];

#[btf_map]
static run: Array<Run, 1> = Array::new();
/// Each client's request, with 0 for its xid, `secs` and variant. The loader sets the size.
#[btf_map]
static script: Array<Request, 1> = Array::new();
#[btf_map]
static samples: Array<Sample, SAMPLES> = Array::new();

#[xdp]
fn flood(context: XdpContext) -> u32 {
    turn(&context).map_or(XDP_DROP, |()| XDP_TX)
}

#[inline(always)]
fn turn(context: &XdpContext) -> Option<()> {
    // SAFETY: each link has its own maps, and its one queue is served by one CPU at a time.
    let state = unsafe { &mut *run.get_ptr_mut(0)? };
    let head: &Head = bytes(context)?;
    let place = if head[IP_PROTOCOL] == SEED_PROTOCOL {
        take_seed(state)
    } else {
        take_reply(context, head, state)?
    };
    state.budget = state.budget.checked_sub(1)?;
    state.sent += 1;
    write_request(resized(context, state.trims_head != 0)?, state, opaque(place) % WINDOW)
}

/// Returns the place in the window that it opens.
#[inline(always)]
fn take_seed(state: &mut Run) -> usize {
    if state.seeds == 0 {
        state.started_ns = now();
    }
    state.seeds += 1;
    state.seeds as usize
}

/// Returns the place in the window that it frees.
#[inline(always)]
fn take_reply(context: &XdpContext, reply: &Head, state: &mut Run) -> Option<usize> {
    let xid = u32::from_ne_bytes(field(reply, XID));
    let place = opaque(xid as usize) % WINDOW;
    let awaited = &mut state.awaited[place];
    if awaited.xid != xid || awaited.is_under_way == 0 {
        state.strays += 1;
        return None;
    }
    awaited.is_under_way = 0;

    let address = number(awaited.address);
    let (op, kind, yiaddr) = if state.expects_echo != 0 { (1, 3, 0) } else { (2, 5, address) };
    let difference = number(field::<1>(reply, OP)) ^ op
        | number(field::<3>(reply, OPTIONS)) ^ number([53, 1, kind])
        | number(field::<4>(reply, YIADDR)) ^ yiaddr
        | number(field::<4>(reply, IP_DESTINATION)) ^ address
        | number(field::<6>(reply, CHADDR)) ^ number(awaited.mac);
    if difference != 0 {
        state.wrong += 1;
    } else {
        state.right += 1;
        if state.right % SAMPLE_ONE_IN == 1 {
            sample(context, state);
        }
    }
    if state.budget == 0 {
        state.ended_ns = now();
    }
    Some(place)
}

/// The clock is dear, so it is read only here.
#[inline(always)]
fn sample(context: &XdpContext, state: &mut Run) {
    state.ended_ns = now();
    if state.ended_ns - state.started_ns > state.lasts_ns {
        state.budget = 0;
    }
    let index = state.right / SAMPLE_ONE_IN % SAMPLES as u64;
    let Some(sample) = samples.get_ptr_mut(index as u32) else { return };
    // In a form that Linux 6.1 can see is not 0.
    let len = opaque(opaque(len(context).wrapping_sub(1)).min(SAMPLE_LEN - 1)) + 1;
    // SAFETY: a map value, with room for `len` bytes.
    unsafe {
        (*sample).at_ns = state.ended_ns;
        bpf_xdp_load_bytes(context.ctx, 0, (&raw mut (*sample).frame).cast(), len as u32);
    }
}

#[inline(always)]
fn write_request(frame: &mut Request, state: &mut Run, place: usize) -> Option<()> {
    let request = script.get(state.next)?;
    state.transactions = state.transactions.wrapping_add(1);
    // An odd factor spreads the ids, and repeats none.
    let xid = state.transactions.wrapping_mul(0x9e37_79b1) << WINDOW.ilog2() | place as u32;
    let secs = (state.next.wrapping_add(state.lap) as u16 % 8).to_be();
    let variant = if state.varies != 0 { state.lap as u16 } else { 0 };

    // RFC 1624: the three fields were 0 when the checksum was made.
    let sum = u32::from(!u16::from_ne_bytes(field(request, UDP_CHECKSUM)));
    let sum = sum + (xid >> 16) + (xid & 0xffff) + u32::from(secs) + u32::from(variant);
    let sum = (sum & 0xffff) + (sum >> 16);
    let checksum = !((sum + (sum >> 16)) as u16);

    copy(frame, request);
    set(frame, UDP_CHECKSUM, if checksum == 0 { 0xffff } else { checksum }.to_ne_bytes());
    set(frame, XID, xid.to_ne_bytes());
    set(frame, SECS, secs.to_ne_bytes());
    set(frame, VARIANT, variant.to_ne_bytes());
    let (address, mac) = (field(request, CIADDR), field(request, CHADDR));
    state.awaited[place] = Awaited { xid, address, mac, is_under_way: 1 };

    state.next += 1;
    if state.next == state.clients {
        (state.next, state.lap) = (0, state.lap.wrapping_add(1));
    }
    Some(())
}

/// The packet at a request's length. A reply from a socket may have no room after it.
#[inline(always)]
#[expect(clippy::mut_from_ref, reason = "the context only points to the packet")]
fn resized(context: &XdpContext, trims_head: bool) -> Option<&mut Request> {
    let growth = REQUEST_LEN as i32 - len(context) as i32;
    // SAFETY: no earlier pointer into the packet is used after this.
    let fits = growth == 0
        || unsafe {
            (trims_head && growth < 0 && bpf_xdp_adjust_head(context.ctx, -growth) == 0)
                || bpf_xdp_adjust_tail(context.ctx, growth) == 0
                || bpf_xdp_adjust_head(context.ctx, -growth) == 0
        };
    bytes(context).filter(|_| fits)
}

#[inline(always)]
#[expect(clippy::mut_from_ref, reason = "the context only points to the packet")]
fn bytes<const N: usize>(context: &XdpContext) -> Option<&mut [u8; N]> {
    let start = context.data();
    // SAFETY: the bytes are before the packet's end, and are borrowed once at a time.
    (start + N <= context.data_end()).then(|| unsafe { &mut *(start as *mut [u8; N]) })
}

#[inline(always)]
fn len(context: &XdpContext) -> usize {
    opaque(context.data_end() - context.data())
}

#[inline(always)]
fn now() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_ktime_get_ns() }
}

#[inline(always)]
fn field<const N: usize>(frame: &[u8], at: usize) -> [u8; N] {
    frame[at..].first_chunk().copied().unwrap_or([0; N])
}

#[inline(always)]
fn set<const N: usize>(frame: &mut Request, at: usize, to: [u8; N]) {
    frame[at..][..N].copy_from_slice(&to);
}

/// Arrays would be compared by `memcmp`, a byte at a time.
#[inline(always)]
fn number<const N: usize>(bytes: [u8; N]) -> u64 {
    let mut word = [0; 8];
    word[..N].copy_from_slice(&bytes);
    u64::from_le_bytes(word)
}
