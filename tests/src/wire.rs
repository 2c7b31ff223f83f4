//! A tap on one interface: it sends raw frames, and keeps the DHCP frames that pass either way.

use std::{
    fmt::Debug,
    io::IoSliceMut,
    os::fd::{AsFd, AsRawFd},
    sync::Mutex,
    time::{Duration, Instant},
};

use nix::{
    poll::{PollFd, PollFlags, poll},
    sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt},
};
use socket2::Socket;

use crate::{Frame, PATIENCE, sys};

/// Frames wait in the socket until a test looks.
const BUFFER_BYTES: usize = 32 << 20;

/// What a wire keeps: the frames of DHCPv4, or those of DHCPv6.
pub trait Captured: Clone + Debug {
    /// `at` is in seconds since 1970, and `vlan` is a tag that the kernel has taken out.
    fn capture(bytes: &[u8], at: f64, vlan: Option<u16>) -> Option<Self>;
}

impl Captured for Frame {
    fn capture(bytes: &[u8], at: f64, vlan: Option<u16>) -> Option<Self> {
        Self::decode(bytes).map(|frame| Self { at, vlan: frame.vlan.or(vlan), ..frame })
    }
}

pub struct Wire<F = Frame> {
    socket: Socket,
    seen: Mutex<Vec<F>>,
}

impl<F: Captured> Wire<F> {
    pub(crate) fn new(socket: Socket) -> Self {
        setsockopt(&socket, sockopt::RcvBufForce, &BUFFER_BYTES).unwrap();
        setsockopt(&socket, sockopt::ReceiveTimestampns, &true).unwrap();
        sys::enable_packet_option(&socket, libc::PACKET_AUXDATA).unwrap();
        Self { socket, seen: Mutex::default() }
    }

    pub fn send(&self, frame: &[u8]) {
        self.socket.send(frame).unwrap();
    }

    /// Every frame since the start, or the last [`take`](Self::take).
    pub fn frames(&self) -> Vec<F> {
        self.update(|seen| seen.clone())
    }

    pub fn take(&self) -> Vec<F> {
        self.update(std::mem::take)
    }

    /// The first frame that is `wanted`, seen already or within `patience`.
    pub fn find(&self, patience: Duration, wanted: impl Fn(&F) -> bool) -> Option<F> {
        let start = Instant::now();
        loop {
            let late = start.elapsed() >= patience;
            let found = self.update(|seen| seen.iter().find(|frame| wanted(frame)).cloned());
            if found.is_some() || late {
                return found;
            }
            let _ = poll(&mut [PollFd::new(self.socket.as_fd(), PollFlags::POLLIN)], 20_u8);
        }
    }

    #[track_caller]
    pub fn expect(&self, what: &str, wanted: impl Fn(&F) -> bool) -> F {
        self.find(PATIENCE, wanted)
            .unwrap_or_else(|| panic!("never saw {what} among {:#?}", self.frames()))
    }

    fn update<T>(&self, then: impl FnOnce(&mut Vec<F>) -> T) -> T {
        let mut seen = self.seen.lock().unwrap();
        while let Ok(frame) = self.receive() {
            seen.extend(frame);
        }
        then(&mut seen)
    }

    fn receive(&self) -> nix::Result<Option<F>> {
        let mut bytes = [0; 2048];
        let mut control = nix::cmsg_space!(libc::timespec, libc::tpacket_auxdata);
        let mut buffers = [IoSliceMut::new(&mut bytes)];
        let received = recvmsg::<()>(
            self.socket.as_raw_fd(),
            &mut buffers,
            Some(&mut control),
            MsgFlags::MSG_DONTWAIT,
        )?;
        let (length, mut at, mut vlan) = (received.bytes, 0.0, None);
        for message in received.cmsgs()? {
            match message {
                ControlMessageOwned::ScmTimestampns(time) => {
                    at = Duration::from(time).as_secs_f64()
                }
                // The kernel takes the tag out of a frame that it receives, and reports it in `tpacket_auxdata`.
                ControlMessageOwned::Unknown(auxdata) => {
                    let tag = &auxdata.data_bytes
                        [std::mem::offset_of!(libc::tpacket_auxdata, tp_vlan_tci)..];
                    vlan = Some(u16::from_ne_bytes([tag[0], tag[1]]) & 0xfff).filter(|&id| id != 0);
                }
                _ => {}
            }
        }
        Ok(F::capture(&bytes[..length], at, vlan))
    }
}
