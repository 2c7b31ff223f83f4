//! The queues `trace` and `audit`.

use anyhow::{Context, Result};
use aya::maps::{Map, MapData, PerCpuArray, PerCpuValues, Queue};
use dhcp_ebpf::maps::{QueueDrops, TRACED_LEN, Traced};
use zerocopy::FromZeros;

use super::Hit;
use super::maps::{Array, Pod, Source, open};

/// The daemon's entry in `queue_drops`.
const DAEMON: u32 = 1;

pub struct Queues {
    trace_until: Array<u64>,
    trace: Queue<MapData, Pod<Traced>>,
    /// The type of its items depends on the family.
    audit: Map,
    drops: PerCpuArray<MapData, Pod<QueueDrops>>,
    /// When no trace was listening. Asking once a millisecond is enough.
    untraced_ms: u64,
}

impl Queues {
    pub(super) fn open(source: Source<'_>) -> Result<Self> {
        Ok(Self {
            trace_until: open(source, "trace_until")?,
            trace: open(source, "trace")?,
            audit: Map::Queue(source("audit")?),
            drops: open(source, "queue_drops")?,
            untraced_ms: 0,
        })
    }

    pub fn is_traced(&self, now_ms: u64) -> bool {
        self.trace_until.get(&0, 0).is_ok_and(|until| now_ms < until.0)
    }

    /// A trace asks for a moment at a time, so that one that is killed leaves no cost behind.
    pub fn trace_until(&mut self, until_ms: u64) -> Result<()> {
        self.trace_until.set(0, Pod(until_ms), 0).context("cannot write the map trace_until")
    }

    pub fn next_traced(&mut self) -> Option<Traced> {
        self.trace.pop(0).ok().map(|item| item.0)
    }

    /// `H` must be of the maps' family.
    pub fn next_answered<H: Hit>(&mut self) -> Option<H> {
        Queue::<_, Pod<H>>::try_from(&mut self.audit).ok()?.pop(0).ok().map(|item| item.0)
    }

    /// Adds one of Kea's replies to the trace, if one is listening.
    pub fn trace_reply(&mut self, interface: u32, frame: &[u8], at_ms: u64) {
        if at_ms == self.untraced_ms || !self.is_traced(at_ms) {
            self.untraced_ms = at_ms;
            return;
        }
        let len = frame.len().min(TRACED_LEN);
        let mut traced = Traced {
            at_ms,
            interface,
            sender: Traced::KEA,
            len: len as u32,
            ..Traced::new_zeroed()
        };
        traced.frame[..len].copy_from_slice(&frame[..len]);
        if self.trace.push(Pod(traced), 0).is_err() {
            // If this fails too, there is nowhere left to say so.
            let _ = self.count_drop();
        }
    }

    fn count_drop(&mut self) -> Result<()> {
        let mut per_cpu = self.drops.get(&DAEMON, 0)?.to_vec();
        per_cpu[0].0.trace += 1;
        Ok(self.drops.set(DAEMON, PerCpuValues::try_from(per_cpu)?, 0)?)
    }

    pub fn drops(&self) -> QueueDrops {
        let all = self.drops.iter().flatten().flat_map(|per_cpu| per_cpu.to_vec());
        all.fold(QueueDrops::new_zeroed(), |sum, Pod(drops)| QueueDrops {
            trace: sum.trace + drops.trace,
            audit: sum.audit + drops.audit,
        })
    }
}
