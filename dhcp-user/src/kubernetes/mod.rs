//! What the daemon takes from the Kubernetes API and gives to it. It writes nothing but Events,
//! and the commands nothing but their orders.

pub mod events;
mod mirror;
pub mod orders;
pub mod peers;
mod proxy;
pub mod resources;
pub mod siblings;
mod trouble;

use std::path::PathBuf;

use anyhow::Context;
use clap::builder::BoolishValueParser;
use kube::Client;

pub use proxy::tidy_no_proxy;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "kubernetes-flags")]
#[command(next_help_heading = "Kubernetes")]
pub struct Args {
    /// Watch the resources in Kubernetes, by the usual kubeconfig rules
    #[arg(long = "kubernetes", env = "DHCP_FASTPATH_KUBERNETES", value_parser = BoolishValueParser::new())]
    pub enabled: bool,
    /// Namespace of the resources and of Kea [default: the pod's, or the kubeconfig's]
    #[arg(long, env = "DHCP_FASTPATH_NAMESPACE", value_name = "NS", value_parser = parse_name)]
    pub namespace: Option<String>,
    /// Service in front of Kea's pods; repeatable [default: those that the KeaCluster owns]
    #[arg(long, env = "DHCP_FASTPATH_KEA_SERVICE", value_name = "NAME", value_delimiter = ',', value_parser = parse_name)]
    pub kea_service: Vec<String>,
    /// Folder that keeps Kea's addresses, for a restart while the API server is away
    #[arg(long, env = "DHCP_FASTPATH_STATE_DIR", value_name = "PATH")]
    pub state_dir: Option<PathBuf>,
}

/// These names go into URLs and label selectors.
fn parse_name(name: &str) -> Result<String, &'static str> {
    let allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    let valid = (1..=63).contains(&name.len()) && name.bytes().all(allowed);
    valid.then(|| name.to_owned()).ok_or("expected one name, of lower-case letters, digits and -")
}

/// A client by the usual rules: `$KUBECONFIG`, `~/.kube/config`, or the pod's service account.
/// It does not need the API server to be there.
pub async fn connect() -> anyhow::Result<Client> {
    let mut config =
        kube::Config::infer().await.map_err(|error| match proxy::fault_in(&error) {
            Some(fault) => anyhow::anyhow!("--kubernetes: {fault}"),
            None => anyhow::anyhow!("--kubernetes: {error}; run in a pod, or set KUBECONFIG"),
        })?;
    config.proxy_url = proxy::choose(&config).context("--kubernetes")?;
    // Every caller has its own pace of retries, and must hear of a failure at once.
    config.default_retry = false;
    Client::try_from(config).context("--kubernetes: the kubeconfig cannot be used")
}
