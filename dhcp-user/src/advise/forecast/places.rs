//! A subnet as a place to try requests in, and why one misses there.

use std::collections::{BTreeMap, HashMap};
use std::net::Ipv4Addr;

use dhcp_config::site::{Facts, Site};
use dhcp_ebpf::bits::Bits;
use dhcp_ebpf::maps::{Lifetime, Subnet};
use dhcp_ebpf::reason::Reason;
use dhcp_engine::forward::Message;
use dhcp_engine::outlook::Trial;
use dhcp_engine::{Instant, Seconds, host};

pub const SHARED_RELAY: &str = "Kea tries another subnet first for its relay";

pub struct Place<'a> {
    site: &'a Site,
    pub facts: &'a Facts,
    pub subnet: &'a Subnet,
    /// Where its clients' broadcasts come from.
    pub relay: Ipv4Addr,
}

/// What became of one request.
pub enum Tried {
    Hit(Lifetime),
    /// A guard keeps this client out, and those that it admits hit.
    Guarded,
    Missed(&'static str),
}

/// By subnet id.
pub fn all(site: &Site) -> BTreeMap<u32, Place<'_>> {
    let mut relays = HashMap::new();
    for (&relay, ids) in site.relays.iter().filter(|(relay, _)| !relay.is_unspecified()) {
        for id in ids {
            relays.entry(id).and_modify(|least| *least = relay.min(*least)).or_insert(relay);
        }
    }
    let places = site.subnets.iter().filter_map(|(id, facts)| {
        let subnet = site.tables.subnets.get(id)?;
        let relay = relays.get(id).copied().unwrap_or(subnet.first_host().into());
        Some((*id, Place { site, facts, subnet, relay }))
    });
    places.collect()
}

impl Place<'_> {
    /// One in each pool that has a guard or options of its own, and one for all other pools.
    pub fn addresses(&self) -> Vec<Ipv4Addr> {
        let firsts = self.facts.pools.iter().map(|pool| pool.0);
        let (mut special, plain): (Vec<_>, Vec<_>) =
            firsts.partition(|&first| self.pool_guard(first).is_some());
        special.extend(plain.first());
        if special.is_empty() {
            special.push(self.subnet.first_host().into());
        }
        special
    }

    fn pool_guard(&self, first: Ipv4Addr) -> Option<Bits> {
        let mut pools = self.subnet.pools.iter().take(self.subnet.pool_count as usize);
        pools.find(|pool| pool.first == first.octets()).map(|pool| pool.guard)
    }

    /// With so fresh and long a lease that only the config can make it miss.
    pub fn attempt(&self, request: &Message, address: Ipv4Addr, trial: &mut Trial) -> Tried {
        let (tables, subnet) = (&self.site.tables, self.subnet);
        let lease = (subnet, address);
        match trial.decide(tables, request, lease, Seconds(u32::MAX), Instant::LONG_AGO) {
            Ok(()) => return Tried::Hit(trial.work.classes.lifetime),
            Err(Reason::Class) => {}
            Err(Reason::OtherSubnet) => return Tried::Missed(SHARED_RELAY),
            Err(Reason::ReplySize) => {
                return Tried::Missed("its options do not fit into the reply");
            }
            Err(other) => return Tried::Missed(other.meaning()),
        }
        let guards = [Some(subnet.guard), self.pool_guard(address)];
        match host::lifetime_of(&mut trial.work, tables, subnet, address) {
            None => Tried::Missed("a forwarded class might apply"),
            Some((_, true)) => Tried::Missed(SHARED_RELAY),
            Some(_) if guards.iter().flatten().any(Bits::is_empty) => {
                Tried::Missed("only Kea can tell whom its class guard admits")
            }
            Some(_) => Tried::Guarded,
        }
    }
}
