//! What the daemon is told from outside: the resources, where Kea is, and who the siblings are.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use dhcp_datapath::sockets::own_address_towards;
use dhcp_engine::kea::{Endpoint, Peers, Server};
use dhcp_engine::publish::Coverage;
use dhcp_engine::siblings::{Listed, MAX_SIBLINGS};
use dhcp_engine::{Event, Family};
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};
use tracing::info;

use super::Args;
use super::family::Served;
use super::hosts::{Located, follow_hosts};
use super::mailbox::Mailbox;
use crate::kea::Address;
use crate::kubernetes::{self, orders::FleetOrders, peers::Search, resources::Watched};
use crate::manifests;
use dhcp_config::resources::{Finding, FindingKind, Resources};

const ROUTES_EVERY: Duration = Duration::from_secs(2);
/// How long a start waits for the resources, so that a ready node serves its subnets.
const FIRST_LIST: Duration = Duration::from_secs(3);

pub struct Inputs {
    /// `None` if Kea's running config alone serves. The value is `None` until it is known.
    resources: Option<watch::Receiver<Option<Arc<Resources>>>>,
    peers: watch::Receiver<Located>,
    pub siblings: watch::Receiver<Vec<Listed>>,
    /// What to do while that list is empty.
    pub cure_for_unknown_siblings: String,
    pub orders: watch::Receiver<FleetOrders>,
    pub orders_namespace: Option<String>,
    /// The daemon's current findings, for whoever turns them into Events.
    pub findings: watch::Sender<Vec<Finding>>,
    pub watches_expired: watch::Receiver<u64>,
    troubles: Vec<watch::Receiver<Vec<Finding>>>,
}

impl Inputs {
    pub async fn start(args: &Args) -> Result<Self> {
        if args.kubernetes.enabled {
            return Self::from_kubernetes(args).await;
        }
        let resources = match args.manifests.as_slice() {
            [] => None,
            paths => Some(manifests::follow(paths.to_vec(), args.cluster.clone())?),
        };
        Ok(Self {
            resources: resources.map(|read| project(read, |resources| Some(resources.clone()))),
            peers: follow_hosts(Family::V4, args.kea.clone()).await,
            siblings: given_siblings(args),
            cure_for_unknown_siblings: "name the other nodes with --sibling, or give --alone"
                .into(),
            orders: watch::channel(FleetOrders::default()).1,
            orders_namespace: None,
            findings: watch::Sender::default(),
            watches_expired: watch::channel(0).1,
            troubles: Vec::new(),
        })
    }

    async fn from_kubernetes(args: &Args) -> Result<Self> {
        let kubernetes::Args { namespace, kea_service, state_dir, .. } = args.kubernetes.clone();
        let client = kubernetes::connect().await?;
        let namespace = namespace.unwrap_or_else(|| client.default_namespace().to_owned());
        let siblings = if args.alone || !args.sibling.is_empty() {
            given_siblings(args)
        } else {
            kubernetes::siblings::follow(client.clone(), client.default_namespace(), args.listen)
        };
        let cure_for_unknown_siblings = format!(
            "the Service {}/{} should have 1 to {MAX_SIBLINGS} endpoints, or else give --sibling or --alone",
            client.default_namespace(),
            kubernetes::siblings::SERVICE
        );

        let orders = kubernetes::orders::follow(client.clone(), client.default_namespace());
        let orders_namespace = Some(client.default_namespace().to_owned());

        let without_resources = Self {
            resources: None,
            peers: watch::channel(Located::default()).1,
            siblings,
            cure_for_unknown_siblings,
            orders,
            orders_namespace,
            findings: watch::Sender::default(),
            watches_expired: watch::channel(0).1,
            troubles: Vec::new(),
        };
        if args.served(Family::V4).is_empty() {
            return Ok(without_resources);
        }

        info!("watching the resources in namespace {namespace}");
        let enough = Instant::now() + FIRST_LIST;
        let mut watched = kubernetes::resources::watch(&client, &namespace, args.cluster.clone());
        let (findings, for_events) = watch::channel(Vec::new());
        tokio::spawn(kubernetes::events::report(client.clone(), for_events));

        let mut troubles = vec![project(watched.clone(), |watched| watched.findings.clone())];
        let peers = if args.kea.is_empty() {
            let (cluster, memory) =
                (args.cluster.clone(), state_dir.map(|dir| dir.join("kea.json")));
            let search = Search { client, namespace, cluster, services: kea_service, memory };
            let found = search.follow().await;
            troubles.push(project(found.clone(), |found| Vec::from_iter(found.finding.clone())));
            project(found, |found| Located {
                addresses: found.addresses.iter().copied().map(IpAddr::from).collect(),
                reported_ready: found.ready,
            })
        } else {
            follow_hosts(Family::V4, args.kea.clone()).await
        };
        let heard = |watched: &Watched| watched.resources.is_some() || !watched.findings.is_empty();
        let _ = timeout_at(enough, watched.wait_for(heard)).await;
        let watches_expired = project(watched.clone(), |watched| watched.expiries);
        let resources = Some(project(watched, |watched| watched.resources.clone()));
        Ok(Self { resources, peers, findings, watches_expired, troubles, ..without_resources })
    }

