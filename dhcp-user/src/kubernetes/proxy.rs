//! The proxy in front of the API server. kube reads `proxy-url`, `HTTPS_PROXY` and `NO_PROXY`, and
//! this adds what kubectl does besides. No message shows a proxy's URL, which may hold a password.

use std::error::Error;
use std::net::IpAddr;

use anyhow::{Result, bail};
use axum::http::Uri;
use kube::Config;
use kube::config::{InferConfigError, KubeconfigError};

const BAD_URL: &str = "the proxy's URL cannot be used; set HTTPS_PROXY, or the kubeconfig's \
    proxy-url, to http://, https:// or socks5:// and HOST:PORT";

pub fn choose(config: &Config) -> Result<Option<Uri>> {
    let Some(proxy) = &config.proxy_url else { return Ok(None) };
    if is_from_environment(proxy) && !is_remote_https(&config.cluster_url) {
        return Ok(None);
    }
    match (proxy.scheme_str(), proxy.authority()) {
        (Some("http" | "https" | "socks5" | "socks5h"), _) => Ok(Some(proxy.clone())),
        (None, Some(authority)) => Ok(Some(format!("http://{authority}").parse()?)),
        _ => bail!(BAD_URL),
    }
}

/// What is wrong with the proxy's settings, if they are why there is no config.
pub fn fault_in(error: &InferConfigError) -> Option<&'static str> {
    match error.source()?.downcast_ref()? {
        KubeconfigError::ParseProxyUrl(_) => Some(BAD_URL),
        KubeconfigError::ParseNoProxy(_) => Some(
            "NO_PROXY cannot be read; give names, addresses and prefixes, with one comma between \
             two and none at the ends",
        ),
        _ => None,
    }
}

fn is_from_environment(proxy: &Uri) -> bool {
    let mut values = ["HTTPS_PROXY", "https_proxy"].into_iter().flat_map(std::env::var);
    values.any(|value| value.parse::<Uri>().is_ok_and(|uri| uri == *proxy))
}

fn is_remote_https(server: &Uri) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_local = host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback());
    server.scheme_str() == Some("https") && !is_local
}
