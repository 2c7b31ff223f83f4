//! The thread that forwards. It owns the engine, feeds it what the sockets, the clock and the other
//! threads have, and does what it says. Nothing here waits for anything but `poll`.

use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result};
use dhcp_datapath::NodeMaps;
use dhcp_datapath::clock::{now, now_ms};
use dhcp_datapath::sockets::{Requests, Sockets};
use dhcp_engine::publish::Job;
use dhcp_engine::siblings::Line;
use dhcp_engine::{Action, Engine, Event};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use prometheus_client::metrics::histogram::Histogram;
use tokio::runtime::Handle;
use tokio::sync::{Notify, broadcast, watch};
use tracing::debug;

use super::family::Served;
use super::mailbox::{Inbox, Letter, Mailbox};
use crate::kea::Api;

/// Packets from one socket, before the others get their turn.
const TURN: usize = 32;
/// With this many requests waiting, Kea has work for a millisecond. Packets are then left to gather
/// for a moment, since being woken costs more than a packet does.
const BACKLOG: usize = 12;
const GATHER: Duration = Duration::from_micros(400);

pub(super) struct Driver<P: Served> {
    pub engine: Engine<P>,
    pub inbox: Inbox<P>,
    /// One place for each `--interface`. Its socket comes by mail, as the interface may come and go.
    pub listeners: Vec<Option<Listener>>,
    pub outputs: Outputs<P>,
}

/// Where the engine's actions go.
pub(super) struct Outputs<P: Served> {
    pub sockets: Sockets,
    pub maps: NodeMaps,
    pub forward_seconds: Histogram,
    pub feed: broadcast::Sender<Line>,
    pub api: Arc<Api>,
    pub runtime: Handle,
    pub mailbox: Mailbox<P>,
    /// The engine has one compilation and one draft under way at most, which bounds this queue.
    pub jobs: mpsc::Sender<Job<P::Config>>,
    /// Touched at the end of each sync. It says whether any has completed.
    pub synced: watch::Sender<bool>,
    pub exits: bool,
}

pub(super) struct Listener {
    pub requests: Requests,
    pub tags: Arc<Tags>,
}

/// Whether requests have come with a VLAN tag, which the NIC may be hiding from the program.
#[derive(Default)]
pub(super) struct Tags {
    pub seen: AtomicBool,
    pub first_seen: Arc<Notify>,
}

impl<P: Served> Driver<P> {
    /// Returns when the engine says so.
    pub fn run(mut self) -> Result<()> {
        let mut buffer = vec![0; 1 << 16];
        while !self.outputs.exits {
            let [has_mail, has_replies, has_requests] = self.wait()?;
            let mut is_behind = has_replies && self.take_replies(&mut buffer)?;
            is_behind |= has_requests && self.take_requests()?;
            if has_mail {
                self.take_letter()?;
            }
            if now() >= self.engine.wake_at() {
                self.outputs.perform(self.engine.handle(Event::Timer, now()))?;
            }
            if !is_behind && self.engine.awaited() >= BACKLOG {
                std::thread::sleep(GATHER);
            }
        }
        Ok(())
    }

    /// Whether there is mail, a reply, and a request.
    fn wait(&self) -> Result<[bool; 3]> {
        let listeners = self.listeners.iter().flatten().map(|listener| listener.requests.as_fd());
        let all =
            [self.inbox.as_fd(), self.outputs.sockets.kea.as_fd()].into_iter().chain(listeners);
        let mut all: Vec<_> = all.map(|socket| PollFd::new(socket, PollFlags::POLLIN)).collect();
        let timeout =
            PollTimeout::try_from(self.engine.wake_at() - now()).unwrap_or(PollTimeout::MAX);
        match poll(&mut all, timeout) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(error).context("cannot wait for packets"),
        }
        let is_ready = |some: &[PollFd<'_>]| some.iter().any(|one| one.any() == Some(true));
        Ok([&all[..1], &all[1..2], &all[2..]].map(is_ready))
    }

    /// Returns whether more are waiting.
    fn take_requests(&mut self) -> Result<bool> {
        let mut is_behind = false;
        for Listener { requests, tags } in self.listeners.iter_mut().flatten() {
            for taken in 1..=TURN {
                // The one other error is that the interface went down, and it is reported once.
                let Ok((arrived, was_tagged)) = requests.receive() else { break };
                if was_tagged && !tags.seen.swap(true, Ordering::Relaxed) {
                    tags.first_seen.notify_one();
                }
                self.outputs.perform(self.engine.handle(Event::Request(arrived), now()))?;
                is_behind |= taken == TURN;
            }
        }
        Ok(is_behind)
    }

    /// Returns whether more are waiting.
    fn take_replies(&mut self, buffer: &mut [u8]) -> Result<bool> {
        for _ in 0..TURN {
            match self.outputs.sockets.kea.recv_from(buffer) {
                Ok((len, from)) => {
                    let reply = Event::Reply { from: from.ip(), payload: &buffer[..len] };
                    self.outputs.perform(self.engine.handle(reply, now()))?;
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
                Err(error) => return Err(error).context("cannot read Kea's replies"),
            }
        }
        Ok(true)
    }

    fn take_letter(&mut self) -> Result<()> {
        match self.inbox.next() {
            Some(Letter::Event(event)) => self.outputs.perform(self.engine.handle(event, now()))?,
            Some(Letter::Listen(place, listener)) => self.listeners[place] = listener,
            Some(Letter::Inspect(look)) => look(&self.engine, now()),
            None => {}
        }
        Ok(())
    }
}

impl<P: Served> Outputs<P> {
    fn perform(&mut self, actions: impl Iterator<Item = Action<P::Config>>) -> Result<()> {
        for action in actions {
            match action {
                Action::ToKea { peer, payload } => {
                    if let Err(error) =
                        self.sockets.kea.send_to(&payload, (peer, P::FAMILY.server_port()))
                    {
                        debug!("cannot send to {peer}: {error}");
                    }
                }
                Action::ToClient { interface, frame, waited } => {
                    self.maps.queues.trace_reply(interface, &frame, now_ms());
                    self.forward_seconds.observe(waited.as_secs_f64());
                    if let Err(error) = self.sockets.send_frame(interface, &frame) {
                        debug!("cannot send a reply: {error}");
                    }
                }
                Action::WriteControl(control) => self.maps.set_control(&control)?,
                // It fails only if no sibling listens.
                Action::Feed(line) => _ = self.feed.send(line),
                Action::Ask(question) => {
                    let (api, mailbox) = (self.api.clone(), self.mailbox.clone());
                    let ask = async move {
                        mailbox.tell(Event::Answer(api.ask(P::FAMILY, &question).await)).await
                    };
                    self.runtime.spawn(ask);
                }
                Action::Work(job) => {
                    self.jobs.send(job).ok().context("the config worker has ended")?
                }
                Action::SyncEnded { completed } => self.synced.send_modify(|any| *any |= completed),
                Action::Exit => self.exits = true,
            }
        }
        Ok(())
    }
}
