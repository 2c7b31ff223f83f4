//! Orders to the whole fleet. They go through one ConfigMap, so the API server checks who gives
//! them. Each has a serial number, and a node takes it once.

use std::time::UNIX_EPOCH;

use anyhow::{Result, anyhow};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::peers::{INTERVAL, PATIENCE};
use super::trouble::{Trouble, promptly};
use crate::text::Plain;

const NAME: &str = "dhcp-fastpath-orders";
const BYPASS: &str = "bypass";
const BYPASS_SERIAL: &str = "bypass-serial";
const SYNC_SERIAL: &str = "sync-serial";

/// The latest of each kind. A serial of 0 stands for none.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FleetOrders {
    pub bypass: bool,
    pub bypass_serial: u64,
    pub sync_serial: u64,
}

#[derive(Clone, Copy)]
pub enum FleetOrder {
    Bypass(bool),
    Sync,
}

impl FleetOrders {
    fn of(map: &ConfigMap) -> Self {
        let text = |key| map.data.as_ref()?.get(key).map(String::as_str);
        let serial = |key| text(key).and_then(|text| text.parse().ok()).unwrap_or(0);
        Self {
            bypass: text(BYPASS) == Some("on"),
            bypass_serial: serial(BYPASS_SERIAL),
            sync_serial: serial(SYNC_SERIAL),
        }
    }
}

/// It polls, since a watch that has silently died would lose an order that is urgent.
pub fn follow(client: Client, namespace: &str) -> watch::Receiver<FleetOrders> {
    let (api, namespace) = (Api::<ConfigMap>::namespaced(client, namespace), namespace.to_owned());
    let (sender, receiver) = watch::channel(FleetOrders::default());
    tokio::spawn(async move {
        let mut has_warned = false;
        while !sender.is_closed() {
            match timeout(PATIENCE, api.get(NAME)).await {
                Ok(Ok(map)) => {
                    has_warned = false;
                    sender.send_replace(FleetOrders::of(&map));
                }
                Ok(Err(error @ kube::Error::Api(_))) if !has_warned => {
                    has_warned = true;
                    let refusal = refusal(&error, "get", &namespace).to_string();
                    warn!(
                        "`sync --all` and `bypass --all` will not reach this node: {}",
                        Plain(&refusal)
                    );
                }
                // `status` tells of an API server that is away.
                _ => {}
            }
            sleep(INTERVAL).await;
        }
    });
    receiver
}

/// Returns the order's serial, which is above all before it.
pub async fn give(namespace: &str, order: FleetOrder) -> Result<u64> {
    let api = Api::<ConfigMap>::namespaced(super::connect().await?, namespace);
    let away =
        |_| anyhow!("the API server does not answer; give the order on each node, without --all");
    let map = promptly(api.get(NAME)).await.map_err(away)?;
    let before = FleetOrders::of(&map.map_err(|error| refusal(&error, "get", namespace))?);
    // By the clock, so that a ConfigMap that is made anew repeats none.
    let now = UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as u64);
    let serial = now.max(before.bypass_serial.max(before.sync_serial).saturating_add(1));
    let data = match order {
        FleetOrder::Bypass(is_on) => {
            json!({BYPASS: if is_on { "on" } else { "off" }, BYPASS_SERIAL: serial.to_string()})
        }
        FleetOrder::Sync => json!({SYNC_SERIAL: serial.to_string()}),
    };
    let (params, patch) = (PatchParams::default(), Patch::Merge(json!({"data": data})));
    let patched = promptly(api.patch(NAME, &params, &patch)).await.map_err(away)?;
    patched.map(|_| serial).map_err(|error| refusal(&error, "patch", namespace))
}

fn refusal(error: &kube::Error, verb: &'static str, namespace: &str) -> anyhow::Error {
    let object = format!("the ConfigMap {namespace}/{NAME}");
    match (error, Trouble::of(error, verb, &object)) {
        (kube::Error::Api(status), _) if status.code == 404 => {
            anyhow!("{object} is missing; apply deploy/base, or upgrade the Helm release")
        }
        (_, Trouble::Away(why)) => {
            anyhow!(
                "the API server does not answer ({why}); give the order on each node, without --all"
            )
        }
        (_, trouble) => trouble.into(),
    }
}
