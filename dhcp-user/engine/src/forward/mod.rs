//! The relay towards Kea. In each family's folder, `requests.rs` takes a miss there, and `replies.rs`
//! brings the answer back.

mod checksum;
mod counts;
mod limit;
mod naks;
mod pace;
mod pending;
mod protocol;
mod routes;
#[cfg(test)]
mod tests;
mod upkeep;
mod v4;
pub mod v6;

use std::collections::BTreeSet;
use std::net::IpAddr;

use dhcp_config::site::Origin;
use dhcp_ebpf::maps::{Control, Ipv4, OnLinkKey};

pub use counts::{Counts, Dropped};
use limit::MissLimit;
pub(crate) use naks::ConfigCheck;
use naks::HeldNak;
use pace::Pace;
#[cfg(test)]
pub(crate) use pace::{LONGEST_WAIT, WINDOW};
use pending::Pending;
pub use protocol::{Arrived, Protocol};
pub(crate) use routes::Owners;
use routes::{Routes, Targets};
pub use v4::{
    Cut, Message, Received, Selection, for_client, for_kea, fragments, message_in, reply_of,
};
pub(crate) use v4::{Miss, items};

use crate::history::{Asking, History};
use crate::holds::Holds;
use crate::holds::giving_back::GivingBack;
use crate::kea::{Endpoint, Server};
use crate::leases::{Leases, Record, Store};
use crate::probes::Probes;
use crate::siblings::{End, Ended, Holder, Line};
use crate::sync::Freshness;
use crate::witness::Drifts;
use crate::{Action, Instant, Policy, Seconds};

pub struct Forwarder<P: Protocol> {
    routes: Routes,
    on_link: Vec<(OnLinkKey, Ipv4)>,
    pending: Pending<Errand<P>>,
    naks: Vec<HeldNak<P::Config>>,
    /// REQUESTs for holds that are being given back: the frame, its interface, and the address.
    delayed: Vec<(Vec<u8>, u32, IpAddr)>,
    pace: Pace,
    limit: MissLimit,
    /// Which subnet the probes name.
    probed: usize,
    counts: Counts,
    /// The served addresses that a miss has come to.
    reached: BTreeSet<IpAddr>,
    /// The leases whose last renewal the kernel could not have answered, however long their hold.
    never_hit: BTreeSet<IpAddr>,
    work: P::Work,
}

/// What the rest of the engine lends for one packet.
pub struct Context<'a, P: Store> {
    pub(crate) site: &'a P::Config,
    pub(crate) control: &'a Control,
    pub(crate) freshness: Freshness,
    pub(crate) owners: Owners<'a>,
    /// A probe would show whether Kea's config has changed.
    pub(crate) can_check_config: bool,
    /// No `--miss-limit` was given.
    pub(crate) adapts_limit: bool,
    pub(crate) leases: &'a mut Leases<P>,
    pub(crate) holds: &'a mut Holds,
    pub(crate) giving_back: &'a GivingBack,
    pub(crate) probes: &'a Probes,
    pub(crate) drifts: &'a mut Drifts,
    pub(crate) history: &'a mut History,
    pub(crate) actions: &'a mut Vec<Action<P::Config>>,
    pub(crate) now: Instant,
}

/// Why a request went to Kea.
pub enum Errand<P: Protocol> {
    /// The answer only shows that Kea is there.
    Probe,
    /// It shows that Kea keeps up with a storm.
    Sample,
    /// A client's REQUEST that the kernel has answered, with what it was told.
    Repeat {
        holder: Holder,
        told: Seconds,
    },
    Client(Box<Forwarded<P>>),
}

/// A client's request that is on its way.
pub struct Forwarded<P: Protocol> {
    request: P::Request,
    asking: Asking,
    targets: Targets,
    /// Kea has no cause to stay silent, and would count its answer among those that the watch reads.
    expects_ack: bool,
    /// When Kea was last asked.
    asked: Instant,
    /// The history has it as unanswered, or should not.
    is_overdue: bool,
}

impl<P: Protocol> Default for Forwarder<P> {
    fn default() -> Self {
        Self {
            routes: Routes::default(),
            on_link: Vec::new(),
            pending: Pending::new(P::XID_LEN),
            naks: Vec::new(),
            delayed: Vec::new(),
            pace: Pace::default(),
            limit: MissLimit::default(),
            probed: 0,
            counts: Counts::default(),
            reached: BTreeSet::new(),
            never_hit: BTreeSet::new(),
            work: P::new_work(),
        }
    }
}

impl<P: Protocol> Forwarder<P> {
    pub fn set_servers(&mut self, servers: &[Server], policy: &Policy) {
        self.routes = Routes::new(servers, policy, P::FAMILY);
    }

    pub fn set_on_link(&mut self, on_link: Vec<(OnLinkKey, Ipv4)>) {
        self.on_link = on_link;
    }

    pub fn unusable_peers(&self) -> &[String] {
        &self.routes.unusable
    }

    /// What keeps a Kea on this machine from answering. `is_silent` says that none answers.
    pub fn local_faults(&self, origins: &[(Endpoint, Origin)], is_silent: bool) -> Vec<String> {
        self.routes.local_faults(origins, is_silent)
    }

    /// The ways to Kea, in words.
    pub fn paths(&self) -> String {
        self.routes.describe()
    }

    pub fn miss_limit(&self) -> u32 {
        self.limit.rate
    }

    pub fn awaited(&self) -> usize {
        self.pending.count()
    }

    pub fn counts(&self) -> Counts {
        Counts { unanswered: self.pending.unanswered, ..self.counts }
    }
}

impl<P: Store> Context<'_, P> {
    /// Stops answering for a lease, here and on every sibling, unless it is plainly another client's.
    fn end_lease(&mut self, address: IpAddr, holder: Holder, how: End) {
        let is_running = |it: &Record| it.might_be_of(holder) && it.is_taken(self.now);
        let how = match how {
            End::Released if !self.leases.record(address).is_some_and(is_running) => End::Refused,
            how => how,
        };
        let ended = Ended { address, holder, how };
        self.leases.ended(self.site, ended, self.now);
        self.actions.push(Action::Feed(Line::Ended(ended)));
    }
}
