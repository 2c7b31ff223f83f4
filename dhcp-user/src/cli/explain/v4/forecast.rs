//! What the config gives a request that misses: the kernel's reply, were there a lease to answer from.

use dhcp_ebpf::decide::{Work, decide, names_digest};
use dhcp_ebpf::maps::ClientKey;
use dhcp_ebpf::reason::Reason;
use dhcp_ebpf::wire::code;
use dhcp_ebpf::wire::{Arrival, UNSET};
use dhcp_engine::forward::{Message, reply_of};
use dhcp_engine::host::{self, HostMaps};
use dhcp_engine::leases::{KeaLease, Learnt, LeaseMap, MemoryLeases};
use dhcp_engine::{Instant, Seconds};

use super::{Pinned, classes_of, reply};
use crate::cli::explain::{Part, unhindered};

impl Pinned {
    /// `None` if only Kea can tell, as for a class that the kernel cannot evaluate.
    pub(super) fn forecast(
        &self,
        (frame, arrival): (&[u8], Arrival),
        request: &Message,
        subnet: u32,
    ) -> Option<Vec<Part>> {
        let subnet = self.tables.subnets.get(&subnet)?;
        let control = unhindered(&self.control);
        let of_mac =
            self.leases.client(ClientKey { link: subnet.link, mac: request.mac()?, zero: 0 });
        let known = request.requested_address().or(of_mac);
        let mut supposed = KeaLease {
            address: known.unwrap_or(subnet.first_host()).into(),
            subnet: subnet.id,
            mac: request.mac(),
            client_id: request.get(code::CLIENT_ID),
            ia: None,
            host_name: String::new(),
            expires: Instant::NEVER,
            lifetime: Seconds(0),
            assigned: true,
        };
        let (mut work, mut learnt) = (host::new_work(), Learnt::NOTHING);
        // Each try shows what the next must suppose: a reserved address, a name, a witnessed request.
        for _ in 0..4 {
            let (mut leases, entry) =
                (MemoryLeases::default(), supposed.entry(subnet.link, learnt)?);
            leases.put(&entry);
            leases.set_client(entry.client_key(), Some(entry.address));
            let maps = HostMaps { tables: &self.tables, leases: Some(&leases) };
            work.request.load(frame, arrival);
            let reserved = |work: &Work| work.reservation.host.address;
            match decide(&mut work, &maps, &control, 0) {
                Ok(()) | Err(Reason::Drift) => {
                    let mut parts = reply::parts(
                        &reply_of(&work)?,
                        &work,
                        &classes_of(&work, &maps),
                        &self.tables,
                    );
                    parts.retain(|part| {
                        part.name != "yiaddr" || known.is_some() || reserved(&work) != UNSET
                    });
                    return Some(parts);
                }
                Err(Reason::NoLease) if reserved(&work) != UNSET => {
                    supposed.address = reserved(&work).into()
                }
                Err(Reason::HostName) => learnt.names_digest = names_digest(&mut work, subnet),
                Err(Reason::NotWitnessed) => learnt.witnessed = work.request.fingerprint(),
                Err(_) => return None,
            }
        }
        None
    }
}
