//! Which clients would outlast an outage of Kea that began now.
//!
//! ECMP may move a client to any node at any time. So it lasts as long as its own lease, or as long
//! as the worst node can renew it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use dhcp_ebpf::maps::Mac;
use serde::{Deserialize, Serialize};

use crate::Seconds;

/// A sync places an expiry early, and the kernel keeps a margin.
const ROUNDING: u32 = 4;

/// A page of what one node knows.
#[derive(Debug, Serialize, Deserialize)]
pub struct Prospects {
    pub leases: Vec<Prospect>,
    /// Where the next page begins.
    pub next: Option<IpAddr>,
}

/// One lease on one node. Bare numbers are seconds from now.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Prospect {
    pub address: IpAddr,
    pub mac: Option<Mac>,
    /// In DHCPv6, which has no MAC, a digest of the DUID and the IA.
    #[serde(default)]
    pub ia: u64,
    /// Of Kea's lease.
    pub lifetime: Seconds,
    pub in_kea: u32,
    /// What is left of the longest lease that the client is known to have been told.
    pub told: u32,
    /// It is a hold, and the client's own lease has run out.
    pub has_left: bool,
    pub in_map: Option<u32>,
    pub obstacle: Option<Cause>,
    /// A digest of what the entry has learnt from Kea's answers. Nodes that differ cannot all hit.
    pub learnt: u64,
    /// 0 if it earns none.
    pub longest_hold: Seconds,
    pub t1: Seconds,
}

/// Why a client would lose its address. Those that do not pass by themselves come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    NodeCannotAnswer,
    Forwarded,
    Drift,
    NeverHits,
    NotOnEveryNode,
    NoHolds,
    HoldTooShort,
    HoldGrowing,
    NotSynced,
}

impl Cause {
    /// As in JSON.
    pub fn label(self) -> &'static str {
        match self {
            Self::NodeCannotAnswer => "node_cannot_answer",
            Self::Forwarded => "forwarded",
            Self::Drift => "drift",
            Self::NeverHits => "never_hits",
            Self::NotOnEveryNode => "not_on_every_node",
            Self::NoHolds => "no_holds",
            Self::HoldTooShort => "hold_too_short",
            Self::HoldGrowing => "hold_growing",
            Self::NotSynced => "not_synced",
        }
    }

    /// With the cure.
    pub fn meaning(self) -> &'static str {
        match self {
            Self::NodeCannotAnswer => "a node that they may reach cannot answer at all; see above",
            Self::Forwarded => "their subnet is forwarded whole; `status` says why",
            Self::Drift => "drift stops answers in their subnet; `status` names the field",
            Self::NeverHits => {
                "only Kea can answer their requests; `history ADDRESS` has the reason"
            }
            Self::NotOnEveryNode => {
                "only a node that has forwarded their own request can answer it, and not all have"
            }
            Self::NoHolds => "their leases earn no holds; `status` says why",
            Self::HoldTooShort => {
                "only half of a hold is certain to be left; raise --max-hold and Kea's max-valid-lifetime"
            }
            Self::HoldGrowing => "their holds are still growing; wait",
            Self::NotSynced => {
                "a node lacks their latest lease; run `sync --all`, and see that its map has room"
            }
        }
    }
}

/// What the nodes say together.
#[derive(Default)]
pub struct Survival {
    nodes: u32,
    /// The longest of any node.
    sync_interval: u32,
    clients: BTreeMap<IpAddr, Client>,
}

struct Client {
    /// The best of what the nodes know of the client, and the worst of what they can do for it.
    all: Prospect,
    nodes: u32,
    learnt_differs: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fate {
    pub address: IpAddr,
    pub mac: Option<Mac>,
    /// For how many seconds it would keep its address.
    pub lasts: u32,
    /// If that is not enough.
    pub cause: Option<Cause>,
    /// In how many seconds it will last long enough at any moment, if ever.
    pub safe_in: Option<u32>,
}

impl Survival {
    pub fn add_node(&mut self, sync_interval: Seconds) {
        self.nodes += 1;
        self.sync_interval = self.sync_interval.max(sync_interval.0);
    }

    pub fn count(&self) -> usize {
        self.clients.len()
    }

    pub fn add(&mut self, new: Prospect) {
        let first = Client { all: new, nodes: 0, learnt_differs: false };
        let Client { all, nodes, learnt_differs } =
            self.clients.entry(new.address).or_insert(first);
        *nodes += 1;
        *learnt_differs |= new.learnt != all.learnt;
        let latest = if new.in_kea > all.in_kea { new } else { *all };
        *all = Prospect {
            told: all.told.max(new.told),
            has_left: all.has_left && new.has_left,
            in_map: all.in_map.min(new.in_map).filter(|_| (all.mac, all.ia) == (new.mac, new.ia)),
            obstacle: all.obstacle.into_iter().chain(new.obstacle).min(),
            longest_hold: all.longest_hold.min(new.longest_hold),
            ..latest
        };
    }

    /// Of every client that is still there, in an outage of so many seconds.
    pub fn fates(&self, outage: u32) -> impl Iterator<Item = Fate> {
        let present = self.clients.values().filter(|client| !client.all.has_left);
        present.map(move |client| self.fate(client, outage))
    }

