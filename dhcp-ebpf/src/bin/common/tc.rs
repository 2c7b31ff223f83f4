//! The tc hook, on ingress.
//!
//! A packet socket sees a frame before tc does, and so cannot tell a hit from a miss. Here the
//! daemon's socket takes only marked frames, and each miss comes in a second time as a marked copy.

#![allow(unsafe_code)]

use core::mem::offset_of;

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{
    __sk_buff, BPF_F_INGRESS, BPF_F_PSEUDO_HDR, BPF_F_RECOMPUTE_CSUM, TC_ACT_SHOT, TC_ACT_UNSPEC,
};
use aya_ebpf::helpers::{
    bpf_clone_redirect, bpf_l4_csum_replace, bpf_redirect, bpf_skb_change_tail, bpf_skb_load_bytes,
    bpf_skb_pull_data, bpf_skb_store_bytes,
};
use dhcp_ebpf::COPY_MARK;
use dhcp_ebpf::verifier::opaque;
use dhcp_ebpf::wire::{Packet, Udp};

use super::Verdict;
use super::packet::{Hook, helper_len, start_of};
use crate::family::{IP_LEN, Reply};

/// On to the next program, with TCX as with clsact.
pub const NEXT: i32 = TC_ACT_UNSPEC;

/// Reads a field of the context.
macro_rules! field {
    ($packet:expr, $name:ident) => {
        // SAFETY: the context is valid while the program runs.
        unsafe { (&raw const (*$packet.0).$name).read_volatile() }
    };
}

pub struct Tc(pub *mut __sk_buff);

impl Tc {
    /// Whether this is the copy of a miss, which the daemon's socket has had by now.
    #[inline(always)]
    pub fn is_copy(&self) -> bool {
        field!(self, mark) == COPY_MARK
    }

    /// The outer tag is beside the frame by now, whoever took it off. A reply gets it back.
    #[inline(always)]
    #[allow(dead_code, reason = "DHCPv6 comes by relays, and so needs no VLAN")]
    pub fn vlan(&self) -> Option<u16> {
        (field!(self, vlan_present) != 0).then(|| field!(self, vlan_tci) as u16 & 0xfff)
    }

    #[inline(always)]
    pub fn pull(&self) {
        if opaque(self.data_end() - self.data()) < self.len() {
            // SAFETY: no pointer into the packet is held. If it fails, `load` reads the rest.
            unsafe { bpf_skb_pull_data(self.0, self.len() as u32) };
        }
    }

    #[inline(always)]
    pub fn carry_out(&self, verdict: Verdict) -> i32 {
        match verdict {
            // SAFETY: the helper takes only numbers.
            Verdict::Answered => (unsafe { bpf_redirect(self.interface(), 0) }) as i32,
            Verdict::Dropped => TC_ACT_SHOT,
            Verdict::Missed => {
                self.copy_to_daemon();
                NEXT
            }
        }
    }

    #[inline(always)]
    fn copy_to_daemon(&self) {
        let mark = field!(self, mark);
        // SAFETY: the context is valid, and a tc program may write its mark.
        unsafe {
            (&raw mut (*self.0).mark).write_volatile(COPY_MARK);
            bpf_clone_redirect(self.0, self.interface(), BPF_F_INGRESS.into());
            (&raw mut (*self.0).mark).write_volatile(mark);
        }
    }
}

impl EbpfContext for Tc {
    #[inline(always)]
    fn as_ptr(&self) -> *mut core::ffi::c_void {
        self.0.cast()
    }
}

impl Packet for Tc {
    /// A driver may leave even the headers in a page, and other traffic is not ours to rearrange.
    #[inline(always)]
    fn get<const N: usize>(&self, at: usize) -> Option<[u8; N]> {
        self.part(at).copied().or_else(|| {
            let mut bytes = [0; N];
            let to = bytes.as_mut_ptr().cast();
            // SAFETY: `bytes` has that length.
            (unsafe { bpf_skb_load_bytes(self.as_ptr(), at as u32, to, N as u32) } == 0)
                .then_some(bytes)
        })
    }
}

impl Hook for Tc {
    #[inline(always)]
    fn data(&self) -> usize {
        field!(self, data) as usize
    }

    #[inline(always)]
    fn data_end(&self) -> usize {
        field!(self, data_end) as usize
    }

    #[inline(always)]
    fn len(&self) -> usize {
        field!(self, len) as usize
    }

    #[inline(always)]
    fn interface(&self) -> u32 {
        field!(self, ifindex)
    }

    #[inline(always)]
    unsafe fn load(&self, to: *mut u8, len: u32) -> bool {
        // SAFETY: the caller's.
        unsafe { bpf_skb_load_bytes(self.as_ptr(), 0, to.cast(), len) == 0 }
    }

    #[inline(always)]
    fn replace(&self, reply: &mut Reply, link_len: u32) -> bool {
        // GRO has joined several datagrams, and one reply would swallow the rest.
        if field!(self, gso_size) != 0 {
            return false;
        }
        let (start, len) =
            (start_of(&raw mut reply.frame, link_len), helper_len(reply.frame_len()));
        // A request from this machine, or from its hypervisor, may come with its checksum left to
        // the NIC. The reply then leaves that way too, and needs the pseudo-header's sum in the
        // field. Only for such a packet do the two changes below not cancel out.
        let at = link_len + (IP_LEN + offset_of!(Udp, checksum)) as u32;
        let change = reply.to_unfinished_checksum();
        // SAFETY: `Frame` has room for any `helper_len` after any `link_start`.
        unsafe {
            bpf_skb_change_tail(self.0, len, 0) == 0
                && bpf_skb_store_bytes(self.0, 0, start.cast(), len, BPF_F_RECOMPUTE_CSUM.into())
                    == 0
                && bpf_l4_csum_replace(self.0, at, 0, (!change).into(), 0) == 0
                && bpf_l4_csum_replace(self.0, at, 0, change.into(), BPF_F_PSEUDO_HDR.into()) == 0
        }
    }
}
