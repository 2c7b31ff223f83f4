//! Which clients and addresses Kea has reservations for. None of this is in the maps: a client with
//! a reservation hits only when witnessed.

use std::collections::{HashMap, HashSet};
use std::net::Ipv6Addr;

use dhcp_ebpf::maps::Mac;
use ipnet::Ipv6Net;

use super::Client;
use super::model::Reservation;
use crate::options::from_hex;
use crate::site::Standing;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Owner {
    Duid(Box<[u8]>),
    Mac(Mac),
    /// Some client with a MAC reservation.
    AnyMac,
    /// One that Kea knows by something else, such as a `flex-id`.
    Anyone,
}

impl Owner {
    fn of(entry: &Reservation) -> Self {
        let bytes = |text: &Option<Box<str>>| from_hex(text.as_ref()?).ok();
        let mac = bytes(&entry.hw_address).and_then(|mac| mac.try_into().ok()).map(Self::Mac);
        let other_hardware = entry.hw_address.as_ref().map(|_| Self::AnyMac);
        let duid = bytes(&entry.duid).map(|duid| Self::Duid(duid.into()));
        duid.or(mac).or(other_hardware).unwrap_or(Self::Anyone)
    }

    /// Those whom `client` may be.
    fn candidates(client: Client<'_>) -> [Self; 3] {
        [Self::Duid(client.duid.into()), client.mac.map_or(Self::AnyMac, Self::Mac), Self::Anyone]
    }

    fn and_wider(self) -> impl Iterator<Item = Self> {
        matches!(self, Self::Mac(_)).then_some(Self::AnyMac).into_iter().chain([self])
    }
}

/// The reservations of one link, or the global ones.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reserved {
    /// The clients that Kea finds a reservation for, and whether it may change their lifetimes.
    clients: HashMap<Owner, bool>,
    addresses: HashSet<Ipv6Addr>,
    owned: HashSet<(Ipv6Addr, Owner)>,
}

impl Reserved {
    /// Kea keeps others from a reserved address even where it has not `looked_for` its client.
    pub(super) fn add(&mut self, entry: &Reservation, looked_for: bool, sets_lifetime: bool) {
        self.addresses.extend(held_by(entry).map(|prefix| prefix.addr()));
        for owner in Owner::of(entry).and_wider().filter(|_| looked_for) {
            self.owned.extend(held_by(entry).map(|prefix| (prefix.addr(), owner.clone())));
            *self.clients.entry(owner).or_default() |= sets_lifetime;
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.clients.is_empty() && self.addresses.is_empty()
    }

    /// `None` if no reservation here bears on the lease.
    pub(super) fn standing(&self, address: Ipv6Addr, client: Client<'_>) -> Option<Standing> {
        let owners = Owner::candidates(client);
        let sets_lifetime =
            owners.iter().filter_map(|owner| self.clients.get(owner).copied()).max();
        let is_anothers = self.addresses.contains(&address)
            && !owners.into_iter().any(|owner| self.owned.contains(&(address, owner)));
        // The tables have the lifetimes of a client without a reservation, so no answer would be right.
        if is_anothers || sets_lifetime == Some(true) {
            return Some(Standing::Refused);
        }
        sets_lifetime.map(|_| Standing::WitnessedOnly)
    }
}

/// Its prefixes, and its addresses as /128.
pub fn held_by(entry: &Reservation) -> impl Iterator<Item = Ipv6Net> {
    let prefixes = entry.prefixes.iter().filter_map(|prefix| prefix.trim().parse().ok());
    entry.ip_addresses.iter().map(|&address| Ipv6Net::from(address)).chain(prefixes)
}
