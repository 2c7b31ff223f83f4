//! What each family does in its own way to keep the kernel's maps in step with the records.

use std::net::IpAddr;

use dhcp_ebpf::maps::{ClientKey, Control};

use super::{KeaLease, Leases};
use crate::address::{Family, Range};
use crate::config::Config;
use crate::siblings::Holder;
use crate::{Instant, Seconds};

/// What an entry of the map `leases` has in both families.
#[derive(Clone, Copy)]
pub struct Stored {
    pub address: IpAddr,
    pub holder: Holder,
    pub link: u32,
    pub expires: Instant,
    pub lifetime: Seconds,
    pub ordinary: Seconds,
    /// These two are in seconds.
    pub granted_until: u32,
    pub answered_at: u32,
    pub is_reserved: bool,
    /// A digest of what a request must repeat in order to hit.
    pub learnt: u64,
}

/// A key in the map `clients` that seems to have lost its lease.
#[derive(Clone, Copy)]
pub enum Orphan {
    Mac(ClientKey),
    Ia(u64),
}

/// Owns a family's maps of leases.
pub trait Store: Sized {
    const FAMILY: Family;
    type Config: Config;
    /// A value of the map `leases`.
    type Entry: Copy;
    /// What only Kea's answers show of a client. The default is nothing.
    type Learnt: Copy + Default;

    fn get(&self, address: IpAddr) -> Option<Self::Entry>;
    fn describe(entry: &Self::Entry) -> Stored;
    fn seconds_left(entry: &Self::Entry, now: Instant) -> u64;

    /// Takes in a lease that a sync has listed. Gives what of `entry` still holds for it.
    fn listed(
        &mut self,
        site: &Self::Config,
        lease: &KeaLease,
        entry: Option<&Self::Entry>,
    ) -> Self::Learnt;

    /// Writes or removes the entry of a lease whose record has just been set. `current` is in the map.
    fn update_entry(
        leases: &mut Leases<Self>,
        site: &Self::Config,
        lease: &KeaLease,
        current: Option<Self::Entry>,
        learnt: Self::Learnt,
        now: Instant,
    );
    /// The same for one whose client has gained or lost another lease.
    fn review_entry(leases: &mut Leases<Self>, address: IpAddr);
    /// Returns the entry that it has removed.
    fn remove_entry(leases: &mut Leases<Self>, address: IpAddr) -> Option<Self::Entry>;
    fn drop_orphan(&mut self, orphan: Orphan);
    fn end_full_sync(&mut self);

    // Only DHCPv6 needs these, as a record does not have the DUID that a Release must name.

    fn can_release(&self, _address: IpAddr) -> bool {
        true
    }
    /// The record is gone, or is now another client's.
    fn forget(&mut self, _address: IpAddr) {}

    // Only DHCPv4 needs these, mostly as it offers reserved addresses without a lease.

    fn begin_full_sync(&mut self) {}
    /// A sync that began at `began` has read `range`.
    fn swept(_leases: &mut Leases<Self>, _range: Range, _began: Instant) {}
    /// Kea may have a lease on a reserved address since then. `None` says that it has none.
    fn withhold(&mut self, _address: IpAddr, _since: Option<Instant>) {}
    /// Until a full sync that begins later has ended.
    fn stop_offers(&mut self) {}
    fn fill(_leases: &Leases<Self>, _control: &mut Control) {}
}
