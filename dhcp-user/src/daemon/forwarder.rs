//! Carries misses to Kea, and its replies back.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use dhcp_ebpf::wire::code::port;
use tracing::{debug, warn};

use super::sockets::Requests;
use super::{Daemon, State};
use dhcp_datapath::clock::now_ms;
use dhcp_engine::forward::Message;

/// With this many requests waiting, Kea has work for a millisecond. Packets are then left to gather
/// for a moment, since being woken costs more than a packet does.
const BACKLOG: usize = 12;
const GATHER: Duration = Duration::from_micros(400);

/// Forwards the requests of one interface, and sets `saw_tag` once one has had a VLAN tag.
pub(super) async fn relay_requests(
    daemon: Arc<Daemon>,
    mut requests: Requests,
    interface: u32,
    saw_tag: Arc<AtomicBool>,
) {
    loop {
        // A packet socket is always ready in a flood, and the other tasks must still run.
        tokio::task::coop::consume_budget().await;
        // The one error is that the interface went down, and it is reported once.
        let Ok((frame, was_tagged)) = requests.next().await else { continue };
        if was_tagged && !saw_tag.swap(true, Ordering::Relaxed) {
            daemon.attach_now.notify_one();
        }
        let state = &mut *daemon.state();
        if let Some(request) = state.node.on_request(frame, interface, &state.own, now_ms()) {
            daemon.send_to_kea(state, request);
        }
    }
}

pub(super) async fn relay_replies(daemon: Arc<Daemon>) -> Result<()> {
    let mut buffer = vec![0; 1 << 16];
    loop {
        let (len, SocketAddr::V4(from)) = next_reply(&daemon, &mut buffer).await? else { continue };
        let mut state = daemon.state();
        if !state.kea.contains(from.ip()) {
            state.node.counts.foreign_replies += 1;
            if state.node.counts.foreign_replies.is_power_of_two() {
                warn!("dropped a DHCP reply from {}, which is not a --kea address", from.ip());
            }
            continue;
        }
        let now = now_ms();
        let answer = state.node.on_reply(&buffer[..len], now);
        if let Some((answer, _)) = &answer {
            state.maps.queues.trace_reply(answer.interface, &answer.frame, now);
        }
        let drift_changed = state.node.drifts.changed;
        drop(state);
        if drift_changed {
            daemon.reconfigure_and_sync();
        }
        if let Some((answer, sent_ms)) = answer {
            daemon.forward_seconds.observe((now - sent_ms) as f64 / 1000.0);
            if let Err(error) = daemon.sockets.send_frame(answer.interface, &answer.frame) {
                debug!("cannot send a reply: {error}");
            }
        }
    }
}

async fn next_reply(daemon: &Daemon, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
    if let Ok(waiting) = daemon.sockets.kea.try_recv_from(buffer) {
        tokio::task::coop::consume_budget().await;
        return Ok(waiting);
    }
    if daemon.state().node.awaited() >= BACKLOG {
        // The whole thread, or each packet would still wake it.
        std::thread::sleep(GATHER);
    }
    daemon.sockets.kea.recv_from(buffer).await
}

impl Daemon {
    /// Sends to every peer: the idle one stays quiet, and needs the traffic to detect a failure.
    pub(super) fn send_to_kea(&self, state: &State, mut request: Message) {
        for (peer, own) in state.kea.iter().zip(&state.own) {
            request.header.giaddr = own.octets();
            let to = SocketAddr::from((*peer, port::SERVER));
            if let Err(error) =
                socket2::SockRef::from(&self.sockets.kea).send_to(&request.to_bytes(), &to.into())
            {
                debug!("cannot send to {peer}: {error}");
            }
        }
    }
}
