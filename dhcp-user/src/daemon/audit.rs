//! The audit log: one line of JSON for each of the kernel's answers, which Kea's logs never see.
//!
//! The queue is pinned, so what is answered while the daemon is down is logged when it is back.
//! It also holds the answers while the file cannot be written, and counts what it has no room for.

use std::fs::{File, OpenOptions};
use std::io::{self, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use dhcp_datapath::NodeMaps;
use dhcp_datapath::clock::wall_time;
use dhcp_engine::history::{Entry, What};
use serde_json::json;
use tracing::{info, warn};

use super::family::Served;
use crate::text::colon_hex;

/// Lines for one write. A pipe takes up to 4096 bytes whole, whoever else writes to it.
const BATCH: usize = 10;
const POLL: Duration = Duration::from_millis(200);

/// Writes on a thread of its own, which a full pipe or a slow disk may hold up for ever.
pub(super) fn start<P: Served>(path: PathBuf, mut maps: NodeMaps) -> Result<()> {
    let unwritable = format!("cannot write --audit-log {}", path.display());
    open(&path).context(unwritable.clone())?;
    let write = move || {
        let (mut lines, mut is_stuck) = (String::new(), false);
        loop {
            if lines.is_empty() {
                let batch = std::iter::from_fn(|| maps.queues.next_answered()).take(BATCH);
                lines.extend(
                    batch.map(|answered| line(P::event(&answered), P::lease_of(&answered))),
                );
            }
            match (!lines.is_empty()).then(|| append(&path, &lines)) {
                Some(Ok(())) => {
                    lines.clear();
                    if std::mem::take(&mut is_stuck) {
                        info!("--audit-log {} can be written again", path.display());
                    }
                    continue;
                }
                Some(Err(error)) if !is_stuck => {
                    warn!(
                        "{unwritable}: {error}; answers wait in the kernel's queue until it is full"
                    );
                    is_stuck = true;
                }
                _ => {}
            }
            thread::sleep(POLL);
        }
    };
    thread::Builder::new().name("audit".into()).spawn(write).context("starting a thread")?;
    Ok(())
}

fn line(hit: Entry, (subnet, prefix_len): (u32, u32)) -> String {
    let What::Hit { is_offer, seconds } = hit.what else { return String::new() };
    let names = if hit.client.duid().is_some() { ["REPLY", "ADVERTISE"] } else { ["ACK", "OFFER"] };
    let unset = hit.client.duid().is_none().then_some(std::net::Ipv4Addr::UNSPECIFIED.into());
    let mut record = json!({
        "time": humantime::format_rfc3339_millis(wall_time(hit.at.as_millis())).to_string(),
        "reply": names[usize::from(is_offer)],
        "address": hit.address.or(unset),
        "mac": hit.client.mac().map(|mac| colon_hex(&mac)),
        "lease_seconds": Some(seconds).filter(|&time| time != 0),
        "subnet": subnet,
        "relay": hit.relay,
    });
    if let Some(duid) = hit.client.duid() {
        record["duid"] = colon_hex(duid).into();
        record["prefix_length"] = Some(prefix_len).filter(|&len| len != 0).into();
    }
    format!("{record}\n")
}

/// Opened for each write, so that the file can be rotated by renaming.
fn open(path: &Path) -> io::Result<File> {
    match path.to_str() {
        Some("-") => Ok(io::stdout().as_fd().try_clone_to_owned()?.into()),
        _ => OpenOptions::new().create(true).append(true).open(path),
    }
}

/// Writes all of `lines`, or nothing.
fn append(path: &Path, lines: &str) -> io::Result<()> {
    let mut file = open(path)?;
    // A pipe has no end, and takes no part of a batch.
    let end = file.seek(SeekFrom::End(0));
    let written = file.write_all(lines.as_bytes());
    if let (Err(_), Ok(end)) = (&written, end)
        && file.metadata()?.len() > end
    {
        file.set_len(end)?;
    }
    written
}
