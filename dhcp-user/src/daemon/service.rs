//! One family's engine, with the threads and tasks that feed it. The families share only the
//! interfaces and the listener, so that one's trouble does not stop the other.

use std::hash::{BuildHasher, RandomState};
use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::thread;

use anyhow::{Context, Result};
use dhcp_datapath::sockets::Sockets;
use dhcp_datapath::{Datapath, clock};
use dhcp_engine::leases::Leases;
use dhcp_engine::siblings::Line;
use dhcp_engine::{Engine, Event, Family, Inherited, Policy};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use tokio::sync::{Mutex, broadcast, oneshot, watch};
use tracing::{Instrument, Span};
use tracing_appender::non_blocking::ErrorCounter;

use super::driver::{Driver, Outputs};
use super::family::Served;
use super::inputs::Inputs;
use super::interfaces::Observations;
use super::mailbox::{self, Inbox, Mailbox};
use super::queries::Queries;
use super::reporter::{Desk, Reporter};
use super::worker::Worker;
use super::{Args, audit, feeds, orders};
use crate::kea::{Address, Api};
use crate::report::Report;

/// The history has two events for each of `--max-leases`, within these bounds. One takes 32 bytes.
const HISTORY_EVENTS: (usize, usize) = (1 << 14, 1 << 19);

pub(super) type Task = Pin<Box<dyn Future<Output = Result<()>>>>;

/// All that can be had, or refused, before the kernel is touched.
pub(super) struct Prepared<P: Served> {
    mailbox: Mailbox<P>,
    inbox: Inbox<P>,
    api: Api,
    inputs: Inputs,
    sockets: Sockets,
    policy: Policy,
}

/// What the listener and the interfaces need of a running one.
pub(super) struct Service<P: Served> {
    pub mailbox: Mailbox<P>,
    pub reporter: Arc<Reporter<P>>,
    pub queries: Arc<Queries<P>>,
    pub feed: broadcast::Sender<Line>,
    /// Touched at the end of each sync. It says whether any has completed.
    pub syncs: watch::Receiver<bool>,
}

/// What the families have in common.
pub(super) struct Node<'a> {
    pub args: &'a Args,
    pub interfaces: usize,
    pub observations: Observations,
    pub log_lines_dropped: ErrorCounter,
}

/// They are to be polled once the program is attached.
#[derive(Default)]
pub(super) struct Tasks {
    /// These end when the engine does.
    pub forwarders: Vec<Task>,
    /// These end only with a fault.
    pub helpers: Vec<Task>,
}

impl<P: Served> Service<P> {
    /// The engine begins to probe and to sync.
    pub async fn locate_kea(&self, args: &Args, tasks: &mut Tasks) -> Result<()> {
        let follow = self.reporter.inputs.tell(&self.mailbox, args.kea_api(P::FAMILY)).await?;
        tasks.helpers.push(Box::pin(follow));
        Ok(())
    }
}

impl<P: Served> Prepared<P> {
    /// `None` if no address of the family is served.
    pub fn new(args: &Args, inputs: Inputs) -> Result<Option<Self>> {
        let served = args.served(P::FAMILY);
        if served.is_empty() {
            return Ok(None);
        }
        let uses_tls = args.kea_api(P::FAMILY).iter().any(Address::uses_tls);
        let api = Api::new(args.credentials.clone(), uses_tls)?;
        let sockets = Sockets::open(P::FAMILY, &served, inputs.has_local_kea())?;
        let policy = args.policy(served, sockets.relay_port);
        let (mailbox, inbox) = mailbox::new()?;
        Ok(Some(Self { mailbox, inbox, api, inputs, sockets, policy }))
    }

    /// Gives the work of taking over what an earlier daemon left in the maps, if anything. That can go
    /// on while the program is loaded.
    pub fn inherit(
        &self,
        datapath: &Datapath,
    ) -> Result<impl FnOnce() -> Result<Engine<P>> + use<P>> {
        let (maps, config_maps) = (P::node_maps(datapath)?, P::config_maps(datapath)?);
        let (store, left_behind) = (P::lease_maps(datapath)?, P::lease_maps(datapath)?);
        let policy = self.policy.clone();
        Ok(move || {
            let control = maps.control()?;
            let tables = P::read_tables(&config_maps, control.generation)?;
            let mut leases = Leases::new(P::new(store, &policy.served), policy.max_records());
            leases.adopt(P::read_leases(&left_behind))?;
            let Report { sync, grants_known_since_ms: grants_known_since, .. } =
                Report::read(&maps).unwrap_or_default();
            let synced_config = sync.kea_config_digest;
            let inherited =
                Inherited { control, tables, leases, synced_config, grants_known_since };
            let events = (policy.max_leases as usize * 2).clamp(HISTORY_EVENTS.0, HISTORY_EVENTS.1);
            let mut engine =
                Engine::new(policy, inherited, RandomState::new().hash_one(()), clock::now());
            engine.keep_history(events, clock::now());
            Ok(engine)
        })
    }

