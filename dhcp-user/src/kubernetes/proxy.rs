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

/// kube reads `NO_PROXY` by itself, and fails on an empty entry or on a `*` among others. Both are
/// common, and kubectl takes them. Call this before there is a second thread.
#[allow(unsafe_code)]
pub fn tidy_no_proxy() {
    for name in ["NO_PROXY", "no_proxy"] {
        let Ok(list) = std::env::var(name) else { continue };
        let entries = Vec::from_iter(list.split(',').map(str::trim).filter(|it| !it.is_empty()));
        let tidy = if entries.contains(&"*") { "*".into() } else { entries.join(",") };
        // SAFETY: no other thread reads the environment yet.
        unsafe { std::env::set_var(name, tidy) };
    }
}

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
        KubeconfigError::ParseNoProxy(_) => {
            Some("NO_PROXY cannot be read; give names, addresses and prefixes, with commas between")
        }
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
