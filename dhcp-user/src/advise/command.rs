//! The `run` command to start with.

use std::net::IpAddr;
use std::time::Duration;

use dhcp_config::unknown::Service;
use dhcp_engine::Policy;
use dhcp_engine::kea::Endpoint;
use reqwest::Url;
use serde_json::Value;

use super::access;
use super::compiled::{Advised, Compiled};
use super::scopes::{Kind, list, number, text};
use crate::kea::{Address, Credentials};

const API_PORT: u32 = 8000;

/// The flags of `advise` that `run` has too.
pub struct Given<'a> {
    pub service: Service,
    pub api: Option<&'a Address>,
    pub credentials: &'a Credentials,
    pub max_hold: Option<Duration>,
}

impl Given<'_> {
    fn kea_flag(&self) -> &'static str {
        if self.service == Service::Dhcp4 { "--kea" } else { "--kea6" }
    }

    pub fn api_flag(&self) -> &'static str {
        if self.service == Service::Dhcp4 { "--kea-api" } else { "--kea6-api" }
    }

    /// The host of `url`, if Kea may serve DHCP there and other machines can reach it.
    pub fn server_at(&self, url: &Url) -> Option<String> {
        remote_host(url).filter(|host| self.is_of_its_family(host))
    }

    fn is_of_its_family(&self, host: &str) -> bool {
        let is_ipv4 = self.service == Service::Dhcp4;
        host.parse().ok().is_none_or(|address: IpAddr| address.is_ipv4() == is_ipv4)
    }

    /// The API's URL, if it would work on another machine too.
    pub fn remote_api(&self) -> Option<&Url> {
        match self.api? {
            Address::Http(url) => remote_host(url).map(|_| url),
            Address::Unix(_) => None,
        }
    }
}

pub fn words(compiled: &Compiled<impl Advised>, policy: &Policy, given: &Given<'_>) -> Vec<String> {
    let config = &compiled.running;
    let keas = keas(config, given);
    let mut flags = vec![("--interface", "NIC".into()), ("--server-ip", "ADDRESS".into())];
    flags.extend(keas.iter().map(|kea| (given.kea_flag(), kea.clone())));
    flags.extend(apis(config, &keas, given).into_iter().map(|url| (given.api_flag(), url)));
    flags.extend(credentials(config, given));
    let max_hold = given.max_hold.map(|time| humantime::format_duration(time).to_string());
    flags.extend(max_hold.map(|time| ("--max-hold", time.replace(' ', ""))));

    let addresses = compiled.site.pool_size() + compiled.each(Kind::Reservation).count() as u64;
    // Larger pools are mostly empty, and the map takes its memory at once.
    let leases = addresses.min(1 << 20).next_power_of_two();
    flags.extend((leases > policy.max_leases.into()).then(|| ("--max-leases", leases.to_string())));

    let flags = flags.into_iter().flat_map(|(flag, value)| [flag.into(), value]);
    let start = ["dhcp-fastpath", "run"].map(String::from).into_iter();
    start.chain(flags).chain(["--alone", "--shadow"].map(String::from)).collect()
}

/// Kea's DHCP addresses, as far as the config tells.
fn keas(config: &Value, given: &Given<'_>) -> Vec<String> {
    let hooks = list(&config["hooks-libraries"]).iter();
    let relationships = hooks.flat_map(|hook| list(&hook["parameters"]["high-availability"]));
    let peers = relationships.flat_map(|each| list(&each["peers"]));
    let serving = peers.filter(|peer| peer["role"] != "backup");
    let mut hosts = Vec::new();
    for host in
        serving.filter_map(|peer| given.server_at(&text(&peer["url"]).parse().ok()?)).take(8)
    {
        hosts.extend((!hosts.contains(&host)).then_some(host));
    }
    if !hosts.is_empty() {
        return hosts;
    }
    let mut interfaces = list(&config["interfaces-config"]["interfaces"]).iter();
    let bound = interfaces.find_map(|name| remote_address(text(name).split_once('/')?.1));
    let of_socket = || remote_address(text(&access::http_socket(config)?["socket-address"]));
    let of_socket = || of_socket().filter(|host| given.is_of_its_family(host));
    let host = bound.or_else(|| given.server_at(given.remote_api()?)).or_else(of_socket);
    vec![host.unwrap_or("KEA".into())]
}

/// None where `run` finds them by itself.
fn apis(config: &Value, keas: &[String], given: &Given<'_>) -> Vec<String> {
    let (scheme, port) = match (given.remote_api(), access::http_socket(config)) {
        (Some(url), _) if keas.len() == 1 => {
            return vec![Endpoint::from(&Address::Http(url.clone())).to_string()];
        }
        (Some(url), _) => (url.scheme(), url.port_or_known_default().map(u32::from)),
        (None, Some(socket)) => (text(&socket["socket-type"]), number(&socket["socket-port"])),
        (None, None) => return Vec::new(),
    };
    let port = port.unwrap_or(API_PORT);
    let bound = access::http_socket(config).filter(|_| keas.len() == 1);
    let bound = bound.and_then(|socket| remote_address(text(&socket["socket-address"])));
    let url = |kea| match bound.as_ref().unwrap_or(kea) {
        host if host.contains(':') => format!("{scheme}://[{host}]:{port}/"),
        host => format!("{scheme}://{host}:{port}/"),
    };
    keas.iter().map(url).collect()
}

fn credentials(config: &Value, given: &Given<'_>) -> Vec<(&'static str, String)> {
    let Credentials { user, password_file, ca, cert, key } = given.credentials;
    let socket = access::http_socket(config).unwrap_or(&Value::Null);
    let needs_user = !list(&socket["authentication"]["clients"]).is_empty()
        || matches!(given.api, Some(Address::Http(url)) if !url.username().is_empty());
    let uses_tls = given.api.is_none() && socket["socket-type"] == "https";
    let needs_cert = uses_tls && socket["cert-required"] != false;
    let files = [
        ("--kea-api-password-file", password_file, needs_user),
        ("--kea-api-ca", ca, uses_tls),
        ("--kea-api-cert", cert, needs_cert),
        ("--kea-api-key", key, needs_cert),
    ];
    let files = files.into_iter().filter_map(|(flag, path, is_needed)| {
        let path = path.as_ref().map(|path| path.display().to_string());
        Some((flag, path.or(is_needed.then(|| "FILE".into()))?))
    });
    let user = user.clone().or(needs_user.then(|| "USER".into()));
    user.map(|user| ("--kea-api-user", user)).into_iter().chain(files).collect()
}

fn remote_host(url: &Url) -> Option<String> {
    match url.domain() {
        Some(name) => (name != "localhost").then(|| name.into()),
        None => remote_address(url.host_str()?.trim_matches(['[', ']'])),
    }
}

pub fn remote_address(text: &str) -> Option<String> {
    let address: IpAddr = text.trim().parse().ok()?;
    let is_link_local = matches!(address, IpAddr::V6(it) if it.is_unicast_link_local());
    (!address.is_loopback() && !address.is_unspecified() && !is_link_local)
        .then(|| address.to_string())
}
