//! Copies a request out of the packet, and takes its digest on the way.

#![allow(unsafe_code)]

use core::mem::offset_of;

use dhcp_ebpf::maps::MAX_PLANNED_OPTIONS;
use dhcp_ebpf::verifier::{copy, opaque};
use dhcp_ebpf::wire::{Arrival, Header, IP_LEN, LINK_ROOM, Request, UDP_LEN};
use zerocopy::IntoBytes;

use crate::common::packet::{Hook, helper_len, start_of};
use crate::keyed::{self, Keyed};

const STRIDE: usize = 32;

impl<T: Hook> CopyIn for T {}

pub trait CopyIn: Hook {
    /// The kernel's [`Request::load`], which may leave out `sname` and `file`. Returns the digest of
    /// the options, or 0 if they are not of a usual length.
    #[inline(always)]
    fn copy_to(&self, request: &mut Request, arrival: Arrival) -> u64 {
        let link_len = arrival.link_len as usize;
        let len = helper_len(self.len().min(link_len + Request::MAX_IP_LEN));
        request.arrival = arrival;
        request.ip_len = len - arrival.link_len;
        self.copy_in_line(request).unwrap_or_else(|| {
            request.ip_len = self.load_frame::<false>(&mut request.frame, request.arrival.link_len);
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
}
