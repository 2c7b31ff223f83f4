//! The latest events, in memory that is taken at once.

use dhcp_ebpf::maps::{Ipv4, Mac};
use dhcp_ebpf::wire::UNSET;

use super::{Client, Entry, What};
use crate::address::v4;
use crate::{Family, Instant};

pub(super) struct Ring {
    places: Places,
    /// How many entries there have been. The next goes to this place, modulo the length.
    count: usize,
}

enum Places {
    V4(Vec<Compact>),
    V6(Vec<Entry>),
}

#[derive(Clone, Copy)]
struct Compact {
    at: Instant,
    mac: Mac,
    address: Ipv4,
    relay: Ipv4,
    what: What,
}

const _: () = assert!(size_of::<Compact>() == 32);

impl From<Entry> for Compact {
    fn from(Entry { at, client, address, relay, what }: Entry) -> Self {
        let [address, relay] = [address, relay].map(|it| it.map_or(UNSET, v4));
        Self { at, mac: client.mac().unwrap_or_default(), address, relay, what }
    }
}

impl From<Compact> for Entry {
    fn from(Compact { at, mac, address, relay, what }: Compact) -> Self {
        let [address, relay] = [address, relay].map(super::if_set);
        Self { at, client: Client::Mac(mac), address, relay, what }
    }
}

impl Default for Ring {
    fn default() -> Self {
        Self { places: Places::V4(Vec::new()), count: 0 }
    }
}

impl Ring {
    /// It takes the memory of so many `events` of DHCPv4. Those of DHCPv6 are three times as large.
    pub fn new(family: Family, events: usize, now: Instant) -> Self {
        let what = What::Silence { kind: 0 };
        let blank = Compact { at: now, mac: [0; 6], address: UNSET, relay: UNSET, what };
        let places = match family {
            Family::V4 => Places::V4(vec![blank; events]),
            Family::V6 => {
                Places::V6(vec![blank.into(); events * size_of::<Compact>() / size_of::<Entry>()])
            }
        };
        Self { places, count: 0 }
    }

    pub fn capacity(&self) -> usize {
        match &self.places {
            Places::V4(places) => places.len(),
            Places::V6(places) => places.len(),
        }
    }

    /// The latest first.
    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        (1..=self.count.min(self.capacity())).map(|age| {
            let place = (self.count - age) % self.capacity();
            match &self.places {
                Places::V4(places) => places[place].into(),
                Places::V6(places) => places[place],
            }
        })
    }

    /// Returns the time of the entry that has had to make room.
    pub fn push(&mut self, entry: Entry) -> Option<Instant> {
        let place = self.count.checked_rem(self.capacity())?;
        self.count = self.count.wrapping_add(1);
        Some(match &mut self.places {
            Places::V4(places) => std::mem::replace(&mut places[place], entry.into()).at,
            Places::V6(places) => std::mem::replace(&mut places[place], entry).at,
        })
    }
}
