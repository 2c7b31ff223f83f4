//! Finding the other nodes: the endpoints of our own Service, ready or not.
//!
//! This polls, as `peers.rs` does: a stale "ready" could make every node withdraw.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use dhcp_engine::siblings::{Listed, MAX_SIBLINGS};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::ListParams;
use kube::{Api, Client};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::peers::{INTERVAL, PATIENCE, is_ready};

pub const SERVICE: &str = "dhcp-fastpath";

/// Every node is taken to listen as this one does, on its own address.
pub fn follow(client: Client, namespace: &str, listen: SocketAddr) -> watch::Receiver<Vec<Listed>> {
    let api = Api::<EndpointSlice>::namespaced(client, namespace);
    let ours = ListParams::default().labels(&format!("kubernetes.io/service-name={SERVICE}"));
    let (sender, receiver) = watch::channel(Vec::<Listed>::new());
    tokio::spawn(async move {
        while !sender.is_closed() {
            let next = match timeout(PATIENCE, api.list(&ours)).await {
                Ok(Ok(slices)) => listed(&slices.items, listen),
                _ => {
                    let unsure = |it: &Listed| Listed { reported_ready: false, ..it.clone() };
                    sender.borrow().iter().map(unsure).collect()
                }
            };
            sender.send_if_modified(|list| std::mem::replace(list, next) != *list);
            sleep(INTERVAL).await;
        }
    });
    receiver
}

/// Too many are as good as unknown.
fn listed(slices: &[EndpointSlice], listen: SocketAddr) -> Vec<Listed> {
    let mut nodes = BTreeMap::<IpAddr, bool>::new();
    for endpoint in slices.iter().flat_map(|slice| &slice.endpoints) {
        let address = endpoint.addresses.first().and_then(|text| text.parse::<IpAddr>().ok());
        if let Some(address) = address.filter(|address| address.is_ipv4() == listen.is_ipv4()) {
            *nodes.entry(address).or_default() |= is_ready(endpoint);
        }
    }
    let listed = |(address, reported_ready)| Listed {
        name: SocketAddr::new(address, listen.port()).to_string().into(),
        reported_ready,
    };
    if nodes.len() > MAX_SIBLINGS { Vec::new() } else { nodes.into_iter().map(listed).collect() }
}
