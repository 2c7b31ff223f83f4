//! The daemon's sockets. None of them blocks.
//!
//! Clients are heard and answered through packet sockets. Those see a request before kube-proxy's
//! DNAT hides the served address, and send a reply past conntrack, which would change its port.

mod filter;
mod requests;

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, UdpSocket};

use anyhow::{Result, anyhow};
use dhcp_ebpf::wire::code::port;
use dhcp_ebpf::wire::{BOOT_REPLY, UDP_LEN};
use socket2::{Domain, SockAddr, SockAddrStorage, SockFilter, Socket, Type};
use tracing::warn;

use filter::{ACCEPT, LOAD_BYTE, REJECT, op, unless};
pub use requests::{Requests, Selector};

/// Holds a burst of some thousand requests. The kernel caps it at `net.core.rmem_max`.
const RECEIVE_BUFFER: usize = 4 << 20;

pub struct Sockets {
    /// Port 67, where Kea's replies arrive.
    pub kea: UdpSocket,
    sender: Socket,
    /// Port 4011 of the served addresses. Held only so that a miss draws no ICMP error.
    _boot_server: Vec<Socket>,
}

impl Sockets {
    pub fn open(served: &[Ipv4Addr]) -> Result<Self> {
        let privileges = |error| {
            anyhow!(
                "cannot open its sockets: {error}. Run as root, or with CAP_NET_RAW and CAP_NET_BIND_SERVICE"
            )
        };
        let sender =
            Socket::new(Domain::PACKET, Type::RAW.nonblocking(), None).map_err(privileges)?;
        let only_replies =
            [op(LOAD_BYTE, UDP_LEN as u32), unless(BOOT_REPLY.into(), 1), ACCEPT, REJECT];
        let kea = bind_udp(Ipv4Addr::UNSPECIFIED, port::SERVER, &only_replies).map_err(|error| match error.kind() {
            ErrorKind::AddrInUse => anyhow!("UDP port 67 is in use. Stop the other dhcp-fastpath, DHCP server or relay; `ss -ulpn sport = :67` names it"),
            _ => privileges(error),
        })?;
        let boot_server = served.iter().filter_map(|&address| {
            let bound = bind_udp(address, port::BOOT_SERVER, &[REJECT]);
            bound
                .inspect_err(|error| {
                    warn!("port 4011 of {address}: {error}; a PXE client may get two answers")
                })
                .ok()
        });
        Ok(Self { kea: kea.into(), sender, _boot_server: boot_server.collect() })
    }

    pub fn send_frame(&self, interface: u32, frame: &[u8]) -> io::Result<usize> {
        self.sender.send_to(frame, &link_address(interface, 0))
    }
}

/// The node's own address on the route to `peer`.
pub fn own_address_towards(peer: Ipv4Addr) -> io::Result<Ipv4Addr> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    socket.connect((peer, port::SERVER))?;
    match socket.local_addr()? {
        SocketAddr::V4(own) => Ok(*own.ip()),
        SocketAddr::V6(_) => Err(ErrorKind::AddrNotAvailable.into()),
    }
}

fn bind_udp(address: Ipv4Addr, port: u16, filter: &[SockFilter]) -> io::Result<Socket> {
    let socket = Socket::new(Domain::IPV4, Type::DGRAM.nonblocking(), None)?;
    socket.set_freebind_v4(true)?;
    socket.set_recv_buffer_size(RECEIVE_BUFFER)?;
    socket.attach_filter(filter)?;
    socket.bind(&SocketAddrV4::new(address, port).into())?;
    Ok(socket)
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
