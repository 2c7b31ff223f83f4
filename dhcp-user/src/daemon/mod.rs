//! `dhcp-fastpath run`: the engine's driver for real sockets, maps and time.
//!
//! | Thread | Does | In |
//! |---|---|---|
//! | `forwarder` | Owns the engine, and carries every packet | `driver.rs` |
//! | `config` | The engine's slow jobs | `worker.rs` |
//! | main | Kea's API, Kubernetes, the siblings' feeds, the interfaces, HTTP and signals | the other files |
//! | `log`, `audit` | Writes that may block | `logging.rs`, `audit.rs` |
//!
//! They share no state. The others reach the engine through `mailbox.rs`. That is also how the
//! forwarder gets each interface's packet socket, which `interfaces.rs` opens, and how the engine
//! learns Kea's addresses, which `inputs.rs` finds.

mod args;
mod audit;
mod driver;
mod feeds;
mod http;
mod inputs;
mod interfaces;
mod logging;
mod mailbox;
mod metrics;
mod orders;
mod port;
mod queries;
mod reporter;
mod worker;

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use dhcp_datapath::netlink::Netlink;
use dhcp_datapath::sockets::Sockets;
use dhcp_datapath::{Datapath, LeaseMaps, clock, memory};
use dhcp_engine::leases::Leases;
use dhcp_engine::{Engine, Event, Inherited, Policy};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Mutex, oneshot, watch};
use tracing::{info, warn};
use tracing_appender::non_blocking::ErrorCounter;

pub(crate) use args::AddressParser;
pub use args::Args;
pub use logging::Logging;

use crate::kea::{Address, Api};
use crate::report::Report;
use driver::{Driver, Outputs};
use inputs::Inputs;
use interfaces::Keeper;
use mailbox::Mailbox;
use queries::Queries;
use reporter::{Desk, Reporter};
use worker::Worker;

/// How long the last words may take, if nobody reads them.
const LAST_WORDS: Duration = Duration::from_secs(3);
/// The history has two events for each of `--max-leases`, within these bounds. One takes 32 bytes.
const HISTORY_EVENTS: (usize, usize) = (1 << 14, 1 << 19);

/// Serves until SIGTERM or SIGINT. The program and its maps stay behind.
pub fn run(args: Args, logging: &Logging, warnings: &[String]) -> Result<()> {
    memory::map_large_buffers();
    let (log_lines_dropped, _log) = logging.start();
    warnings.iter().for_each(|warning| warn!("{warning}"));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(serve(&args, log_lines_dropped));
    // A name lookup that hangs must not hold up the exit, and neither must a full pipe.
    runtime.shutdown_background();
    let code = result.is_err().into();
    thread::spawn(move || {
        thread::sleep(LAST_WORDS);
        std::process::exit(code)
    });
    result
}

