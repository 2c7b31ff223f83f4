//! The decision: a request and a time go in, and a reply or a reason comes out.
//!
//! It has four stages: [`read`], [`plan`], [`compose`] and [`answer`]. The kernel runs them in
//! two functions, which the verifier checks one by one. Nothing here touches the packet.

mod classes;
mod leases;
mod link;
mod options;

pub use link::find_link;

pub use crate::maps::Kind;

use core::ops::ControlFlow::Continue;

use super::maps::{
    Answer, Classes, Duid, Identity, Ipv6, Lease, Link, LinkKey, OptionSet, Settings, Subnet, Times,
};
use super::steps::{Fault, try_repeat};
use super::wire::{MAX_IAS, MAX_MESSAGE_LEN, Reply, Request, code, message, same_duid};
use crate::bits::Bits;
use crate::grant::{Claim, may_answer};
use crate::maps::{Control, Key, plain};
use crate::reason::{Outcome, Reason, index_of, require};
use crate::verifier::{barrier, copy, opaque, reload, zero};
use crate::wire::Append;

/// The maps, in the kernel or in the daemon's memory.
pub trait Maps {
    fn settings(&self, generation: u32) -> Option<&Settings>;
    fn link(&self, key: &LinkKey) -> Option<&Link>;
    fn subnet(&self, key: &Key) -> Option<&Subnet>;
    fn options(&self, key: &Key) -> Option<&OptionSet>;
    fn classes(&self, key: &Key) -> Option<&Classes>;
    /// Copies the address of the IA's one lease into `address`, if it has one.
    fn read_client(&self, ia_key: u64, address: &mut Ipv6) -> bool;
    /// Copies the lease for `address` into `lease`, if there is one.
    fn read_lease(&self, address: &Ipv6, lease: &mut Lease) -> bool;
    fn read_answer(&self, digest: u64, answer: &mut Answer) -> bool;
}

plain! {
    /// Everything that one decision works on. In the kernel there is one per CPU.
    pub struct Work {
        pub request: Request,
        pub reply: Reply,
        /// One for each IA of the request, up to `lease_count`.
        pub leases: [Lease; MAX_IAS],
        /// The valid lifetime that each is given.
        pub granted: [u32; MAX_IAS],
        /// As [`Request::fingerprint`], or 0 if the request did not parse. The kernel takes it only
        /// where the answer depends on it.
        pub fingerprint: u64,
        /// The options that the reply has, or would have if they were configured.
        pub involved: Bits,
        /// The subnet's.
        drift: Bits,
        /// Those that are still to be written, in all and from the current set.
        wanted: Bits,
        picked: Bits,
        classes: Classes,
        answer: options::PaddedAnswer,
        /// The key of the answer that the leases have, or 0.
        answer_key: u64,
        /// The bits that [`Classes::passes`] must have.
        guard: u64,
        /// The kernel's last reading of the clock.
        pub tick: u64,
        pub tick_ms: u64,
        /// The time of the decision.
        now_ms: u64,
        /// The keys that are being looked up.
        key: LinkKey,
        address: Ipv6,
        /// Of the subnet and the classes, if `knows_times` is not 0.
        pub times: Times,
        pub knows_times: u32,
        /// A bit for each class test that the request passes.
        pub passed: u32,
        pub generation: u32,
        /// The id of the subnet, once it is known, or else 0.
        pub subnet: u32,
        /// That subnet's.
        marks: u32,
        /// Id of the option set of the subnet or the pool.
        options: u32,
        /// How many leases the answer rests on.
        pub lease_count: u32,
        /// Not 0 once a lease is known to be this client's.
        pub known_client: u32,
        /// Offsets in the option or the set that is being read.
        cursor: u32,
        copy_end: u32,
        fault: Fault,
        /// In the kernel, what became of the request, as in [`index_of`].
        pub outcome: u32,
        /// A Confirm counts as [`Kind::INFORM`], and a Request as [`Kind::CONFIRM`].
        pub kind: Kind,
        zero: [u8; 7],
    }
}

impl Work {
    #[inline(always)]
    pub fn is(&self, outcome: Outcome) -> bool {
        self.outcome == index_of(outcome) as u32
    }

