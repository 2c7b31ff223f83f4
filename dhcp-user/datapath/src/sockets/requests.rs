//! The packet socket on which the daemon hears what the kernel has not answered.

use std::io::{self, IoSliceMut};
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::{Duration, UNIX_EPOCH};

use dhcp_ebpf::COPY_MARK;
use dhcp_ebpf::wire::PROTOCOL_UDP;
use dhcp_ebpf::wire::code::port;
use dhcp_engine::Family;
use dhcp_engine::forward::Arrived;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt};
use socket2::{Domain, SockFilter, Socket, Type};

use super::filter::{ACCEPT, LOAD_BYTE, LOAD_HALF, LOAD_WORD, REJECT, op, unless, when};
use super::{RECEIVE_BUFFER, link_address};

/// The DHCP requests that the program has missed on one interface.
pub struct Requests {
    socket: Socket,
    interface: u32,
    buffer: Vec<u8>,
}

impl Requests {
    /// `has_tc` is as for [`Selector::select`].
    pub fn open(
        interface: u32,
        family: Family,
        served: &[IpAddr],
        has_tc: bool,
    ) -> io::Result<(Self, Selector)> {
        let socket = Socket::new(Domain::PACKET, Type::RAW.nonblocking(), None)?;
        socket.attach_filter(&filter(family, served, has_tc))?;
        socket.set_recv_buffer_size(RECEIVE_BUFFER)?;
        setsockopt(&socket, sockopt::ReceiveTimestampns, &true)?;
        enable(&socket, libc::PACKET_AUXDATA)?;
        enable(&socket, libc::PACKET_IGNORE_OUTGOING)?;
        // Only a socket for all protocols sees a frame before a bond, bridge or VLAN device takes it.
        socket.bind(&link_address(interface, libc::ETH_P_ALL as u16))?;
        let selector =
            Selector { socket: socket.try_clone()?, family, served: served.into(), has_tc };
        Ok((Self { socket, interface, buffer: vec![0; 1 << 16] }, selector))
    }

    /// The next frame as it was on the wire, and whether the kernel had taken a VLAN tag off it.
    pub fn receive(&mut self) -> io::Result<(Arrived<'_>, bool)> {
        const TAG_LEN: usize = 4;
        const MACS_LEN: usize = 12;
        let mut control = nix::cmsg_space!(libc::timespec, libc::tpacket_auxdata);
        let mut parts = [IoSliceMut::new(&mut self.buffer[TAG_LEN..])];
        let message = recvmsg::<()>(
            self.socket.as_raw_fd(),
            &mut parts,
            Some(&mut control),
            MsgFlags::empty(),
        )?;
        let (end, mut auxiliary, mut waited) = (TAG_LEN + message.bytes, None, Duration::ZERO);
        for control in message.cmsgs()? {
            match control {
                ControlMessageOwned::Unknown(other) => {
                    auxiliary = Auxiliary::read(&other.data_bytes)
                }
                // It is on the wall clock, so a step of that costs the few requests that are waiting.
                ControlMessageOwned::ScmTimestampns(at) => {
                    waited = (UNIX_EPOCH + Duration::from(at)).elapsed().unwrap_or_default()
                }
                _ => {}
            }
        }
        let Auxiliary { status, tag } = auxiliary.unwrap_or_default();

        let was_tagged = status & libc::TP_STATUS_VLAN_VALID != 0;
        if was_tagged {
            self.buffer.copy_within(TAG_LEN..TAG_LEN + MACS_LEN, 0);
            self.buffer[MACS_LEN..][..TAG_LEN].copy_from_slice(&tag);
        }
        let arrived = Arrived {
            frame: &self.buffer[if was_tagged { 0 } else { TAG_LEN }..end],
            interface: self.interface,
            waited,
            udp_is_vouched_for: status
                & (libc::TP_STATUS_CSUMNOTREADY | libc::TP_STATUS_CSUM_VALID)
                != 0,
        };
        Ok((arrived, was_tagged))
    }
}

