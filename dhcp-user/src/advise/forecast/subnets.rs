//! Tries the common clients in every pool of a subnet.

use std::collections::BTreeSet;
use std::fmt::Display;

use dhcp_engine::outlook::{Renewals, Trial};

use super::places::{Place, Tried};
use super::{Outcome, SubnetForecast, Times, Verdict, never_ends, no_renewals};
use crate::advise::clients::{FIRMWARE, SYSTEMS};

impl Place<'_> {
    /// `obstacle` is what keeps every request from hitting.
    pub fn forecast(
        &self,
        obstacle: Option<&str>,
        trial: &mut Trial,
        renewals: &mut Renewals<'_>,
    ) -> SubnetForecast {
        let (subnet, mut lifetimes) = (self.subnet, Vec::new());
        let addresses = self.addresses();
        let mut renewing = verdict(
            &SYSTEMS,
            |it| it.name,
            &addresses,
            |client, address| {
                let tried = self.attempt(&client.renewal(address), address, trial);
                let lifetime = match tried {
                    Tried::Hit(lifetime) => lifetime,
                    Tried::Guarded => subnet.lifetime,
                    Tried::Missed(_) => return tried,
                };
                let why = no_renewals(lifetime, subnet.timers, renewals);
                lifetimes.extend(why.is_none().then_some(lifetime));
                why.map_or(tried, Tried::Missed)
            },
        );
        let mut boot = verdict(
            &FIRMWARE,
            |it| it.name,
            &addresses,
            |client, address| self.attempt(&client.discover(self.relay), address, trial),
        );

        if let Some(why) = obstacle.or(self.facts.forwarded.as_deref()) {
            (renewing, boot) = (Verdict::forwarded(why), Verdict::forwarded(why));
        } else if let Some(why) = &self.facts.witnessed_only {
            boot = Verdict::forwarded(why);
            if renewing.outcome == Outcome::Hit {
                renewing = Verdict::new(Outcome::Witnessed, why);
            }
        }
        let mut steady = |lifetime| renewals.steady(lifetime, subnet.timers);
        let worst = lifetimes.into_iter().min_by_key(|&lifetime| steady(lifetime).outlasts);
        let lifetime = worst.unwrap_or(subnet.lifetime);
        let times = Times::new(lifetime, steady(lifetime), renewing.outcome != Outcome::Forwarded);
        if boot.outcome == Outcome::Hit && times.hold_seconds.is_none() && !never_ends(lifetime) {
            boot = Verdict::new(Outcome::Partly, "without a hold, only in a lease's first quarter");
        }
        let (id, subnet) = (subnet.id, self.facts.prefix.into());
        SubnetForecast { id, subnet, renewals: renewing, boot: Some(boot), times }
    }
}

/// Sums up what becomes of each of `clients` at each of `addresses`.
pub fn verdict<C, A: Copy + Ord + Display>(
    clients: &[C],
    name: fn(&C) -> &'static str,
    addresses: &[A],
    mut attempt: impl FnMut(&C, A) -> Tried,
) -> Verdict {
    let (mut hits, mut guarded, mut why) = (0, 0, None);
    let (mut missing_clients, mut missing_pools) = (BTreeSet::new(), BTreeSet::new());
    for (client, &address) in clients.iter().flat_map(|it| addresses.iter().map(move |at| (it, at)))
    {
        match attempt(client, address) {
            Tried::Hit(_) => hits += 1,
            Tried::Guarded => guarded += 1,
            Tried::Missed(cause) => {
                why.get_or_insert(cause);
                missing_clients.insert(name(client));
                missing_pools.insert(address);
            }
        }
    }
    match (why, missing_pools.first()) {
        (Some(why), _) if hits + guarded == 0 => Verdict::forwarded(why),
        (Some(why), Some(pool)) if missing_clients.len() == clients.len() => {
            Verdict::new(Outcome::Partly, format!("not in the pool from {pool}: {why}"))
        }
        (Some(why), _) => {
            let clients = Vec::from_iter(missing_clients).join(" or ");
            Verdict::new(Outcome::Partly, format!("not for {clients}: {why}"))
        }
        (None, _) if hits == 0 => Verdict::new(Outcome::Hit, "for the classes that it admits"),
        (None, _) => Verdict::HIT,
    }
}
