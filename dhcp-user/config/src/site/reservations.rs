//! Host reservations, reduced to what decides a lease's [`Standing`].

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::Ipv4Addr;

use dhcp_ebpf::maps::Mac;
use dhcp_ebpf::wire::ETHERNET;

use super::inherit::Placed;
use super::{Client, Standing};
use crate::model::{self, Dhcp4};
use crate::options::from_hex;

/// A client id of this type holds an IAID of four bytes and then a DUID (RFC 4361).
const DUID_TYPE: u8 = 255;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Identifier {
    Mac(Mac),
    ClientId(Box<[u8]>),
    Duid(Box<[u8]>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Host {
    /// `None` for a global reservation.
    subnet: Option<u32>,
    address: Option<Ipv4Addr>,
    /// It is by MAC, and changes nothing in an answer but the address.
    plain: bool,
    /// It may put its client in a class that sets another lifetime than the tables give.
    own_lifetime: bool,
}

/// Which reservations Kea looks at for a subnet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Policy {
    global: bool,
    /// Global reservations give their classes and `KNOWN`, even where `global` is false.
    early: bool,
    in_subnet: bool,
    out_of_pool: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Place {
    link: u32,
    alone: bool,
    policy: Policy,
}

/// What the reservations of a link mean for all of its subnets.
#[derive(Clone, Copy, Debug, Default)]
pub struct Impact {
    /// Some client gets more than its address.
    pub personal: bool,
    /// Some reservation is by client id or DUID.
    pub by_id: bool,
    /// Why a lease does not show whether its client has a reservation.
    pub hidden: Option<&'static str>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reservations {
    hosts: HashMap<Identifier, Vec<Host>>,
    /// The reserved addresses, by subnet.
    addresses: BTreeSet<(u32, Ipv4Addr)>,
    places: BTreeMap<u32, Place>,
}

/// Collects the reservations of a config, link by link.
pub struct Collector<'a> {
    config: &'a Dhcp4,
    known_matters: bool,
    class_sets_lifetime: bool,
    global: Impact,
    pub reservations: Reservations,
}

impl<'a> Collector<'a> {
    /// Adds to `reservations`.
    pub fn new(config: &'a Dhcp4, known_matters: bool, reservations: Reservations) -> Self {
        let global = Impact::default();
        let class_sets_lifetime =
            config.client_classes.iter().any(|class| class.scope.valid_lifetime.is_some());
        let mut collector =
            Self { config, known_matters, class_sets_lifetime, global, reservations };
        let mut global = Impact::default();
        collector.add(None, &config.reservations, &mut global);
        Self { global, ..collector }
    }

    pub fn add_link(&mut self, link: u32, subnets: &[Placed<'_>]) -> Impact {
        let policies: Vec<_> = subnets.iter().map(|&placed| self.policy(placed)).collect();
        let sees_global = policies.iter().any(|policy| policy.global || policy.early);
        let mut impact = if sees_global { self.global } else { Impact::default() };
        let mut any = sees_global && !self.config.reservations.is_empty();
        for (&Placed { subnet, .. }, &policy) in subnets.iter().zip(&policies) {
            let place = Place { link, alone: subnets.len() == 1, policy };
            self.reservations.places.insert(subnet.id, place);
            if policy.in_subnet {
                self.add(Some(subnet.id), &subnet.reservations, &mut impact);
                any |= !subnet.reservations.is_empty();
            }
        }
        // Kea goes by the settings of the subnet that it selected first, which varies by request.
        if any && policies.iter().any(|policy| *policy != policies[0]) {
            impact.hidden = Some("the subnets of its shared network differ in reservations-*");
        }
        impact
    }

    fn policy(&self, placed: Placed<'_>) -> Policy {
        Policy {
            early: self.config.early_global_reservations_lookup,
            global: placed.get(|scope| scope.reservations_global).unwrap_or(false),
            in_subnet: placed.get(|scope| scope.reservations_in_subnet).unwrap_or(true),
            out_of_pool: placed.get(|scope| scope.reservations_out_of_pool).unwrap_or(false),
        }
    }

    fn add(&mut self, subnet: Option<u32>, list: &[model::Reservation], impact: &mut Impact) {
        for entry in list {
            let address = entry.ip_address.filter(|address| !address.is_unspecified());
            if let Some(place) = subnet.zip(address) {
                self.reservations.addresses.insert(place);
            }
            let (kind, text) = match entry {
                model::Reservation { hw_address: Some(text), .. } => ("hw-address", Some(text)),
                model::Reservation { client_id: Some(text), .. } => ("client-id", Some(text)),
                model::Reservation { duid: Some(text), .. } => ("duid", Some(text)),
                model::Reservation { circuit_id: Some(_), .. } => ("circuit-id", None),
                _ => ("flex-id", None),
            };
            let used = self.config.host_reservation_identifiers.as_ref();
            if used.is_some_and(|kinds| !kinds.iter().any(|used| used == kind)) {
                continue;
            }
            let personal = self.known_matters || has_settings(entry);
            impact.personal |= personal;
            let own_lifetime = self.class_sets_lifetime
                && (self.known_matters || !entry.client_classes.is_empty());
            let identifier = match (kind, text.and_then(|text| from_hex(text).ok())) {
                ("hw-address", Some(bytes)) => match bytes.try_into() {
                    Ok(mac) => Identifier::Mac(mac),
                    Err(_) => continue,
                },
                ("client-id", Some(bytes)) => Identifier::ClientId(bytes.into()),
                ("duid", Some(bytes)) => Identifier::Duid(bytes.into()),
                _ => {
                    impact.hidden = Some("it has reservations by circuit-id or flex-id");
                    continue;
                }
            };
            let by_mac = matches!(identifier, Identifier::Mac(_));
            impact.by_id |= !by_mac;
            let hosts = self.reservations.hosts.entry(identifier).or_default();
            hosts.reserve_exact(1);
            hosts.push(Host { subnet, address, plain: by_mac && !personal, own_lifetime });
        }
    }
}

fn has_settings(entry: &model::Reservation) -> bool {
    !(entry.hostname.is_empty()
        && matches!(entry.next_server.as_str(), "" | "0.0.0.0")
        && entry.server_hostname.is_empty()
        && entry.boot_file_name.is_empty()
        && entry.client_classes.is_empty()
        && entry.option_data.is_empty())
}

impl Reservations {
    /// The reservations that Kea may find for any request of this client.
    fn of(&self, client: Client<'_>, place: Place) -> Vec<Host> {
        if self.hosts.is_empty() {
            return Vec::new();
        }
        let from_mac = [&[ETHERNET], &client.mac[..]].concat();
        let mut identifiers = vec![Identifier::Mac(client.mac)];
        if client.id != from_mac {
            identifiers.push(Identifier::ClientId(client.id.into()));
        }
        identifiers.push(Identifier::ClientId(from_mac.into()));
        if let [DUID_TYPE, _, _, _, _, duid @ ..] = client.id {
            identifiers.push(Identifier::Duid(duid.into()));
        }
        let applies = |host: &Host| match host.subnet {
            Some(subnet) => self.places.get(&subnet).is_some_and(|own| own.link == place.link),
            None => place.policy.global || place.policy.early,
        };
        let hosts = identifiers.iter().filter_map(|identifier| self.hosts.get(identifier));
        hosts.flatten().copied().filter(applies).collect()
    }

    /// The addresses of a pool that Kea keeps from other clients.
    pub fn within(
        &self,
        subnet: u32,
        (first, last): (Ipv4Addr, Ipv4Addr),
    ) -> impl Iterator<Item = Ipv4Addr> {
        let are_kept = self.places.get(&subnet).is_some_and(|place| !place.policy.out_of_pool);
        let reserved = self.addresses.range((subnet, first)..=(subnet, last));
        reserved.take_while(move |_| are_kept).map(|&(_, address)| address)
    }

    /// Only Kea knows this client's ordinary time. The witness would not notice, as it lets lease
    /// times differ.
    pub fn hide_lifetime(&self, subnet: u32, client: Client<'_>) -> bool {
        let hosts = self.places.get(&subnet).map(|&place| self.of(client, place));
        hosts.iter().flatten().any(|host| host.own_lifetime)
    }

    pub(super) fn standing(
        &self,
        subnet: u32,
        address: Ipv4Addr,
        in_pool: bool,
        client: Client<'_>,
    ) -> Standing {
        let Some(&place) = self.places.get(&subnet) else { return Standing::Refused };
        let hosts = self.of(client, place);
        let is_own = |host: &Host| host.address == Some(address);
        let is_ignored = place.policy.out_of_pool && in_pool;
        let taken = self.addresses.contains(&(subnet, address))
            && !is_ignored
            && !hosts.iter().any(|host| is_own(host) && host.subnet == Some(subnet));
        let elsewhere = hosts.iter().any(|host| host.address.is_some() && !is_own(host));
        // Unless the reservation gives it the address, a known client may fail its pool's guard.
        let binds = |host: &Host| {
            is_own(host)
                && !is_ignored
                && host.subnet.map_or(place.alone && place.policy.global, |own| own == subnet)
        };
        match hosts[..] {
            _ if taken || elsewhere || !(in_pool || hosts.iter().any(is_own)) => Standing::Refused,
            [] => Standing::Ordinary,
            [host] if host.plain && binds(&host) => Standing::Ordinary,
            _ => Standing::WitnessedOnly,
        }
    }
}
