//! Keeps the map `report` current, and logs each finding once.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use tracing::warn;

use super::{Daemon, State};
use crate::report::{Report, SubnetReport};
use crate::text::Plain;
use dhcp_config::resources::{Finding, FindingKind, Resources};
use dhcp_datapath::clock::now_ms;
use dhcp_engine::node::NoHolds;

/// More would not be read, and would not fit the map.
const MAX_FINDINGS: usize = 1000;

pub(super) async fn run(daemon: &Daemon) -> Result<()> {
    let mut advised = Vec::new();
    loop {
        let Report { findings, advice, .. } = write(daemon, &mut daemon.state());
        advice
            .iter()
            .filter(|advice| !advised.contains(*advice))
            .for_each(|advice| warn!("{}", Plain(advice)));
        advised = advice;
        daemon.inputs.findings.send_if_modified(|before| {
            let known: BTreeSet<_> = before.iter().collect();
            findings
                .iter()
                .filter(|finding| !known.contains(finding))
                .for_each(|finding| warn!("{finding}"));
            std::mem::replace(before, findings) != *before
        });
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

pub(super) fn write(daemon: &Daemon, state: &mut State) -> Report {
    let report = report(daemon, state);
    if let Err(error) = serde_json::to_vec(&report)
        .map_err(Into::into)
        .and_then(|json| state.maps.set_report(&json))
    {
        warn!("`status` will be out of date: {error:#}");
    }
    report
}

pub(super) fn report(daemon: &Daemon, state: &State) -> Report {
    let (node, now) = (&state.node, now_ms());
    let subnets = node.site.tables.subnets.values().map(|subnet| {
        let facts = node.site.subnets.get(&subnet.id);
        SubnetReport {
            id: subnet.id,
            prefix: ipnet::Ipv4Net::new(subnet.network.into(), subnet.prefix as u8)
                .unwrap_or_default(),
            pools: node.pool_use(subnet.id),
            forwarded: facts.and_then(|facts| facts.forwarded.clone()),
            witnessed_only: facts.and_then(|facts| facts.witnessed_only.clone()),
            no_holds: node.longest_hold(subnet, subnet.lifetime, now).err(),
            drift: !subnet.drift.is_empty(),
        }
    });
    let subnets: Vec<_> = subnets.collect();
    Report {
        version: env!("CARGO_PKG_VERSION").into(),
        state: node.health.state,
        ready: state.unready().is_none(),
        max_leases: daemon.args.max_leases,
        interfaces: state.attachments.clone(),
        peers: state.peers.clone(),
        sync: state.sync.clone(),
        forwarder: node.counts.clone(),
        findings: findings(daemon, state, &subnets),
        advice: advice(daemon, state),
        subnets,
    }
}

fn findings(daemon: &Daemon, state: &State, subnets: &[SubnetReport]) -> Vec<Finding> {
    let resources =
        daemon.inputs.resources.as_ref().and_then(|resources| resources.borrow().clone());
    let resources: &Resources = &resources.unwrap_or_default();
    let (site, object_of) = (&state.node.site, resources.objects_by_prefix());

    let witnessed = state.node.drifts.by_subnet.iter().filter_map(|((id, _), drift)| {
        Some(object_of(site.subnets.get(id)?.prefix).finding(FindingKind::Drift, drift.to_string()))
    });
    let without_holds = subnets.iter().filter_map(|subnet| {
        let why = subnet.no_holds?;
        let kind = match why {
            NoHolds::NoRoom => FindingKind::NoRoomForHolds,
            NoHolds::PoolTooFull => FindingKind::PoolTooFull,
            _ => return None,
        };
        Some(object_of(subnet.prefix).finding(kind, why.meaning()))
    });
    let of_resources = resources.findings.iter().chain(&state.disagreements).cloned();
    let of_inputs = daemon.inputs.troubles().into_iter().chain(of_resources);
    of_inputs.chain(witnessed).chain(without_holds).take(MAX_FINDINGS).collect()
}

fn advice(daemon: &Daemon, state: &State) -> Vec<String> {
    let node = &state.node;
    let classes = node.site.doubtful_classes.iter().take(MAX_FINDINGS);
    let mut advice: Vec<_> = classes
        .map(|(name, why)| format!("class {name}: {why}; requests that it might affect go to Kea"))
        .collect();
    advice.extend(node.site.hidden_subnets.iter().take(MAX_FINDINGS).map(|prefix| {
        format!(
            "subnet {prefix} overlaps one with a lower id, which Kea will serve its relay's \
             clients from; remove the overlap, or give it the lower id"
        )
    }));
    advice.extend(state.unusable_peers.iter().cloned());
    if node.counts.doubtful_naks > 0 && node.site.subnets.is_empty() {
        advice.push(
            "NAKs to relays are dropped until Kea's config has been read, so a client that has \
             moved waits longer; check --kea-api"
                .into(),
        );
    }
    if node.site.stashes_agent_options {
        advice.push(
            "Kea's stash-agent-options has no effect behind a node, so a unicast renewal has no \
             circuit id; reserve by MAC or client id, and do not test relay4"
                .into(),
        );
    }
    if state.sync.overflow > 0 {
        advice.push(format!(
            "the map is full at {} leases, so the rest go to Kea; raise --max-leases",
            daemon.args.max_leases
        ));
    }
    let window = Duration::from_millis(node.sync_window_ms());
    if state.sync.completed > 0 && node.sync_interval() >= window {
        let window = humantime::format_duration(window);
        advice.push(format!(
            "the kernel answers for only {window} after a sync; lower --sync-interval"
        ));
    }
    advice
}
