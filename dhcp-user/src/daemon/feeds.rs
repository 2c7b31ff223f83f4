//! Carries feeds over HTTP: this node's to whoever asks, and each sibling's to the engine.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use axum::body::Body;
use dhcp_engine::Event;
use dhcp_engine::siblings::{Line, Listed, Name};
use reqwest::{Client, StatusCode, redirect};
use tokio::sync::broadcast::{self, error::TryRecvError};
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::bytes::BytesMut;
use tokio_util::codec::{Decoder, LinesCodec};
use tokio_util::task::AbortOnDropHandle;

use super::family::Served;
use super::mailbox::Mailbox;
use crate::status::routes_of;

pub(super) const PATH: &str = "/feed";
/// A reader that falls this many lines behind what its socket holds loses its connection.
const BACKLOG: usize = 4096;
/// Lines are sent, and handed to the engine, in batches of about this size at most.
const BATCH_BYTES: usize = 16 << 10;
/// Handing over fewer costs as much.
const SMALLEST_BATCH: usize = 1 << 10;
/// Between two batches, so that lines gather, and no sibling can take all of the forwarder's time.
const PAUSE: Duration = Duration::from_millis(1);
const PATIENCE: Duration = Duration::from_secs(4);
const RETRY: Duration = Duration::from_millis(500);

pub(super) fn own() -> broadcast::Sender<Line> {
    broadcast::Sender::new(BACKLOG)
}

/// All lines from now on. It ends where one would be missing.
pub(super) fn body(feed: &broadcast::Sender<Line>) -> Body {
    Body::from_stream(futures_util::stream::unfold(feed.subscribe(), |mut lines| async {
        sleep(PAUSE).await;
        let mut text = Vec::new();
        lines.recv().await.ok()?.write(&mut text);
        while text.len() < BATCH_BYTES {
            match lines.try_recv() {
                Ok(line) => line.write(&mut text),
                Err(TryRecvError::Empty) => break,
                Err(_) => return None,
            }
        }
        Some((Ok::<_, Infallible>(text), lines))
    }))
}

/// Listens to every sibling in `list`, as that changes.
pub(super) async fn follow<P: Served>(
    mut list: watch::Receiver<Vec<Listed>>,
    mailbox: Mailbox<P>,
) -> Result<()> {
    let client = Client::builder().no_proxy().redirect(redirect::Policy::none());
    let client = client.tls_certs_only([]).connect_timeout(PATIENCE).read_timeout(PATIENCE);
    let client = client.build().context("cannot set up HTTP for the siblings")?;
    let mut listeners = HashMap::<Name, AbortOnDropHandle<_>>::new();
    loop {
        let listed = list.borrow_and_update().clone();
        listeners.retain(|name, _| listed.iter().any(|sibling| sibling.name == *name));
        mailbox.tell(Event::Siblings(listed.clone())).await?;
        for Listed { name, .. } in listed {
            let listen = listen(client.clone(), name.clone(), mailbox.clone());
            listeners.entry(name).or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(listen)));
        }
        if list.changed().await.is_err() {
            return std::future::pending().await;
        }
    }
}

async fn listen<P: Served>(client: Client, name: Name, mailbox: Mailbox<P>) -> Result<()> {
    loop {
        let Err(error) = read(&client, &name, &mailbox).await;
        mailbox.tell(Event::Lost(name.clone(), error.to_string())).await?;
        sleep(RETRY).await;
    }
}

async fn read<P: Served>(client: &Client, name: &Name, mailbox: &Mailbox<P>) -> Result<Infallible> {
    let broken = |error: reqwest::Error| {
        anyhow!("{}; check that it runs, and its --listen", anyhow!(error).root_cause())
    };
    let url = format!("http://{name}{}{PATH}", routes_of(P::FAMILY));
    let mut response = client.get(url).send().await.map_err(broken)?;
    let status = response.status();
    ensure!(
        status != StatusCode::NOT_FOUND,
        P::FAMILY.pick(
            "it has no feed; upgrade it",
            "it has no feed for IPv6; upgrade it, and give it an IPv6 --server-ip"
        )
    );
    ensure!(status == StatusCode::OK, "HTTP {status}; check that this is a node's --listen");

    let garbled = || anyhow!("its feed cannot be read; check that this is a node's --listen");
    let (mut codec, mut unread) =
        (LinesCodec::new_with_max_length(Line::MAX_BYTES), BytesMut::new());
    let mut since_pause = 0;
    while let Some(chunk) = response.chunk().await.map_err(broken)? {
        for part in chunk.chunks(BATCH_BYTES) {
            unread.extend_from_slice(part);
            let mut lines = Vec::new();
            while let Some(text) = codec.decode(&mut unread).map_err(|_| garbled())? {
                lines.push(Line::parse(text.as_bytes()).ok_or_else(garbled)?);
            }
            mailbox.tell(Event::Heard(name.clone(), lines)).await?;
            since_pause += part.len().max(SMALLEST_BATCH);
            if since_pause >= BATCH_BYTES {
                since_pause = 0;
                sleep(PAUSE).await;
            }
        }
    }
    bail!("its feed has ended")
}
