//! Compares each of Kea's replies with what the kernel would have said.

use std::collections::BTreeMap;
use std::fmt;

use dhcp_ebpf::bits::Bits;
use dhcp_ebpf::decide::decide;
use dhcp_ebpf::maps::{Control, Lease, Subnet};
use dhcp_ebpf::reason::Reason;
use dhcp_ebpf::wire::code::{self, message};
use dhcp_ebpf::wire::{ETHERNET, Header};

use super::{Forwarded, Node};
use crate::forward::{Message, reply_of};
use crate::host::HostMaps;
use crate::leases::{KeaLease, Learnt, LeaseMap, MemoryLeases, names_field};
use dhcp_config::site::{Client, Standing, Tables};

/// The options that promise 2 lets differ.
const MAY_DIFFER: [u8; 4] =
    [code::LEASE_TIME, code::SERVER_ID, code::RENEWAL_TIME, code::REBINDING_TIME];

/// A difference that has stopped some of a subnet's answers.
#[derive(Clone, Debug, PartialEq)]
pub struct Drift {
    /// A header field, or `option N`.
    pub what: String,
    /// The class rules of the request that showed it. Only a like request can show that it is over.
    /// `None` for a drift that an earlier daemon found.
    rules: Option<Bits>,
}

impl fmt::Display for Drift {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = &self.what;
        match self.rules {
            Some(_) => write!(f, "Kea's answer had another {what} than the kernel's would have"),
            // The maps do not tell whether an answer or a resource showed it.
            None => write!(f, "before the daemon's restart, Kea had another {what} than expected"),
        }?;
        write!(f, ", so the requests that depend on it go to Kea until the two agree")
    }
}

/// By subnet id and code in [`Subnet::drift`].
#[derive(Default)]
pub struct Drifts {
    pub by_subnet: BTreeMap<(u32, u8), Drift>,
    /// The maps do not show the last change yet.
    pub changed: bool,
}

impl Drifts {
    pub fn adopted(tables: &Tables) -> Self {
        let stopped = tables
            .subnets
            .values()
            .flat_map(|subnet| subnet.drift.iter().map(|code| (subnet.id, code)));
        let what = |code| match code {
            Subnet::EVERY_REPLY => "field".into(),
            _ => format!("option {code}"),
        };
        Self {
            by_subnet: stopped.map(|key| (key, Drift { what: what(key.1), rules: None })).collect(),
            changed: false,
        }
    }

    pub fn apply(&self, tables: &mut Tables) {
        for (subnet, code) in self.by_subnet.keys() {
            tables.edit_subnet(*subnet, |subnet| subnet.drift.insert(*code));
        }
    }
}

impl<M: LeaseMap> Node<M> {
    /// Returns what the reply taught about the client, or `None` if the kernel's would have differed.
    pub(super) fn witness(
        &mut self,
        forwarded: &Forwarded,
        reply: &Message,
        lease: Option<&KeaLease>,
        now_ms: u64,
    ) -> Option<Learnt> {
        if let Some(held_back) = &forwarded.shadow {
            let agreed = differences(held_back, reply).is_empty();
            *if agreed {
                &mut self.counts.shadow_agreed
            } else {
                &mut self.counts.shadow_differed
            } += 1;
        }
        forwarded.received.load_into(&mut self.work);
        // A request that the kernel would not answer gives no verdict either way.
        let Some((ours, learnt)) = self.rehearse(&forwarded.request, reply, lease, now_ms) else {
            return Some(Learnt::NOTHING);
        };

        let (subnet, rules, involved) =
            (self.work.subnet, self.work.classes.rules, self.work.involved);
        let differences = differences(&ours, reply);
        if differences.is_empty() {
            self.counts.witness_agreed += 1;
            let settled = |&(_, code): &(u32, u8), drift: &mut Drift| {
                drift.rules.is_none_or(|theirs| theirs == rules) && involved.contains(code)
            };
            let settled =
                self.drifts.by_subnet.extract_if((subnet, 0)..=(subnet, u8::MAX), settled).count();
            self.drifts.changed |= settled > 0;
            return Some(learnt);
        }
        self.counts.witness_differed += 1;
        // A client with options of its own says nothing about its neighbours.
        if learnt.witnessed == 0 {
            for (code, what) in differences {
                let code = if involved.contains(code) { code } else { Subnet::EVERY_REPLY };
                self.drifts.changed |= self
                    .drifts
                    .by_subnet
                    .insert((subnet, code), Drift { what, rules: Some(rules) })
                    .is_none();
            }
        }
        None
    }

    /// The kernel's reply to `self.work.request`, were `lease` in the map with ample time.
    fn rehearse(
        &mut self,
        request: &Message,
        reply: &Message,
        lease: Option<&KeaLease>,
        now_ms: u64,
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
            None if request.kind() == Some(message::INFORM) => &self.leases.map,
            None => return None,
        };
        let control = Control {
            shadow: 0,
            failover: 0,
            ride_out: 1,
            sync_deadline_ms: u64::MAX,
            ..self.control
        };
        let maps = HostMaps { tables: &self.site.tables, leases: Some(leases) };
        matches!(decide(&mut self.work, &maps, &control, now_ms), Ok(()) | Err(Reason::Drift))
            .then_some(())?;
        Some((reply_of(&self.work)?, learnt))
    }

    fn learn(&mut self, request: &Message, reply: &Message, lease: &KeaLease) -> Option<Learnt> {
        let parsed = &mut self.work.request;
        parsed.parse(&self.site.tables.settings.lengths).ok()?;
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
