//! Packet memory, at either hook.

#![allow(unsafe_code)]

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::bpf_check_mtu;
use dhcp_ebpf::maps::TRACED_LEN;
use dhcp_ebpf::verifier::opaque;
use dhcp_ebpf::wire::link_start;

use crate::family::{Frame, Reply, Request};

pub trait Hook: EbpfContext {
    /// The part of the frame that can be read in place.
    fn data(&self) -> usize;
    fn data_end(&self) -> usize;
    fn len(&self) -> usize;
    fn interface(&self) -> u32;

    /// Copies out the first `len` bytes.
    ///
    /// # Safety
    /// `to` must have room for them.
    unsafe fn load(&self, to: *mut u8, len: u32) -> bool;

    /// The same in more instructions, and without a call if it can.
    ///
    /// # Safety
    /// As for `load`.
    #[inline(always)]
    unsafe fn load_quickly(&self, to: *mut u8, len: u32) -> bool {
        // SAFETY: the caller's.
        unsafe { self.load(to, len) }
    }

    /// Replaces the request with the reply. If that fails, the request is as it came.
    fn replace(&self, reply: &mut Reply, link_len: u32) -> bool;

    /// Whether the interface can send an IP packet this long.
    #[inline(always)]
    fn can_send(&self, mut ip_len: u32) -> bool {
        /// No link that carries DHCP has a smaller MTU (RFC 2131, section 2).
        const ALWAYS: u32 = 576;
        // SAFETY: the helper reads and writes that one number.
        ip_len <= ALWAYS || unsafe { bpf_check_mtu(self.as_ptr(), 0, &raw mut ip_len, 0, 0) } == 0
    }

    /// Copies the packet to `frame`, and returns how many bytes that is from the IP header on.
    #[inline(always)]
    fn load_frame<const QUICKLY: bool>(&self, frame: &mut Frame, link_len: u32) -> u32 {
        let len = helper_len(self.len().min(link_len as usize + Request::MAX_IP_LEN));
        let to = start_of(frame, link_len);
        // SAFETY: `Frame` has room for any `helper_len` after any `link_start`.
        let is_loaded =
            unsafe { if QUICKLY { self.load_quickly(to, len) } else { self.load(to, len) } };
        if is_loaded { len - link_len } else { 0 }
    }

    #[inline(always)]
    fn part<const N: usize>(&self, at: usize) -> Option<&[u8; N]> {
        let start = opaque(self.data() + at);
        // SAFETY: the bytes are before the packet's end.
        (start + N <= self.data_end()).then(|| unsafe { &*(start as *const [u8; N]) })
    }

    /// Copies as much of the packet as fits, and returns how much that is.
    #[inline(always)]
    fn copy_raw(&self, to: &mut [u8; TRACED_LEN]) -> u32 {
        let len = opaque(opaque(self.len().wrapping_sub(1)).min(TRACED_LEN - 1)) as u32 + 1;
        // SAFETY: `to` has room for `len` bytes.
        if unsafe { self.load(to.as_mut_ptr(), len) } { len } else { 0 }
    }
}

#[inline(always)]
pub fn start_of(frame: *mut Frame, link_len: u32) -> *mut u8 {
    frame.cast::<u8>().wrapping_add(link_start(link_len))
}

/// A length from 1 to 2048, in a form that Linux 6.1 can see is not 0.
#[inline(always)]
pub fn helper_len(len: usize) -> u32 {
    (opaque(opaque(len.wrapping_sub(1)) & 2047) + 1) as u32
}
