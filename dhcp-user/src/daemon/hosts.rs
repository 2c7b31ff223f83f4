//! Finds the addresses of `--kea` and `--kea6`.

use std::net::IpAddr;
use std::time::Duration;

use dhcp_engine::Family;
use tokio::sync::watch;
use tracing::warn;

const RESOLVE_EVERY: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Located {
    pub addresses: Vec<IpAddr>,
    /// Kubernetes reports one of them ready, as of now.
    pub reported_ready: bool,
}

/// Resolves `hosts`, and goes on doing so. A name that stops resolving keeps its addresses.
pub(super) async fn follow_hosts(family: Family, hosts: Vec<String>) -> watch::Receiver<Located> {
    let mut known = vec![None; hosts.len()];
    let (sender, receiver) = watch::channel(resolve(family, &hosts, &mut known).await);
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(RESOLVE_EVERY).await;
            let peers = resolve(family, &hosts, &mut known).await;
            sender.send_if_modified(|before| std::mem::replace(before, peers) != *before);
        }
    });
    receiver
}

async fn resolve(family: Family, hosts: &[String], known: &mut [Option<Vec<IpAddr>>]) -> Located {
    let flag = family.kea_flag();
    for (host, known) in hosts.iter().zip(known.iter_mut()) {
        match tokio::net::lookup_host((host.trim_matches(['[', ']']), 0)).await {
            Ok(found) => {
                let mut found: Vec<_> =
                    found.map(|it| it.ip()).filter(|&it| Family::of(it) == family).collect();
                found.sort_unstable();
                if found.is_empty() && known.as_ref() != Some(&found) {
                    warn!(
                        "{flag} {host} has no {family} address. Give the one that Kea serves DHCP on"
                    );
                }
                *known = Some(found);
            }
            Err(error) if known.is_none() => {
                warn!("{flag} {host}: {error}. Give an address or a host name, without a port");
                *known = Some(Vec::new());
            }
            Err(_) => {}
        }
    }
    // In the order given, which pairs them with `--kea-api`.
    let mut seen = std::collections::BTreeSet::new();
    let addresses = known.iter().flatten().flatten().copied().filter(|&it| seen.insert(it));
    Located { addresses: addresses.collect(), reported_ready: false }
}
