//! Asks the nodes of the fleet, on their read-only listeners.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use dhcp_engine::Family;
use futures_util::future::join_all;
use reqwest::{Client, StatusCode, redirect};
use serde::de::DeserializeOwned;
use tokio::runtime::Runtime;

use crate::report::Report;
use crate::status::{Status, routes_of};

const CONNECT_PATIENCE: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(10);
/// The largest status is that of 16,000 subnets.
const MAX_BYTES: usize = 32 << 20;

pub const UNKNOWN_SIBLINGS: &str =
    "this node does not know its siblings, so any others are left out; `status` has the cure";

pub struct Nodes {
    /// This node's comes first.
    pub addresses: Vec<String>,
    pub are_all_known: bool,
    pub runtime: Runtime,
    client: Client,
}

impl Nodes {
    pub fn new(report: &Report) -> Result<Self> {
        crate::tls::install_provider();
        let client = Client::builder().no_proxy().redirect(redirect::Policy::none());
        let client = client.tls_certs_only([]).connect_timeout(CONNECT_PATIENCE).timeout(PATIENCE);
        let siblings = report.siblings.iter().map(|sibling| sibling.address.clone());
        Ok(Self {
            addresses: [reachable(&report.address)].into_iter().chain(siblings).collect(),
            are_all_known: report.in_touch || !report.siblings.is_empty(),
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build()?,
            client: client.build().context("cannot set up HTTP for the other nodes")?,
        })
    }

    pub fn ask<T: DeserializeOwned>(&self, address: &str, path: &str) -> Result<T> {
        self.runtime.block_on(self.get(address, path))
    }

    /// Asks all at once.
    pub fn ask_each<T: DeserializeOwned>(
        &self,
        addresses: &[String],
        path: &str,
    ) -> Vec<Result<T>> {
        self.runtime.block_on(join_all(addresses.iter().map(|address| self.get(address, path))))
    }

    /// In the order of `addresses`. This node's `own` is from its maps.
    pub fn statuses(&self, own: Status) -> Vec<Result<Status>> {
        let others = self.addresses.get(1..).unwrap_or_default();
        [Ok(own)].into_iter().chain(self.ask_each(others, "/status")).collect()
    }

    async fn get<T: DeserializeOwned>(&self, address: &str, path: &str) -> Result<T> {
        let broken = |error: reqwest::Error| {
            anyhow!("{}; check that its daemon runs, and its --listen", anyhow!(error).root_cause())
        };
        let request = self.client.get(format!("http://{address}{path}"));
        let mut response = request.send().await.map_err(broken)?;
        let status = response.status();
        let lack = match path.starts_with(routes_of(Family::V6)) {
            true => "it serves no IPv6 address; give it one with --server-ip",
            false => "it is of an older release; upgrade it",
        };
        ensure!(status != StatusCode::NOT_FOUND, lack);
        ensure!(status == StatusCode::OK, "HTTP {status}; see its log");
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(broken)? {
            body.extend_from_slice(&chunk);
            ensure!(
                body.len() <= MAX_BYTES,
                "its answer is too long; check that this is a node's --listen"
            );
        }
        serde_json::from_slice(&body)
            .ok()
            .context("its answer cannot be read; check that this is a node's --listen")
    }
}

/// A listener on every address is also on the loopback.
fn reachable(address: &str) -> String {
    match address.parse::<SocketAddr>() {
        Ok(mut socket) if socket.ip().is_unspecified() => {
            socket.set_ip(if socket.is_ipv4() {
                Ipv4Addr::LOCALHOST.into()
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
            socket.to_string()
        }
        _ => address.into(),
    }
}
