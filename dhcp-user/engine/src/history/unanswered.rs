//! The clients whose last request got no answer, and the likely cause.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use super::{Asking, Client, Purpose};
use crate::Instant;
use crate::config::View;
use crate::forward::Dropped;
use crate::holds::Holds;

const CAPACITY: usize = 256;
/// A client that still wants an answer asks about once a minute.
const KEPT_FOR: Duration = Duration::from_secs(300);
/// If Kea is there, it has answered a probe by then.
const PROBED_WITHIN: Duration = Duration::from_secs(6);

#[derive(Default)]
pub(crate) struct Unanswered {
    pub(super) clients: BTreeMap<Client, Waiting>,
}

pub(super) struct Waiting {
    asking: Asking,
    asked: Instant,
    requests: u32,
    dropped: Option<Dropped>,
    kea_was_there: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct UnansweredClient {
    pub client: Client,
    pub address: Option<IpAddr>,
    pub relay: Option<IpAddr>,
    /// The message type of its last request, and when that came.
    pub kind: u8,
    pub asked: Instant,
    pub requests: u32,
    /// With the cure.
    pub cause: &'static str,
}

impl Unanswered {
    pub(super) fn note(&mut self, asking: Asking, dropped: Option<Dropped>, asked: Instant) {
        if asking.purpose == Purpose::Ends {
            return;
        }
        let before = self.clients.remove(&asking.client).map_or(0, |it| it.requests);
        if self.clients.len() >= CAPACITY
            && let Some(oldest) = self.clients.values().min_by_key(|it| it.asked)
        {
            self.clients.remove(&oldest.asking.client.clone());
        }
        let requests = before.saturating_add(1);
        let waiting = Waiting { asking, asked, requests, dropped, kea_was_there: false };
        self.clients.insert(asking.client, waiting);
    }

    /// The client has had an answer.
    pub fn forget(&mut self, client: Client, at: Instant) {
        if self.clients.get(&client).is_some_and(|it| it.asked <= at) {
            self.clients.remove(&client);
        }
    }

    pub fn review(&mut self, kea_answered: Option<Instant>, now: Instant) {
        self.clients.retain(|_, it| {
            it.kea_was_there |=
                kea_answered.is_some_and(|at| it.asked < at && at < it.asked + PROBED_WITHIN);
            now < it.asked + KEPT_FOR
        });
    }

    /// The latest first.
    pub fn explained(
        &self,
        site: &impl View,
        holds: &Holds,
        now: Instant,
    ) -> Vec<UnansweredClient> {
        let explain = |it: &Waiting| UnansweredClient {
            client: it.asking.client,
            address: it.asking.address,
            relay: it.asking.relay,
            kind: it.asking.kind,
            asked: it.asked.min(now),
            requests: it.requests,
            cause: it.cause(site, holds),
        };
        let mut all = Vec::from_iter(self.clients.values().map(explain));
        all.sort_by_key(|it| std::cmp::Reverse(it.asked));
        all
    }
}

impl Waiting {
    fn cause(&self, site: &impl View, holds: &Holds) -> &'static str {
        let Asking { relay, address, purpose, .. } = self.asking;
        let subnet = match relay {
            Some(relay) => site.subnet_id_for_relay(relay),
            None => address.and_then(|address| site.subnet_id_at(address)),
        };
        let is_placed = relay.is_none() || !site.is_from_kea() || subnet.is_some();
        let pools = subnet.map(|subnet| holds.pool_use(subnet));
        match self.dropped {
            Some(Dropped::StaleRequest) => {
                "it waited over a second for the daemon; give that more CPU"
            }
            Some(Dropped::CorruptRequest) => {
                "its checksum is wrong; look for a relay or NAT that rewrites it"
            }
            Some(Dropped::LoopingRequest) => {
                "it has been through a node or too many relays; check the relays' targets"
            }
            Some(Dropped::DoubtfulNak) => {
                "Kea's NAK was dropped, as its config is unread; check --kea-api"
            }
            Some(Dropped::OversizedReply) => {
                "Kea's reply is too large; send this client fewer options"
            }
            Some(_) => "it names no subnet, or is malformed; `trace` shows it",
            None if !self.kea_was_there => {
                "Kea answered nothing at the time; check Kea and the path to it"
            }
            None if !is_placed => "Kea has no subnet for this relay; add one, or a `relay` entry",
            None if purpose == Purpose::Seeks && pools.is_some_and(|it| it.taken >= it.size) => {
                "the subnet has no free address; enlarge its pools"
            }
            None if purpose == Purpose::Requests => {
                "Kea ignored it, as it does a lease that it does not know unless it is `authoritative`"
            }
            None => "Kea ignored it; look for a class guard or DROP, and read Kea's log",
        }
    }
}
