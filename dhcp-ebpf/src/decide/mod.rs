//! The decision: a request and a time go in, and a reply or a reason comes out.
//!
//! Its first half makes a *plan* from the request, the lease and the config. The second adds what
//! depends on the time and on the node's state. The kernel remembers plans, and runs the second half
//! for every request.
//!
//! Nothing here touches the packet, so a miss leaves it as it came.

mod answer;
mod classes;
mod contents;
mod hosts;
mod lease;
mod link;
mod options;
mod probes;
mod scope;
mod state;

pub use answer::answer;
pub use classes::{Classes, apply as apply_classes, classify};
pub use hosts::{Reservation, find as find_reservation, settle as settle_reservation};
pub use lease::names_digest;
pub use link::find_link;
pub use scope::{Scope, check_guards, enter as enter_scope};
pub use state::State;

pub use crate::maps::Kind;

use crate::bits::Bits;
use crate::maps::{
    Answer, Class, ClassKey, ClientKey, Control, Echoes, Host, HostKey, Ipv4, Key, Lease, Lengths,
    Link, LinkKey, MatchKey, Memo, OptionSet, Settings, Subnet, Terms, plain,
};
use crate::reason::{Outcome, Reason, index_of, require};
use crate::verifier::{copy, reload, zero};
use crate::wire::code::{self, message};
use crate::wire::{Append, Reply, Request};

/// The maps, in the kernel or in the daemon's memory.
pub trait Maps {
    fn settings(&self, generation: u32) -> Option<&Settings>;
    fn link(&self, key: &LinkKey) -> Option<&Link>;
    fn subnet(&self, key: &Key) -> Option<&Subnet>;
    fn options(&self, key: &Key) -> Option<&OptionSet>;
    fn class(&self, key: &Key) -> Option<&Class>;
    fn keyed_class(&self, key: &ClassKey) -> Option<&Class>;
    fn lengths(&self, key: &Key) -> Option<&[Lengths; 256]>;
    fn rules_for(&self, key: &MatchKey) -> Option<&Bits>;
    fn client(&self, key: &ClientKey) -> Option<Ipv4>;
    /// Copies the lease for `address` into `lease`, if there is one.
    fn read_lease(&self, address: Ipv4, lease: &mut Lease) -> bool;
    fn read_host(&self, key: &HostKey, host: &mut Host) -> bool;
    fn read_answer(&self, digest: u64, answer: &mut Answer) -> bool;
    fn is_withheld(&self, address: Ipv4) -> bool;
}

plain! {
    /// Everything that one decision works on. In the kernel there is one per CPU.
    pub struct Work {
        pub request: Request,
        pub reply: Reply,
        pub state: State,
        pub classes: Classes,
        pub lease: Lease,
        /// With the boot fields and the first options in `reply`, these two are the plan.
        pub terms: Terms,
        pub echoes: Echoes,
        zero: u16,
        /// For the kernel's memory of plans.
        pub memo: Memo,
        pub request_digest: u64,
        /// The kernel's last reading of the clock.
        pub tick: u64,
        pub tick_ms: u64,
        pub reservation: Reservation,
        pub scope: Scope,
        answer: Answer,
        /// As [`names_digest`] gives it.
        names: u64,
        /// Valid if [`State::has_link`].
        link: Link,
        /// The options that the reply has, or would have if they were configured.
        pub involved: Bits,
        /// Those that are still to be written, in all and from the current set.
        wanted: Bits,
        picked: Bits,
        /// Offsets in the option or the set that is being read.
        cursor: u32,
        copy_end: u32,
        pub generation: u32,
        /// The id of the subnet, once it is known, or else 0.
        pub subnet: u32,
        /// Not 0 once `lease` is known to be this client's.
        pub known_client: u32,
        /// The time granted, or 0 for a reply without a lease.
        pub granted: u32,
        /// Not 0 if the answer rests on `lease`.
        pub has_lease: u32,
        /// In the kernel, what became of the request, as in [`index_of`].
        pub outcome: u32,
    }
}

