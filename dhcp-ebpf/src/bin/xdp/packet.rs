//! Packet memory.

#![allow(unsafe_code)]

use core::mem::offset_of;

use aya_ebpf::helpers::{
    bpf_xdp_adjust_head, bpf_xdp_adjust_tail, bpf_xdp_load_bytes, bpf_xdp_store_bytes,
};
use aya_ebpf::programs::XdpContext;
use dhcp_ebpf::maps::{MAX_PLANNED_OPTIONS, TRACED_LEN};
use dhcp_ebpf::reason::{Outcome, Reason, require};
use dhcp_ebpf::verifier::{copy, opaque};
use dhcp_ebpf::wire::{
    Arrival, Frame, Header, IP_LEN, LINK_ROOM, Packet, Reply, Request, UDP_LEN, link_start,
};
use zerocopy::IntoBytes;

use crate::keyed::{self, Keyed};

const PART: usize = 72;
const STRIDE: usize = 32;

pub struct Xdp<'a>(pub &'a XdpContext);

impl Packet for Xdp<'_> {
    #[inline(always)]
    fn get<const N: usize>(&self, at: usize) -> Option<[u8; N]> {
        self.part(at).copied()
    }
}

impl Xdp<'_> {
    #[inline(always)]
    fn len(&self) -> usize {
        opaque(self.0.data_end() - self.0.data())
    }

    /// The kernel's [`Request::load`], which may leave out `sname` and `file`. Returns the digest of
    /// the options, or 0 if they are not of a usual length.
    #[inline(always)]
    pub fn copy_to(&self, request: &mut Request, arrival: Arrival) -> u64 {
        let link_len = arrival.link_len as usize;
        let len = helper_len(self.len().min(link_len + Request::MAX_IP_LEN));
        request.arrival = arrival;
        request.ip_len = len - arrival.link_len;
        self.copy_in_line(request).unwrap_or_else(|| {
            let start = start_of(&raw mut request.frame, request.arrival.link_len);
            // SAFETY: `Frame` has room for any `helper_len` after any `link_start`.
            if unsafe { bpf_xdp_load_bytes(self.0.ctx, 0, start.cast(), len) } != 0 {
                request.ip_len = 0;
            }
            0
        })
    }

    /// Each word goes to an aligned place, from which a load need not wait for two stores.
    #[inline(always)]
    fn copy_in_line(&self, request: &mut Request) -> Option<u64> {
        /// From the IP header on: up to `sname`, and up to the cookie.
        const HEADERS: usize = IP_LEN + UDP_LEN + offset_of!(Header, sname);
        const COOKIE: usize = IP_LEN + UDP_LEN + offset_of!(Header, cookie);
        const STRIDES: usize = MAX_PLANNED_OPTIONS / STRIDE;

        let len = opaque((request.ip_len as usize).wrapping_sub(COOKIE));
        (len <= MAX_PLANNED_OPTIONS + STRIDE).then_some(())?;
        let ip_at = opaque(request.arrival.link_len as usize) & 31;
        let start = start_of(&raw mut request.frame, request.arrival.link_len);
        // SAFETY: `Frame` has that much room after any `link_start`.
        copy(unsafe { &mut *start.cast() }, self.part::<LINK_ROOM>(0)?);
        let from_ip = &mut request.frame.as_mut_bytes()[LINK_ROOM..];
        copy(from_ip.first_chunk_mut()?, self.part::<HEADERS>(ip_at)?);

        let mut digest = Keyed(0);
        let mut take = |stride: usize, at: usize| {
            let from = self.part::<STRIDE>(ip_at + at)?.as_chunks::<8>().0;
            let to = from_ip[at..].first_chunk_mut::<STRIDE>()?.as_chunks_mut().0;
            for (i, (to, from)) in to.iter_mut().zip(from).enumerate() {
                copy(to, from);
                digest.add(keyed::OPTIONS + stride * STRIDE / 8 + i, u64::from_ne_bytes(*from));
            }
            Some(())
        };
        // The last one ends with the packet, and so may overlap the one before.
        take(STRIDES, COOKIE - STRIDE + len)?;
        for stride in 0..STRIDES {
            if (stride + 1) * STRIDE >= opaque(len) {
                break;
            }
            take(stride, COOKIE + stride * STRIDE)?;
        }
        Some(digest.0 | 1)
    }

    #[inline(always)]
    fn part<const N: usize>(&self, at: usize) -> Option<&[u8; N]> {
        let start = opaque(self.0.data() + at);
        // SAFETY: the bytes are before the packet's end.
        (start + N <= self.0.data_end()).then(|| unsafe { &*(start as *const [u8; N]) })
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
        // SAFETY: `Frame` has room for any `helper_len` after any `link_start`.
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