    pub async fn start(
        self,
        engine: Engine<P>,
        datapath: &Datapath,
        node: &Node<'_>,
        tasks: &mut Tasks,
    ) -> Result<Service<P>> {
        let (Self { mailbox, inbox, api, inputs, sockets, policy }, args) = (self, node.args);
        let (maps, span) = (|| P::node_maps(datapath), span_of(P::FAMILY));
        let follow_orders =
            orders::tell(maps()?.orders, inputs.orders.clone(), mailbox.clone()).await?;
        if let Some(path) = &args.audit_log {
            audit::start::<P>(path.clone(), maps()?)?;
        }

        let (jobs, for_worker) = mpsc::channel();
        let (synced, syncs) = watch::channel(false);
        let forward_seconds = Histogram::new(exponential_buckets(0.001, 2.0, 14));
        let feed = feeds::own();
        let outputs = Outputs {
            sockets,
            feed: feed.clone(),
            maps: maps()?,
            forward_seconds: forward_seconds.clone(),
            api: Arc::new(api),
            runtime: tokio::runtime::Handle::current(),
            mailbox: mailbox.clone(),
            jobs,
            synced,
            exits: false,
        };
        let listeners = (0..node.interfaces).map(|_| None).collect();
        let driver = Driver { engine, inbox, listeners, outputs };
        tasks.forwarders.push(spawn(P::FAMILY, "forwarder", move || driver.run())?);
        let worker = Worker::<P> { config_maps: P::config_maps(datapath)?, maps: maps()? };
        let to_engine = mailbox.clone();
        let worker = spawn(P::FAMILY, "config", move || worker.run(for_worker, &to_engine))?;
        tokio::spawn(find_orphans(P::lease_maps(datapath)?, syncs.clone(), mailbox.clone()));

        let queries = Arc::new(Queries::new(mailbox.clone(), maps()?));
        let follow_siblings = feeds::follow(inputs.siblings.clone(), mailbox.clone());
        let shares_link = policy.on_link && policy.relay_port.is_some();
        let reporter = Arc::new(Reporter {
            mailbox: mailbox.clone(),
            listen: args.listen,
            shares_link_as: shares_link.then_some(policy.served),
            observations: node.observations.clone(),
            desk: Arc::new(Mutex::new(Desk::new(maps()?)?)),
            reported_ready: false.into(),
            next_scrape: Mutex::new(tokio::time::Instant::now()),
            inputs,
            forward_seconds,
            log_lines_dropped: node.log_lines_dropped.clone(),
            span: span.clone(),
        });
        let (hits, reports) = (queries.clone().follow_hits(), reporter.clone().run(syncs.clone()));
        let helpers = async move {
            tokio::select! {
                result = worker => result,
                result = follow_siblings => result,
                result = follow_orders => result,
                result = hits => result,
                result = reports => result,
            }
        };
        tasks.helpers.push(Box::pin(helpers.instrument(span)));
        Ok(Service { mailbox, reporter, queries, feed, syncs })
    }
}

/// Marks the log's lines about IPv6.
fn span_of(family: Family) -> Span {
    match family {
        Family::V4 => Span::none(),
        Family::V6 => tracing::error_span!("IPv6"),
    }
}

/// Starts a thread, and gives its result.
fn spawn(
    family: Family,
    job: &str,
    work: impl FnOnce() -> Result<()> + Send + 'static,
) -> Result<Task> {
    let (sender, result) = oneshot::channel();
    let name = format!("{job}{}", family.pick("", "6"));
    let thread = thread::Builder::new().name(name.clone());
    let work = move || _ = sender.send(span_of(family).in_scope(work));
    thread.spawn(work).context("starting a thread")?;
    Ok(Box::pin(async move {
        result.await.ok().with_context(|| format!("the thread {name} has panicked"))?
    }))
}

/// It can wait for the first sync, and would slow the start.
async fn find_orphans<P: Served>(
    maps: P::LeaseMaps,
    mut synced: watch::Receiver<bool>,
    mailbox: Mailbox<P>,
) -> Result<()> {
    synced.wait_for(|&synced| synced).await?;
    for some in tokio::task::spawn_blocking(move || P::orphans(&maps)).await?.chunks(1000) {
        mailbox.tell(Event::Orphans(some.into())).await?;
    }
    Ok(())
}
