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
use dhcp_ebpf::verifier::opaque;

use crate::families::{V4, V6};

/// What differs between DHCPv4 and DHCPv6.
pub trait Family {
    /// Both are arrays of bytes.
    type Request: 'static;
    /// As much of a reply as is checked.
    type Head: AsRef<[u8]>;

    /// `None` for a frame that answers nothing.
    fn xid(reply: &Self::Head) -> Option<u32>;
    fn is_right(reply: &Self::Head, len: usize, awaited: &Awaited, expects_echo: bool) -> bool;
    /// Writes the next request of the script, with as much of `xid` as fits.
    fn write(frame: &mut Self::Request, state: &Run, xid: u32) -> Option<Awaited>;
}

#[btf_map]
static run: Array<Run, 1> = Array::new();
#[btf_map]
static samples: Array<Sample, SAMPLES> = Array::new();

#[xdp]
fn flood(context: XdpContext) -> u32 {
    turn::<V4>(&context).map_or(XDP_DROP, |()| XDP_TX)
}

#[xdp]
fn flood6(context: XdpContext) -> u32 {
    turn::<V6>(&context).map_or(XDP_DROP, |()| XDP_TX)
}

#[inline(always)]
fn turn<F: Family>(context: &XdpContext) -> Option<()> {
    // SAFETY: each link has its own maps, and its one queue is served by one CPU at a time.
    let state = unsafe { &mut *run.get_ptr_mut(0)? };
    let head: &F::Head = bytes(context)?;
    let place = if head.as_ref()[IP_PROTOCOL] == SEED_PROTOCOL {
        take_seed(state)
    } else {
        take_reply::<F>(context, head, state)?
    };
    state.budget = state.budget.checked_sub(1)?;
    state.sent += 1;
    write_request::<F>(resized(context, state.trims_head != 0)?, state, opaque(place) % WINDOW)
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
fn take_reply<F: Family>(context: &XdpContext, reply: &F::Head, state: &mut Run) -> Option<usize> {
    let xid = F::xid(reply)?;
    let place = opaque(xid as usize) % WINDOW;
    let awaited = &mut state.awaited[place];
    if awaited.xid != xid || awaited.is_under_way == 0 {
        state.strays += 1;
        return None;
    }
    awaited.is_under_way = 0;

    if !F::is_right(reply, len(context), awaited, state.expects_echo != 0) {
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
fn write_request<F: Family>(frame: &mut F::Request, state: &mut Run, place: usize) -> Option<()> {
    state.transactions = state.transactions.wrapping_add(1);
    // An odd factor spreads the ids, and repeats none.
    let xid = state.transactions.wrapping_mul(0x9e37_79b1) << WINDOW.ilog2() | place as u32;
    state.awaited[place] = F::write(frame, state, xid)?;

    state.next += 1;
    if state.next == state.clients {
        (state.next, state.lap) = (0, state.lap.wrapping_add(1));
    }
    Some(())
}

/// The packet at a request's length. A reply from a socket may have no room after it.
#[inline(always)]
#[expect(clippy::mut_from_ref, reason = "the context only points to the packet")]
fn resized<T>(context: &XdpContext, trims_head: bool) -> Option<&mut T> {
    let growth = size_of::<T>() as i32 - len(context) as i32;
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
fn bytes<T>(context: &XdpContext) -> Option<&mut T> {
    let start = context.data();
    // SAFETY: the bytes are before the packet's end, and are borrowed once at a time.
    (start + size_of::<T>() <= context.data_end()).then(|| unsafe { &mut *(start as *mut T) })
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
