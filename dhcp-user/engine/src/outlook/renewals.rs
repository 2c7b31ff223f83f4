//! A client that stays on and renews at T1, followed until its hold has stopped growing.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result};
use dhcp_config::model::{self, Dhcp4};
use dhcp_config::site::{self, Tables};
use dhcp_ebpf::maps::{Lifetime, Subnet, Timers};
use dhcp_ebpf::wire::code::{self, message};
use zerocopy::FromZeros;

use super::{STAND_IN, Trial};
use crate::forward::Message;
use crate::holds::Holds;
use crate::leases::{Record, hold};
use crate::sync::Freshness;
use crate::{Instant, NoHolds, Policy, Seconds};

const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 10);

/// The longest hold that a lease with this lifetime earns, in a pool that has room.
pub fn longest_hold(policy: &Policy, lifetime: Lifetime) -> Result<Seconds, NoHolds> {
    let subnet = Subnet { lifetime, ..Subnet::new_zeroed() };
    let synced = Freshness { is_synced: true, slowest_page: Duration::ZERO };
    Holds::new(policy, &site::Site::default(), Instant::LONG_AGO).longest(
        &(&subnet).into(),
        None,
        lifetime,
        synced,
    )
}

/// How many of a thousand renewals hit under a full hold: all but the first in its second half.
pub(crate) fn settled_thousandths(hold: Seconds, t1: Seconds) -> u64 {
    1000 - 1000 / u64::from(hold.0).div_ceil(2 * u64::from(t1.0.max(1))).max(1)
}

/// How a client fares in the long run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Steady {
    pub hold: Result<Seconds, NoHolds>,
    /// So many renewals hit between two that go to Kea.
    pub hits: u32,
    /// What is left of Kea's lease when a renewal goes there: the least that an outage can find.
    pub outlasts: Seconds,
    /// The same for a client that talks to Kea itself.
    pub outlasts_alone: Seconds,
    /// From a client's first lease until its hold is full.
    pub reached_after: Seconds,
}

pub struct Renewals<'a> {
    policy: &'a Policy,
    trial: Trial,
    /// Of one subnet, in which only the times can make a request miss.
    tables: Tables,
    subnet: Subnet,
    known: HashMap<(Lifetime, Timers), Steady>,
}

impl<'a> Renewals<'a> {
    pub fn new(policy: &'a Policy) -> Result<Self> {
        let subnet = model::Subnet { id: 1, subnet: format!("{ADDRESS}/24"), ..Default::default() };
        let tables = site::compile(&Dhcp4 { subnet4: vec![subnet], ..Dhcp4::default() })?.tables;
        let subnet = **tables.subnets.get(&1).context("a plain subnet does not compile")?;
        Ok(Self { policy, trial: Trial::default(), tables, subnet, known: HashMap::new() })
    }

    pub fn steady(&mut self, lifetime: Lifetime, timers: Timers) -> Steady {
        if let Some(&known) = self.known.get(&(lifetime, timers)) {
            return known;
        }
        self.tables.edit_subnet(1, |subnet| (subnet.lifetime, subnet.timers) = (lifetime, timers));
        let ordinary = Seconds(lifetime.default);
        let t1 = timers.for_lease(ordinary.0).0.unwrap_or(ordinary.0 / 2).max(1);
        let hold = longest_hold(self.policy, lifetime);

        let (mut held, mut reached_after) = (ordinary, 0_u32);
        let steady = loop {
            let hits = self.hits(held, t1);
            let used = Seconds(t1.saturating_mul(hits.saturating_add(1)));
            let mut record = Record::default();
            (record.lifetime, record.expires) = (held, Instant::LONG_AGO + held.duration());
            let (longest, now) = (hold.unwrap_or_default(), Instant::LONG_AGO + used.duration());
            match hold::ask(&record, ordinary, longest, Duration::ZERO, now) {
                Some(asked) if asked > held => held = asked,
                _ => {
                    break Steady {
                        hold: hold.map(|_| held),
                        hits,
                        outlasts: Seconds(held.0.saturating_sub(used.0)),
                        outlasts_alone: Seconds(ordinary.0.saturating_sub(t1)),
                        reached_after: Seconds(reached_after),
                    };
                }
            }
            reached_after = reached_after.saturating_add(used.0);
        };
        self.known.insert((lifetime, timers), steady);
        steady
    }

    /// How many renewals hit after Kea has granted `held`. By bisection, as there may be billions.
    fn hits(&mut self, held: Seconds, t1: u32) -> u32 {
        let mut renewal = Message::request(STAND_IN);
        renewal.header.ciaddr = ADDRESS.octets();
        renewal.push(code::MESSAGE_TYPE, &[message::REQUEST]);
        let (mut hit, mut missed) = (0, held.0.div_ceil(t1));
        while missed - hit > 1 {
            let nth = hit.midpoint(missed);
            let now = Instant::LONG_AGO + Seconds(nth * t1).duration();
            match self.trial.decide(&self.tables, &renewal, (&self.subnet, ADDRESS), held, now) {
                Ok(()) => hit = nth,
                Err(_) => missed = nth,
            }
        }
        hit
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn steady(default: u32, max: u32, renew: u32) -> Steady {
        let timers = Timers { renew, ..Timers::new_zeroed() };
        let lifetime = Lifetime { default, min: default, max };
        Renewals::new(&Policy::default()).unwrap().steady(lifetime, timers)
    }

    #[test]
    fn the_day_of_the_client_in_the_manual_is_foreseen() {
        let expected = Steady {
            hold: Ok(Seconds(4 * 3600)),
            hits: 11,
            outlasts: Seconds(2 * 3600),
            outlasts_alone: Seconds(600),
            reached_after: Seconds(150 * 60),
        };
        assert_eq!(steady(1200, 86_400, 0), expected);
        assert_eq!(settled_thousandths(Seconds(4 * 3600), Seconds(600)), 917);
    }

    #[test]
    fn without_room_for_a_hold_only_early_renewals_hit() {
        let Steady { hold, hits, outlasts, .. } = steady(1200, 1200, 0);
        assert_eq!((hold, hits, outlasts), (Err(NoHolds::NoRoom), 0, Seconds(600)));
        assert_eq!(steady(1200, 1200, 100).hits, 2);
    }

    #[test]
    fn the_ends_of_every_range_have_an_answer() {
        let ends = [0, 1, 2, u32::MAX - 1, u32::MAX];
        for (default, max, renew) in
            ends.map(|a| ends.map(|b| ends.map(|c| (a, b, c)))).concat().concat()
        {
            assert!(steady(default, max, renew).outlasts.0 <= default.max(max));
        }
    }
}
