//! Takes over the leases that an earlier daemon has left in maps of another size, or of layout 1.
//!
//! Of the maps that layout 1 has, only `leases` must be converted. In the others, our new fields are
//! where it has the upper bytes of a small number, and their 0 means "none". The version in `control` cannot tell
//! which one is pinned: it is raised first, and a daemon may die before it has replaced `leases`.
//! So the size of the value does.

use std::path::Path;

use anyhow::{Context, Result};
use aya::maps::{MapData, MapInfo};
use dhcp_ebpf::digest;
use dhcp_ebpf::maps::{Ipv4, LAYOUT_VERSION, Lease, Mac};
use dhcp_engine::leases::LeaseMap;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::batch;
use super::maps::{Bytes, Hash, LeaseMaps, lease_size, open};

/// The layouts whose maps, but for `leases`, are the same as ours.
pub(super) const ADOPTED_LAYOUTS: [u32; 2] = [1, LAYOUT_VERSION];

/// The value of `leases` in layout 1. The fields mean what they do in [`Lease`].
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Layout1Lease {
    answered_at: u32,
    seal: u32,
    address: Ipv4,
    subnet: u32,
    expires_ms: u64,
    lifetime: u32,
    link: u32,
    witnessed: u64,
    names_digest: u64,
    mac: Mac,
    client_id_len: u8,
    shares_mac: u8,
    client_id: [u8; 32],
    names: [u8; 64],
}

const LAYOUT_1_SIZE: usize = size_of::<Layout1Lease>();
const OUR_SIZE: usize = size_of::<Lease>();
const _: () = assert!(LAYOUT_1_SIZE != OUR_SIZE, "the size must tell the layouts apart");

impl Layout1Lease {
    fn is_whole(&self) -> bool {
        let words: &[u64; LAYOUT_1_SIZE / 8] = zerocopy::transmute_ref!(self);
        let sum = (0..).zip(words).skip(1).fold(0_u64, |sum, (i, word)| {
            sum.wrapping_add((word ^ word >> 32).wrapping_mul(digest::mix(0, i) | 1))
        });
        self.seal == (sum >> 32) as u32 ^ sum as u32
    }

    fn migrated(self) -> Lease {
        let lease = Lease {
            answered_at: self.answered_at,
            seal: 0,
            // Layout 1 kept no record of these two.
            granted_until: 0,
            ordinary: 0,
            memo: FromZeros::new_zeroed(),
            address: self.address,
            subnet: self.subnet,
            expires_ms: self.expires_ms,
            lifetime: self.lifetime,
            link: self.link,
            witnessed: self.witnessed,
            names_digest: self.names_digest,
            mac: self.mac,
            client_id_len: self.client_id_len,
            shares_mac: self.shares_mac,
            client_id: self.client_id,
            names: self.names,
        };
        lease.sealed()
    }
}

/// Whether the pinned `leases` and `clients` can serve as they are. They go only as a pair, since
/// a daemon may have died between pinning the one and the other.
pub(super) fn lease_maps_fit<Lease>(pin_path: &Path, max_leases: u32) -> bool {
    let same_size = |name| {
        MapInfo::from_pin(pin_path.join(name)).is_ok_and(|map| map.max_entries() == max_leases)
    };
    lease_size(pin_path) == Some(size_of::<Lease>()) && same_size("leases") && same_size("clients")
}

/// Copies every whole lease of the pinned `leases` into `new`, as far as there is room.
pub(super) fn copy_leases(pin_path: &Path, new: &mut LeaseMaps) -> Result<()> {
    match lease_size(pin_path) {
        Some(LAYOUT_1_SIZE) => {
            copy(pin_path, new, |old: Layout1Lease| old.is_whole().then(|| old.migrated()))
        }
        Some(OUR_SIZE) => {
            copy(pin_path, new, |old: Lease| (old.seal == old.digest()).then_some(old))
        }
        // The first sync brings the leases back.
        _ => Ok(()),
    }
}

fn copy<Old: Bytes>(
    pin_path: &Path,
    new: &mut LeaseMaps,
    convert: fn(Old) -> Option<Lease>,
) -> Result<()> {
    let source = |name: &str| Ok(MapData::from_pin(pin_path.join(name))?);
    let old: Hash<Ipv4, Old> = open(&source, "leases")?;
    for entry in batch::entries(&old) {
        let (_, old) = entry.context("cannot read the map leases")?;
        if let Some(lease) = convert(old)
            && new.put(&lease)
            && !lease.is(Lease::SHARES_MAC)
        {
            new.set_client(lease.client_key(), Some(lease.address));
        }
    }
    Ok(())
}
