//! The switch between a guest's two NICs and the core segment. It is a thread, since the machine's
//! own kernel may have neither bonds nor VLANs.

use std::{
    io::Read,
    net::{Ipv4Addr, UdpSocket},
    os::fd::AsFd,
    sync::{Arc, Mutex, Weak},
    thread,
};

use nix::{
    poll::{PollFd, PollFlags, poll},
    sys::socket::{setsockopt, sockopt},
};
use socket2::Socket;

use crate::{Frame, Host, Lab};

/// A cable carries each frame as a datagram, between these ports of the switch's own loopback.
const SWITCH_ENDS: [u16; 2] = [5000, 5001];
const GUEST_ENDS: [u16; 2] = [6000, 6001];

const MTU: usize = 9000;
const BUFFER_BYTES: usize = 8 << 20;
const MACS_LEN: usize = 12;
const VLAN_PROTOCOL: [u8; 2] = [0x81, 0x00];

#[derive(Clone, Copy, Default)]
pub enum Ports {
    /// A broadcast goes to both, and other frames to the one on which the guest last spoke.
    #[default]
    Separate,
    /// They are one static link aggregate, whose hash picks this member for every frame.
    Aggregated(usize),
}

pub struct Switch {
    pub(super) host: Host,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    ports: Ports,
    /// The tag that the core segment has on both cables. Empty for none.
    tag: Vec<u8>,
    last_heard_on: usize,
    longest_frame: usize,
    strays: Vec<Frame>,
}

impl Switch {
    pub(super) fn start(lab: &Lab) -> Self {
        let host = lab.client_host("core");
        host.ip(&format!("link set eth0 mtu {MTU}"));
        lab.router.ip(&format!("link set {} mtu {MTU}\nlink set core mtu {MTU}", host.name));
        let uplink = host.packet_socket("eth0", libc::ETH_P_ALL as u16);
        setsockopt(&uplink, sockopt::RcvBufForce, &BUFFER_BYTES).unwrap();
        let cables = SWITCH_ENDS.map(|end| {
            let cable = host.enter(|| UdpSocket::bind((Ipv4Addr::LOCALHOST, end))).unwrap();
            setsockopt(&cable, sockopt::RcvBufForce, &BUFFER_BYTES).unwrap();
            cable
        });
        let state = Arc::default();
        let shared = Arc::downgrade(&state);
        thread::spawn(move || forward(&uplink, &cables, &shared));
        Self { host, state }
    }

    /// QEMU's `-netdev` for a cable to `port`.
    pub(super) fn netdev(port: usize) -> String {
        format!(
            "socket,udp=127.0.0.1:{},localaddr=127.0.0.1:{}",
            SWITCH_ENDS[port], GUEST_ENDS[port]
        )
    }

    pub fn set_ports(&self, ports: Ports) {
        self.state.lock().unwrap().ports = ports;
    }

    /// Carries the core segment in this VLAN, or untagged.
    pub fn set_vlan(&self, vlan: Option<u16>) {
        let tag = vlan.map(|id| [VLAN_PROTOCOL, id.to_be_bytes()].concat());
        self.state.lock().unwrap().tag = tag.unwrap_or_default();
    }

    /// The length of the longest frame from the guest since the last call.
    pub fn take_longest_frame(&self) -> usize {
        std::mem::take(&mut self.state.lock().unwrap().longest_frame)
    }

    /// The DHCP that the guest has sent in a wrong VLAN since the last call. It went no further.
    pub fn take_strays(&self) -> Vec<Frame> {
        std::mem::take(&mut self.state.lock().unwrap().strays)
    }
}

/// Runs until the switch is dropped.
fn forward(mut uplink: &Socket, cables: &[UdpSocket; 2], state: &Weak<Mutex<State>>) {
    let mut buffer = vec![0; 1 << 16];
    while let Some(state) = state.upgrade() {
        let mut sockets = [cables[0].as_fd(), cables[1].as_fd(), uplink.as_fd()]
            .map(|socket| PollFd::new(socket, PollFlags::POLLIN));
        let _ = poll(&mut sockets, 100_u8);
        let [from_cables @ .., from_core] = sockets.map(|socket| socket.any() == Some(true));
        let mut state = state.lock().unwrap();
        for port in (0..2).filter(|&port| from_cables[port]) {
            let length = cables[port].recv(&mut buffer).unwrap();
            if let Some(frame) = state.pass_to_core(port, &buffer[..length]) {
                let _ = uplink.send(&frame);
            }
        }
        if from_core && let Ok(length) = uplink.read(&mut buffer) {
            let (ports, frame) = state.pass_to_guest(&buffer[..length]);
            for port in ports {
                cables[port].send_to(&frame, (Ipv4Addr::LOCALHOST, GUEST_ENDS[port])).unwrap();
            }
        }
    }
}

impl State {
    fn pass_to_core(&mut self, port: usize, frame: &[u8]) -> Option<Vec<u8>> {
        let (macs, rest) = frame.split_at_checked(MACS_LEN)?;
        let untagged =
            rest.strip_prefix(&self.tag[..]).filter(|it| !it.starts_with(&VLAN_PROTOCOL));
        match untagged {
            Some(_) => self.last_heard_on = port,
            None => self.strays.extend(Frame::decode(frame)),
        }
        let frame = [macs, untagged?].concat();
        self.longest_frame = self.longest_frame.max(frame.len());
        Some(frame)
    }

    fn pass_to_guest(&self, frame: &[u8]) -> (Vec<usize>, Vec<u8>) {
        let is_for_a_group = frame[0] & 1 != 0;
        let ports = match self.ports {
            Ports::Separate if is_for_a_group => vec![0, 1],
            Ports::Separate => vec![self.last_heard_on],
            Ports::Aggregated(member) => vec![member],
        };
        (ports, [&frame[..MACS_LEN], &self.tag, &frame[MACS_LEN..]].concat())
    }
}
