//! How the other threads reach the one that owns the engine. When it is full they wait, and it
//! never waits for them.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use anyhow::{Context, Result};
use dhcp_datapath::LeaseMaps;
use dhcp_engine::{Engine, Event, Instant};
use nix::sys::eventfd::{EfdFlags, EventFd};
use tokio::sync::{mpsc, oneshot};

use super::driver::Listener;

const CAPACITY: usize = 64;
const GONE: &str = "the forwarder has ended";

type Look = Box<dyn FnOnce(&Engine<LeaseMaps>, Instant) + Send>;

pub(super) enum Letter {
    Event(Event<'static>),
    /// The socket for one `--interface`, if it is there.
    Listen(usize, Option<Listener>),
    Inspect(Look),
}

#[derive(Clone)]
pub(super) struct Mailbox {
    letters: mpsc::Sender<Letter>,
    /// Counts the letters, so that `poll` can wait for them beside the sockets.
    bell: Arc<EventFd>,
}

pub(super) struct Inbox {
    letters: mpsc::Receiver<Letter>,
    bell: Arc<EventFd>,
}

pub(super) fn new() -> Result<(Mailbox, Inbox)> {
    let flags = EfdFlags::EFD_SEMAPHORE | EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC;
    let bell = Arc::new(EventFd::from_flags(flags).context("cannot make an eventfd")?);
    let (sender, receiver) = mpsc::channel(CAPACITY);
    Ok((Mailbox { letters: sender, bell: bell.clone() }, Inbox { letters: receiver, bell }))
}

impl Mailbox {
    pub async fn tell(&self, event: Event<'static>) -> Result<()> {
        self.send(Letter::Event(event)).await
    }

    /// The same from a thread without a runtime.
    pub fn tell_blocking(&self, event: Event<'static>) -> Result<()> {
        self.letters.blocking_send(Letter::Event(event)).ok().context(GONE)?;
        self.ring()
    }

    pub async fn listen(&self, place: usize, listener: Option<Listener>) -> Result<()> {
        self.send(Letter::Listen(place, listener)).await
    }

    /// Runs `look`, which must be quick, after all that has been sent before.
    pub async fn inspect<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Engine<LeaseMaps>, Instant) -> T + Send + 'static,
    ) -> Result<T> {
        let (sender, seen) = oneshot::channel();
        self.send(Letter::Inspect(Box::new(|engine, now| _ = sender.send(look(engine, now)))))
            .await?;
        seen.await.ok().context(GONE)
    }

    async fn send(&self, letter: Letter) -> Result<()> {
        self.letters.send(letter).await.ok().context(GONE)?;
        self.ring()
    }

    fn ring(&self) -> Result<()> {
        Ok(self.bell.write(1).map(drop)?)
    }
}

impl Inbox {
    pub fn next(&mut self) -> Option<Letter> {
        self.bell.read().ok()?;
        self.letters.try_recv().ok()
    }
}

impl AsFd for Inbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}
