//! Reads Kea's config and pages through its leases, again and again.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use dhcp_ebpf::maps::Ipv4;
use tokio::time::{Instant, sleep_until, timeout_at};
use tracing::{info, warn};

use super::Daemon;
use crate::kea::Endpoint;
use crate::text::Plain;
use dhcp_datapath::clock::now_ms;

const RETRY: Duration = Duration::from_secs(5);
/// However often a sync is asked for, Kea gets this long between two.
const MIN_PAUSE: Duration = Duration::from_millis(500);

pub(super) async fn run(daemon: &Daemon) -> Result<()> {
    // The first round of probes finds a peer.
    daemon.sync_now.notified().await;
    loop {
        let (began, began_ms) = (Instant::now(), now_ms());
        let source = daemon.state().source.clone();
        let result = match source {
            Some(peer) => sync(daemon, &peer, began_ms).await.with_context(|| peer.to_string()),
            None => Err(no_source(daemon)),
        };
        let interval = record(daemon, began_ms, result)?;
        sleep_until(Instant::now() + MIN_PAUSE.min(interval)).await;
        let _ = timeout_at(began + interval, daemon.sync_now.notified()).await;
    }
}

async fn sync(daemon: &Daemon, peer: &Endpoint, began_ms: u64) -> Result<u64> {
    check_fitness(daemon, peer).await?;
    let config = daemon.api.config(peer).await.context("config-get")?;
    daemon.take_config(&config).context("Kea's running config")?;
    drop(config);

    daemon.state().node.leases.begin_sync(began_ms);
    let (mut from, mut count) = (None, 0);
    loop {
        let asked_ms = now_ms();
        let page = daemon.api.lease_page(peer, from, asked_ms).await.context("lease4-get-page")?;
        let Some(last) = page.last() else { break };
        from = Some(last.address);
        count += page.len() as u64;
        let node = &mut daemon.state().node;
        node.health.slowest_page_ms = node.health.slowest_page_ms.max(now_ms() - asked_ms);
        page.into_iter().try_for_each(|lease| node.leases.synced(&node.site, lease, asked_ms))?;
    }

    // A peer that restarted meanwhile lists nothing, which must not evict everything.
    check_fitness(daemon, peer).await?;
    daemon.complete_sync(began_ms);
    Ok(count)
}

async fn check_fitness(daemon: &Daemon, peer: &Endpoint) -> Result<()> {
    let status = daemon.api.status(peer, RETRY).await.context("status-get")?;
    ensure!(status.has_leases(), "the peer stopped serving during the sync");
    status.unfit.map_or(Ok(()), |cause| Err(anyhow!(cause)))
}

fn no_source(daemon: &Daemon) -> anyhow::Error {
    let state = daemon.state();
    let causes = state
        .peers
        .iter()
        .map(|peer| format!("{}: {}", peer.api, peer.error.as_deref().unwrap_or("not serving")));
    match causes.collect::<Vec<_>>().join("; ") {
        causes if causes.is_empty() => {
            anyhow!("no Kea peer is known; check --kea or --kea-service")
        }
        causes => anyhow!(causes),
    }
}

/// Notes how a sync went, and returns the time from its start to the next one's.
fn record(daemon: &Daemon, began_ms: u64, result: Result<u64>) -> Result<Duration> {
    let state = &mut *daemon.state();
    let (sync, mut interval) = (&mut state.sync, state.node.sync_interval());
    if sync.completed == 0 {
        daemon.attach_now.notify_one();
    }
    if sync.completed == 0 && result.is_ok() {
        // It can wait until now, and would slow the start.
        let has_lease = |address: Ipv4| state.node.leases.record(address.into()).is_some();
        state.datapath.lease_maps()?.prune_clients(has_lease);
    }
    match result {
        Ok(leases) => {
            if sync.error.take().is_some() || sync.completed == 0 {
                info!(
                    "synced {leases} leases from Kea; next sync in {}",
                    humantime::format_duration(interval)
                );
            }
            sync.completed += 1;
            sync.kea_config_digest = state.node.site.tables.settings.kea_config_digest;
            (sync.last_began_ms, sync.last_took_ms) = (Some(began_ms), now_ms() - began_ms);
            (sync.kea_leases, sync.overflow) = (leases, state.node.leases.overflow);
        }
        Err(error) => {
            let error = format!("{error:#}");
            if sync.error.as_ref() != Some(&error) {
                warn!("cannot sync: {}", Plain(&error));
            }
            (sync.failed, sync.error) = (sync.failed + 1, Some(error));
            state.node.health.sync_works = false;
            interval = interval.min(RETRY);
        }
    }
    state.write_control()?;
    // `status` should not lag behind `/readyz`.
    super::reporter::write(daemon, state);
    Ok(interval)
}