    #[inline(always)]
    pub fn lease(&self, i: usize) -> &Lease {
        &self.leases[opaque(i) % MAX_IAS]
    }

    #[inline(always)]
    pub fn granted(&self, i: usize) -> u32 {
        self.granted[opaque(i) % MAX_IAS]
    }

    /// As [`Lease::granted_until`], for lease `i` of a reply sent at `now_ms`. It is 0 for an Advertise.
    #[inline(always)]
    pub fn granted_until(&self, i: usize, now_ms: u64) -> u32 {
        crate::grant::ends_at(self.kind, self.granted(i), now_ms)
    }
}

impl AsMut<Fault> for Work {
    #[inline(always)]
    fn as_mut(&mut self) -> &mut Fault {
        &mut self.fault
    }
}

/// Decides `work.request`. The reply is complete on a hit, and also when the reason is
/// [`Reason::Drift`] or [`Reason::Shadow`], so that the witness can compare it.
pub fn decide(
    work: &mut Work,
    maps: &impl Maps,
    control: &Control,
    identity: &Identity,
    now_ms: u64,
) -> Outcome {
    let parsed = read(work, control, now_ms);
    if work.kind != Kind::NONE {
        work.fingerprint = work.request.fingerprint();
    }
    parsed?;
    plan(work, maps, control, identity)?;
    compose(work, maps)?;
    answer(work, control)
}

/// Parses the request, and tells what the client is asking for.
#[inline(always)]
pub fn read(work: &mut Work, control: &Control, now_ms: u64) -> Outcome {
    (work.generation, work.now_ms) = (reload(&control.generation), now_ms);
    [work.subnet, work.known_client, work.lease_count, work.knows_times, work.passed] = [zero(); 5];
    (work.kind, work.fingerprint, work.answer_key) = (Kind::NONE, 0, zero().into());
    copy(&mut work.involved, &Bits::NONE);
    work.request.parse()?;
    barrier();
    work.kind = match work.request.message() {
        message::RENEW => Kind::RENEW,
        message::REBIND => Kind::REBIND,
        message::SOLICIT => Kind::DISCOVER,
        message::REQUEST => Kind::CONFIRM,
        message::CONFIRM | message::INFORMATION_REQUEST => Kind::INFORM,
        message::RELEASE | message::DECLINE => Kind::RELEASE,
        _ => return Err(Reason::MessageType),
    };
    require(work.kind != Kind::RELEASE, Reason::Release)
}

/// Finds the subnet, the classes and the leases.
#[inline(always)]
pub fn plan(work: &mut Work, maps: &impl Maps, control: &Control, identity: &Identity) -> Outcome {
    let settings = maps.settings(work.generation).filter(|_| work.generation != 0);
    let settings = settings.ok_or(Reason::SyncDeadline)?;
    work.subnet = link::select(work, maps, settings).ok_or(Reason::NotServed)?.subnet;
    let mut subnet = served_subnet(work, maps)?;
    classes::classify(work, maps, settings)?;
    work.guard = 0;
    classes::enter(work, subnet);

    check_message(work, identity)?;
    let request = &mut work.request;
    require(request.arrival.tag_hidden == 0, Reason::VlanOffload)?;
    require(work.now_ms < control.sync_deadline_ms, Reason::SyncDeadline)?;
    if settings.defined.meets(&request.present) | settings.defined.meets(&request.relayed) {
        request.marks |= Request::UNUSUAL;
    }
    barrier();

    if work.kind == Kind::INFORM {
        leases::do_without(work, subnet)?;
    } else {
        leases::read(work, maps)?;
        if work.leases[0].subnet != work.subnet {
            // Only for a renewal is Kea certain to turn to the lease's subnet in a shared network.
            let renews = work.kind == Kind::RENEW || work.kind == Kind::REBIND;
            let link = subnet.link;
            work.subnet = work.leases[0].subnet;
            work.knows_times = 0;
            subnet = served_subnet(work, maps)?;
            require(subnet.link == link, Reason::OtherSubnet)?;
            classes::enter(work, subnet);
            require(renews, Reason::OtherSubnet)?;
        }
        barrier();
        leases::check(work, subnet)?;
    }
    require(work.answer_key != 0 || classes::passes_guards(work), Reason::Class)?;
    work.knows_times = 1;
    Ok(())
}

