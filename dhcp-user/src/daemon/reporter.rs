//! Turns snapshots of the engine into the map `report`, the metrics, and one log line for each
//! finding. Whoever has seen something over HTTP finds it in `status` too.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use dhcp_datapath::NodeMaps;
use dhcp_datapath::sockets::addresses_with_server_port;
use dhcp_ebpf::reason::Outcome;
use dhcp_engine::history::UnansweredClient;
use dhcp_engine::{Family, Instant, Snapshot};
use prometheus_client::metrics::histogram::Histogram;
use tokio::sync::{Mutex, watch};
use tracing::{Span, warn};
use tracing_appender::non_blocking::ErrorCounter;

use super::family::Served;
use super::inputs::Inputs;
use super::interfaces::Observations;
use super::mailbox::Mailbox;
use super::metrics::{self, Extras};
use crate::report::{Report, Unanswered};
use crate::text::{Plain, colon_hex, message_kind_of};

const EVERY: Duration = Duration::from_secs(1);
/// A scrape has the forwarder look at every lease. This keeps a flood of them to 2% of its time.
const SCRAPE_PAUSE_A_LEASE: Duration = Duration::from_nanos(500);
const UNANSWERED_LISTED: usize = 32;

pub(super) struct Reporter<P: Served> {
    pub mailbox: Mailbox<P>,
    pub inputs: Inputs,
    pub listen: SocketAddr,
    /// The served addresses, if the daemon answers broadcasts and has left port 67 to others.
    pub shares_link_as: Option<Vec<IpAddr>>,
    pub observations: Observations,
    pub span: Span,
    pub forward_seconds: Histogram,
    pub log_lines_dropped: ErrorCounter,
    /// One report is made at a time, however many are asked for.
    pub desk: Arc<Mutex<Desk>>,
    /// As in the map `report`.
    pub reported_ready: AtomicBool,
    pub next_scrape: Mutex<tokio::time::Instant>,
}

pub(super) struct Desk {
    maps: NodeMaps,
    last: Report,
    /// The kernel's counters at the last report.
    counted: BTreeMap<Outcome, u64>,
}

impl Desk {
    pub fn new(maps: NodeMaps) -> Result<Self> {
        Ok(Self { counted: maps.counters()?, maps, last: Report::default() })
    }

    fn last_missed(&mut self, now: Instant) -> BTreeMap<String, Instant> {
        let mut last_missed = self.last.last_missed_ms.clone();
        for (outcome, count) in self.maps.counters().unwrap_or_default() {
            if let (Err(reason), true) =
                (outcome, self.counted.insert(outcome, count) != Some(count))
            {
                last_missed.insert(reason.label().into(), now);
            }
        }
        last_missed
    }
}

pub(super) struct Observed<'a> {
    pub family: Family,
    pub report: &'a Report,
    pub now: Instant,
    pub deadline: Instant,
    /// How many leases are in the map, and how long the median one has left.
    pub outlook: (usize, Duration),
}

impl<P: Served> Reporter<P> {
    /// `syncs` changes at the end of each.
    pub async fn run(self: Arc<Self>, mut syncs: watch::Receiver<bool>) -> Result<()> {
        loop {
            self.report(|_, _| ()).await?;
            let _ = tokio::time::timeout(EVERY, syncs.changed()).await;
        }
    }

    pub async fn unready(self: &Arc<Self>) -> Result<Option<String>> {
        let mut unready = self.mailbox.inspect(|engine, _| engine.unready()).await?;
        if unready.is_none() != self.reported_ready.load(Ordering::Relaxed) {
            unready = self.report(|snapshot, _| snapshot.unready).await?;
        }
        Ok(unready.map(|cause| format!("{}{cause}", P::FAMILY.pick("", "IPv6: "))))
    }

    pub async fn metrics(self: &Arc<Self>) -> Result<String> {
        let mut next_scrape = self.next_scrape.lock().await;
        tokio::time::sleep_until(*next_scrape).await;
        let extras = Extras {
            forward_seconds: self.forward_seconds.clone(),
            log_lines_dropped: self.log_lines_dropped.dropped_lines() as u64,
            watches_expired: *self.inputs.watches_expired.borrow(),
        };
        let desk = self.desk.clone().lock_owned().await;
        let look = self
            .mailbox
            .inspect(|engine, now| (engine.snapshot(now), engine.leases().outlook(now)));
        let (snapshot, outlook) = look.await?;
        *next_scrape = tokio::time::Instant::now() + SCRAPE_PAUSE_A_LEASE * outlook.0 as u32;
        self.write(
            desk,
            snapshot,
            move |&Snapshot { now, deadline, .. }, Desk { maps, last, .. }| {
                metrics::render(
                    &Observed { family: P::FAMILY, report: last, now, deadline, outlook },
                    maps,
                    extras,
                )
            },
        )
        .await?
    }

