//! `dhcp-fastpath run`: the engine's driver for real sockets, maps and time.
//!
//! | Thread | Does | In |
//! |---|---|---|
//! | `forwarder` | Owns the engine, and carries every packet | `driver.rs` |
//! | `config` | The engine's slow jobs | `worker.rs` |
//! | main | Kea's API, Kubernetes, the siblings' feeds, the interfaces, HTTP and signals | the other files |
//! | `log`, `audit` | Writes that may block | `logging.rs`, `audit.rs` |
//!
//! Each family that is served has the first two of its own (`service.rs`).
//!
//! They share no state. The others reach the engine through `mailbox.rs`. That is also how the
//! forwarder gets each interface's packet socket, which `interfaces.rs` opens, and how the engine
//! learns Kea's addresses, which `inputs.rs` finds.

mod args;
mod audit;
mod driver;
mod family;
mod feeds;
mod hosts;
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
mod service;
mod services;
mod values;
mod worker;

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use dhcp_datapath::netlink::Netlink;
use dhcp_datapath::{Datapath, memory};
use dhcp_ebpf::maps::{Control, LAYOUT_VERSION};
use futures_util::future::{join_all, select_all};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::{info, warn};
use tracing_appender::non_blocking::ErrorCounter;
use zerocopy::FromZeros;

pub use args::Args;
pub use logging::Logging;
pub(crate) use values::AddressParser;

use family::{Ipv4, Ipv6};
use inputs::Inputs;
use interfaces::{Keeper, Observer};
use service::{Node, Prepared, Tasks};
use services::Services;

/// How long the last words may take, if nobody reads them.
const LAST_WORDS: Duration = Duration::from_secs(3);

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
    // They are caught from now on, and relayed later.
    let signals = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
    let netlink = Netlink::connect()?;
    let names = interfaces::choose(&netlink, &args.interface).await?;
    let inputs = Inputs::start(args).await?;
    let ipv6_inputs = inputs.for_ipv6(args).await;
    let ipv4 = Prepared::<Ipv4>::new(args, inputs)?;
    let ipv6 = Prepared::<Ipv6>::new(args, ipv6_inputs)?;
    let listener = http::listen(args.listen).await?;
    let room =
        (ipv4.as_ref().map_or(1, |_| args.max_leases), ipv6.as_ref().map(|_| args.max_leases));
    let mut datapath = Datapath::open(&args.pin_path, room.0, room.1)?;
    let kernel_log = datapath.logger()?;
    orders::share_bypass(&datapath)?;

    let inherit4 = ipv4.as_ref().map(|it| it.inherit(&datapath)).transpose()?;
    let inherit6 = ipv6.as_ref().map(|it| it.inherit(&datapath)).transpose()?;
    let (engine4, engine6) = thread::scope(|scope| {
        let loading = scope.spawn(|| datapath.load());
        let engines = (inherit4.map(|it| it()).transpose()?, inherit6.map(|it| it()).transpose()?);
        loading.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        anyhow::Ok(engines)
    })?;

    let (observer, mut tasks) = (Observer::default(), Tasks::default());
    let observations = observer.subscribe();
    let node = Node { args, interfaces: names.len(), observations, log_lines_dropped };
    let mut services = Services { ipv4: None, ipv6: None };
    match ipv4.zip(engine4) {
        Some((it, engine)) => {
            services.ipv4 = Some(it.start(engine, &datapath, &node, &mut tasks).await?)
        }
        None => serve_no_ipv4(&datapath)?,
    }
    if let Some((it, engine)) = ipv6.zip(engine6) {
        services.ipv6 = Some(it.start(engine, &datapath, &node, &mut tasks).await?);
    }
    let services = Arc::new(services);

    // Before any timeout runs, as it can block this thread for long on a busy node.
    let keeper = Keeper::attach(args, names, netlink, datapath, &services, observer).await?;
    services.locate_kea(args, &mut tasks).await?;
    let helpers = async {
        tokio::select! {
            (result, ..) = select_all(tasks.helpers) => result,
            result = relay_signals(signals, &services) => result,
            result = keeper.run() => result,
            result = services.share_readiness() => result,
            result = http::serve(listener, services.clone(), args.pin_path.clone()) => result,
            result = relay_log(kernel_log) => result,
        }
    };
    // Whatever ends first, the rest follows. A helper also fails when a forwarder has just ended.
    let mut forwarders = select_all(tasks.forwarders);
    let (ended, rest) = tokio::select! {
        (result, _, rest) = &mut forwarders => (result, rest),
        result = helpers => (result.or_else(mailbox::unless_gone), forwarders.into_inner()),
    };
    services.stop().await;
    join_all(rest).await.into_iter().chain([ended]).collect::<Result<()>>()?;
    info!("stopped; the kernel answers until the sync deadline, or until `dhcp-fastpath detach`");
    Ok(())
}

/// The program for DHCPv4 is the way in for both families, so it is there all the same.
fn serve_no_ipv4(datapath: &Datapath) -> Result<()> {
    let mut maps = datapath.node_maps()?;
    maps.set_control(&Control { layout_version: LAYOUT_VERSION, ..Control::new_zeroed() })?;
    maps.set_report(b"")
}

async fn relay_signals(
    [mut terminate, mut interrupt]: [Signal; 2],
    services: &Services,
) -> Result<()> {
    loop {
        tokio::select! {
            _ = terminate.recv() => services.drain().await?,
            _ = interrupt.recv() => services.stop().await,
        }
    }
}

/// The program logs seldom, so polling does.
async fn relay_log(mut logger: aya_log::EbpfLogger<&'static dyn log::Log>) -> Result<()> {
    loop {
        logger.flush();
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
