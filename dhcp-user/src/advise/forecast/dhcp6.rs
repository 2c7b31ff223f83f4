//! Tries the common DHCPv6 clients in every pool of every subnet.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv6Addr;

use anyhow::Result;
use dhcp_config::options::from_hex;
use dhcp_config::site::Standing;
use dhcp_config::v6::{Client, Facts, Site};
use dhcp_ebpf::maps::{Lifetime, Timers};
use dhcp_ebpf::reason::Reason;
use dhcp_ebpf::v6::decide::Work;
use dhcp_ebpf::v6::maps::{self, Subnet};
use dhcp_engine::Policy;
use dhcp_engine::outlook::Renewals;
use dhcp_engine::v6::host::new_work;
use zerocopy::FromZeros;

use super::places::{SHARED_RELAY, Tried};
use super::subnets::verdict;
use super::{
    ClassForecast, Forecast, Outcome, Reserved, SubnetForecast, Times, Verdict, no_renewals,
};
use crate::advise::compiled::{Advised, Compiled};
use crate::advise::dhcp6::clients::SYSTEMS;
use crate::advise::scopes::{Kind, list, number, text};

pub fn of(compiled: &Compiled<Site>, policy: &Policy) -> Result<Forecast> {
    let (site, obstacle) = (&compiled.site, Site::obstacle(&compiled.running));
    let mut trial = Trial { site, obstacle, work: new_work(), renewals: Renewals::new(policy)? };
    let subnets = site.tables.subnets.values().zip(site.subnets.values());
    let subnets = Vec::from_iter(subnets.map(|(subnet, facts)| trial.forecast(subnet, facts)));
    let class = |(_, class): (_, &serde_json::Value)| {
        let name = text(&class["name"]);
        let why = obstacle.or(site.doubtful_classes.get(name).map(String::as_str));
        ClassForecast { name: name.into(), verdict: why.map_or(Verdict::HIT, Verdict::forwarded) }
    };
    let classes = compiled.each(Kind::Class).map(class).collect();
    Ok(Forecast { obstacle, reservations: reserved(compiled, &subnets), subnets, classes })
}

struct Trial<'a> {
    site: &'a Site,
    obstacle: Option<&'static str>,
    work: Box<Work>,
    renewals: Renewals<'a>,
}

impl Trial<'_> {
    fn forecast(&mut self, subnet: &Subnet, facts: &Facts) -> SubnetForecast {
        let Self { site, obstacle, work, renewals } = self;
        let (pools, mut all_times) = (pools(subnet, facts), Vec::new());
        let addresses = Vec::from_iter(pools.keys().copied());
        let mut witnessed = BTreeSet::new();
        let mut renewing = verdict(
            &SYSTEMS,
            |it| it.name,
            &addresses,
            |client, address| {
                let (prefix_len, guard) = pools[&address];
                let outcome = client.renew(site, subnet.id, (address, prefix_len), work);
                let admits = |classes: &maps::Classes| guard & !classes.passes == 0;
                let tried = match (outcome, site.tables.classes.get(&work.passed)) {
                    (Ok(()), _) => Tried::Hit(work.times.valid),
                    (Err(Reason::Class), None) => {
                        return Tried::Missed("a forwarded class might apply");
                    }
                    (Err(Reason::Class), Some(own)) if !admits(own) => Tried::Guarded,
                    (Err(Reason::Class | Reason::NotServed), _) if work.subnet == subnet.id => {
                        witnessed.insert(client.name);
                        Tried::Hit(work.times.valid)
                    }
                    (Err(Reason::OtherSubnet | Reason::NotServed), _) => {
                        return Tried::Missed(SHARED_RELAY);
                    }
                    (Err(other), _) => return Tried::Missed(other.meaning()),
                };
                let times = rhythm(if outcome.is_ok() { &work.times } else { &subnet.times });
                let why = no_renewals(times.0, times.1, renewals);
                all_times.extend(why.is_none().then_some(times));
                why.map_or(tried, Tried::Missed)
            },
        );
        match (obstacle.or(facts.forwarded.as_deref()), &facts.witnessed_only) {
            (Some(why), _) => renewing = Verdict::forwarded(why),
            (None, Some(why)) if renewing.outcome == Outcome::Hit => {
                renewing = Verdict::new(Outcome::Witnessed, why);
            }
            _ if renewing.outcome == Outcome::Hit && !witnessed.is_empty() => {
                let clients = Vec::from_iter(witnessed).join(" and ");
                let why = format!("for {clients}: only Kea can work out one of the options");
                renewing = Verdict::new(Outcome::Witnessed, why);
            }
            _ => {}
        }
        let worst = all_times.into_iter().min_by_key(|it| renewals.steady(it.0, it.1).outlasts);
        let (lifetime, timers) = worst.unwrap_or(rhythm(&subnet.times));
        let hits = renewing.outcome != Outcome::Forwarded;
        SubnetForecast {
            id: subnet.id,
            subnet: facts.prefix.into(),
            renewals: renewing,
            boot: None,
            times: Times::new(lifetime, renewals.steady(lifetime, timers), hits),
        }
    }
}

