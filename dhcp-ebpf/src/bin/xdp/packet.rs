//! Packet memory.

#![allow(unsafe_code)]

use aya_ebpf::helpers::{
    bpf_xdp_adjust_head, bpf_xdp_adjust_tail, bpf_xdp_load_bytes, bpf_xdp_store_bytes,
};
use aya_ebpf::programs::XdpContext;
use dhcp_ebpf::maps::TRACED_LEN;
use dhcp_ebpf::reason::{Outcome, Reason, require};
use dhcp_ebpf::verifier::{copy, opaque};
use dhcp_ebpf::wire::{Arrival, Frame, Packet, Reply, Request, link_start};

const PART: usize = 72;

pub struct Xdp<'a>(pub &'a XdpContext);

impl Packet for Xdp<'_> {
    #[inline(always)]
    fn get<const N: usize>(&self, at: usize) -> Option<[u8; N]> {
        let start = opaque(self.0.data() + at);
        // SAFETY: the bytes are before the packet's end.
        (start + N <= self.0.data_end()).then(|| unsafe { (start as *const [u8; N]).read() })
    }
}

impl Xdp<'_> {
    #[inline(always)]
    fn len(&self) -> usize {
        opaque(self.0.data_end() - self.0.data())
    }

    /// The kernel's [`Request::load`].
    #[inline(always)]
    pub fn copy_to(&self, request: &mut Request, arrival: Arrival) {
        let link_len = arrival.link_len as usize;
        let len = helper_len(self.len().min(link_len + Request::MAX_IP_LEN));
        request.arrival = arrival;
        let start = start_of(&raw mut request.frame, arrival.link_len);
        // SAFETY: `Frame` has room for any `helper_len` after any `link_start`.
        let failed = unsafe {
            self.usual_parts(len, |at, part| copy(&mut *start.add(at).cast(), part)).is_none()
                && bpf_xdp_load_bytes(self.0.ctx, 0, start.cast(), len) != 0
        };
        request.ip_len = if failed { 0 } else { len - arrival.link_len };
    }

    /// Copies as much of the packet as fits, and returns how much that is.
    #[inline(always)]
    pub fn copy_raw(&self, to: &mut [u8; TRACED_LEN]) -> u32 {
        let len = opaque(opaque(self.len().wrapping_sub(1)).min(TRACED_LEN - 1)) as u32 + 1;
        // SAFETY: `to` has room for `len` bytes.
        let failed = unsafe { bpf_xdp_load_bytes(self.0.ctx, 0, to.as_mut_ptr().cast(), len) } != 0;
        if failed { 0 } else { len }
    }

    /// Replaces the request with the reply. Resizing comes first, as only that can fail.
    #[inline(always)]
    pub fn replace(&self, reply: &mut Reply, link_len: u32) -> Outcome {
        let growth = reply.frame_len() as i32 - self.len() as i32;
        // A veth, and generic mode, may leave no room after the packet, but there are always some
        // 200 bytes before it. The whole frame is rewritten, so either end will do.
        // SAFETY: no pointer into the packet is used after this.
        let resized = growth == 0
            || unsafe {
                bpf_xdp_adjust_tail(self.0.ctx, growth) == 0
                    || bpf_xdp_adjust_head(self.0.ctx, -growth) == 0
            };
        require(resized, Reason::NoRoom)?;
        let start = start_of(&raw mut reply.frame, link_len);
        let len = helper_len(reply.frame_len());
        // SAFETY: as in `copy_to`.
        let stored = unsafe {
            self.usual_parts(len, |at, part| copy(part, &*start.add(at).cast())).is_some()
                || bpf_xdp_store_bytes(self.0.ctx, 0, start.cast(), len) == 0
        };
        require(stored, Reason::NoRoom)
    }

    /// Visits parts that together cover the first `len` bytes, if that is from four to six parts.
    /// Most frames are, and copying them in line costs less than calling a helper.
    #[inline(always)]
    fn usual_parts(&self, len: u32, mut visit: impl FnMut(usize, &mut [u8; PART])) -> Option<()> {
        let rest = opaque((len as usize).wrapping_sub(4 * PART));
        (rest <= 2 * PART).then_some(())?;
        let (head, end) = (self.0.data(), self.0.data_end());
        let tail_at = 2 * PART + rest;
        let tail = opaque(head + tail_at);
        (head + 4 * PART <= end && tail + 2 * PART <= end).then_some(())?;
        // SAFETY: the bytes are before the packet's end, and one part is borrowed at a time.
        let part = |address: usize| unsafe { &mut *(address as *mut [u8; PART]) };
        for i in 0..4 {
            visit(i * PART, part(head + i * PART));
        }
        for i in 0..2 {
            visit(tail_at + i * PART, part(tail + i * PART));
        }
        Some(())
    }
}

#[inline(always)]
fn start_of(frame: *mut Frame, link_len: u32) -> *mut u8 {
    frame.cast::<u8>().wrapping_add(link_start(link_len))
}

/// A length from 1 to 2048, in a form that Linux 6.1 can see is not 0.
#[inline(always)]
fn helper_len(len: usize) -> u32 {
    (opaque(opaque(len.wrapping_sub(1)) & 2047) + 1) as u32
}
