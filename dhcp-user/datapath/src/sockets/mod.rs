//! The daemon's sockets. None of them blocks.
//!
//! Clients are heard and answered through packet sockets. Those see a request before kube-proxy's
//! DNAT hides the served address, and send a reply past conntrack, which would change its port.

mod filter;
mod ports;
mod requests;
mod sink;

use std::io::{self, ErrorKind};
use std::net::{IpAddr, UdpSocket};
use std::os::fd::AsRawFd;

use anyhow::{Error, Result, anyhow};
use dhcp_engine::Family;
use dhcp_engine::forward::{self, v6};
use socket2::{Domain, SockAddr, SockAddrStorage, Socket, Type};
use tracing::warn;

pub use ports::addresses_with_server_port;
pub use requests::{Requests, Selector};
use sink::Sink;

/// Holds a burst of some thousand requests. The kernel caps it at `net.core.rmem_max`.
const RECEIVE_BUFFER: usize = 4 << 20;
/// A frame that any IPv4 link carries whole (RFC 791).
const SHORT_FRAME: usize = 14 + 576;

pub struct Sockets {
    /// Requests leave here for Kea, and its replies arrive here.
    pub kea: UdpSocket,
    /// That socket's port, unless it is Kea's own.
    pub relay_port: Option<u16>,
    family: Family,
    sender: Socket,
    _held: Vec<Socket>,
    _sink: Option<Sink>,
}

impl Sockets {
    /// `is_beside_kea` says that a Kea on this machine needs its port.
    pub fn open(family: Family, served: &[IpAddr], is_beside_kea: bool) -> Result<Self> {
        let sender =
            Socket::new(Domain::PACKET, Type::RAW.nonblocking(), None).map_err(lacks_privileges)?;
        let (kea, mut held) = match is_beside_kea {
            true => ports::share_server_port(family, served)?,
            false => (ports::take_server_port(family)?, Vec::new()),
        };
        let relay_port = is_beside_kea.then_some(kea.local_addr()?.port());
        let sink = Sink::open(family, served).inspect_err(|error| {
            warn!(
                "cannot add the nftables table dhcp-fastpath: {error}. Under DNAT a miss may draw an \
                 ICMP error; load the module nf_tables, and delete any other table of that name"
            );
            held.extend(ports::hold_boot_port(served));
        });
        Ok(Self { kea, relay_port, family, sender, _sink: sink.ok(), _held: held })
    }

    /// Sends a reply, in fragments if the interface's MTU calls for that.
    pub fn send_frame(&self, interface: u32, frame: &[u8]) -> io::Result<()> {
        let send = |frame: &[u8]| self.sender.send_to(frame, &link_address(interface, 0)).map(drop);
        if frame.len() <= SHORT_FRAME && send(frame).is_ok() {
            return Ok(());
        }
        // A packet socket lets one 802.1Q tag exceed the MTU, and no other.
        let tags = match frame.get(12..18) {
            Some([0x08, 0x00, ..] | [0x81, 0x00, _, _, 0x08, 0x00]) => 0,
            Some([0x86, 0xdd, ..] | [0x81, 0x00, _, _, 0x86, 0xdd]) => 0,
            _ => 8,
        };
        let fragments = self.family.pick::<fn(_, _) -> _>(forward::fragments, v6::fragments)(
            frame,
            mtu(&self.sender, interface)?.saturating_sub(tags),
        );
        fragments.ok_or(ErrorKind::InvalidInput)?.iter().try_for_each(|fragment| send(fragment))
    }
}

fn lacks_privileges(error: io::Error) -> Error {
    anyhow!(
        "cannot open its sockets: {error}. Run as root, or with CAP_NET_RAW and CAP_NET_BIND_SERVICE"
    )
}

/// The node's own address on the route to `peer`.
pub fn own_address_towards(peer: IpAddr) -> io::Result<IpAddr> {
    let family = Family::of(peer);
    let socket = UdpSocket::bind((family.all().0, 0))?;
    socket.connect((peer, family.server_port()))?;
    Ok(socket.local_addr()?.ip())
}

#[allow(unsafe_code)]
fn mtu(socket: &Socket, interface: u32) -> io::Result<usize> {
    // SAFETY: zeros are a valid `ifreq`. The first call fills in its name, and the second its MTU.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_ifru.ifru_ifindex = interface as _;
        for call in [libc::SIOCGIFNAME, libc::SIOCGIFMTU] {
            if libc::ioctl(socket.as_raw_fd(), call as _, &raw mut request) != 0 {
                return Err(io::Error::last_os_error());
            }
        }
        Ok(request.ifr_ifru.ifru_mtu as usize)
    }
}

#[allow(unsafe_code)]
fn link_address(interface: u32, protocol: u16) -> SockAddr {
    let mut storage = SockAddrStorage::zeroed();
    // SAFETY: the storage fits any address, and this fills in one of the family that it names.
    unsafe {
        let address = storage.view_as::<libc::sockaddr_ll>();
        address.sll_family = libc::AF_PACKET as _;
        address.sll_protocol = protocol.to_be();
        address.sll_ifindex = interface as _;
        SockAddr::new(storage, size_of::<libc::sockaddr_ll>() as _)
    }
}
