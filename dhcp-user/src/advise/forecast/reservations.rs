//! Tries each reserved client: a renewal, and a network boot.

use std::collections::{BTreeMap, HashMap};
use std::net::Ipv4Addr;

use dhcp_config::options::from_hex;
use dhcp_ebpf::maps::Host;
use dhcp_ebpf::wire::code;
use dhcp_engine::forward::Message;
use dhcp_engine::host;
use dhcp_engine::outlook::Trial;
use serde::Serialize;
use serde_json::Value;

use super::places::{Place, Tried};
use super::{Outcome, SubnetForecast};
use crate::advise::clients::{FIRMWARE, SYSTEMS};
use crate::advise::compiled::Compiled;
use crate::advise::scopes::{Kind, number, text};

/// The first three count renewals.
#[derive(Debug, Default, Serialize)]
pub struct Reserved {
    pub hit: usize,
    pub witnessed: usize,
    pub forwarded: usize,
    pub boots_that_hit: usize,
}

impl Reserved {
    pub fn count(
        compiled: &Compiled,
        places: &BTreeMap<u32, Place<'_>>,
        subnets: &[SubnetForecast],
    ) -> Self {
        let renewing = subnets.iter().filter(|it| it.renewals.outcome != Outcome::Forwarded);
        let renewing: HashMap<_, _> =
            renewing.filter_map(|it| places.get_key_value(&it.id)).collect();
        let with_a_pool = places.values().find(|place| !place.facts.pools.is_empty());
        let (mut counts, mut trial) = (Self::default(), Trial::default());
        for (scope, entry) in compiled.each(Kind::Reservation) {
            let address = text(&entry["ip-address"]).parse().ok();
            let address = address.filter(|address: &Ipv4Addr| !address.is_unspecified());
            let around = scope.parent.map(|parent| compiled.scopes[parent].of(&compiled.running));
            let id = around.and_then(|subnet| number(&subnet["id"])).or_else(|| match address {
                Some(address) => Some(host::subnet_of(&compiled.site.tables, address)?.id),
                None => Some(with_a_pool?.subnet.id),
            });
            match id.and_then(|id| renewing.get(&id)) {
                Some(place) => counts.add(entry, place, address, &mut trial),
                None => counts.forwarded += 1,
            }
        }
        counts
    }

    pub fn total(&self) -> usize {
        self.hit + self.witnessed + self.forwarded
    }

    fn add(
        &mut self,
        entry: &Value,
        place: &Place<'_>,
        address: Option<Ipv4Addr>,
        trial: &mut Trial,
    ) {
        let address = address.or(place.facts.pools.first().map(|pool| pool.0));
        let address = address.unwrap_or(place.subnet.first_host().into());
        let mut outcome = |request| {
            let tried = place.attempt(&sent_by(entry, request)?, address, trial);
            let found = &trial.work.reservation;
            match tried {
                _ if found.is(Host::UNCLEAR) && !found.is(Host::MAY_SET_LIFETIME) => {
                    Some(Outcome::Witnessed)
                }
                Tried::Hit(_) | Tried::Guarded => Some(Outcome::Hit),
                Tried::Missed(_) => None,
            }
        };
        let ([dhclient, ..], [_, uefi, _]) = (&SYSTEMS, &FIRMWARE);
        match outcome(dhclient.renewal(address)) {
            _ if place.facts.witnessed_only.is_some() => self.witnessed += 1,
            Some(Outcome::Hit) => {
                self.hit += 1;
                let boot = outcome(uefi.discover(place.relay));
                self.boots_that_hit += usize::from(boot == Some(Outcome::Hit));
            }
            Some(_) => self.witnessed += 1,
            None => self.forwarded += 1,
        }
    }
}

/// `request` from the client of a reservation, if that is by something that the client itself sends.
fn sent_by(entry: &Value, mut request: Message) -> Option<Message> {
    let bytes = |key| from_hex(entry[key].as_str()?).ok();
    // A client id of type 255 holds an IAID and then the DUID (RFC 4361).
    let of_duid = || Some([vec![255, 0, 0, 0, 1], bytes("duid")?].concat());
    match bytes("hw-address") {
        Some(mac) => request.header.chaddr = mac.try_into().ok()?,
        None => request.set(code::CLIENT_ID, &bytes("client-id").or_else(of_duid)?),
    }
    Some(request)
}