    /// DHCPv6 has the same siblings and orders, and no resources.
    pub async fn for_ipv6(&self, args: &Args) -> Self {
        Self {
            resources: None,
            peers: follow_hosts(Family::V6, args.kea6.clone()).await,
            siblings: self.siblings.clone(),
            cure_for_unknown_siblings: self.cure_for_unknown_siblings.clone(),
            orders: self.orders.clone(),
            orders_namespace: self.orders_namespace.clone(),
            findings: watch::Sender::default(),
            watches_expired: watch::channel(0).1,
            troubles: Vec::new(),
        }
    }

    /// Tells the engine the inputs as they are now, as no request may come before them. The future
    /// that it gives goes on doing so.
    pub async fn tell<P: Served>(
        &self,
        mailbox: &Mailbox<P>,
        apis: &[Address],
    ) -> Result<impl Future<Output = Result<()>> + use<P>> {
        let (mut resources, mut located) = (self.resources.clone(), self.peers.clone());
        if let Some(resources) = &mut resources {
            mailbox.tell(coverage(resources)).await?;
        }
        let told = peers(&mut located, apis);
        mailbox.tell(Event::Peers(told.clone())).await?;
        let (mailbox, apis) = (mailbox.clone(), apis.to_vec());
        Ok(async move { Self::follow(resources, (located, told), &mailbox, &apis).await })
    }

    async fn follow<P: Served>(
        resources: Option<watch::Receiver<Option<Arc<Resources>>>>,
        (mut located, mut told): (watch::Receiver<Located>, Peers),
        mailbox: &Mailbox<P>,
        apis: &[Address],
    ) -> Result<()> {
        let follow_resources = async move {
            let Some(mut resources) = resources else { return std::future::pending().await };
            while resources.changed().await.is_ok() {
                mailbox.tell(coverage(&mut resources)).await?;
            }
            anyhow::bail!("the resources are no longer followed")
        };
        let follow_peers = async move {
            while timeout(ROUTES_EVERY, located.changed())
                .await
                .map_or(true, |changed| changed.is_ok())
            {
                if std::mem::replace(&mut told, peers(&mut located, apis)) != told {
                    mailbox.tell(Event::Peers(told.clone())).await?;
                }
            }
            anyhow::bail!("Kea's addresses are no longer followed")
        };
        tokio::select! {
            result = follow_resources => result,
            result = follow_peers => result,
        }
    }

    pub fn has_local_kea(&self) -> bool {
        peers(&mut self.peers.clone(), &[]).servers.iter().any(Server::is_local)
    }

    pub fn is_kea(&self, address: IpAddr) -> bool {
        self.peers.borrow().addresses.contains(&address)
    }

    /// What keeps the inputs from being known, and pools that collide with Metal3's.
    pub fn troubles(&self) -> Vec<Finding> {
        let mut all: Vec<_> = self.troubles.iter().flat_map(|some| some.borrow().clone()).collect();
        all.sort();
        all.dedup_by(|a, b| a.kind == FindingKind::Unavailable && a.object == b.object);
        all
    }
}

fn coverage<C>(resources: &mut watch::Receiver<Option<Arc<Resources>>>) -> Event<'static, C> {
    Event::Resources(
        resources.borrow_and_update().clone().map_or(Coverage::Unknown, Coverage::Only),
    )
}

/// `given` is `--kea-api`.
fn peers(located: &mut watch::Receiver<Located>, given: &[Address]) -> Peers {
    let Located { addresses, reported_ready } = located.borrow_and_update().clone();
    let apis = match given {
        [] => addresses.iter().map(|&address| Address::beside(address)).collect(),
        given => given.to_vec(),
    };
    let server = |(place, &address): (usize, &IpAddr)| {
        let in_same_place = apis.get(place).filter(|_| apis.len() == addresses.len());
        Server {
            address,
            own: own_address_towards(address)
                .map_err(|error| format!("{error}; check the node's routes")),
            api: apis.iter().find(|api| api.is_at(address)).or(in_same_place).map(Endpoint::from),
        }
    };
    let servers = addresses.iter().enumerate().map(server).collect();
    Peers { servers, apis: apis.iter().map(Endpoint::from).collect(), reported_ready }
}

fn given_siblings(args: &Args) -> watch::Receiver<Vec<Listed>> {
    let listed = |name: &String| Listed { name: name.as_str().into(), reported_ready: false };
    watch::channel(args.sibling.iter().map(listed).collect()).1
}

/// Follows one part of `whole`, and wakes nobody when only the rest changes.
fn project<T, Part>(mut whole: watch::Receiver<T>, part: fn(&T) -> Part) -> watch::Receiver<Part>
where
    T: Send + Sync + 'static,
    Part: PartialEq + Send + Sync + 'static,
{
    let (sender, receiver) = watch::channel(part(&whole.borrow_and_update()));
    tokio::spawn(async move {
        while whole.changed().await.is_ok() {
            let next = part(&whole.borrow_and_update());
            sender.send_if_modified(|last| std::mem::replace(last, next) != *last);
        }
    });
    receiver
}
