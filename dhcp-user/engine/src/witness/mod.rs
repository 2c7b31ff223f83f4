//! Compares each of Kea's replies with what the kernel would have said.

mod drifts;

use dhcp_config::site::{Client, Site, Standing};
use dhcp_ebpf::bits::Bits;
use dhcp_ebpf::decide::{Work, decide_parsed};
use dhcp_ebpf::maps::{Control, Lease, Subnet};
use dhcp_ebpf::reason::Reason;
use dhcp_ebpf::wire::code::{self, message};
use dhcp_ebpf::wire::{ETHERNET, Header};

pub use drifts::{Drift, DriftKey, Drifts};

use crate::Instant;
use crate::forward::{Message, Miss, reply_of};
use crate::host::HostMaps;
use crate::leases::{KeaLease, Learnt, LeaseMap, MemoryLeases, names_field};

/// The options that promise 2 lets differ.
const MAY_DIFFER: [u8; 4] =
    [code::LEASE_TIME, code::SERVER_ID, code::RENEWAL_TIME, code::REBINDING_TIME];

pub struct Witness<'a> {
    /// It holds the request.
    pub work: &'a mut Work,
    pub site: &'a Site,
    pub control: &'a Control,
    pub leases: &'a dyn LeaseMap,
    pub now: Instant,
}

pub enum Verdict {
    /// The kernel would not answer such a request.
    None,
    /// With what the reply taught about the client.
    Agreed(Learnt),
    Differed,
}

impl Witness<'_> {
    /// `lease` is the one in `reply`.
    pub fn judge(
        mut self,
        miss: &Miss,
        reply: &Message,
        lease: Option<&KeaLease>,
        drifts: &mut Drifts,
    ) -> Verdict {
        if !miss.is_parsed_for(&self.site.tables) {
            return Verdict::None;
        }
        let Some((ours, learnt)) = self.rehearse(&miss.message, reply, lease) else {
            return Verdict::None;
        };

        let (subnet, rules, involved) =
            (self.work.subnet, self.work.classes.rules, self.work.involved);
        let differences = differences(&ours, reply);
        if differences.is_empty() {
            drifts.agreed(subnet, rules, involved, self.now);
            return Verdict::Agreed(learnt);
        }
        // A client with options of its own says nothing about its neighbours.
        if learnt.witnessed == 0 {
            for (code, what) in differences {
                let code = if involved.contains(code) { code } else { Subnet::EVERY_REPLY };
                drifts.differed((subnet, code), what, rules, self.now);
            }
        }
        Verdict::Differed
    }

    /// The kernel's reply to `self.work.request`, were `lease` in the map with ample time.
    fn rehearse(
        &mut self,
        request: &Message,
        reply: &Message,
        lease: Option<&KeaLease>,
    ) -> Option<(Message, Learnt)> {
        let (mut learnt, mut supposed) = (Learnt::NOTHING, MemoryLeases::default());
        let leases: &dyn LeaseMap = match lease {
            Some(lease) => {
                learnt = self.learn(request, reply, lease)?;
                let link = self.site.tables.subnets.get(&lease.subnet)?.link;
                let entry = Lease { expires_ms: u64::MAX, ..lease.entry(link, learnt)? };
                supposed.put(&entry.sealed());
                supposed.set_client(entry.client_key(), Some(entry.address));
                &supposed
            }
            None if request.kind() == Some(message::INFORM) => self.leases,
            None => return None,
        };
        let control = Control {
            shadow: 0,
            failover: 0,
            ride_out: 1,
            sync_deadline_ms: u64::MAX,
            ..*self.control
        };
        let maps = HostMaps { tables: &self.site.tables, leases: Some(leases) };
        matches!(
            decide_parsed(self.work, &maps, &control, self.now.as_millis()),
            Ok(()) | Err(Reason::Drift)
        )
        .then_some(())?;
        Some((reply_of(self.work)?, learnt))
    }

    fn learn(&mut self, request: &Message, reply: &Message, lease: &KeaLease) -> Option<Learnt> {
        let parsed = &mut self.work.request;
        let (mac, id) = (lease.mac?, request.get(code::CLIENT_ID));
        // Where Kea stores no client id, the kernel cannot check that a reservation has none.
        let unchecked_id = id != lease.client_id && id.split_first() != Some((&ETHERNET, &mac));
        let witnessed =
            match self.site.standing(lease.subnet, lease.address, Client { mac, id: &id }) {
                Standing::Refused => return None,
                Standing::Ordinary
                    if !unchecked_id
                        || !self.site.tables.subnets.get(&lease.subnet)?.is(Subnet::PERSONAL) =>
                {
                    0
                }
                Standing::Ordinary | Standing::WitnessedOnly => parsed.fingerprint(),
            };
        let mut names = Message::new(reply.header);
        let derived = reply
            .options()
            .filter(|option| matches!(option.0, code::HOST_NAME | code::CLIENT_FQDN));
        derived.for_each(|(code, data)| names.push(code, data));
        Some(Learnt {
            witnessed,
            names_digest: parsed.names_digest(),
            names: names_field(names.raw_options())?,
        })
    }
}

pub fn agree(ours: &Message, keas: &Message) -> bool {
    differences(ours, keas).is_empty()
}

/// What differs between two replies: its code in [`Subnet::drift`], and its name.
fn differences(ours: &Message, keas: &Message) -> Vec<(u8, String)> {
    let (a, b) = (&ours.header, &keas.header);
    let rest =
        |header: &Header| (header.flags, header.hops, header.ciaddr, header.giaddr, header.chaddr);
    let fields = [
        ("yiaddr", a.yiaddr != b.yiaddr),
        ("siaddr", a.siaddr != b.siaddr),
        ("sname", a.sname != b.sname),
        ("file", a.file != b.file),
        ("header", rest(a) != rest(b)),
    ];
    let fields = fields
        .into_iter()
        .filter(|field| field.1)
        .map(|field| (Subnet::EVERY_REPLY, field.0.to_owned()));

    let mut codes = Bits::NONE;
    for (one, other) in [(ours, keas), (keas, ours)] {
        let unmatched =
            one.options().filter(|option| !other.options().any(|theirs| theirs == *option));
        unmatched
            .filter(|option| !MAY_DIFFER.contains(&option.0))
            .for_each(|option| codes.insert(option.0));
    }
    fields.chain(codes.iter().map(|code| (code, format!("option {code}")))).collect()
}
