//! Everything that one node decides. Packets, pages and times go in, and packets and map entries
//! come out; sockets and clocks are the daemon's.

mod health;
mod holds;
mod replies;
mod requests;
mod selection;
mod sync;
mod witness;

use std::collections::HashMap;
use std::time::Duration;

use dhcp_ebpf::decide::Work;
use dhcp_ebpf::maps::{Control, Ipv4, OnLinkKey};
use serde::{Deserialize, Serialize};

pub use health::{Health, KeaState, Probes};
pub use holds::{Crowded, NoHolds, PoolUse};
pub use replies::Answer;
pub use witness::{Drift, Drifts};

use crate::forward::{Cut, Message, Pending, Received, Selection};
use crate::host;
use crate::leases::{LeaseMap, Leases};
use dhcp_config::site::Site;

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// In seconds. 0 turns holds off.
    pub max_hold: u32,
    /// The share of a subnet's pools, from 0 to 1, above which its holds drain.
    pub hold_pool_limit: f64,
    pub sync_interval: Option<Duration>,
}

/// What the forwarder and the witness have done since the daemon started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    pub forwarded: u64,
    pub answered: u64,
    pub unanswered: u64,
    /// Requests that were not forwarded: not DHCP, in a loop, or from no link that can be named.
    pub malformed_requests: u64,
    pub looping_requests: u64,
    pub unroutable_requests: u64,
    /// Replies that were not passed on.
    pub unsolicited_replies: u64,
    pub foreign_replies: u64,
    pub oversized_replies: u64,
    pub doubtful_naks: u64,
    pub holds_asked: u64,
    pub witness_agreed: u64,
    pub witness_differed: u64,
    /// In shadow mode: requests that would have hit, by whether Kea then answered the same.
    pub shadow_agreed: u64,
    pub shadow_differed: u64,
}

/// Why a request went to Kea.
enum Errand {
    Probe,
    Client(Box<Forwarded>),
}

struct Forwarded {
    received: Received,
    interface: u32,
    request: Message,
    server_id: Ipv4,
    cut: Option<Cut>,
    /// In shadow mode, the reply that the kernel held back.
    shadow: Option<Message>,
    /// Other subnets to name if Kea stays silent, and when it was last asked.
    untried: std::vec::IntoIter<Selection>,
    asked_ms: u64,
}

pub struct Node<M> {
    pub policy: Policy,
    /// What the map `control` should hold.
    pub control: Control,
    pub on_link: Vec<(OnLinkKey, Ipv4)>,
    /// The config in force.
    pub site: Site,
    pub leases: Leases<M>,
    pub health: Health,
    pub drifts: Drifts,
    pub crowded: Crowded,
    pub counts: Counts,
    /// By subnet id.
    pools: HashMap<u32, PoolUse>,
    pending: Pending<Errand>,
    work: Box<Work>,
}

impl<M: LeaseMap> Node<M> {
    pub fn new(policy: Policy, control: Control, site: Site, leases: Leases<M>) -> Self {
        Self {
            policy,
            control,
            on_link: Vec::new(),
            drifts: Drifts::adopted(&site.tables),
            crowded: Crowded::adopted(&site.tables),
            site,
            leases,
            health: Health::default(),
            counts: Counts::default(),
            pools: HashMap::new(),
            pending: Pending::default(),
            work: host::new_work(),
        }
    }

    /// How many requests Kea has yet to answer.
    pub fn awaited(&self) -> usize {
        self.pending.count()
    }

    /// To be called about once a second.
    pub fn beat(&mut self, now_ms: u64) {
        self.control.heartbeat_ms = now_ms;
        self.pending.expire(now_ms);
        self.counts.unanswered = self.pending.unanswered;
    }
}
