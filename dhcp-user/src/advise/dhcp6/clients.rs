//! Made-up DHCPv6 renewals, put to the kernel's decision.

use std::net::Ipv6Addr;

use dhcp_config::v6::Site;
use dhcp_ebpf::maps::Control;
use dhcp_ebpf::reason::Outcome;
use dhcp_ebpf::v6::decide::{Work, decide};
use dhcp_ebpf::v6::maps::{Duid, Identity, Lease};
use dhcp_ebpf::v6::wire::code::{self, port};
use dhcp_ebpf::v6::wire::{Arrival, Ip, message};
use dhcp_ebpf::wire::{PROTOCOL_UDP, UDP_LEN, Udp};
use dhcp_engine::outlook::STAND_IN;
use dhcp_engine::v6::host::HostMaps;
use dhcp_engine::v6::maps::{LeaseMap, MemoryLeases};
use zerocopy::{FromZeros, IntoBytes};

const ETHERNET_LEN: usize = 14;
const DUID: [u8; 10] = {
    let [a, b, c, d, e, f] = STAND_IN;
    [0, 3, 0, 1, a, b, c, d, e, f]
};
/// Of the relay and of the node. It is from the discard prefix (RFC 6666), and so in no subnet.
const ELSEWHERE: [u8; 16] = Ipv6Addr::new(0x100, 0, 0, 0, 0, 0, 0, 1).octets();

pub struct Client {
    pub name: &'static str,
    options: &'static [(u16, &'static [u8])],
}

pub const SYSTEMS: [Client; 3] = [
    Client { name: "dhclient", options: &[(code::OPTION_REQUEST, &[0, 23, 0, 24, 0, 39, 0, 31])] },
    Client {
        name: "dhcpcd",
        options: &[
            (code::OPTION_REQUEST, &[0, 23, 0, 24, 0, 82, 0, 83]),
            (code::VENDOR_CLASS, b"\0\0\x9f\x08\0\x06dhcpcd"),
        ],
    },
    Client {
        name: "systemd-networkd",
        options: &[(code::OPTION_REQUEST, &[0, 23, 0, 24, 0, 31, 0, 56])],
    },
];

impl Client {
    /// Renews a lease that is so fresh and long that only the config can make it miss.
    pub fn renew(
        &self,
        site: &Site,
        subnet: u32,
        (address, prefix_len): (Ipv6Addr, u8),
        work: &mut Work,
    ) -> Outcome {
        let duid = Duid::new(&DUID).unwrap_or(Duid::NONE);
        let mut leases = MemoryLeases::default();
        let lease = Lease {
            address: address.octets(),
            prefix_len: prefix_len.into(),
            subnet,
            client: duid,
            lifetime: u32::MAX,
            ..Lease::new_zeroed()
        };
        leases.put(&lease.sealed());
        let ia = match prefix_len {
            0 => (code::IA_NA, option(code::IA_ADDRESS, &[&lease.address, &[0; 8]])),
            _ => (code::IA_PD, option(code::IA_PREFIX, &[&[0; 8], &[prefix_len], &lease.address])),
        };
        let mut renewal =
            [vec![message::RENEW, 0, 0, 1], option(ia.0, &[&[0; 12], &ia.1])].concat();
        let ids = [(code::CLIENT_ID, &DUID[..]), (code::SERVER_ID, &DUID)];
        renewal
            .extend(ids.iter().chain(self.options).flat_map(|(code, data)| option(*code, &[data])));

        let (link, id) =
            site.subnets.get(&subnet).map(|it| it.selected_by.clone()).unwrap_or_default();
        let mut relayed = [&[message::RELAY_FORWARD, 0][..], &link, &ELSEWHERE].concat();
        if !id.is_empty() {
            relayed.extend(option(code::INTERFACE_ID, &[&id]));
        }
        relayed.extend(option(code::RELAY_MESSAGE, &[&renewal]));

        let arrival =
            Arrival { link_len: ETHERNET_LEN as u32, served: ELSEWHERE, ..Arrival::new_zeroed() };
        work.request.load(&frame(&relayed), arrival);
        let control =
            Control { generation: 1, sync_deadline_ms: u64::MAX, ..Control::new_zeroed() };
        let identity =
            Identity { servers: std::array::from_fn(|_| duid), ..Identity::new_zeroed() };
        decide(
            work,
            &HostMaps { tables: &site.tables, leases: Some(&leases) },
            &control,
            &identity,
            0,
        )
    }
}

fn option(code: u16, parts: &[&[u8]]) -> Vec<u8> {
    let data = parts.concat();
    [&code.to_be_bytes(), &(data.len() as u16).to_be_bytes(), &data[..]].concat()
}

fn frame(payload: &[u8]) -> Vec<u8> {
    let len = ((UDP_LEN + payload.len()) as u16).to_be_bytes();
    let ip = Ip {
        version_class_and_flow: [0x60, 0, 0, 0],
        payload_len: len,
        next_header: PROTOCOL_UDP,
        hop_limit: 1,
        source: ELSEWHERE,
        destination: ELSEWHERE,
    };
    let udp = Udp { destination: port::SERVER.to_be_bytes(), len, ..Udp::new_zeroed() };
    [&[0; ETHERNET_LEN][..], ip.as_bytes(), udp.as_bytes(), payload].concat()
}