async fn serve(args: &Args, log_lines_dropped: ErrorCounter) -> Result<()> {
    args.validate()?;
    let (mailbox, inbox) = mailbox::new()?;
    let signals = relay_signals(&mailbox)?;
    let netlink = Netlink::connect()?;
    let names = interfaces::choose(&netlink, &args.interface).await?;
    let api = Api::new(args.credentials.clone(), args.kea_api.iter().any(Address::uses_tls))?;
    let inputs = Inputs::start(args).await?;
    let sockets = Sockets::open(&args.server_ip, inputs.has_local_kea())?;
    let listener = http::listen(args.listen).await?;
    let mut datapath = Datapath::open(&args.pin_path, args.max_leases, None)?;
    let kernel_log = datapath.logger()?;
    let policy = args.policy(sockets.relay_port);
    let shares_link = policy.on_link && policy.relay_port.is_some();
    let mut engine = inherit(policy, &mut datapath)?;
    engine.keep_history(
        (args.max_leases as usize * 2).clamp(HISTORY_EVENTS.0, HISTORY_EVENTS.1),
        clock::now(),
    );
    let follow_orders =
        orders::tell(datapath.node_maps()?.orders, inputs.orders.clone(), &mailbox).await?;
    let queries =
        Arc::new(Queries::new(mailbox.clone(), args.pin_path.clone(), datapath.node_maps()?));
    if let Some(path) = &args.audit_log {
        audit::start(path.clone(), datapath.node_maps()?)?;
    }

    let (jobs, for_worker) = mpsc::channel();
    let (synced, syncs) = watch::channel(false);
    let forward_seconds = Histogram::new(exponential_buckets(0.001, 2.0, 14));
    let feed = feeds::own();
    let outputs = Outputs {
        sockets,
        feed: feed.clone(),
        maps: datapath.node_maps()?,
        forward_seconds: forward_seconds.clone(),
        api: Arc::new(api),
        runtime: tokio::runtime::Handle::current(),
        mailbox: mailbox.clone(),
        jobs,
        synced,
        exits: false,
    };
    let driver = Driver { engine, inbox, listeners: names.iter().map(|_| None).collect(), outputs };
    let forwarder = spawn("forwarder", move || driver.run())?;
    let worker = Worker { config_maps: datapath.config_maps()?, maps: datapath.node_maps()? };
    let to_engine = mailbox.clone();
    let worker = spawn("config", move || worker.run(for_worker, &to_engine))?;
    tokio::spawn(find_orphans(datapath.lease_maps()?, syncs.clone(), mailbox.clone()));

    let desk = Desk::new(datapath.node_maps()?)?;
    // Before any timeout runs, as it can block this thread for long on a busy node.
    let keeper = Keeper::attach(args, names, netlink, datapath, &mailbox).await?;
    let follow_inputs = inputs.tell(&mailbox, &args.kea_api).await?;
    let follow_siblings = feeds::follow(inputs.siblings.clone(), &mailbox);
    let reporter = Arc::new(Reporter {
        mailbox: mailbox.clone(),
        listen: args.listen,
        shares_link_as: shares_link.then(|| args.server_ip.clone()),
        attachments: keeper.attachments(),
        unassigned: keeper.unassigned(),
        desk: Arc::new(Mutex::new(desk)),
        reported_ready: false.into(),
        next_scrape: Mutex::new(tokio::time::Instant::now()),
        inputs,
        forward_seconds,
        log_lines_dropped,
    });
    let helpers = async {
        tokio::select! {
            result = worker => result,
            result = signals => result,
            result = follow_inputs => result,
            result = follow_siblings => result,
            result = follow_orders => result,
            result = queries.follow_hits() => result,
            result = keeper.run(syncs.clone()) => result,
            result = reporter.run(syncs) => result,
            result = http::serve(listener, reporter.clone(), queries.clone(), feed) => result,
            result = relay_log(kernel_log) => result,
        }
    };
    tokio::pin!(forwarder);
    let fault = tokio::select! {
        result = &mut forwarder => return result.inspect(|()| say_goodbye()),
        result = helpers => result,
    };
    // A helper also fails when the forwarder has just ended, whose own result then counts.
    if mailbox.tell(Event::Stop).await.is_err() {
        return forwarder.await.inspect(|()| say_goodbye());
    }
    forwarder.await.and(fault)
}

fn say_goodbye() {
    info!("stopped; the kernel answers until the sync deadline, or until `dhcp-fastpath detach`");
}

/// Loads the program, and takes over what an earlier daemon left in the maps, if anything.
fn inherit(policy: Policy, datapath: &mut Datapath) -> Result<Engine<LeaseMaps>> {
    let maps = datapath.node_maps()?;
    let control = maps.control()?;
    let tables = datapath.config_maps()?.read(control.generation)?;
    let mut leases = Leases::new(datapath.lease_maps()?, policy.max_records());
    let left_behind = datapath.lease_maps()?;
    thread::scope(|scope| {
        let loading = scope.spawn(|| datapath.load());
        leases.adopt(left_behind.read())?;
        loading.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })?;
    let Report { sync, grants_known_since_ms: grants_known_since, .. } =
        Report::read(&maps).unwrap_or_default();
    let inherited = Inherited {
        control,
        tables,
        leases,
        synced_config: sync.kea_config_digest,
        grants_known_since,
    };
    let id = RandomState::new().hash_one(());
    Ok(Engine::new(policy, inherited, id, clock::now()))
}

/// Starts a thread, and gives its result.
fn spawn(
    name: &'static str,
    work: impl FnOnce() -> Result<()> + Send + 'static,
) -> Result<impl Future<Output = Result<()>>> {
    let (sender, result) = oneshot::channel();
    let thread = thread::Builder::new().name(name.into());
    thread.spawn(move || _ = sender.send(work())).context("starting a thread")?;
    Ok(async move { result.await.ok().with_context(|| format!("the thread {name} has panicked"))? })
}

/// The signals are caught from now on, and relayed once the future runs.
fn relay_signals(mailbox: &Mailbox) -> Result<impl Future<Output = Result<()>>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        loop {
            tokio::select! {
                _ = terminate.recv() => mailbox.tell(Event::Drain).await?,
                _ = interrupt.recv() => mailbox.tell(Event::Stop).await?,
            }
        }
    })
}

/// It can wait for the first sync, and would slow the start.
async fn find_orphans(
    maps: LeaseMaps,
    mut synced: watch::Receiver<bool>,
    mailbox: Mailbox,
) -> Result<()> {
    synced.wait_for(|&synced| synced).await?;
    for some in tokio::task::spawn_blocking(move || maps.orphans()).await?.chunks(1000) {
        mailbox.tell(Event::Orphans(some.into())).await?;
    }
    Ok(())
}

/// The program logs seldom, so polling does.
async fn relay_log(mut logger: aya_log::EbpfLogger<&'static dyn log::Log>) -> Result<()> {
    loop {
        logger.flush();
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