    fn fate(&self, client: &Client, outage: u32) -> Fate {
        let it = client.all;
        let in_map = it.in_map.filter(|_| client.nodes >= self.nodes);
        let differs = client.learnt_differs && in_map.is_some();
        let obstacle = it.obstacle.or(differs.then_some(Cause::NotOnEveryNode));
        let lasts = it.told.max(in_map.filter(|_| obstacle.is_none()).unwrap_or(0));
        let grown_in = self.grown_in(&it, outage);
        let is_stale = in_map.is_none_or(|left| left.saturating_add(ROUNDING) < it.in_kea);
        let cause = obstacle.unwrap_or(match grown_in {
            _ if is_stale && it.in_kea >= outage.saturating_add(ROUNDING) => Cause::NotSynced,
            Some(_) => Cause::HoldGrowing,
            None if it.longest_hold.0 == 0 => Cause::NoHolds,
            None => Cause::HoldTooShort,
        });
        let is_short = lasts < outage;
        let safe_in = match grown_in.filter(|_| obstacle.is_none()) {
            Some(0) if !is_short => Some(0),
            Some(wait) if is_stale || self.nodes > 1 => {
                Some(wait.saturating_add(self.sync_interval))
            }
            // Its own lease may do.
            None if it.longest_hold.0 == 0 && it.lifetime.0.saturating_sub(it.t1.0) >= outage => {
                Some(0)
            }
            wait => wait,
        };
        Fate { address: it.address, mac: it.mac, lasts, cause: is_short.then_some(cause), safe_in }
    }

    /// When the hold has doubled often enough. A refill comes with the first renewal in its second
    /// half, and reaches the other nodes with their next sync.
    fn grown_in(&self, it: &Prospect, outage: u32) -> Option<u32> {
        let lag =
            u64::from(it.t1.0) + u64::from(if self.nodes > 1 { self.sync_interval } else { 0 });
        let (mut hold, mut left) = (u64::from(it.lifetime.0.max(1)), u64::from(it.in_kea));
        let mut wait = 0;
        while hold / 2 < u64::from(outage) + lag {
            (hold < it.longest_hold.0.into()).then_some(())?;
            wait += left.saturating_sub(hold / 2) + u64::from(it.t1.0);
            hold = (hold * 2).min(it.longest_hold.0.into());
            left = hold;
        }
        wait.try_into().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: u32 = 3600;

    /// Of a client with 20-minute leases, which has just had a refill.
    fn held(lifetime: u32) -> Prospect {
        Prospect {
            address: [127, 0, 0, 1].into(),
            mac: Some([1; 6]),
            ia: 0,
            lifetime: Seconds(lifetime),
            in_kea: lifetime,
            told: 1200,
            has_left: false,
            in_map: Some(lifetime - 1),
            obstacle: None,
            learnt: 0,
            longest_hold: Seconds(4 * HOUR),
            t1: Seconds(600),
        }
    }

    fn fate(nodes: &[Option<Prospect>], outage: u32) -> (u32, Option<Cause>, Option<u32>) {
        let mut survival = Survival::default();
        for node in nodes {
            survival.add_node(Seconds(150));
            node.iter().for_each(|prospect| survival.add(*prospect));
        }
        let fate = survival.fates(outage).next().unwrap();
        (fate.lasts, fate.cause, fate.safe_in)
    }

    #[test]
    fn a_client_lasts_as_long_as_the_worst_node_can_renew_it() {
        let (full, older) = (held(4 * HOUR), Prospect { in_map: Some(2000), ..held(4 * HOUR) });
        let witnessed = Prospect { learnt: 7, ..full };

        assert_eq!(fate(&[Some(full), Some(full)], HOUR), (4 * HOUR - 1, None, Some(0)));
        assert_eq!(
            fate(&[Some(full), Some(older)], HOUR),
            (2000, Some(Cause::NotSynced), Some(150))
        );
        assert_eq!(fate(&[Some(full), None], HOUR), (1200, Some(Cause::NotSynced), Some(150)));
        assert_eq!(
            fate(&[Some(full), Some(witnessed)], HOUR),
            (1200, Some(Cause::NotOnEveryNode), None)
        );
    }

    #[test]
    fn a_new_client_is_safe_no_sooner_than_the_manual_has_its_hold_at_160_minutes() {
        let (_, cause, safe_in) = fate(&[Some(held(1200))], HOUR);
        assert_eq!((cause, safe_in), (Some(Cause::HoldGrowing), Some(100 * 60)));
        assert_eq!(fate(&[Some(held(1200))], 3 * HOUR).1, Some(Cause::HoldTooShort));
    }

    #[test]
    fn the_ends_of_every_range_have_an_answer() {
        for (time, outage) in [1, u32::MAX].map(|a| [0, u32::MAX].map(|b| (a, b))).concat() {
            let it = Prospect { longest_hold: Seconds(u32::MAX), t1: Seconds(time), ..held(time) };
            assert!(fate(&[Some(it), Some(it)], outage).0 >= 1200);
        }
    }
}
