//! How the other threads reach the one that owns the engine. When it is full they wait, and it
//! never waits for them.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use anyhow::{Context, Result};
use dhcp_engine::{Engine, Event, Instant};
use nix::sys::eventfd::{EfdFlags, EventFd};
use tokio::sync::{mpsc, oneshot};

use super::driver::Listener;
use super::family::Served;

const CAPACITY: usize = 64;

#[derive(Debug, thiserror::Error)]
#[error("the forwarder has ended")]
struct Gone;

/// If that is why a helper has failed, the forwarder's own result counts.
pub(super) fn unless_gone(error: anyhow::Error) -> Result<()> {
    if error.is::<Gone>() { Ok(()) } else { Err(error) }
}

type Look<P> = Box<dyn FnOnce(&Engine<P>, Instant) + Send>;

pub(super) enum Letter<P: Served> {
    Event(Event<'static, P::Config>),
    /// The socket for one `--interface`, if it is there.
    Listen(usize, Option<Listener>),
    Inspect(Look<P>),
}

pub(super) struct Mailbox<P: Served> {
    letters: mpsc::Sender<Letter<P>>,
    /// Counts the letters, so that `poll` can wait for them beside the sockets.
    bell: Arc<EventFd>,
}

pub(super) struct Inbox<P: Served> {
    letters: mpsc::Receiver<Letter<P>>,
    bell: Arc<EventFd>,
}

pub(super) fn new<P: Served>() -> Result<(Mailbox<P>, Inbox<P>)> {
    let flags = EfdFlags::EFD_SEMAPHORE | EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC;
    let bell = Arc::new(EventFd::from_flags(flags).context("cannot make an eventfd")?);
    let (sender, receiver) = mpsc::channel(CAPACITY);
    Ok((Mailbox { letters: sender, bell: bell.clone() }, Inbox { letters: receiver, bell }))
}

impl<P: Served> Clone for Mailbox<P> {
    fn clone(&self) -> Self {
        Self { letters: self.letters.clone(), bell: self.bell.clone() }
    }
}

impl<P: Served> Mailbox<P> {
    pub async fn tell(&self, event: Event<'static, P::Config>) -> Result<()> {
        self.send(Letter::Event(event)).await
    }

    /// The same from a thread without a runtime.
    pub fn tell_blocking(&self, event: Event<'static, P::Config>) -> Result<()> {
        self.letters.blocking_send(Letter::Event(event)).or(Err(Gone))?;
        self.ring()
    }

    pub async fn listen(&self, place: usize, listener: Option<Listener>) -> Result<()> {
        self.send(Letter::Listen(place, listener)).await
    }

    /// Runs `look`, which must be quick, after all that has been sent before.
    pub async fn inspect<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Engine<P>, Instant) -> T + Send + 'static,
    ) -> Result<T> {
        let (sender, seen) = oneshot::channel();
        self.send(Letter::Inspect(Box::new(|engine, now| _ = sender.send(look(engine, now)))))
            .await?;
        Ok(seen.await.or(Err(Gone))?)
    }

    async fn send(&self, letter: Letter<P>) -> Result<()> {
        self.letters.send(letter).await.or(Err(Gone))?;
        self.ring()
    }

    fn ring(&self) -> Result<()> {
        Ok(self.bell.write(1).map(drop)?)
    }
}

impl<P: Served> Inbox<P> {
    pub fn next(&mut self) -> Option<Letter<P>> {
        self.bell.read().ok()?;
        self.letters.try_recv().ok()
    }
}

impl<P: Served> AsFd for Inbox<P> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}
