//! Compares each of Kea's replies with what the kernel would have said.

mod answer;
mod drifts;
pub mod v6;

use dhcp_config::site::{Site, Standing};
use dhcp_ebpf::bits::Bits;
use dhcp_ebpf::decide::{Work, decide_parsed, names_digest};
use dhcp_ebpf::maps::{Answer, Control, Host, Lease, Subnet};
use dhcp_ebpf::reason::Reason;
use dhcp_ebpf::wire::Header;
use dhcp_ebpf::wire::code::{self, message};

pub use drifts::{Drift, DriftKey, Drifts};

use crate::Instant;
use crate::address::v4;
use crate::forward::{Message, Miss, reply_of};
use crate::host::{self, HostMaps};
use crate::leases::{KeaLease, Learnt, LeaseMap, MemoryLeases, is_clean, names_field};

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
    /// The kernel agrees once it has this for the client.
    OwnAnswer(Learnt, Box<Answer>),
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
        let learnt = match lease {
            Some(lease) => self.learn(&miss.message, reply, lease),
            None => (miss.message.kind() == Some(message::INFORM)).then_some(Learnt::NOTHING),
        };
        let Some((learnt, ours)) =
            learnt.and_then(|it| Some((it, self.rehearse(lease, it, None)?)))
        else {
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
        lease.and_then(|lease| self.own_answer(reply, lease, learnt)).unwrap_or(Verdict::Differed)
    }

    /// Only for an ACK to a request that must be repeated exactly. If a class that we cannot see
    /// might set the lifetime, the client is better left to Kea.
    fn own_answer(&mut self, reply: &Message, lease: &KeaLease, learnt: Learnt) -> Option<Verdict> {
        let is_ack = reply.kind() == Some(message::ACK);
        (learnt.witnessed != 0 && is_ack && !self.site.classes_set_lifetimes).then_some(())?;
        let (names_digest, answer) = answer::of(reply)?;
        let learnt = Learnt {
            witnessed: learnt.witnessed,
            names_digest,
            has_answer: true,
            ..Learnt::NOTHING
        };
        let ours = self.rehearse(Some(lease), learnt, Some(&answer))?;
        agree(&ours, reply).then(|| Verdict::OwnAnswer(learnt, answer.into()))
    }

    /// The kernel's reply to `self.work.request`, were `lease` in the map with ample time.
    fn rehearse(
        &mut self,
        lease: Option<&KeaLease>,
        learnt: Learnt,
        answer: Option<&Answer>,
    ) -> Option<Message> {
        let mut supposed = MemoryLeases::default();
        let leases: &dyn LeaseMap = match lease {
            Some(lease) => {
                supposed.set_answer(learnt.names_digest, answer);
                let link = self.site.tables.subnets.get(&lease.subnet)?.link;
                let entry = Lease { expires_ms: u64::MAX, ..lease.entry(link, learnt)? };
                supposed.put(&entry.sealed());
                supposed.set_client(entry.client_key(), Some(entry.address));
                &supposed
            }
            None => self.leases,
        };
        let control = unhindered(self.control);
        let maps = HostMaps { tables: &self.site.tables, leases: Some(leases) };
        matches!(
            decide_parsed(self.work, &maps, &control, self.now.as_millis()),
            Ok(()) | Err(Reason::Drift)
        )
        .then_some(())?;
        reply_of(self.work)
    }

    fn learn(&mut self, request: &Message, reply: &Message, lease: &KeaLease) -> Option<Learnt> {
        let (site, work) = (self.site, &mut *self.work);
        let subnet = site.tables.subnets.get(&lease.subnet)?;
        host::find_reservation(work, &site.tables, subnet, v4(lease.address).into()).ok()?;
        let must_repeat = match site.standing(lease.subnet, v4(lease.address).into()) {
            Standing::Refused => return None,
            Standing::WitnessedOnly => true,
            Standing::Ordinary | Standing::Reserved => work.reservation.is(Host::UNCLEAR),
        };

        // Otherwise an option 12 in the reply may be a configured one, which is sent only on request.
        let name = request.get(code::HOST_NAME).to_ascii_lowercase();
        let has_fqdn = request.has(code::CLIENT_FQDN);
        let is_derived =
            name.is_empty() || has_fqdn || is_clean(&name) || !site.configures_host_name;
        let wanted = if has_fqdn && !must_repeat { code::CLIENT_FQDN } else { code::HOST_NAME };
        let mut names = Message::new(reply.header);
        let derived = reply.options().filter(|it| it.0 == wanted || it.0 == code::CLIENT_FQDN);
        derived.for_each(|(code, data)| names.push(code, data));
        (is_derived || must_repeat).then_some(Learnt {
            witnessed: if must_repeat { work.request.fingerprint() } else { 0 },
            names_digest: names_digest(work, subnet),
            names: names_field(names.raw_options())?,
            has_answer: false,
        })
    }
}

/// `control`, with nothing that would hold an answer back.
fn unhindered(control: &Control) -> Control {
    Control { shadow: 0, failover: 0, ride_out: 1, sync_deadline_ms: u64::MAX, ..*control }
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
