//! The audit log: one line of JSON for each of the kernel's answers, which Kea's logs never see.
//!
//! The queue is pinned, so what is answered while the daemon is down is logged when it is back.

use std::fs::OpenOptions;
use std::io::Write;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use dhcp_ebpf::maps::Answered;
use dhcp_ebpf::wire::UNSET;
use serde_json::json;
use tracing::warn;

use super::Daemon;
use crate::text::colon_hex;
use dhcp_datapath::clock::wall_time;

const BATCH: usize = 1000;

pub(super) async fn run(daemon: &Daemon) -> Result<()> {
    let Some(path) = &daemon.args.audit_log else { return std::future::pending().await };
    append(path, "")?;
    loop {
        let batch: Vec<_> =
            std::iter::from_fn(|| daemon.state().maps.queues.next_answered()).take(BATCH).collect();
        let lines: String = batch.iter().map(line).collect();
        // Meanwhile the queue fills, and counts what it drops.
        while !lines.is_empty()
            && let Err(error) = write(path.clone(), lines.clone()).await
        {
            warn!("{error:#}");
            tokio::time::sleep(Duration::from_secs(10)).await;
        }
        if batch.len() < BATCH {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }
}

fn line(answered: &Answered) -> String {
    let record = json!({
        "time": humantime::format_rfc3339_millis(wall_time(answered.at_ms)).to_string(),
        "reply": if answered.is_offer != 0 { "OFFER" } else { "ACK" },
        "address": Ipv4Addr::from(answered.address),
        "mac": colon_hex(&answered.mac),
        "lease_seconds": Some(answered.lease_time).filter(|&time| time != 0),
        "subnet": answered.subnet,
        "relay": Some(answered.relay).filter(|&relay| relay != UNSET).map(Ipv4Addr::from),
    });
    format!("{record}\n")
}

/// On a thread of its own, so that a slow disk cannot hold up the forwarder.
async fn write(path: PathBuf, lines: String) -> Result<()> {
    tokio::task::spawn_blocking(move || append(&path, &lines)).await?
}

/// Opens the file each time, so that it can be rotated by renaming.
fn append(path: &Path, lines: &str) -> Result<()> {
    let written = match path.to_str() {
        Some("-") => std::io::stdout().write_all(lines.as_bytes()),
        _ => OpenOptions::new()
            .create(true)
            .append(true)
            .open(path)
            .and_then(|mut file| file.write_all(lines.as_bytes())),
    };
    written.with_context(|| format!("cannot write --audit-log {}", path.display()))
}
