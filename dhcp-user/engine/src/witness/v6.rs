//! The witness for DHCPv6.

use dhcp_config::site::Standing;
use dhcp_config::v6::Site;
use dhcp_ebpf::bits::Bits;
use dhcp_ebpf::digest;
use dhcp_ebpf::maps::Control;
use dhcp_ebpf::reason::Reason;
use dhcp_ebpf::v6::decide::{Work, decide};
use dhcp_ebpf::v6::maps::{Answer, Duid, Identity, Lease, Subnet};
use dhcp_ebpf::v6::wire::{code, message};
use zerocopy::FromZeros;

use super::Drifts;
use crate::Instant;
use crate::forward::v6::{Message, Miss, Options, reply_of};
use crate::leases::KeaLease;
use crate::leases::v6::Learnt;
use crate::v6::host::HostMaps;
use crate::v6::maps::{LeaseMap, MemoryLeases};

/// The options that the kernel derives from the request and the leases.
const DERIVED: [u16; 4] = [code::CLIENT_ID, code::SERVER_ID, code::IA_NA, code::IA_PD];

pub struct Witness<'a> {
    pub work: &'a mut Work,
    pub site: &'a Site,
    pub control: &'a Control,
    pub identity: &'a Identity,
    pub now: Instant,
}

pub enum Verdict {
    /// The kernel would not answer such a request.
    None,
    /// With what the reply taught about the client, and the answer that it needs of its own.
    Agreed(Learnt, Option<Box<Answer>>),
    Differed,
}

impl Witness<'_> {
    /// `leases` are those in `reply`.
    pub fn judge(
        mut self,
        miss: &Miss,
        reply: &Message,
        leases: &[KeaLease],
        drifts: &mut Drifts,
    ) -> Verdict {
        let has = |standing| leases.iter().any(|lease| lease.standing6(self.site) == standing);
        let (is_refused, must_repeat) = (has(Standing::Refused), has(Standing::WitnessedOnly));
        // With a lease that it has refused, or a status, Kea has said something that the kernel never does.
        let is_plain = reply
            .ias()
            .all(|ia| ia.others.0.is_empty() && ia.leases.iter().all(|it| it.valid != 0));
        if is_refused || !is_plain {
            return Verdict::None;
        }
        let ours = self.rehearse(miss, leases, Learnt::default(), None);
        if let Some(ours) = ours.filter(|_| !must_repeat) {
            return self.compare(&ours, reply, drifts);
        }

        // A client with options of its own says nothing about its neighbours.
        let mut learnt = Learnt { witnessed: self.work.fingerprint, answer: 0 };
        if leases.is_empty() || learnt.witnessed == 0 || reply.kind != message::REPLY {
            return Verdict::None;
        }
        let ours = self.rehearse(miss, leases, learnt, None);
        if ours.is_some_and(|ours| agree(&ours, reply)) {
            return Verdict::Agreed(learnt, None);
        }
        let Some((key, answer)) = answer_of(reply) else { return Verdict::Differed };
        learnt.answer = key;
        match self.rehearse(miss, leases, learnt, Some(&answer)) {
            Some(ours) if agree(&ours, reply) => Verdict::Agreed(learnt, Some(answer)),
            Some(_) => Verdict::Differed,
            None => Verdict::None,
        }
    }

    fn compare(&self, ours: &Message, keas: &Message, drifts: &mut Drifts) -> Verdict {
        let (&Work { subnet, involved, passed, .. }, now) = (&*self.work, self.now);
        let (tests, differences) =
            (Bits { words: [passed.into(), 0, 0, 0] }, differences(ours, keas));
        if differences.is_empty() {
            drifts.agreed(subnet, tests, involved, now);
            return Verdict::Agreed(Learnt::default(), None);
        }
        for differing in differences {
            let what = differing.map_or("relay option".into(), |code| format!("option {code}"));
            let member = differing.map(code::member).filter(|&member| involved.contains(member));
            drifts.differed((subnet, member.unwrap_or(Subnet::EVERY_REPLY)), what, tests, now);
        }
        Verdict::Differed
    }

    /// The kernel's reply, were `leases` in the map with ample time.
    fn rehearse(
        &mut self,
        miss: &Miss,
        leases: &[KeaLease],
        learnt: Learnt,
        answer: Option<&Answer>,
    ) -> Option<Message> {
        let mut supposed = MemoryLeases::default();
        supposed.set_answer(learnt.answer, answer);
        for entry in leases.iter().filter_map(|lease| lease.entry6(learnt)) {
            supposed.put(&Lease { expires_ms: u64::MAX, ..entry }.sealed());
            supposed.set_client(entry.ia_key(), Some(entry.address));
        }
        // Kea has answered, so whichever server the request names is one of its own.
        let mut identity = *self.identity;
        if let Some(named) = miss.message.server().and_then(Duid::new) {
            identity.servers[0] = named;
        }
        let maps = HostMaps { tables: &self.site.tables, leases: Some(&supposed) };
        let (control, now_ms) = (super::unhindered(self.control), self.now.as_millis());
        self.work.request.load(&miss.frame, miss.arrival);
        let outcome = decide(self.work, &maps, &control, &identity, now_ms);
        matches!(outcome, Ok(()) | Err(Reason::Drift)).then(|| reply_of(self.work))?
    }
}

/// With its key in the map.
fn answer_of(reply: &Message) -> Option<(u64, Box<Answer>)> {
    let own = reply.options.0.iter().filter(|option| !DERIVED.contains(&option.0));
    let bytes = Options(own.cloned().collect()).to_bytes();
    let mut answer = Box::new(Answer { len: bytes.len() as u32, ..Answer::new_zeroed() });
    answer.options.get_mut(..bytes.len())?.copy_from_slice(&bytes);
    Some((digest::of(0, &bytes) | 1, answer))
}

pub fn agree(ours: &Message, keas: &Message) -> bool {
    differences(ours, keas).is_empty()
}

/// The codes of the options that differ. `None` stands for the headers and the relays' layers.
fn differences(ours: &Message, keas: &Message) -> Vec<Option<u16>> {
    let [ours, keas] = [ours, keas].map(comparable);
    let mut all = Vec::new();
    all.extend(
        ((ours.kind, ours.xid, &ours.relays) != (keas.kind, keas.xid, &keas.relays))
            .then_some(None),
    );
    for (one, other) in [(&ours, &keas), (&keas, &ours)] {
        let unmatched = one.options.0.iter().filter(|option| !other.options.0.contains(option));
        all.extend(unmatched.map(|option| Some(option.0)));
    }
    all.sort_unstable();
    all.dedup();
    all
}

/// Without what promise 2 lets differ.
fn comparable(reply: &Message) -> Message {
    let mut reply = reply.clone();
    reply.options.remove(code::SERVER_ID);
    reply.relays.iter_mut().for_each(|relay| relay.options.0.sort());
    reply.edit_ias(|ia| {
        (ia.renew, ia.rebind) = (0, 0);
        ia.leases.iter_mut().for_each(|leased| (leased.valid, leased.preferred) = (0, 0));
    });
    reply
}
