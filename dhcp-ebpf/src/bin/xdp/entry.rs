//! The entry points. What may be DHCPv6 goes on to the program for that, if there is one.

#![allow(unsafe_code)]

use aya_ebpf::bindings::TC_ACT_SHOT;
use aya_ebpf::bindings::xdp_action::XDP_PASS;
use aya_ebpf::btf_maps::ProgramArray;
use aya_ebpf::macros::{classifier, xdp};
use aya_ebpf::programs::{TcContext, XdpContext};
use dhcp_ebpf::v6::wire::may_be_request;
use dhcp_ebpf::wire::{Arrival, Packet, layers};

use crate::common::packet::Hook;
use crate::common::tc::{NEXT, Tc};
use crate::common::xdp::Xdp;
use crate::maps;
use crate::program::{arrival, serve};

// Without `frags` most drivers refuse a program at an MTU of 9000.
#[xdp(frags)]
#[inline(always)]
fn dhcp_fastpath(context: XdpContext) -> u32 {
    let packet = Xdp(context.ctx);
    let Some(layers) = layers(&packet) else {
        hand_over(&packet, &maps::ipv6_xdp);
        return XDP_PASS;
    };
    let Some((arrival, control)) = arrival(&packet, layers) else { return XDP_PASS };
    serve(&packet, arrival, control).at_xdp()
}

#[classifier]
#[inline(always)]
fn dhcp_fastpath_tc(context: TcContext) -> i32 {
    let packet = Tc(context.skb.skb);
    let Some(mut layers) = layers(&packet) else {
        hand_over(&packet, &maps::ipv6_tc);
        return NEXT;
    };
    if packet.is_copy() {
        return TC_ACT_SHOT;
    }
    layers.vlan = packet.vlan().unwrap_or(layers.vlan);
    let Some((arrival, control)) = arrival(&packet, layers) else { return NEXT };
    packet.pull();
    packet.carry_out(serve(&packet, Arrival { tag_hidden: 0, ..arrival }, control))
}

/// It returns only if the packet is not for that program, or if there is none.
#[inline(always)]
fn hand_over(packet: &(impl Hook + Packet), program: &ProgramArray<1>) {
    if may_be_request(packet) {
        // SAFETY: nothing is left to be dropped.
        unsafe { program.tail_call(packet, 0) };
    }
}
