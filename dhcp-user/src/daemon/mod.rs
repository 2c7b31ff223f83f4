//! `dhcp-fastpath run`: the sockets, timers and maps around a [`Node`].

mod args;
mod audit;
mod config;
mod forwarder;
mod http;
mod inputs;
mod interfaces;
mod metrics;
mod probes;
mod reporter;

mod sync;

use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use dhcp_ebpf::maps::{Control, LAYOUT_VERSION};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;
use tracing::info;

pub use args::Args;

use crate::kea::{Api, Endpoint};
use crate::report::{PeerReport, Report, SyncReport};
use dhcp_config::resources::Finding;
use dhcp_config::site::Site;
use dhcp_datapath::clock::now_ms;
use dhcp_datapath::netlink::Netlink;
use dhcp_datapath::sockets;
use dhcp_datapath::{Attachment, ConfigMaps, Datapath, LeaseMaps, NodeMaps};
use dhcp_engine::leases::Leases;
use dhcp_engine::node::{KeaState, Node};
use inputs::Inputs;

/// What the daemon's tasks share. They run on one thread, and never wait while they hold `state`.
struct Daemon {
    args: Args,
    inputs: Inputs,
    api: Api,
    sockets: sockets::Sockets,
    state: Mutex<State>,
    sync_now: Notify,
    /// Wakes the task that keeps the attachments.
    attach_now: Notify,
    forward_seconds: Histogram,
}

struct State {
    node: Node<LeaseMaps>,
    datapath: Datapath,
    maps: NodeMaps,
    config_maps: ConfigMaps,
    /// Kea's running config, before the resources and the witness take anything out of service.
    kea_site: Option<Site>,
    /// The maps may not show `kea_site` yet.
    is_unpublished: bool,
    /// Where the resources disagree with it.
    disagreements: Vec<Finding>,
    attachments: Vec<Attachment>,
    peers: Vec<PeerReport>,
    /// The peer to sync from.
    source: Option<Endpoint>,
    /// Kea's DHCP addresses that there is a route to, and the node's own address towards each.
    kea: Vec<Ipv4Addr>,
    own: Vec<Ipv4Addr>,
    /// Why each of the others gets no requests.
    unusable_peers: Vec<String>,
    sync: SyncReport,
    draining: bool,
}

impl Daemon {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    /// Loads the program, and takes over what an earlier daemon left in the maps, if anything.
    fn adopt(args: &Args, mut datapath: Datapath) -> Result<Self> {
        let (maps, config_maps, lease_maps) = datapath.maps()?;
        let control = Control {
            layout_version: LAYOUT_VERSION,
            shadow: args.shadow.into(),
            audit: args.audit_log.is_some().into(),
            on_link: (args.on_link || !args.on_link_vlan.is_empty()).into(),
            // Shadow mode must change nothing that Kea sees.
            client_miss_limit: if args.shadow { 0 } else { args.client_miss_limit },
            miss_limit: if args.shadow { 0 } else { args.miss_limit },
            served: std::array::from_fn(|i| {
                args.server_ip.get(i).unwrap_or(&args.server_ip[0]).octets()
            }),
            ..maps.control()?
        };
        let site = config::adopted(config_maps.read(control.generation)?);
        let mut leases = Leases::new(lease_maps, (args.max_leases as usize * 4).max(1 << 20));
        let left_behind = datapath.lease_maps()?;
        std::thread::scope(|scope| {
            let loading = scope.spawn(|| datapath.load());
            leases.adopt(left_behind.read())?;
            loading.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })?;
        let SyncReport { kea_config_digest, .. } = Report::read(&maps).unwrap_or_default().sync;
        if kea_config_digest != site.tables.settings.kea_config_digest {
            // The last daemon died before a sync had dropped what it learnt under an older config.
            leases.config_changed(now_ms());
        }
        Ok(Self {
            node: Node::new(args.policy(), control, site, leases),
            datapath,
            maps,
            config_maps,
            kea_site: None,
            is_unpublished: false,
            disagreements: Vec::new(),
            attachments: Vec::new(),
            peers: Vec::new(),
            source: None,
            kea: Vec::new(),
            own: Vec::new(),
            unusable_peers: Vec::new(),
            sync: SyncReport { kea_config_digest, ..SyncReport::default() },
            draining: false,
        })
    }