    async fn report<T: Send + 'static>(
        self: &Arc<Self>,
        then: fn(&Snapshot, &Desk) -> T,
    ) -> Result<T> {
        let desk = self.desk.clone().lock_owned().await;
        let snapshot = self.mailbox.inspect(|engine, now| engine.snapshot(now)).await?;
        self.write(desk, snapshot, then).await
    }

    /// With thousands of subnets this takes long enough to keep `/readyz` waiting.
    async fn write<T: Send + 'static>(
        self: &Arc<Self>,
        mut desk: tokio::sync::OwnedMutexGuard<Desk>,
        snapshot: Snapshot,
        then: impl FnOnce(&Snapshot, &Desk) -> T + Send + 'static,
    ) -> Result<T> {
        let reporter = self.clone();
        let write = move || {
            let _in_span = reporter.span.enter();
            let last_missed_ms = desk.last_missed(snapshot.now);
            reporter.file(Report { last_missed_ms, ..reporter.in_words(&snapshot) }, &mut desk);
            then(&snapshot, &desk)
        };
        Ok(tokio::task::spawn_blocking(write).await?)
    }

    fn in_words(&self, snapshot: &Snapshot) -> Report {
        let subnets = snapshot.subnets();
        let unassigned = self.observations.borrow().unassigned.clone();
        let astray = snapshot.unreached.iter().filter(|it| unassigned.contains(it)).map(|address| {
            format!(
                "--server-ip {address} is on no interface, and no request has come to it; check it for a \
                 typo, and that it is routed to this node"
            )
        });
        Report {
            version: env!("CARGO_PKG_VERSION").into(),
            address: snapshot.own_name.as_deref().map_or(self.listen.to_string(), String::from),
            orders_namespace: self.inputs.orders_namespace.clone(),
            runs_in_shadow: snapshot.is_shadow,
            unanswered_clients: snapshot.unanswered.len(),
            unanswered: snapshot.unanswered.iter().take(UNANSWERED_LISTED).map(in_words).collect(),
            last_missed_ms: BTreeMap::new(),
            state: snapshot.state,
            ready: snapshot.unready.is_none(),
            not_ready: snapshot.unready.map(|cause| cause.to_string()),
            max_leases: snapshot.max_leases,
            miss_limit: snapshot.miss_limit,
            interfaces: self.observations.borrow().attachments.clone(),
            peers: snapshot.peers.clone(),
            in_touch: snapshot.in_touch,
            siblings: snapshot.siblings.clone(),
            grants_known_since_ms: Some(snapshot.grants_known_since),
            watch: snapshot.watch.clone(),
            bypassed: snapshot.is_bypassed,
            sync_interval_seconds: snapshot.sync_interval.as_secs(),
            sync: snapshot.sync.clone(),
            forwarder: snapshot.counts,
            findings: snapshot.findings(self.inputs.troubles(), &subnets),
            advice: astray
                .chain(self.rivals())
                .chain(snapshot.advice(&self.inputs.cure_for_unknown_siblings))
                .collect(),
            subnets,
        }
    }

    fn rivals(&self) -> Vec<String> {
        let Some(served) = &self.shares_link_as else { return Vec::new() };
        let mut others = Vec::from_iter(addresses_with_server_port().into_iter().map(IpAddr::from));
        others.retain(|&address| !served.contains(&address) && !self.inputs.is_kea(address));
        let warn = |address| {
            format!(
                "a server listens on {address}, port 67, which is no --kea address, so clients on the \
                 link may get two answers; stop it, or take that address out of Kea's \"interfaces\""
            )
        };
        others.iter().map(warn).collect()
    }

    fn file(&self, report: Report, Desk { maps, last, .. }: &mut Desk) {
        if report == *last {
            return;
        }
        let written =
            serde_json::to_vec(&report).map_err(Into::into).and_then(|json| maps.set_report(&json));
        if let Err(error) = written {
            warn!("`status` will be out of date: {error:#}");
        }
        self.reported_ready.store(report.ready, Ordering::Relaxed);
        news(&report.advice, &last.advice).for_each(|advice| warn!("{}", Plain(advice)));
        if report.findings != last.findings {
            news(&report.findings, &last.findings).for_each(|finding| warn!("{finding}"));
            self.inputs.findings.send_replace(report.findings.clone());
        }
        *last = report;
    }
}

fn in_words(client: &UnansweredClient) -> Unanswered {
    Unanswered {
        mac: client.client.mac().map(|mac| colon_hex(&mac)).unwrap_or_default(),
        duid: client.client.duid().map(colon_hex),
        address: client.address,
        relay: client.relay,
        message: message_kind_of(client.client, client.kind),
        asked_ms: client.asked,
        requests: client.requests,
        cause: client.cause.into(),
    }
}

fn news<'a, T: Ord>(now: &'a [T], before: &'a [T]) -> impl Iterator<Item = &'a T> {
    let known = BTreeSet::from_iter(before);
    now.iter().filter(move |item| !known.contains(item))
}