impl AsFd for Requests {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Changes what a [`Requests`] hears, from another thread.
pub struct Selector {
    socket: Socket,
    family: Family,
    served: Vec<IpAddr>,
    has_tc: bool,
}

impl Selector {
    /// The socket sees a frame before a program at tc does. So with one, it takes only the copies
    /// that the program makes of its misses.
    pub fn select(&mut self, has_tc: bool) -> io::Result<()> {
        if has_tc != self.has_tc {
            self.socket.attach_filter(&filter(self.family, &self.served, has_tc))?;
            self.has_tc = has_tc;
        }
        Ok(())
    }
}

/// What a `tpacket_auxdata` says of a frame.
#[derive(Default)]
struct Auxiliary {
    status: u32,
    /// As on the wire.
    tag: [u8; 4],
}

impl Auxiliary {
    fn read(bytes: &[u8]) -> Option<Self> {
        let tag_at = std::mem::offset_of!(libc::tpacket_auxdata, tp_vlan_tci);
        let [a, b, c, d] = *bytes.get(tag_at..)?.first_chunk()?;
        let (control, protocol) = (u16::from_ne_bytes([a, b]), u16::from_ne_bytes([c, d]));
        let tag = (u32::from(protocol) << 16 | u32::from(control)).to_be_bytes();
        Some(Self { status: u32::from_ne_bytes(*bytes.first_chunk()?), tag })
    }
}

fn filter(family: Family, served: &[IpAddr], only_copies: bool) -> Vec<SockFilter> {
    let mark = (libc::SKF_AD_OFF + libc::SKF_AD_MARK) as u32;
    let is_copy = [op(LOAD_WORD, mark), when(COPY_MARK, 1), REJECT];
    let requests = family.pick(ipv4_requests(), ipv6_requests(served));
    is_copy.into_iter().filter(|_| only_copies).chain(requests).collect()
}

/// UDP to port 547, or anything behind an extension header, for what may be a served address.
fn ipv6_requests(served: &[IpAddr]) -> Vec<SockFilter> {
    let ends =
        served.iter().filter(|it| it.is_ipv6()).map(|&it| dhcp_engine::address::bits(it) as u32);
    let ends = Vec::from_iter(ends);
    let after = |link_len: u32| {
        let mut steps = vec![op(LOAD_WORD, link_len + 36)];
        steps.extend(ends.iter().enumerate().map(|(i, &end)| when(end, (ends.len() - i) as u8)));
        steps.extend([REJECT, op(LOAD_BYTE, link_len + 6)]);
        steps.extend([when(0, 6), when(43, 5), when(44, 4), when(60, 3)]);
        steps.extend([unless(PROTOCOL_UDP.into(), 3), op(LOAD_HALF, link_len + 42)]);
        steps.extend([unless(Family::V6.server_port().into(), 1), ACCEPT, REJECT]);
        let is_ipv6 =
            [op(LOAD_HALF, link_len - 2), unless(libc::ETH_P_IPV6 as u32, steps.len() as u8)];
        is_ipv6.into_iter().chain(steps)
    };
    after(14).chain(after(18)).chain([REJECT]).collect()
}

/// UDP to port 67 or 4011. The kernel has taken one VLAN tag off, and a second may remain.
fn ipv4_requests() -> Vec<SockFilter> {
    let after = |link_len: u32| {
        [
            op(LOAD_HALF, link_len - 2),
            unless(libc::ETH_P_IP as u32, 9),
            op(LOAD_BYTE, link_len + 9),
            unless(PROTOCOL_UDP.into(), 6),
            op(libc::BPF_LDX | libc::BPF_B | libc::BPF_MSH, link_len),
            op(libc::BPF_LD | libc::BPF_H | libc::BPF_IND, link_len + 2),
            unless(port::SERVER.into(), 1),
            ACCEPT,
            unless(port::BOOT_SERVER.into(), 1),
            ACCEPT,
            REJECT,
        ]
    };
    after(14).into_iter().chain(after(18)).chain([REJECT]).collect()
}

#[allow(unsafe_code)]
fn enable(socket: &Socket, option: libc::c_int) -> io::Result<()> {
    let on: libc::c_int = 1;
    // SAFETY: the pointer and the length are those of `on`.
    let result = unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::SOL_PACKET,
            option,
            (&raw const on).cast(),
            size_of_val(&on) as _,
        )
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
