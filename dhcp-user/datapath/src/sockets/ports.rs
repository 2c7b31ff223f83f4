//! The UDP ports that the daemon takes.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};

use anyhow::{Error, Result, anyhow};
use dhcp_ebpf::wire::code::port;
use dhcp_ebpf::wire::{BOOT_REPLY, UDP_LEN};
use dhcp_engine::Family;
use socket2::{Domain, SockFilter, Socket, Type};
use tracing::warn;

use super::filter::{ACCEPT, LOAD_BYTE, REJECT, op, unless};
use super::{RECEIVE_BUFFER, lacks_privileges};

/// No Kea listens here. Holding its port 67 keeps out a second daemon, and any server or relay that
/// listens on all addresses.
const CLAIM: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 67);

fn only_replies(family: Family) -> [SockFilter; 4] {
    [op(LOAD_BYTE, UDP_LEN as u32), unless(reply_type(family).into(), 1), ACCEPT, REJECT]
}

/// The first byte of what Kea sends a relay.
pub fn reply_type(family: Family) -> u8 {
    family.pick(BOOT_REPLY, dhcp_ebpf::v6::wire::message::RELAY_REPLY)
}

/// Port 67 or 547 of every address, where Kea's replies arrive.
pub fn take_server_port(family: Family) -> Result<UdpSocket> {
    let cure = format!(
        "Stop the other dhcp-fastpath, DHCP server or relay. If it is your Kea, {}",
        family.pick(
            "have it listen on lo/127.0.0.1 with \"dhcp-socket-type\": \"udp\", and give --kea 127.0.0.1",
            "give the address that it listens on as --kea6"
        )
    );
    let socket = bind(family.all().0, family.server_port(), &only_replies(family));
    Ok(socket.map_err(|error| explain(error, family, "", &cure))?.into())
}

/// Leaves that port to a Kea on this machine. Gives a free port for its replies, and the sockets
/// that keep others from answering the same requests.
pub fn share_server_port(family: Family, served: &[IpAddr]) -> Result<(UdpSocket, Vec<Socket>)> {
    let mut held = Vec::new();
    if family == Family::V4 {
        let cure =
            "Stop the other dhcp-fastpath, DHCP server or relay: only Kea can share the machine";
        let claim = bind(CLAIM.into(), port::SERVER, &[REJECT]);
        held.push(claim.map_err(|error| explain(error, family, "", cure))?);
    }
    for &address in std::collections::BTreeSet::from_iter(served) {
        let cure = format!(
            "Kea must not listen on a --server-ip, or clients would get two answers: have it listen on {}",
            family.pick("lo/127.0.0.1 with \"dhcp-socket-type\": \"udp\"", "another address")
        );
        let socket = bind(address, family.server_port(), &[REJECT]);
        held.push(
            socket.map_err(|error| explain(error, family, &format!(" on {address}"), &cure))?,
        );
    }
    let replies = bind(family.all().0, 0, &only_replies(family)).map_err(lacks_privileges)?;
    Ok((replies.into(), held))
}

/// Port 4011 of the served addresses, so that a miss there draws no ICMP error.
pub fn hold_boot_port(served: &[IpAddr]) -> impl Iterator<Item = Socket> {
    served.iter().filter(|address| address.is_ipv4()).filter_map(|&address| {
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

fn explain(error: io::Error, family: Family, place: &str, cure: &str) -> Error {
    let port = family.server_port();
    match error.kind() {
        ErrorKind::AddrInUse => {
            anyhow!(
                "UDP port {port} is in use{place}; `ss -ulpn sport = :{port}` names its owner. {cure}"
            )
        }
        _ => lacks_privileges(error),
    }
}

fn bind(address: IpAddr, port: u16, filter: &[SockFilter]) -> io::Result<Socket> {
    let address = SocketAddr::new(address, port);
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM.nonblocking(), None)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
        socket.set_freebind_v6(true)?;
    } else {
        socket.set_freebind_v4(true)?;
    }
    socket.set_recv_buffer_size(RECEIVE_BUFFER)?;
    socket.attach_filter(filter)?;
    socket.bind(&address.into())?;
    Ok(socket)
}
