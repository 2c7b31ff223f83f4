//! Ends a miss once the daemon's packet socket has its copy.
//!
//! The original would go on up the stack. There DNAT may send it to any address and port, where it
//! draws an ICMP error, on which UEFI gives up, or a second answer. An nftables rule ahead of DNAT
//! prevents both, and takes no port from another program.

use std::io::{self, Read};
use std::net::IpAddr;

use dhcp_ebpf::wire::code::port;
use dhcp_ebpf::wire::{PROTOCOL_UDP, UDP_LEN};
use dhcp_engine::Family;
use socket2::{Domain, Socket, Type};

const TABLE: &[u8] = b"dhcp-fastpath\0";
const CHAIN: &[u8] = b"misses\0";
/// Before the table `raw`, conntrack and DNAT.
const PRIORITY: i32 = -310;
/// `NFT_TABLE_F_OWNER`, from Linux 5.12.
const OWNED: i32 = 2;

/// The table belongs to this socket. Nobody else can flush it, and it goes when the daemon does.
pub struct Sink {
    _owner: Socket,
}

impl Sink {
    pub fn open(family: Family, served: &[IpAddr]) -> io::Result<Self> {
        let mut changes = vec![table(), chain()];
        for &address in served {
            changes.push(rule(address, family.server_port()));
            changes.extend(address.is_ipv4().then(|| rule(address, port::BOOT_SERVER)));
        }
        let flags = libc::NLM_F_CREATE | libc::NLM_F_APPEND | libc::NLM_F_ACK;
        let change = |(kind, attributes): Change| {
            message(family, libc::NFNL_SUBSYS_NFTABLES << 8 | kind, flags, &attributes.concat())
        };
        let changes = Vec::from_iter(changes.into_iter().map(change));
        let edge = |kind| message(family, kind, 0, &[]);
        let batch =
            [edge(libc::NFNL_MSG_BATCH_BEGIN), changes.concat(), edge(libc::NFNL_MSG_BATCH_END)];

        let (domain, protocol) = (Domain::from(libc::AF_NETLINK), libc::NETLINK_NETFILTER.into());
        let mut socket = Socket::new(domain, Type::RAW.nonblocking(), Some(protocol))?;
        socket.send(&batch.concat())?;
        // The kernel has answered each change by now, with an error number or 0.
        for _ in &changes {
            let mut answer = [0; size_of::<libc::nlmsghdr>() + 4];
            socket.read_exact(&mut answer)?;
            let [.., a, b, c, d] = answer;
            match i32::from_ne_bytes([a, b, c, d]) {
                0 => {}
                error => return Err(io::Error::from_raw_os_error(error.saturating_neg())),
            }
        }
        Ok(Self { _owner: socket })
    }
}

// The attributes' numbers are those of linux/netfilter/nf_tables.h, which libc lacks.

/// A kind of message, and its attributes.
type Change = (i32, Vec<Vec<u8>>);

fn table() -> Change {
    let (name, flags) = (attribute(1, TABLE), number(2, OWNED));
    (libc::NFT_MSG_NEWTABLE, vec![name, flags])
}

fn chain() -> Change {
    let (table, name, kind) = (attribute(1, TABLE), attribute(3, CHAIN), attribute(7, b"filter\0"));
    let hook = nest(4, &[number(1, libc::NF_INET_PRE_ROUTING), number(2, PRIORITY)]);
    (libc::NFT_MSG_NEWCHAIN, vec![table, name, kind, hook])
}

/// `ip daddr ADDRESS udp dport PORT @th,64,8 != 2 drop`. Kea's replies may come to a served address.
fn rule(address: IpAddr, port: u16) -> Change {
    let (at, octets) = match address {
        IpAddr::V4(address) => (16, address.octets().to_vec()),
        IpAddr::V6(address) => (24, address.octets().to_vec()),
    };
    let (ip, udp) = (libc::NFT_PAYLOAD_NETWORK_HEADER, libc::NFT_PAYLOAD_TRANSPORT_HEADER);
    let protocol = [number(1, libc::NFT_REG_1), number(2, libc::NFT_META_L4PROTO)];
    let verdict = nest(2, &[nest(2, &[number(1, libc::NF_DROP)])]);
    let steps = [
        load(ip, at, octets.len() as i32),
        compare(libc::NFT_CMP_EQ, &octets),
        expression(b"meta\0", &protocol),
        compare(libc::NFT_CMP_EQ, &[PROTOCOL_UDP]),
        load(udp, 2, 2),
        compare(libc::NFT_CMP_EQ, &port.to_be_bytes()),
        load(udp, UDP_LEN as i32, 1),
        compare(libc::NFT_CMP_NEQ, &[super::ports::reply_type(Family::of(address))]),
        expression(b"immediate\0", &[number(1, libc::NFT_REG_VERDICT), verdict]),
    ];
    (libc::NFT_MSG_NEWRULE, vec![attribute(1, TABLE), attribute(2, CHAIN), nest(4, &steps)])
}

fn load(header: i32, offset: i32, len: i32) -> Vec<u8> {
    let fields = [number(1, libc::NFT_REG_1), number(2, header), number(3, offset), number(4, len)];
    expression(b"payload\0", &fields)
}

fn compare(how: i32, with: &[u8]) -> Vec<u8> {
    let value = nest(3, &[attribute(1, with)]);
    expression(b"cmp\0", &[number(1, libc::NFT_REG_1), number(2, how), value])
}

fn expression(name: &[u8], fields: &[Vec<u8>]) -> Vec<u8> {
    nest(1, &[attribute(1, name), nest(2, fields)])
}

/// An `nlmsghdr`, an `nfgenmsg`, and the attributes.
fn message(family: Family, kind: i32, flags: i32, attributes: &[u8]) -> Vec<u8> {
    let family = [
        family.pick(libc::NFPROTO_IPV4, libc::NFPROTO_IPV6) as u8,
        0,
        0,
        libc::NFNL_SUBSYS_NFTABLES as u8,
    ];
    let len = (size_of::<libc::nlmsghdr>() + family.len() + attributes.len()) as u32;
    let [kind, flags] = [kind, flags | libc::NLM_F_REQUEST].map(|it| (it as u16).to_ne_bytes());
    [&len.to_ne_bytes()[..], &kind, &flags, &[0; 8], &family, attributes].concat()
}

fn number(kind: u16, value: i32) -> Vec<u8> {
    attribute(kind, &value.to_be_bytes())
}

fn nest(kind: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    attribute(kind | libc::NLA_F_NESTED as u16, &attributes.concat())
}

fn attribute(kind: u16, data: &[u8]) -> Vec<u8> {
    let len = 4 + data.len() as u16;
    let mut bytes = [&len.to_ne_bytes(), &kind.to_ne_bytes(), data].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}
