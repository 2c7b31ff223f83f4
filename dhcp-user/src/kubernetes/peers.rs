//! Finding Kea's pods, and whether Kubernetes takes one of them for ready.
//!
//! This polls. A watch that has gone quiet looks the same as one with nothing to tell, and a stale
//! "ready" would make every node take an outage of Kea for its own isolation.

use std::collections::BTreeSet;
use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointSlice};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::trouble::Trouble;
use dhcp_config::resources::{self, Finding, FindingKind, Object};

pub(super) const INTERVAL: Duration = Duration::from_secs(1);
const SERVICES_INTERVAL: Duration = Duration::from_secs(10);
pub(super) const PATIENCE: Duration = Duration::from_secs(3);
/// Every miss goes to every peer, so a Service that selects too much must not multiply them.
const MAX_PEERS: usize = 8;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Found {
    /// The last that were seen, ready or not: a standby needs the traffic too.
    pub addresses: Vec<Ipv4Addr>,
    /// False whenever the API server did not just say so.
    pub ready: bool,
    pub finding: Option<Finding>,
}

pub struct Search {
    pub client: Client,
    pub namespace: String,
    pub cluster: Option<String>,
    /// If empty, the Services that the KeaCluster owns.
    pub services: Vec<String>,
    /// A file for the addresses, for a restart while the API server is away.
    pub memory: Option<PathBuf>,
}

impl Search {
    /// Searches once, and then goes on doing so.
    pub async fn follow(self) -> watch::Receiver<Found> {
        let mut owned = None;
        let remembered = self.memory.as_deref().map(recall).unwrap_or_default();
        let (sender, receiver) = watch::channel(self.round(&mut owned, remembered).await);
        tokio::spawn(async move {
            while !sender.is_closed() {
                sleep(INTERVAL).await;
                let last = sender.borrow().addresses.clone();
                let next = self.round(&mut owned, last).await;
                sender.send_if_modified(|found| std::mem::replace(found, next) != *found);
            }
        });
        receiver
    }

    async fn round(
        &self,
        owned: &mut Option<(Instant, Vec<String>)>,
        last: Vec<Ipv4Addr>,
    ) -> Found {
        let found = timeout(PATIENCE, self.find(owned)).await;
        match found.unwrap_or_else(|_| Err(Trouble::timed_out().finding("").into())) {
            Ok(found) if found.addresses == last => found,
            Ok(found) => {
                info!("Kea's pods are at {:?}", found.addresses);
                self.memory.iter().for_each(|file| remember(file, &found.addresses));
                found
            }
            Err(finding) => Found { addresses: last, ready: false, finding: Some(*finding) },
        }
    }

    async fn find(
        &self,
        owned: &mut Option<(Instant, Vec<String>)>,
    ) -> Result<Found, Box<Finding>> {
        let services = match owned {
            _ if !self.services.is_empty() => &self.services,
            Some((at, names)) if at.elapsed() < SERVICES_INTERVAL => names,
            _ => &owned.insert((Instant::now(), self.owned_services().await?)).1,
        };
        let services = services.join(",");
        let selector = format!("kubernetes.io/service-name in ({services})");
        let slices = Api::<EndpointSlice>::namespaced(self.client.clone(), &self.namespace)
            .list(&ListParams::default().labels(&selector))
            .await
            .map_err(|error| {
                Trouble::of(&error, "list", "endpointslices.discovery.k8s.io")
                    .finding("EndpointSlice")
            })?;
        let slices = slices.items.iter().filter(|slice| slice.address_type == "IPv4");
        let endpoints: Vec<_> = slices.flat_map(|slice| &slice.endpoints).collect();
        let addresses: BTreeSet<Ipv4Addr> =
            endpoints.iter().filter_map(|pod| pod.addresses.first()?.parse().ok()).collect();
        match addresses.len() {
            // The last addresses may go to other pods, which must get no requests or credentials.
            0 => {
                let finding = self.unfound(format!("no IPv4 pod is behind {services}; start Kea"));
                Ok(Found { finding: Some(*finding), ..Found::default() })
            }
            1..=MAX_PEERS => Ok(Found {
                addresses: addresses.into_iter().collect(),
                ready: endpoints.into_iter().any(is_ready),
                finding: None,
            }),
            count => Err(self.unfound(format!(
                "{count} pods are behind {services}, past the limit of {MAX_PEERS}; \
                 name the Service of Kea's DHCP servers with --kea-service"
            ))),
        }
    }

    async fn owned_services(&self) -> Result<Vec<String>, Box<Finding>> {
        let services = Api::<Service>::namespaced(self.client.clone(), &self.namespace)
            .list_metadata(&ListParams::default())
            .await
            .map_err(|error| Trouble::of(&error, "list", "services").finding("Service"))?;
        let (mut names, mut owners) = (Vec::new(), BTreeSet::new());
        for service in &services {
            for owner in service.owner_references() {
                let chosen = self.cluster.as_ref().is_none_or(|name| *name == owner.name);
                if owner.kind == resources::CLUSTER && chosen {
                    names.push(service.name_any());
                    owners.insert(owner.name.as_str());
                }
            }
        }
        match Vec::from_iter(owners).as_slice() {
            [_] => Ok(names),
            [] => Err(self.unfound(format!(
                "owns no Service in namespace {}; name Kea's with --kea-service, or give --kea",
                self.namespace
            ))),
            all => {
                Err(self.unfound(format!("there are {}; choose with --cluster", all.join(", "))))
            }
        }
    }

    fn unfound(&self, message: String) -> Box<Finding> {
        let name = self.cluster.clone().unwrap_or_default();
        let object = Object { kind: resources::CLUSTER.into(), name, ..Object::default() };
        Box::new(object.finding(FindingKind::Unavailable, message))
    }
}

/// `ready` is always true behind a Service with `publishNotReadyAddresses`, as a StatefulSet's
/// headless Service often has. `serving` is the pod's own readiness.
pub(super) fn is_ready(endpoint: &Endpoint) -> bool {
    let conditions = endpoint.conditions.clone().unwrap_or_default();
    conditions.serving.or(conditions.ready).unwrap_or(true) && conditions.terminating != Some(true)
}

/// A file that is missing or cut short holds nothing.
fn recall(file: &Path) -> Vec<Ipv4Addr> {
    serde_json::from_slice(&fs::read(file).unwrap_or_default()).unwrap_or_default()
}

fn remember(file: &Path, addresses: &[Ipv4Addr]) {
    if let Err(error) = fs::write(file, serde_json::json!(addresses).to_string()) {
        warn!("cannot write {}: {error}; give --state-dir a writable folder", file.display());
    }
}
