//! The families' queues, read as one.

use anyhow::Result;
use dhcp_datapath::NodeMaps;
use dhcp_datapath::clock::now_ms;
use dhcp_ebpf::maps::Traced;
use dhcp_engine::Family;

/// How long the kernel goes on tracing after it was last asked to.
const LINGER_MS: u64 = 1000;

pub struct Sources(Vec<Source>);

struct Source {
    family: Family,
    maps: NodeMaps,
    /// Taken from the queue, and not yet given out.
    next: Option<Traced>,
    dropped: u64,
}

impl Sources {
    pub fn start(families: impl Iterator<Item = (Family, NodeMaps)>) -> Result<Self> {
        let start = |(family, mut maps): (Family, NodeMaps)| {
            while maps.queues.next_traced().is_some() {}
            let dropped = maps.queues.drops().trace;
            maps.queues.trace_until(now_ms() + LINGER_MS)?;
            Ok(Source { family, maps, next: None, dropped })
        };
        families.map(start).collect::<Result<_>>().map(Self)
    }

    /// The earliest message that waits. It keeps the kernel tracing, and tells of what was lost.
    pub fn next(&mut self) -> Result<Option<(Family, Traced)>> {
        if self.0.iter().any(|it| !it.maps.queues.is_traced(now_ms())) {
            eprintln!("Messages may be missing: the trace was held up for over a second.");
        }
        for Source { maps: NodeMaps { queues, .. }, next, dropped, .. } in &mut self.0 {
            queues.trace_until(now_ms() + LINGER_MS)?;
            let total = queues.drops().trace;
            if total > *dropped {
                eprintln!(
                    "{} messages were dropped: they came faster than they could be shown.",
                    total - *dropped
                );
                *dropped = total;
            }
            *next = next.take().or_else(|| queues.next_traced());
        }
        let earliest =
            self.0.iter_mut().min_by_key(|it| it.next.as_ref().map_or(u64::MAX, |next| next.at_ms));
        Ok(earliest.and_then(|it| Some((it.family, it.next.take()?))))
    }

    pub fn stop(mut self) -> Result<()> {
        self.0.iter_mut().try_for_each(|it| it.maps.queues.trace_until(0))
    }
}
