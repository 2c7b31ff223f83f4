//! The UDP ports that the daemon takes.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};

use anyhow::{Error, Result, anyhow};
use dhcp_ebpf::wire::code::port;
use dhcp_ebpf::wire::{BOOT_REPLY, UDP_LEN};
use socket2::{Domain, SockFilter, Socket, Type};
use tracing::warn;

use super::filter::{ACCEPT, LOAD_BYTE, REJECT, op, unless};
use super::{RECEIVE_BUFFER, lacks_privileges};

const ONLY_REPLIES: [SockFilter; 4] =
    [op(LOAD_BYTE, UDP_LEN as u32), unless(BOOT_REPLY as u32, 1), ACCEPT, REJECT];
/// No Kea listens here. Holding its port 67 keeps out a second daemon, and any server or relay that
/// listens on all addresses.
const CLAIM: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 67);

/// Port 67 of every address, where Kea's replies arrive.
pub fn take_server_port() -> Result<UdpSocket> {
    let cure = "Stop the other dhcp-fastpath, DHCP server or relay. If it is your Kea, have it \
                listen on lo/127.0.0.1 with \"dhcp-socket-type\": \"udp\", and give --kea 127.0.0.1";
    let socket = bind(Ipv4Addr::UNSPECIFIED, port::SERVER, &ONLY_REPLIES);
    Ok(socket.map_err(|error| explain(error, "", cure))?.into())
}

/// Leaves port 67 to a Kea on this machine. Gives a free port for its replies, and the sockets
/// that keep others from answering the same requests.
pub fn share_server_port(served: &[Ipv4Addr]) -> Result<(UdpSocket, Vec<Socket>)> {
    let cure = "Stop the other dhcp-fastpath, DHCP server or relay: only Kea can share the machine";
    let claim = bind(CLAIM, port::SERVER, &[REJECT]).map_err(|error| explain(error, "", cure))?;
    let mut held = vec![claim];
    for &address in std::collections::BTreeSet::from_iter(served) {
        let cure = "Kea must not listen on a --server-ip, or clients would get two answers: have it \
                    listen on lo/127.0.0.1 with \"dhcp-socket-type\": \"udp\"";
        let socket = bind(address, port::SERVER, &[REJECT]);
        held.push(socket.map_err(|error| explain(error, &format!(" on {address}"), cure))?);
    }
    let replies = bind(Ipv4Addr::UNSPECIFIED, 0, &ONLY_REPLIES).map_err(lacks_privileges)?;
    Ok((replies.into(), held))
}

/// Port 4011 of the served addresses, so that a miss there draws no ICMP error.
pub fn hold_boot_port(served: &[Ipv4Addr]) -> impl Iterator<Item = Socket> {
    served.iter().filter_map(|&address| {
        let complain =
            |error: &_| warn!("port 4011 of {address}: {error}; a PXE client may get two answers");
        bind(address, port::BOOT_SERVER, &[REJECT]).inspect_err(complain).ok()
    })
}

/// The addresses whose port 67 is bound, by the daemon too, but for loopback.
pub fn addresses_with_server_port() -> Vec<Ipv4Addr> {
    let table = std::fs::read_to_string("/proc/net/udp").unwrap_or_default();
    let bound = |row: &str| {
        let (address, port) = row.split_whitespace().nth(1)?.split_once(':')?;
        let address = Ipv4Addr::from(u32::from_str_radix(address, 16).ok()?.to_ne_bytes());
        (u16::from_str_radix(port, 16) == Ok(port::SERVER)).then_some(address)
    };
    table.lines().filter_map(bound).filter(|address| !address.is_loopback()).collect()
}

fn explain(error: io::Error, place: &str, cure: &str) -> Error {
    match error.kind() {
        ErrorKind::AddrInUse => {
            anyhow!("UDP port 67 is in use{place}; `ss -ulpn sport = :67` names its owner. {cure}")
        }
        _ => lacks_privileges(error),
    }
}

fn bind(address: Ipv4Addr, port: u16, filter: &[SockFilter]) -> io::Result<Socket> {
    let socket = Socket::new(Domain::IPV4, Type::DGRAM.nonblocking(), None)?;
    socket.set_freebind_v4(true)?;
    socket.set_recv_buffer_size(RECEIVE_BUFFER)?;
    socket.attach_filter(filter)?;
    socket.bind(&SocketAddrV4::new(address, port).into())?;
    Ok(socket)
}
