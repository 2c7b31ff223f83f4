//! What the daemon is told from outside: the resources, and where Kea is.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::watch;
use tracing::warn;

use super::Args;
use crate::resources::{Finding, Resources, manifests};

const RESOLVE_EVERY: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Peers {
    pub addresses: Vec<Ipv4Addr>,
    /// Kubernetes reports one of them ready, as of now.
    pub reported_ready: bool,
}

pub struct Inputs {
    /// `None` if Kea's running config alone serves. The value is `None` until it is known.
    pub resources: Option<watch::Receiver<Option<Arc<Resources>>>>,
    pub peers: watch::Receiver<Peers>,
    /// The daemon's current findings, for whoever turns them into Events.
    pub findings: watch::Sender<Vec<Finding>>,
}

impl Inputs {
    pub async fn start(args: &Args) -> Result<Self> {
        let resources = if args.manifests.is_empty() {
            None
        } else {
            let mut read = manifests::follow(args.manifests.clone(), args.cluster.clone())?;
            let (known, resources) = watch::channel(Some(read.borrow_and_update().clone()));
            tokio::spawn(async move {
                while read.changed().await.is_ok() {
                    known.send_replace(Some(read.borrow_and_update().clone()));
                }
            });
            Some(resources)
        };
        Ok(Self {
            resources,
            peers: follow_hosts(args.kea.clone()).await,
            findings: watch::Sender::default(),
        })
    }
}

/// Resolves `--kea`, and goes on doing so. A name that stops resolving keeps its addresses.
async fn follow_hosts(hosts: Vec<String>) -> watch::Receiver<Peers> {
    let mut known = vec![None; hosts.len()];
    let (sender, receiver) = watch::channel(resolve(&hosts, &mut known).await);
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(RESOLVE_EVERY).await;
            let peers = resolve(&hosts, &mut known).await;
            sender.send_if_modified(|before| std::mem::replace(before, peers.clone()) != peers);
        }
    });
    receiver
}

async fn resolve(hosts: &[String], known: &mut [Option<Vec<Ipv4Addr>>]) -> Peers {
    let ipv4 = |address| match address {
        SocketAddr::V4(address) => Some(*address.ip()),
        SocketAddr::V6(_) => None,
    };
    for (host, known) in hosts.iter().zip(known.iter_mut()) {
        match tokio::net::lookup_host((host.as_str(), 0)).await {
            Ok(found) => *known = Some(found.filter_map(ipv4).collect()),
            Err(error) if known.is_none() => {
                warn!("--kea {host}: {error}. Give an address or a host name, without a port");
                *known = Some(Vec::new());
            }
            Err(_) => {}
        }
    }
    let addresses: std::collections::BTreeSet<_> =
        known.iter().flatten().flatten().copied().collect();
    Peers { addresses: addresses.into_iter().collect(), reported_ready: false }
}
