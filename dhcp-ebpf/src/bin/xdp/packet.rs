//! Packet memory, at either hook.

#![allow(unsafe_code)]

use core::mem::offset_of;

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::bpf_check_mtu;
use dhcp_ebpf::maps::{MAX_PLANNED_OPTIONS, TRACED_LEN};
use dhcp_ebpf::verifier::{copy, opaque};
use dhcp_ebpf::wire::{
    Arrival, Frame, Header, IP_LEN, LINK_ROOM, Reply, Request, UDP_LEN, link_start,
};
use zerocopy::IntoBytes;

use crate::keyed::{self, Keyed};

const STRIDE: usize = 32;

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

    /// The kernel's [`Request::load`], which may leave out `sname` and `file`. Returns the digest of
    /// the options, or 0 if they are not of a usual length.
    #[inline(always)]
    fn copy_to(&self, request: &mut Request, arrival: Arrival) -> u64 {
        let link_len = arrival.link_len as usize;
        let len = helper_len(self.len().min(link_len + Request::MAX_IP_LEN));
        request.arrival = arrival;
        request.ip_len = len - arrival.link_len;
        self.copy_in_line(request).unwrap_or_else(|| {
            let start = start_of(&raw mut request.frame, request.arrival.link_len);
            // SAFETY: `Frame` has room for any `helper_len` after any `link_start`.
            if !unsafe { self.load(start, len) } {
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
        // The last one ends with the packet, and so may overlap the one before.
        self.take(ip_at, from_ip, COOKIE - STRIDE + len, STRIDES, &mut digest)?;
        for stride in 0..STRIDES {
            if (stride + 1) * STRIDE >= opaque(len) {
                break;
            }
            self.take(ip_at, from_ip, COOKIE + stride * STRIDE, stride, &mut digest)?;
        }
        Some(digest.0 | 1)
    }

    /// Copies the stride at `at` from the IP header on, and adds it to the digest.
    #[inline(always)]
    fn take(
        &self,
        ip_at: usize,
        from_ip: &mut [u8],
        at: usize,
        stride: usize,
        digest: &mut Keyed,
    ) -> Option<()> {
        let from = self.part::<STRIDE>(ip_at + at)?.as_chunks::<8>().0;
        let to = from_ip[at..].first_chunk_mut::<STRIDE>()?.as_chunks_mut().0;
        for (i, (to, from)) in to.iter_mut().zip(from).enumerate() {
            copy(to, from);
            digest.add(keyed::OPTIONS + stride * STRIDE / 8 + i, u64::from_ne_bytes(*from));
        }
        Some(())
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
