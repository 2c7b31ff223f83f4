//! The benchmark's programs: its load generator, and the least that a reply, and a pass, can cost.
//! The tests use them as other people's programs.

#![cfg_attr(target_arch = "bpf", no_std, no_main)]

#[cfg(target_arch = "bpf")]
mod families;
#[cfg(target_arch = "bpf")]
mod flood;

#[cfg(target_arch = "bpf")]
#[allow(unsafe_code)]
mod programs {
    use aya_ebpf::bindings::{TC_ACT_OK, TC_ACT_SHOT, xdp_action};
    use aya_ebpf::macros::{classifier, xdp};
    use aya_ebpf::programs::{TcContext, XdpContext};
    use dhcp_ebpf::maps::Mac;
    use dhcp_ebpf::wire::{Ip, PROTOCOL_UDP, Udp};

    #[repr(C)]
    struct Headers {
        destination: Mac,
        source: Mac,
        ethertype: [u8; 2],
        ip: Ip,
        udp: Udp,
    }

    /// Sends a UDP packet back where it came from. Swapping leaves both checksums right.
    #[xdp]
    fn reflect(context: XdpContext) -> u32 {
        if context.data() + size_of::<Headers>() > context.data_end() {
            return xdp_action::XDP_PASS;
        }
        // SAFETY: the headers are before the packet's end, and need no alignment.
        let Headers { destination, source, ethertype, ip, udp } =
            unsafe { &mut *(context.data() as *mut Headers) };
        if *ethertype != [0x08, 0x00] || ip.protocol != PROTOCOL_UDP {
            return xdp_action::XDP_PASS;
        }
        (*destination, *source) = (*source, *destination);
        (ip.destination, ip.source) = (ip.source, ip.destination);
        (udp.destination, udp.source) = (udp.source, udp.destination);
        xdp_action::XDP_TX
    }

    #[xdp]
    fn pass(_: XdpContext) -> u32 {
        xdp_action::XDP_PASS
    }

    /// A firewall at tc, which drops UDP to port 9. No program runs after it.
    #[classifier]
    fn firewall(context: TcContext) -> i32 {
        let port = context.load(core::mem::offset_of!(Headers, udp.destination));
        if port == Ok(9_u16.to_be_bytes()) { TC_ACT_SHOT } else { TC_ACT_OK }
    }

    #[panic_handler]
    fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
        loop {}
    }
}

#[cfg(not(target_arch = "bpf"))]
fn main() {}
