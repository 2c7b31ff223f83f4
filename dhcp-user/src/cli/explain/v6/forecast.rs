//! What the config gives a request that misses: the kernel's reply, were there leases to answer from.

use dhcp_ebpf::reason::Reason;
use dhcp_ebpf::v6::maps::{Duid, Lease};
use dhcp_ebpf::v6::wire::Arrival;
use dhcp_engine::forward::v6::{Association, Message};
use zerocopy::FromZeros;

use super::{Pinned, reply};
use crate::cli::explain::{Part, unhindered};

impl Pinned {
    /// `None` if only Kea can tell, as for a class that the kernel cannot evaluate.
    pub(super) fn forecast(
        &self,
        arrived: (&[u8], Arrival),
        request: &Message,
        subnet: u32,
    ) -> Option<Vec<Part>> {
        let (subnet, client) = (self.tables.subnets.get(&subnet)?, Duid::new(request.client())?);
        let own = |ia: &Association| self.lease_of(request, ia).filter(|it| it.client == client);
        let suppose = |(place, ia): (usize, Association)| {
            let named = ia.leases.iter().find(|it| it.address != [0; 16]);
            let mut any = subnet.network;
            any[15] |= place as u8;
            let new = Lease {
                address: named.map_or(any, |it| it.address),
                prefix_len: named
                    .map_or(if ia.is_prefix { 64 } else { 0 }, |it| it.prefix_len.into()),
                subnet: subnet.id,
                client,
                iaid: ia.id,
                ..Lease::new_zeroed()
            };
            Lease { expires_ms: u64::MAX, witnessed: 0, answer: 0, ..own(&ia).unwrap_or(new) }
        };
        let supposed = Vec::from_iter(request.ias().enumerate().map(suppose));
        let decide = |witnessed| {
            let leases = self.supposing(supposed.iter().map(|it| Lease { witnessed, ..*it }));
            self.decide(arrived, &leases, (&unhindered(&self.control), 0))
        };
        let (outcome, work) = match decide(0) {
            (Err(Reason::HostName | Reason::NotWitnessed), work) => decide(work.fingerprint),
            decided => decided,
        };
        matches!(outcome, Ok(()) | Err(Reason::Drift))
            .then(|| reply::parts(&work, &self.tables, |ia| own(ia).is_some()))
    }
}
