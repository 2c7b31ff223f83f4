//! One made-up request, put to the kernel's decision.

use std::net::Ipv4Addr;

use dhcp_config::site::Tables;
use dhcp_ebpf::decide::{Work, decide, names_digest};
use dhcp_ebpf::maps::{Control, Lease, Mac, Subnet};
use dhcp_ebpf::reason::{Outcome, Reason};
use dhcp_ebpf::wire::code::{self, port};
use dhcp_ebpf::wire::{Arrival, IP_LEN, Ip, PROTOCOL_UDP, UDP_LEN, Udp};
use zerocopy::{FromZeros, IntoBytes};

use crate::forward::Message;
use crate::host::{self, HostMaps};
use crate::leases::{LeaseMap, MemoryLeases};
use crate::{Instant, Seconds};

/// A MAC from the range for documentation (RFC 7042), which no config should single out.
pub const STAND_IN: Mac = [0x00, 0x00, 0x5e, 0x00, 0x53, 0xa7];
/// From the reserved range, so that it is no relay's address.
const SERVED: [u8; 4] = [240, 0, 0, 1];
const ETHERNET_LEN: usize = 14;

/// A node that is in sync with a Kea that answers.
pub struct Trial {
    /// What the last decision has left behind.
    pub work: Box<Work>,
}

impl Default for Trial {
    fn default() -> Self {
        Self { work: host::new_work() }
    }
}

impl Trial {
    /// Decides `request`, whose sender got `address` for `lifetime` at [`Instant::LONG_AGO`].
    pub fn decide(
        &mut self,
        tables: &Tables,
        request: &Message,
        (subnet, address): (&Subnet, Ipv4Addr),
        lifetime: Seconds,
        now: Instant,
    ) -> Outcome {
        let mut lease = Lease {
            address: address.octets(),
            subnet: subnet.id,
            link: subnet.link,
            expires_ms: (Instant::LONG_AGO + lifetime.duration()).as_millis(),
            lifetime: lifetime.0,
            mac: request.header.chaddr,
            ..Lease::new_zeroed()
        };
        for (place, byte) in lease.client_id.iter_mut().zip(request.get(code::CLIENT_ID)) {
            *place = byte;
            lease.client_id_len += 1;
        }
        match self.decide_with(&lease, tables, request, now) {
            // Kea's first answer shows the node which name the client gets.
            Err(Reason::HostName) => {
                lease.names_digest = names_digest(&mut self.work, subnet);
                self.decide_with(&lease, tables, request, now)
            }
            outcome => outcome,
        }
    }

    fn decide_with(
        &mut self,
        lease: &Lease,
        tables: &Tables,
        request: &Message,
        now: Instant,
    ) -> Outcome {
        let mut leases = MemoryLeases::default();
        leases.put(&lease.sealed());
        leases.set_client(lease.client_key(), Some(lease.address));

        let control = Control {
            generation: 1,
            sync_deadline_ms: Instant::NEVER.as_millis(),
            heartbeat_ms: now.as_millis(),
            served: std::array::from_fn(|_| SERVED),
            ..Control::new_zeroed()
        };
        let arrival =
            Arrival { link_len: ETHERNET_LEN as u32, served: SERVED, ..Arrival::new_zeroed() };
        self.work.request.load(&frame(request), arrival);
        let maps = HostMaps { tables, leases: Some(&leases) };
        decide(&mut self.work, &maps, &control, now.as_millis())
    }
}

fn frame(request: &Message) -> Vec<u8> {
    let payload = request.to_bytes();
    let udp_len = (UDP_LEN + payload.len()) as u16;
    let ip = Ip {
        version_and_len: 0x45,
        total_len: (IP_LEN as u16 + udp_len).to_be_bytes(),
        protocol: PROTOCOL_UDP,
        destination: SERVED,
        ..Ip::new_zeroed()
    };
    let udp = Udp {
        destination: port::SERVER.to_be_bytes(),
        len: udp_len.to_be_bytes(),
        ..Udp::new_zeroed()
    };
    [&[0; ETHERNET_LEN][..], ip.as_bytes(), udp.as_bytes(), &payload].concat()
}