#[inline(always)]
fn served_subnet<'m>(work: &Work, maps: &'m impl Maps) -> Result<&'m Subnet, Reason> {
    let subnet = maps.subnet(&Key { generation: work.generation, id: work.subnet });
    subnet.filter(|subnet| subnet.forwarded == 0).ok_or(Reason::NotServed)
}

/// RFC 8415, section 16. Afterwards `work.request.server` is the DUID to answer as.
#[inline(always)]
fn check_message(work: &mut Work, identity: &Identity) -> Outcome {
    barrier();
    let request = &mut work.request;
    require(!request.is(Request::ODD), Reason::OptionLayout)?;
    let (kind, names_server) = (request.message(), request.has(code::SERVER_ID));
    let fits = match kind {
        message::INFORMATION_REQUEST => request.ia_count == 0,
        _ => {
            let must_name = kind == message::RENEW || kind == message::REQUEST;
            request.ia_count != 0 && request.client.len != 0 && names_server == must_name
        }
    };
    require(fits, Reason::OddState)?;
    barrier();
    // Kea would grant the lease at once.
    let is_rapid = request.has(code::RAPID_COMMIT) & (work.marks & Subnet::RAPID_COMMIT != 0);
    require(!is_rapid || request.message() != message::SOLICIT, Reason::MessageType)?;
    if !request.has(code::SERVER_ID) {
        copy(&mut request.server, &identity.servers[0]);
        return require(request.server.len != 0, Reason::SyncDeadline);
    }
    let is_named = |ours: &Duid| {
        barrier();
        same_duid(ours, &request.server)
    };
    require(request.server.len != 0 && identity.servers.iter().any(is_named), Reason::OtherServer)
}

/// Writes all of the reply that does not depend on the time.
#[inline(always)]
pub fn compose(work: &mut Work, maps: &impl Maps) -> Outcome {
    let (request, reply) = (&work.request, &mut work.reply);
    reply.begin(
        request,
        if work.kind == Kind::DISCOVER { message::ADVERTISE } else { message::REPLY },
    );
    if request.client.len != 0 {
        reply.push_duid(code::CLIENT_ID, &request.client);
    }
    reply.push_duid(code::SERVER_ID, &request.server);
    if request.message() == message::CONFIRM {
        // Success, in Kea's words.
        const STATUS: [u8; 27] = *b"\0\0All addresses are on-link";
        reply.push_header(code::STATUS_CODE, STATUS.len());
        reply.push(STATUS);
    }
    barrier();
    match work.answer_key {
        0 => options::push_configured(work, maps),
        _ => options::push_answer(work, maps),
    }
}

/// Grants the leases, and finishes the reply.
#[inline(always)]
pub fn answer(work: &mut Work, control: &Control) -> Outcome {
    try_repeat::<2, _>(
        work,
        work.lease_count as usize,
        #[inline(always)]
        move |work, i| {
            let (lease, ia) = (work.lease(i), work.request.ia(i));
            let claim = Claim {
                kind: work.kind,
                ordinary: control.ordinary(&work.times.valid, Some(ia.asked_valid)),
                left: lease.seconds_left(work.now_ms),
                lifetime: lease.lifetime,
                afresh_to_kea: work.marks & Subnet::AFRESH_TO_KEA != 0,
            };
            work.granted[opaque(i) % MAX_IAS] = claim.grant(control, work.now_ms)?;
            barrier();
            let told = work.times.told(work.granted(i), work.request.ia(i).asked_preferred);
            work.reply.push_ia(&work.leases[opaque(i) % MAX_IAS], &told);
            Ok(Continue(()))
        },
    )?;
    require(work.reply.len as usize <= MAX_MESSAGE_LEN, Reason::ReplySize)?;
    work.reply.finish(&work.request);
    require(!work.involved.meets(&work.drift), Reason::Drift)?;
    may_answer(control, work.now_ms)
}