/// The prefix length and the guard of each special pool, and of one other of each kind.
fn pools(subnet: &Subnet, facts: &Facts) -> BTreeMap<Ipv6Addr, (u8, u64)> {
    let special = subnet.pools.iter().take(subnet.pool_count.into());
    let special =
        special.map(|it| (it.first.into(), (it.prefix_len as u8, subnet.guard | it.guard)));
    let mut pools = BTreeMap::from_iter(special);
    for are_prefixes in [false, true] {
        let mut others = facts.pools.iter().filter(|it| !pools.contains_key(&it.first));
        let other = others.find(|it| (it.prefix_len != 0) == are_prefixes);
        pools.extend(other.map(|it| (it.first, (it.prefix_len, subnet.guard))));
    }
    if pools.is_empty() {
        pools.insert(facts.prefix.broadcast(), (0, subnet.guard));
    }
    pools
}

/// The valid lifetime and T1, which are all that holds depend on. Told no T1, a client renews at half
/// of its preferred lifetime.
fn rhythm(times: &maps::Times) -> (Lifetime, Timers) {
    let told = times.told(times.valid.default, 0);
    let renew = if told.renew == 0 { told.preferred / 2 } else { told.renew };
    (times.valid, Timers { renew, ..Timers::new_zeroed() })
}

fn reserved(compiled: &Compiled<Site>, subnets: &[SubnetForecast]) -> Reserved {
    let renewing = subnets.iter().filter(|it| it.renewals.outcome != Outcome::Forwarded);
    let renewing = Vec::from_iter(renewing.map(|it| it.id));
    let (site, mut counts) = (&compiled.site, Reserved::default());
    for (scope, entry) in compiled.each(Kind::Reservation) {
        let mut held = list(&entry["ip-addresses"]).iter().chain(list(&entry["prefixes"]));
        let address = held.find_map(|it| text(it).split('/').next()?.parse().ok());
        let around = scope.parent.map(|parent| compiled.scopes[parent].of(&compiled.running));
        let id = around.and_then(|subnet| number(&subnet["id"]));
        let id = id.or_else(|| site.subnet_of(address?)).or(renewing.first().copied());
        let standing = id.filter(|id| renewing.binary_search(id).is_ok()).and_then(|id| {
            let pool = site.subnets.get(&id)?.pools.first().map(|it| (it.first, it.prefix_len));
            let bytes = |key| from_hex(text(&entry[key])).unwrap_or_default();
            let client = Client { duid: &bytes("duid"), mac: bytes("hw-address").try_into().ok() };
            Some(site.standing(id, address.map(|it| (it, 0)).or(pool)?, client))
        });
        match standing {
            Some(Standing::Ordinary | Standing::Reserved) => counts.hit += 1,
            Some(Standing::WitnessedOnly) => counts.witnessed += 1,
            Some(Standing::Refused) | None => counts.forwarded += 1,
        }
    }
    counts
}
