//! The relay towards Kea. `requests.rs` takes a miss there, and `replies.rs` brings the answer back.

mod checksum;
mod counts;
mod datagram;
mod edit;
mod fit;
mod lease_query;
mod limit;
mod message;
mod miss;
mod naks;
mod notes;
mod own;
mod pace;
mod parked;
mod pending;
mod replies;
mod requests;
mod routes;
mod selection;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use dhcp_config::site::{Origin, Site};
use dhcp_ebpf::decide::Work;
use dhcp_ebpf::maps::{Control, Ipv4, OnLinkKey};

pub use counts::{Counts, Dropped};
pub use datagram::fragments;
pub use edit::{Cut, Selection, for_client, for_kea};
use limit::MissLimit;
pub use message::Message;
pub(crate) use message::items;
pub(crate) use miss::Miss;
pub use miss::{Arrived, Received, message_in, reply_of};
pub(crate) use naks::ConfigCheck;
use naks::HeldNak;
use pace::Pace;
#[cfg(test)]
pub(crate) use pace::{LONGEST_WAIT, WINDOW};
use parked::Parked;
use pending::Pending;
pub(crate) use routes::Owners;
use routes::{Routes, Targets};

use crate::history::History;
use crate::holds::Holds;
use crate::holds::giving_back::GivingBack;
use crate::kea::{Endpoint, Server};
use crate::leases::{LeaseMap, Leases, Record};
use crate::siblings::{End, Ended, Holder, Line};
use crate::sync::Freshness;
use crate::witness::Drifts;
use crate::{Action, Instant, Policy, Seconds, host};

pub(crate) struct Forwarder {
    routes: Routes,
    on_link: Vec<(OnLinkKey, Ipv4)>,
    pending: Pending<Errand>,
    naks: Vec<HeldNak>,
    /// REQUESTs for holds that are being given back: the frame, its interface, and the address.
    delayed: Vec<(Vec<u8>, u32, Ipv4Addr)>,
    pace: Pace,
    limit: MissLimit,
    /// Which subnet the probes name.
    probed: usize,
    counts: Counts,
    /// The served addresses that a miss has come to.
    reached: BTreeSet<Ipv4>,
    /// The leases whose last renewal the kernel could not have answered, however long their hold.
    never_hit: BTreeSet<Ipv4Addr>,
    /// Where the kernel's decision is run on the host. Its `request` is the one at hand, as the
    /// kernel's parser has read it.
    work: Box<Work>,
}

/// What the rest of the engine lends for one packet.
pub(crate) struct Context<'a, M> {
    pub site: &'a Site,
    pub control: &'a Control,
    pub freshness: Freshness,
    pub owners: Owners<'a>,
    /// A probe would show whether Kea's config has changed.
    pub can_check_config: bool,
    /// No `--miss-limit` was given.
    pub adapts_limit: bool,
    pub leases: &'a mut Leases<M>,
    pub holds: &'a mut Holds,
    pub giving_back: &'a GivingBack,
    pub drifts: &'a mut Drifts,
    pub history: &'a mut History,
    pub actions: &'a mut Vec<Action>,
    pub now: Instant,
}

/// Why a request went to Kea.
enum Errand {
    /// The answer only shows that Kea is there.
    Probe,
    /// It shows that Kea keeps up with a storm.
    Sample,
    /// A client's REQUEST that the kernel has answered, with what it was told.
    Repeat {
        holder: Holder,
        told: Seconds,
    },
    Client(Box<Forwarded>),
}

struct Forwarded {
    miss: Miss,
    parked: Parked,
    /// The digest of the config in force at the time.
    config: u64,
    server_id: Ipv4,
    targets: Targets,
    /// Kea has no cause to stay silent.
    expects_ack: bool,
    cut: Option<Cut>,
    /// In shadow mode, the reply that the kernel held back.
    shadow: Option<Box<Message>>,
    /// The offers that were not passed on, as another client may be using the address.
    passed_over: Vec<Ipv4>,
    /// The subnet that was named, others to name if Kea stays silent, and when it was last asked.
    named: Selection,
    untried: std::vec::IntoIter<Selection>,
    asked: Instant,
    /// The history has it as unanswered.
    is_overdue: bool,
}

impl Default for Forwarder {
    fn default() -> Self {
        Self {
            routes: Routes::default(),
            on_link: Vec::new(),
            pending: Pending::default(),
            naks: Vec::new(),
            delayed: Vec::new(),
            pace: Pace::default(),
            limit: MissLimit::default(),
            probed: 0,
            counts: Counts::default(),
            reached: BTreeSet::new(),
            never_hit: BTreeSet::new(),
            work: host::new_work(),
        }
    }
}

impl Forwarder {
    pub fn set_servers(&mut self, servers: &[Server], policy: &Policy) {
        self.routes = Routes::new(servers, policy);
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

impl<M: LeaseMap> Context<'_, M> {
    /// Stops answering for a lease, here and on every sibling, unless it is plainly another client's.
    fn end_lease(&mut self, address: Ipv4Addr, holder: Holder, how: End) {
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

impl Forwarded {
    /// The DISCOVER once more.
    fn again(&self, xid: [u8; 4]) -> Message {
        let mut out = for_kea(&self.miss.message, self.named, self.server_id, None);
        out.header.xid = xid;
        out
    }
}
