//! Reads the map `recent_hits`.

use anyhow::{Context, Result};
use aya::maps::{Map, PerCpuArray};
use dhcp_ebpf::{maps, v6};
use zerocopy::{FromBytes, IntoBytes};

use super::maps::{Pod, Source};

/// The oldest of a full ring may be overwritten while it is being copied.
const UNSAFE: u64 = 64;

/// A family's `Answered`.
pub trait Hit: FromBytes + IntoBytes + Copy + 'static {
    /// The value of `recent_hits`.
    type Ring: FromBytes + IntoBytes + Copy + 'static;

    /// How many hits there have been, and the latest.
    fn of(ring: &Self::Ring) -> (u64, &[Self]);
    fn at_ms(&self) -> u64;
}

impl Hit for maps::Answered {
    type Ring = maps::RecentHits;

    fn of(ring: &Self::Ring) -> (u64, &[Self]) {
        (ring.count, &ring.hits)
    }

    fn at_ms(&self) -> u64 {
        self.at_ms
    }
}

impl Hit for v6::maps::Answered {
    type Ring = v6::maps::RecentHits;

    fn of(ring: &Self::Ring) -> (u64, &[Self]) {
        (ring.count, &ring.hits)
    }

    fn at_ms(&self) -> u64 {
        self.at_ms
    }
}

pub struct Hits {
    rings: Map,
    /// Each CPU's count at the last reading.
    read: Vec<u64>,
}

impl Hits {
    pub(super) fn open(source: Source<'_>) -> Result<Self> {
        Ok(Self { rings: Map::PerCpuArray(source("recent_hits")?), read: Vec::new() })
    }

    /// The hits since the last call, oldest first, and how many more were overwritten unread. `H`
    /// must be of the maps' family.
    pub fn take<H: Hit>(&mut self) -> Result<(Vec<H>, u64)> {
        let rings = PerCpuArray::<_, Pod<H::Ring>>::try_from(&self.rings)
            .and_then(|rings| rings.get(&0, 0))
            .context("cannot read the map recent_hits")?;
        let (mut hits, mut lost) = (Vec::new(), 0);
        for (cpu, Pod(ring)) in rings.iter().enumerate() {
            let (count, ring) = H::of(ring);
            let oldest = count.saturating_sub(ring.len() as u64 - UNSAFE);
            let next = self.read.get(cpu).copied().unwrap_or(oldest);
            lost += oldest.saturating_sub(next);
            hits.extend((next.max(oldest)..count).map(|n| ring[n as usize % ring.len()]));
        }
        self.read = rings.iter().map(|ring| H::of(&ring.0).0).collect();
        hits.sort_by_key(H::at_ms);
        Ok((hits, lost))
    }
}
