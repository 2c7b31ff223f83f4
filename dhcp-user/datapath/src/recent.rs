//! Reads the map `recent_hits`.

use anyhow::{Context, Result};
use aya::maps::{MapData, PerCpuArray};
use dhcp_ebpf::maps::{Answered, RECENT_HITS, RecentHits};

use super::maps::{Pod, Source, open};

/// The oldest of a full ring may be overwritten while it is being copied.
const SAFE: u64 = RECENT_HITS as u64 - 64;

pub struct Hits {
    rings: PerCpuArray<MapData, Pod<RecentHits>>,
    /// Each CPU's count at the last reading.
    read: Vec<u64>,
}

impl Hits {
    pub(super) fn open(source: Source<'_>) -> Result<Self> {
        Ok(Self { rings: open(source, "recent_hits")?, read: Vec::new() })
    }

    /// The hits since the last call, oldest first, and how many more were overwritten unread.
    pub fn take(&mut self) -> Result<(Vec<Answered>, u64)> {
        let rings = self.rings.get(&0, 0).context("cannot read the map recent_hits")?;
        let (mut hits, mut lost) = (Vec::new(), 0);
        for (cpu, Pod(ring)) in rings.iter().enumerate() {
            let oldest = ring.count.saturating_sub(SAFE);
            let next = self.read.get(cpu).copied().unwrap_or(oldest);
            lost += oldest.saturating_sub(next);
            hits.extend(
                (next.max(oldest)..ring.count).map(|n| ring.hits[n as usize % RECENT_HITS]),
            );
        }
        self.read = rings.iter().map(|ring| ring.0.count).collect();
        hits.sort_by_key(|hit| hit.at_ms);
        Ok((hits, lost))
    }
}
