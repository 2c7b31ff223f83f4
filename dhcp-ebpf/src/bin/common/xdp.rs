//! The XDP hook.

#![allow(unsafe_code)]

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{xdp_action, xdp_md};
use aya_ebpf::helpers::{
    bpf_xdp_adjust_head, bpf_xdp_adjust_tail, bpf_xdp_get_buff_len, bpf_xdp_load_bytes,
    bpf_xdp_store_bytes,
};
use aya_ebpf::programs::XdpContext;
use dhcp_ebpf::verifier::{copy, opaque};
use dhcp_ebpf::wire::Packet;

use super::Verdict;
use super::packet::{Hook, helper_len, start_of};
use crate::family::{PART, Reply};

/// Every driver has 192 bytes before the frame, and some need a part of them to send it.
const SPARE_HEADROOM: i32 = 96;
/// A driver that splits a frame puts either its headers alone into the first buffer, or more than
/// this. So a first buffer of such a length is the whole frame.
const WHOLE: core::ops::Range<usize> = 282..1024;

pub struct Xdp(pub *mut xdp_md);

impl Verdict {
    #[inline(always)]
    pub fn at_xdp(self) -> u32 {
        match self {
            Self::Answered => xdp_action::XDP_TX,
            Self::Missed => xdp_action::XDP_PASS,
            Self::Dropped => xdp_action::XDP_DROP,
        }
    }
}

impl EbpfContext for Xdp {
    #[inline(always)]
    fn as_ptr(&self) -> *mut core::ffi::c_void {
        self.0.cast()
    }
}

impl Packet for Xdp {
    #[inline(always)]
    fn get<const N: usize>(&self, at: usize) -> Option<[u8; N]> {
        self.part(at).copied()
    }
}

impl Hook for Xdp {
    #[inline(always)]
    fn data(&self) -> usize {
        XdpContext::new(self.0).data()
    }

    #[inline(always)]
    fn data_end(&self) -> usize {
        XdpContext::new(self.0).data_end()
    }

    #[inline(always)]
    fn len(&self) -> usize {
        match opaque(self.data_end() - self.data()) {
            len if WHOLE.contains(&len) => len,
            // SAFETY: the helper takes only the context.
            _ => unsafe { bpf_xdp_get_buff_len(self.0) as usize },
        }
    }

    #[inline(always)]
    fn interface(&self) -> u32 {
        XdpContext::new(self.0).ingress_ifindex() as u32
    }

    #[inline(always)]
    unsafe fn load(&self, to: *mut u8, len: u32) -> bool {
        // SAFETY: the caller's.
        unsafe { bpf_xdp_load_bytes(self.0, 0, to.cast(), len) == 0 }
    }

    #[inline(always)]
    unsafe fn load_quickly(&self, to: *mut u8, len: u32) -> bool {
        // SAFETY: the caller's.
        unsafe {
            self.usual_parts(len, |at, part| copy(&mut *to.add(at).cast(), part)).is_some()
                || self.load(to, len)
        }
    }

    /// Resizing comes first, as only that can fail.
    #[inline(always)]
    fn replace(&self, reply: &mut Reply, link_len: u32) -> bool {
        let growth = reply.frame_len() as i32 - self.len() as i32;
        // The whole frame is rewritten, so either end will do. The head is cheaper, as the kernel
        // clears what it adds to the tail. And a veth may have no room after the packet.
        // SAFETY: no pointer into the packet is used after this.
        let resized = growth == 0
            || unsafe {
                let head = || bpf_xdp_adjust_head(self.0, -growth) == 0;
                ((1..=SPARE_HEADROOM).contains(&growth) && head())
                    || bpf_xdp_adjust_tail(self.0, growth) == 0
                    || head()
            };
        if !resized {
            return false;
        }
        let start = start_of(&raw mut reply.frame, link_len);
        let len = helper_len(reply.frame_len());
        // SAFETY: `Frame` has room for any `helper_len` after any `link_start`.
        unsafe {
            self.usual_parts(len, |at, part| copy(part, &*start.add(at).cast())).is_some()
                || bpf_xdp_store_bytes(self.0, 0, start.cast(), len) == 0
        }
    }
}

impl Xdp {
    /// Visits parts that together cover the first `len` bytes, if that is from four to six parts.
    /// Most frames are, and copying them in line costs less than calling a helper.
    #[inline(always)]
    fn usual_parts(&self, len: u32, mut visit: impl FnMut(usize, &mut [u8; PART])) -> Option<()> {
        let rest = opaque((len as usize).wrapping_sub(4 * PART));
        (rest <= 2 * PART).then_some(())?;
        let (head, end) = (self.data(), self.data_end());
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