impl Work {
    #[inline(always)]
    pub fn is(&self, outcome: Outcome) -> bool {
        self.outcome == index_of(outcome) as u32
    }

    /// When the lease in a reply sent at `now_ms` ends, as in [`Lease::granted_until`]. It is 0 for
    /// a reply that grants nothing: an OFFER, or the answer to an INFORM.
    #[inline(always)]
    pub fn granted_until(&self, now_ms: u64) -> u32 {
        crate::grant::ends_at(self.state.kind, self.granted, now_ms)
    }
}

/// Decides `work.request`. The reply is complete on a hit, and also when the reason is
/// [`Reason::Drift`] or [`Reason::Shadow`], so that the witness can compare it.
#[inline(always)]
pub fn decide(work: &mut Work, maps: &impl Maps, control: &Control, now_ms: u64) -> Outcome {
    begin(work, control);
    plan::<false>(work, maps, control, now_ms)?;
    answer(work, control, now_ms)
}

/// The same for a request that [`Request::parse`] has already taken, under these maps' settings.
pub fn decide_parsed(work: &mut Work, maps: &impl Maps, control: &Control, now_ms: u64) -> Outcome {
    begin(work, control);
    plan::<true>(work, maps, control, now_ms)?;
    answer(work, control, now_ms)
}

#[inline(always)]
pub fn begin(work: &mut Work, control: &Control) {
    work.generation = reload(&control.generation);
    [work.subnet, work.known_client, work.granted, work.has_lease] = [zero(); 4];
    work.state.kind = Kind::NONE;
}

/// The time counts only for the sync deadline.
#[inline(always)]
pub fn plan<const PARSED: bool>(
    work: &mut Work,
    maps: &impl Maps,
    control: &Control,
    now_ms: u64,
) -> Outcome {
    let settings = maps.settings(work.generation).filter(|_| work.generation != 0);
    let settings = settings.ok_or(Reason::SyncDeadline)?;

    if !PARSED {
        work.request.parse(&settings.lengths)?;
    }
    work.state.read(&work.request, control)?;
    require(work.request.arrival.tag_hidden == 0, Reason::VlanOffload)?;
    require(now_ms < control.sync_deadline_ms, Reason::SyncDeadline)?;

    contents::check(work, maps, settings)?;

    let subnet = match find_subnet(work, maps, settings, control) {
        // No lease would help a request that a class keeps from hitting.
        Err(Reason::NoLease) if work.state.kind != Kind::DISCOVER => {
            work.reservation.clear();
            work.scope.additional = 0;
            classes::classify(work, maps, settings)?;
            return Err(Reason::NoLease);
        }
        found => found?,
    };
    scope::enter(work, subnet);
    classes::classify(work, maps, settings)?;
    let guard =
        if work.state.kind == Kind::INFORM { &work.link.selected } else { &work.link.reachable };
    require(!work.state.has_link() || work.classes.rules.meets(guard), Reason::Class)?;
    scope::check_guards(work, subnet)?;
    lease::check_learnt(work, subnet)?;

    work.reply.frame.dhcp.set_boot(&subnet.boot);
    classes::apply(work, maps, subnet)?;
    work.terms.ordinary = control.ordinary(&work.classes.lifetime, work.state.asked_time());
    plan_reply(work, maps, subnet)
}

