//! What `sync` and `bypass` share: giving an order to every node, and waiting for each.

use std::io::{self, Write};
use std::process::ExitCode;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::builder::BoolishValueParser;
use dhcp_engine::Family;
use serde::Serialize;

use super::nodes::{Nodes, UNKNOWN_SIBLINGS};
use super::{Pins, exit_code, print_json};
use crate::kubernetes::orders::{FleetOrder, give};
use crate::report::Report;
use crate::status::Status;
use crate::text::Plain;

/// A node looks for orders every second.
const TAKEN_WITHIN: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
#[group(id = "order-flags")]
pub struct Args {
    /// On every node, by way of the Kubernetes API
    #[arg(long, env = "DHCP_FASTPATH_ALL", value_parser = BoolishValueParser::new())]
    pub all: bool,
    /// Print JSON
    #[arg(long, env = "DHCP_FASTPATH_JSON", value_parser = BoolishValueParser::new())]
    json: bool,
    #[command(flatten)]
    pub pins: Pins,
}

/// How far a node, or one of its families, has got.
pub enum Progress {
    NotTaken,
    UnderWay,
    Done(String),
    Failed(String),
}

impl Progress {
    /// Of a node, from that of each family. It has got as far as the slowest.
    pub fn of_all(families: impl IntoIterator<Item = (Family, Self)>) -> Self {
        let (mut messages, mut has_failed) = (Vec::new(), false);
        for (family, progress) in families {
            has_failed |= matches!(progress, Self::Failed(_));
            let (Self::Done(message) | Self::Failed(message)) = progress else { return progress };
            messages.push((family, message));
        }
        let message = match &messages[..] {
            [(_, only)] => only.clone(),
            [(_, one), (_, other)] if one == other => one.clone(),
            all => {
                Vec::from_iter(all.iter().map(|(family, it)| format!("{family}: {it}"))).join("; ")
            }
        };
        if has_failed { Self::Failed(message) } else { Self::Done(message) }
    }
}

#[derive(Serialize)]
pub struct Outcome {
    pub node: String,
    pub done: bool,
    pub message: String,
}

/// Returns the fleet, and the order's serial.
pub fn give_to_all(report: &Report, order: FleetOrder) -> Result<(Nodes, u64)> {
    let namespace = report.orders_namespace.as_ref().context(
        "--all goes through the Kubernetes API, which checks who is asking, and this daemon runs \
         without --kubernetes. Run the command on each node instead, as root and without --all",
    )?;
    let nodes = Nodes::new(report)?;
    let serial = nodes.runtime.block_on(give(namespace, order))?;
    if !nodes.are_all_known {
        eprintln!("The order goes to every node, but {UNKNOWN_SIBLINGS}.");
    }
    Ok((nodes, serial))
}

/// `patience` is for an order that is under way. `progress` is asked of each family.
pub fn wait_for_all(
    nodes: &Nodes,
    patience: Duration,
    progress: impl Fn(&Status) -> Progress,
) -> Vec<Outcome> {
    let progress = |node: &Status| {
        Progress::of_all(node.families().map(|(family, it)| (family, progress(it))))
    };
    let (start, mut waiting, mut outcomes) = (Instant::now(), nodes.addresses.clone(), Vec::new());
    while !waiting.is_empty() {
        sleep(POLL);
        let (is_late, statuses) =
            (start.elapsed() > TAKEN_WITHIN, nodes.ask_each(&waiting, "/status"));
        for (node, status) in std::mem::take(&mut waiting).into_iter().zip(statuses) {
            let (done, message) = match status.as_ref().map(progress) {
                Ok(Progress::Done(message)) => (true, message),
                Ok(Progress::Failed(message)) => (false, message),
                Err(error) => {
                    (false, format!("SILENT: {error:#}. It takes the order when it is back"))
                }
                Ok(Progress::NotTaken) if is_late => (
                    false,
                    "it has not taken the order; see its log, or give it there without --all"
                        .into(),
                ),
                Ok(Progress::UnderWay) if start.elapsed() > patience => {
                    (false, "it has not finished; see its `status`".into())
                }
                Ok(_) => {
                    waiting.push(node);
                    continue;
                }
            };
            outcomes.push(Outcome { node, done, message });
        }
    }
    outcomes.sort_by(|a, b| a.node.cmp(&b.node));
    outcomes
}

impl Args {
    pub fn report(&self, outcomes: &[Outcome]) -> Result<ExitCode> {
        if self.json {
            print_json(&outcomes)?;
        } else {
            for Outcome { node, message, .. } in outcomes {
                writeln!(io::stdout(), "{}: {}", Plain(node), Plain(message))?;
            }
        }
        Ok(exit_code(outcomes.iter().all(|outcome| outcome.done)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_done_only_once_both_families_are() {
        let of =
            |ipv6| Progress::of_all([(Family::V4, Progress::Done("a".into())), (Family::V6, ipv6)]);
        assert!(matches!(of(Progress::NotTaken), Progress::NotTaken));
        assert!(matches!(of(Progress::UnderWay), Progress::UnderWay));
        assert!(matches!(of(Progress::Done("a".into())), Progress::Done(it) if it == "a"));
        assert!(
            matches!(of(Progress::Failed("b".into())), Progress::Failed(it) if it == "IPv4: a; IPv6: b")
        );
    }
}