    fn write_control(&mut self) -> Result<()> {
        self.maps.set_control(&self.node.control)
    }

    /// Why the node should get no traffic.
    fn unready(&self) -> Option<&'static str> {
        let causes = [
            (self.draining, "draining"),
            (self.sync.completed + self.sync.failed == 0, "the first sync has not been tried"),
            (self.node.health.state == KeaState::CutOff, "cut off from Kea"),
        ];
        causes.into_iter().find_map(|(holds, cause)| holds.then_some(cause))
    }
}

/// Serves until SIGTERM or SIGINT. The program and its maps stay behind.
pub async fn run(args: Args) -> Result<()> {
    args.validate()?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let netlink = Netlink::connect()?;
    let names = interfaces::choose(&netlink, &args.interface).await?;
    let api = Api::new(args.credentials.clone(), args.kea_api.iter().any(Endpoint::uses_tls))?;
    let inputs = Inputs::start(&args).await?;
    let sockets = sockets::Sockets::open(&args.server_ip)?;
    let listener = http::listen(args.listen).await?;
    let mut datapath = Datapath::open(&args.pin_path, args.max_leases)?;
    let kernel_log = datapath.logger()?;

    let daemon = Arc::new(Daemon {
        state: Mutex::new(State::adopt(&args, datapath)?),
        args,
        inputs,
        api,
        sockets,
        sync_now: Notify::new(),
        attach_now: Notify::new(),
        forward_seconds: Histogram::new(exponential_buckets(0.001, 2.0, 14)),
    });
    // Before any timeout runs, as it can block the thread for long on a busy node.
    let ports = interfaces::attach(&daemon, &netlink, &names).await?;
    let stop = async {
        tokio::select! {
            _ = interrupt.recv() => return,
            _ = terminate.recv() => daemon.state().draining = true,
        }
        info!(
            "not ready; forwarding for {} while the route drains",
            humantime::format_duration(daemon.args.drain)
        );
        tokio::select! {
            () = tokio::time::sleep(daemon.args.drain) => {}
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    };
    // A task of its own, or each reply would poll all the others.
    let replies = tokio::spawn(forwarder::relay_replies(daemon.clone()));
    tokio::select! {
        result = interfaces::keep_attached(&daemon, &netlink, ports) => result?,
        result = replies => result??,
        result = probes::run(&daemon) => result?,
        result = sync::run(&daemon) => result?,
        result = config::follow_resources(&daemon) => result?,
        result = audit::run(&daemon) => result?,
        result = beat(&daemon) => result?,
        result = reporter::run(&daemon) => result?,
        result = http::serve(listener, daemon.clone()) => result?,
        result = relay_log(kernel_log) => result?,
        () = stop => {}
    }

    let mut state = daemon.state();
    // Nobody will refill now, so the kernel should not wait for the heartbeat to go stale.
    state.node.control.heartbeat_ms = 0;
    state.write_control()?;
    info!("stopped; the kernel answers until the sync deadline, or until `dhcp-fastpath detach`");
    Ok(())
}

async fn beat(daemon: &Daemon) -> Result<()> {
    loop {
        {
            let mut state = daemon.state();
            state.node.beat(now_ms());
            for request in state.node.retries(now_ms()) {
                daemon.send_to_kea(&state, request);
            }
            state.retire_old_config()?;
            state.write_control()?;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// The program logs seldom, so polling does.
async fn relay_log(mut logger: aya_log::EbpfLogger<&'static dyn log::Log>) -> Result<()> {
    loop {
        logger.flush();
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
