//! The packet socket on which the daemon hears what the kernel has not answered.

use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::{Duration, UNIX_EPOCH};

use dhcp_ebpf::COPY_MARK;
use dhcp_ebpf::wire::PROTOCOL_UDP;
use dhcp_ebpf::wire::code::port;
use dhcp_engine::forward::Arrived;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt};
use socket2::{Domain, SockFilter, Socket, Type};

use super::filter::{ACCEPT, LOAD_BYTE, REJECT, op, unless};
use super::{RECEIVE_BUFFER, link_address};

/// The DHCP requests that the program has missed on one interface.
pub struct Requests {
    socket: Socket,
    interface: u32,
    buffer: Vec<u8>,
}

impl Requests {
    /// `has_tc` is as for [`Selector::select`].
    pub fn open(interface: u32, has_tc: bool) -> io::Result<(Self, Selector)> {
        let socket = Socket::new(Domain::PACKET, Type::RAW.nonblocking(), None)?;
        socket.attach_filter(&request_filter(has_tc))?;
        socket.set_recv_buffer_size(RECEIVE_BUFFER)?;
        setsockopt(&socket, sockopt::ReceiveTimestampns, &true)?;
        enable(&socket, libc::PACKET_AUXDATA)?;
        enable(&socket, libc::PACKET_IGNORE_OUTGOING)?;
        // Only a socket for all protocols sees a frame before a bond, bridge or VLAN device takes it.
        socket.bind(&link_address(interface, libc::ETH_P_ALL as u16))?;
        let selector = Selector { socket: socket.try_clone()?, has_tc };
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
    has_tc: bool,
}

impl Selector {
    /// The socket sees a frame before a program at tc does. So with one, it takes only the copies
    /// that the program makes of its misses.
    pub fn select(&mut self, has_tc: bool) -> io::Result<()> {
        if has_tc != self.has_tc {
            self.socket.attach_filter(&request_filter(has_tc))?;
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

/// UDP to port 67 or 4011. The kernel has taken one VLAN tag off, and a second may remain.
fn request_filter(only_copies: bool) -> Vec<SockFilter> {
    if only_copies {
        let mark = (libc::SKF_AD_OFF + libc::SKF_AD_MARK) as u32;
        let load_word = libc::BPF_LD | libc::BPF_W | libc::BPF_ABS;
        return vec![op(load_word, mark), unless(COPY_MARK, 1), ACCEPT, REJECT];
    }
    let after = |link_len: u32| {
        [
            op(libc::BPF_LD | libc::BPF_H | libc::BPF_ABS, link_len - 2),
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
