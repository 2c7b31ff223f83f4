//! Answers what the commands ask of every node: `/status`, `/history` and `/prospects`.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use dhcp_datapath::NodeMaps;
use dhcp_engine::Event;
use dhcp_engine::history::Selector;
use dhcp_engine::outlook::Prospects;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::{Instant, sleep, sleep_until};

use super::family::Served;
use super::mailbox::Mailbox;
use crate::history::{MAX_EVENTS, Recalled};
use crate::status::Status;

const FETCH_HITS_EVERY: Duration = Duration::from_millis(100);
/// Hits for one letter, so that the forwarder is not held up.
const BATCH: usize = 1024;

pub(super) struct Queries<P: Served> {
    mailbox: Mailbox<P>,
    /// With how many hits there had been at the last fetch.
    maps: Mutex<(NodeMaps, u64)>,
    /// Anybody may ask, so the forwarder has a gate.
    engine_gate: Gate,
}

/// Reads the maps of both families, which have a gate too.
pub(super) struct StatusReader {
    pin_path: PathBuf,
    maps_gate: Gate,
}

impl StatusReader {
    pub fn new(pin_path: PathBuf) -> Self {
        Self { pin_path, maps_gate: Gate::new() }
    }

    pub async fn status(&self) -> Result<String> {
        let (turn, pin_path) = (self.maps_gate.enter().await, self.pin_path.clone());
        let read = move || {
            let _turn = turn;
            Ok(crate::text::json_line(&Status::read(&pin_path)?)?)
        };
        tokio::task::spawn_blocking(read).await?
    }
}

/// Lets one through at a time, and then rests for as long as that one took.
struct Gate(Arc<Mutex<Instant>>);

struct Turn {
    opens_at: OwnedMutexGuard<Instant>,
    began: Instant,
}

impl Gate {
    fn new() -> Self {
        Self(Arc::new(Mutex::new(Instant::now())))
    }

    async fn enter(&self) -> Turn {
        let opens_at = self.0.clone().lock_owned().await;
        sleep_until(*opens_at).await;
        Turn { opens_at, began: Instant::now() }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        *self.opens_at = Instant::now() + self.began.elapsed();
    }
}

impl<P: Served> Queries<P> {
    pub fn new(mailbox: Mailbox<P>, maps: NodeMaps) -> Self {
        let maps = Mutex::new((maps, u64::MAX));
        Self { mailbox, maps, engine_gate: Gate::new() }
    }

    pub async fn follow_hits(self: Arc<Self>) -> Result<()> {
        loop {
            self.fetch_hits(false).await?;
            sleep(FETCH_HITS_EVERY).await;
        }
    }

    /// The rings take 16 KiB for each CPU, so they are left alone while nothing hits.
    async fn fetch_hits(&self, even_if_idle: bool) -> Result<()> {
        let (maps, fetched) = &mut *self.maps.lock().await;
        let total = maps.counters()?.get(&Ok(())).copied().unwrap_or(0);
        if std::mem::replace(fetched, total) != total || even_if_idle {
            let (hits, mut lost) = maps
                .hits
                .take()
                .map(|(hits, lost)| (Vec::from_iter(hits.iter().map(P::event)), lost))?;
            for some in hits.chunks(BATCH) {
                self.mailbox.tell(Event::Hits(some.into(), std::mem::take(&mut lost))).await?;
            }
        }
        Ok(())
    }

    pub async fn history(&self, clients: Vec<Selector>) -> Result<Recalled> {
        let turn = self.engine_gate.enter().await;
        self.fetch_hits(true).await?;
        let look = self.mailbox.inspect(move |engine, _| {
            let (history, _turn) = (engine.history(), turn);
            let wanted =
                history.entries().filter(|entry| clients.iter().any(|it| it.matches_entry(entry)));
            (Vec::from_iter(wanted.take(MAX_EVENTS)), history.since(), history.lost_hits())
        });
        let (mut entries, mut since, lost_hits) = look.await?;
        if let Some(oldest) = entries.get(MAX_EVENTS - 1) {
            since = oldest.at;
        }
        entries.reverse();
        entries.sort_by_key(|entry| entry.at);
        Ok(Recalled::new(since, lost_hits, &entries))
    }

    pub async fn prospects(&self, first: IpAddr) -> Result<Prospects> {
        let turn = self.engine_gate.enter().await;
        self.mailbox
            .inspect(move |engine, now| {
                let _turn = turn;
                engine.prospects(first, now)
            })
            .await
    }
}
