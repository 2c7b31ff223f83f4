//! What the daemon takes from the Kubernetes API and gives to it. It writes nothing but Events.

pub mod events;
mod mirror;
pub mod peers;
pub mod resources;
mod trouble;

use anyhow::Context;
use kube::Client;

/// A client by the usual rules: `$KUBECONFIG`, `~/.kube/config`, or the pod's service account.
/// It does not need the API server to be there.
pub async fn connect() -> anyhow::Result<Client> {
    let mut config = kube::Config::infer().await.map_err(|error| {
        anyhow::anyhow!("--kubernetes: {error}; run in a pod, or set KUBECONFIG")
    })?;
    // Every caller has its own pace of retries, and must hear of a failure at once.
    config.default_retry = false;
    Client::try_from(config).context("--kubernetes: the kubeconfig cannot be used")
}
