//! What the daemon remembers of one of Kea's leases.

use dhcp_ebpf::digest;
use dhcp_ebpf::maps::Mac;
use dhcp_ebpf::wire::ETHERNET;

use super::{KeaLease, Stored};
use crate::siblings::Holder;
use crate::{Instant, Seconds};

/// One of Kea's leases, whether or not it is in the map.
#[derive(Clone, Copy, Debug, Default)]
pub struct Record {
    /// By Kea's word, or by a sibling's.
    pub expires: Instant,
    /// When an ACK or an eviction last told us of it. A page asked for earlier is out of date.
    pub(super) touched: Instant,
    /// A digest of the client id, or 0.
    pub(super) id: u64,
    pub lifetime: Seconds,
    /// What the client was told, if the lease is a hold that the fleet has asked for. Else 0.
    pub ordinary: Seconds,
    /// In seconds: when the longest known grant ends, and when the map's entry does.
    pub(super) granted_until: u32,
    pub(super) mapped_until: u32,
    pub(super) link: u32,
    pub(super) mac: Option<Mac>,
    pub(super) marks: Marks,
}

// There may be millions.
const _: () = assert!(size_of::<Record>() == 56);

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default)]
    pub(super) struct Marks: u8 {
        /// `touched` is that of an eviction.
        const EVICTED = 1;
        const DIFFERS = 1 << 1;
        /// The running sync has listed it.
        const SEEN = 1 << 2;
        /// It is in the map, unless the kernel or `flush` has taken it out since.
        const MAPPED = 1 << 3;
        /// `expires` is a sibling's word.
        const HINTED = 1 << 4;
        /// Kea has been sent its RELEASE.
        const RELEASED = 1 << 5;
        /// Its address has a reservation.
        const RESERVED = 1 << 6;
        /// No request for it passes the guards, so it outlasts no outage.
        const BARRED = 1 << 7;
    }
}

impl Marks {
    pub(super) fn reserved_if(is: bool) -> Self {
        if is { Self::RESERVED } else { Self::empty() }
    }
}

impl Record {
    pub(super) fn of_lease(lease: &KeaLease, link: u32) -> Self {
        let Holder { mac, id } = lease.holder();
        Self {
            expires: lease.expires,
            touched: Instant::LONG_AGO,
            id,
            lifetime: lease.lifetime,
            link,
            mac,
            marks: Marks::SEEN,
            ..Self::default()
        }
    }

    pub(super) fn of_entry(entry: &Stored) -> Self {
        Self {
            expires: entry.expires,
            touched: Instant::LONG_AGO,
            id: entry.holder.id,
            lifetime: entry.lifetime,
            ordinary: entry.ordinary,
            // A program of layout 1 has answered, and has not said what.
            granted_until: match (entry.granted_until, entry.answered_at) {
                (0, 1..) => entry.expires.as_seconds(),
                (until, _) => until,
            },
            mapped_until: whole_seconds(entry.expires.as_millis()),
            link: entry.link,
            mac: entry.holder.mac,
            marks: Marks::MAPPED | Marks::reserved_if(entry.is_reserved),
        }
    }

    pub(super) fn is(&self, mark: Marks) -> bool {
        self.marks.contains(mark)
    }

    /// Kea's last answer was not the one that the kernel would have given.
    pub fn differs(&self) -> bool {
        self.is(Marks::DIFFERS)
    }

    /// A declined address has none.
    pub fn has_client(&self) -> bool {
        self.mac.is_some() || self.id != 0
    }

    pub fn holder(&self) -> Holder {
        Holder { mac: self.mac, id: self.id }
    }

    /// Whether Kea could take a request from `holder` for one from this lease's client.
    pub fn might_be_of(&self, holder: Holder) -> bool {
        let has_ids = self.id != 0 && holder.id != 0;
        (self.mac == holder.mac && (self.mac.is_some() || !has_ids))
            || (has_ids && self.id == holder.id)
    }

    /// Whether Kea would keep its address from another client.
    pub fn is_taken(&self, now: Instant) -> bool {
        self.expires > now && !self.is(Marks::RELEASED)
    }

    pub fn granted_until(&self) -> Instant {
        Instant::from_seconds(self.granted_until)
    }

    /// Notes what the client has been told of an ACK for this lease.
    pub(super) fn tell(&mut self, told: Seconds, now: Instant) {
        self.ordinary = if told < self.lifetime { told } else { Seconds(0) };
        self.granted_until = self.granted_until.max((now + told.duration()).as_seconds());
    }

    /// What Kea can find the lease by. The id made of a MAC has that MAC's key, because the kernel
    /// accepts it for a lease that has no id.
    pub(super) fn keys(&self) -> [Option<u64>; 2] {
        let id_key = (self.id != 0).then(|| digest::mix(self.id, self.link.into()));
        [self.mac.map(|mac| mac_key(self.link, mac)), id_key]
    }
}

/// Rounded down. An infinite lease ends later than this can say.
pub(super) fn whole_seconds(ms: u64) -> u32 {
    (ms / 1000).try_into().unwrap_or(u32::MAX)
}

pub(super) fn mac_key(link: u32, [a, b, c, d, e, f]: Mac) -> u64 {
    digest::mix(id_digest(&[ETHERNET, a, b, c, d, e, f]), link.into())
}

impl Holder {
    pub fn new(mac: Option<Mac>, client_id: &[u8]) -> Self {
        Self { mac, id: id_digest(client_id) }
    }

    pub fn of_ia(duid: &[u8], iaid: [u8; 4], is_prefix: bool) -> Self {
        let ia = u64::from(u32::from_be_bytes(iaid)) << 1 | u64::from(is_prefix);
        Self { mac: None, id: digest::of(ia, duid) | 1 }
    }

    /// Whether both are one machine, or in DHCPv6 one IA.
    pub fn is_same(self, other: Self) -> bool {
        self.mac == other.mac && (self.mac.is_some() || self.id == other.id)
    }
}

fn id_digest(client_id: &[u8]) -> u64 {
    if client_id.is_empty() { 0 } else { digest::of(0, client_id) | 1 }
}