/// Finds the subnet that Kea would answer from, the client's reservation and its lease.
#[inline(always)]
fn find_subnet<'m>(
    work: &mut Work,
    maps: &'m impl Maps,
    settings: &Settings,
    control: &Control,
) -> Result<&'m Subnet, Reason> {
    if work.state.has_link() {
        let State { link_address, link_is_relay, .. } = work.state;
        let link = find_link(maps, settings, work.generation, link_address, link_is_relay != 0);
        // Copied, as Linux 6.1 loses track of a pointer that only some paths have.
        copy(&mut work.link, link.ok_or(Reason::NotServed)?);
        work.subnet = work.link.subnet;
    }
    let is = |work: &Work, kind| reload(&work.state.kind) == kind;
    if !is(work, Kind::DISCOVER) && !is(work, Kind::INFORM) {
        lease::read(work, maps)?;
        require(work.has_lease != 0, Reason::NoLease)?;
        work.subnet = work.lease.subnet;
    }
    hosts::find(work, maps, settings);
    if is(work, Kind::DISCOVER) {
        lease::choose_offer(work, maps)?;
    }
    if is(work, Kind::DISCOVER) || is(work, Kind::INFORM) {
        lease::read(work, maps)?;
    }
    if is(work, Kind::DISCOVER) {
        require(work.has_lease != 0 || lease::is_free(work, maps, control), Reason::NoLease)?;
        work.subnet =
            if work.has_lease != 0 { work.lease.subnet } else { work.reservation.host.subnet };
    }

    let subnet = maps.subnet(&Key { generation: work.generation, id: work.subnet });
    let subnet = subnet.filter(|subnet| subnet.forwarded == 0).ok_or(Reason::NotServed)?;
    let on_its_link = !work.state.has_link() || work.link.link == subnet.link;
    require(on_its_link && subnet.contains(work.state.address), Reason::OtherSubnet)?;
    hosts::settle(work)?;
    // Kea drops a request with a bad option 81, and only a lease shows that it has taken this one.
    let needs_lease = subnet.is(Subnet::PERSONAL) | work.request.has(code::CLIENT_FQDN);
    require(work.has_lease >= needs_lease.into(), Reason::NoLease)?;
    if is(work, Kind::INFORM) {
        work.has_lease = needs_lease.into();
    }
    if reload(&work.has_lease) != 0 {
        lease::check_client(work, subnet, control)?;
    }
    Ok(subnet)
}

#[inline(always)]
fn plan_reply(work: &mut Work, maps: &impl Maps, subnet: &Subnet) -> Outcome {
    let (kind, terms) = (work.state.kind, &mut work.terms);
    let mark = |is: bool, mark| u8::from(is) * mark;
    (terms.subnet, terms.kind, terms.max_size) = (work.subnet, kind, work.state.max_size);
    copy(&mut terms.timers, &subnet.timers);
    terms.marks = mark(subnet.is(Subnet::AFRESH_TO_KEA), Terms::AFRESH_TO_KEA)
        | mark((kind == Kind::DISCOVER) & work.reservation.is(Host::OFFERED), Terms::OFFERED);

    let reply = &mut work.reply;
    reply.options_len = 0;
    reply.push([
        code::MESSAGE_TYPE,
        1,
        if kind == Kind::DISCOVER { message::OFFER } else { message::ACK },
    ]);
    reply.push_option(code::SERVER_ID, work.state.server_id);
    copy(&mut work.wanted, &!Bits::NONE);
    if kind != Kind::INFORM {
        options::push_lease(work, subnet);
    }
    if work.lease.witnessed != 0 && work.lease.is(Lease::HAS_ANSWER) {
        options::push_answer(work, maps)?;
    } else {
        options::push_configured(work, maps)?;
    }
    work.reply.sum_names();
    work.terms.options_len = work.reply.options_len;
    work.terms.marks |= mark(work.involved.meets(&subnet.drift), Terms::DRIFTED);

    let request = &work.request;
    let echoed = |code, is: bool| {
        u16::from(request.has(code) & is) * (request.starts[usize::from(code)].wrapping_add(2))
    };
    work.echoes = Echoes([
        echoed(code::CLIENT_ID, subnet.echo_client_id != 0),
        echoed(code::SUBNET_SELECTION, true),
        echoed(code::RELAY_AGENT, reload(&work.state.kind) != Kind::INFORM),
    ]);
    Ok(())
}
