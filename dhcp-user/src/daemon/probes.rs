//! Asks every few seconds whether Kea is there.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep_until, timeout_at};
use tracing::{info, warn};

use super::inputs::Peers;
use super::{Daemon, sockets};
use crate::kea::{Endpoint, PeerStatus};
use crate::report::PeerReport;
use dhcp_datapath::clock::now_ms;
use dhcp_engine::node::{KeaState, Probes};

const ROUND: Duration = Duration::from_secs(2);
const API_TIMEOUT: Duration = Duration::from_millis(1500);

pub(super) async fn run(daemon: &Daemon) -> Result<()> {
    let mut watched = daemon.inputs.peers.clone();
    for round in 0.. {
        let end = Instant::now() + ROUND;
        let peers = watched.borrow_and_update().clone();
        probe(daemon, &peers, round, end).await?;
        if let Ok(changed) = timeout_at(end, watched.changed()).await {
            changed?;
        }
    }
    Ok(())
}

async fn probe(daemon: &Daemon, peers: &Peers, round: usize, end: Instant) -> Result<()> {
    {
        let state = &mut *daemon.state();
        state.node.health.begin_round();
        (state.kea, state.own, state.unusable_peers) = Default::default();
        for &peer in &peers.addresses {
            match own_address_towards(daemon, peer) {
                Ok(own) => {
                    state.kea.push(peer);
                    state.own.push(own);
                }
                Err(cause) => {
                    state.unusable_peers.push(format!("Kea at {peer} gets no requests: {cause}"))
                }
            }
        }
    }
    let endpoints = match daemon.args.kea_api.as_slice() {
        [] => peers.addresses.iter().copied().map(Endpoint::beside).collect(),
        given => given.to_vec(),
    };
    let answers =
        join_all(endpoints.iter().map(|endpoint| daemon.api.status(endpoint, API_TIMEOUT))).await;
    let find = |wanted: fn(&PeerStatus) -> bool| {
        endpoints
            .iter()
            .zip(&answers)
            .find(|(_, answer)| answer.as_ref().is_ok_and(wanted))
            .map(|found| found.0)
    };
    let (serving, with_leases) = (find(|status| status.serves), find(PeerStatus::has_leases));

    // A peer that says it is serving needs no INFORM, which Kea would log.
    if serving.is_none() {
        let inform = daemon.state().node.probe(round, now_ms());
        daemon.send_to_kea(&daemon.state(), inform);
        sleep_until(end).await;
    }

    let state = &mut *daemon.state();
    let before = state.node.health.state;
    // A backup's pod is ready in any outage of the others.
    let has_backup = answers.iter().flatten().any(PeerStatus::is_backup);
    let probes = Probes {
        any_answers: answers.iter().flatten().any(|status| !status.is_backup()),
        any_serves: serving.is_some(),
        any_has_leases: with_leases.is_some(),
        partner_served: answers.iter().flatten().filter_map(|status| status.partner_served).min(),
        reported_ready: daemon.inputs.peers.borrow().reported_ready && !has_backup,
    };
    state.node.probed(probes, now_ms());
    match state.node.health.state {
        now if now == before => {}
        now @ KeaState::Normal => info!("{}", now.meaning()),
        now => warn!("{}", now.meaning()),
    }

    // One slow answer should not fail a sync, which stops the holds. A sync checks its peer anyway.
    let answered_before = |source: &&Endpoint| {
        state.peers.iter().any(|peer| peer.api == source.to_string() && peer.error.is_none())
    };
    let is_silent = |source: &&Endpoint| {
        endpoints.iter().zip(&answers).any(|(peer, answer)| peer == *source && answer.is_err())
    };
    let lapsed = state.source.as_ref().filter(answered_before).filter(is_silent);
    let source = serving.or(with_leases).or(lapsed).cloned();
    if round == 0 || source != state.source {
        state.source = source;
        daemon.sync_now.notify_one();
    }
    let reports = endpoints.iter().zip(answers).map(|(endpoint, answer)| PeerReport {
        api: endpoint.to_string(),
        serving: answer.as_ref().is_ok_and(|status| status.serves),
        error: answer.as_ref().err().map(|error| format!("{error:#}")),
        ha_state: answer.ok().and_then(|status| status.ha_state),
    });
    state.peers = reports.collect();
    state.write_control()
}

fn own_address_towards(daemon: &Daemon, peer: Ipv4Addr) -> Result<Ipv4Addr, String> {
    if daemon.args.server_ip.contains(&peer) {
        return Err("it is also a --server-ip; give Kea's own address".into());
    }
    sockets::own_address_towards(peer).map_err(|error| format!("{error}; check the node's routes"))
}
