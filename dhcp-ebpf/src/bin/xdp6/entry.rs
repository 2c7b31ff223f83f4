//! The entry points.

use aya_ebpf::bindings::TC_ACT_SHOT;
use aya_ebpf::bindings::xdp_action::XDP_PASS;
use aya_ebpf::macros::{classifier, xdp};
use aya_ebpf::programs::{TcContext, XdpContext};
use dhcp_ebpf::v6::wire::Arrival;

use crate::common::tc::{NEXT, Tc};
use crate::common::xdp::Xdp;
use crate::program::{arrival, serve};

// It must have `frags`, as the program that calls it has.
#[xdp(frags)]
#[inline(always)]
fn dhcp_fastpath6(context: XdpContext) -> u32 {
    let packet = Xdp(context.ctx);
    let Some((arrival, control)) = arrival(&packet) else { return XDP_PASS };
    serve(&packet, arrival, control).at_xdp()
}

#[classifier]
#[inline(always)]
fn dhcp_fastpath6_tc(context: TcContext) -> i32 {
    let packet = Tc(context.skb.skb);
    if packet.is_copy() {
        return TC_ACT_SHOT;
    }
    let Some((arrival, control)) = arrival(&packet) else { return NEXT };
    packet.pull();
    packet.carry_out(serve(&packet, Arrival { tag_hidden: 0, ..arrival }, control))
}
