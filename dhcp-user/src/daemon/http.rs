//! The listener. Every route only reads.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use axum::Router;
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use hyper::server::conn::http1;
use hyper::service::{Service as _, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tracing::debug;

use super::family::Served;
use super::feeds;
use super::queries::{Queries, StatusReader};
use super::service::Service;
use super::services::Services;
use crate::history::MAX_CLIENTS;
use crate::status::routes_of;
use crate::text::json_line;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const JSON: &str = "application/json";
const JSON_LINES: &str = "application/x-ndjson";
/// One more closes another, so a new one always gets in, and descriptors stay free for Kea's API.
const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_BYTES: usize = 32 << 10;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

struct Connection {
    task: JoinHandle<()>,
    activity: watch::Receiver<Activity>,
}

#[derive(Clone, Copy)]
struct Activity {
    /// A request is being answered.
    is_busy: bool,
    since: Instant,
}

pub(super) async fn listen(address: SocketAddr) -> Result<TcpListener> {
    let bound = TcpListener::bind(address).await;
    bound.map_err(|error| {
        anyhow!("cannot listen on {address}: {error}. Free the port, or choose another --listen")
    })
}

pub(super) async fn serve(
    listener: TcpListener,
    services: Arc<Services>,
    pin_path: PathBuf,
) -> Result<()> {
    let routes = Router::new()
        .merge(services.ipv4.as_ref().map(family_routes).unwrap_or_default())
        .merge(services.ipv6.as_ref().map(family_routes).unwrap_or_default())
        .route("/healthz", get(alive))
        .route("/readyz", get(ready))
        .route("/metrics", get(scrape))
        .with_state(services)
        .route("/status", get(status))
        .with_state(Arc::new(StatusReader::new(pin_path)));
    let mut open = Vec::<Connection>::new();
    loop {
        let Ok((stream, _)) =
            listener.accept().await.inspect_err(|error| debug!("--listen: {error}"))
        else {
            tokio::time::sleep(PAUSE_AFTER_ERROR).await;
            continue;
        };
        open.retain(|connection| !connection.task.is_finished());
        if open.len() >= MAX_CONNECTIONS {
            let Connection { task, .. } = open.swap_remove(least_needed(&open));
            task.abort();
            // Only then is its descriptor free.
            let _ = task.await;
        }
        open.push(Connection::serve(stream, routes.clone()));
    }
}

fn family_routes<P: Served>(service: &Service<P>) -> Router<Arc<Services>> {
    let (feed, base) = (service.feed.clone(), routes_of(P::FAMILY));
    let feed =
        move || std::future::ready(([(header::CONTENT_TYPE, JSON_LINES)], feeds::body(&feed)));
    Router::new()
        .route(&format!("{base}{}", feeds::PATH), get(feed))
        .route(&format!("{base}/history/{{*clients}}"), get(history))
        .route(&format!("{base}/prospects/{{first}}"), get(prospects))
        .with_state(service.queries.clone())
}

/// The one that has been idle longest. If most are busy, that would be a newcomer whose request is
/// still on its way, so then it is the oldest.
fn least_needed(open: &[Connection]) -> usize {
    let all = Vec::from_iter(open.iter().map(|connection| *connection.activity.borrow()));
    let spares_busy = all.iter().filter(|activity| activity.is_busy).count() <= all.len() / 2;
    (0..all.len()).min_by_key(|&i| (spares_busy && all[i].is_busy, all[i].since)).unwrap_or(0)
}

impl Connection {
    fn serve(stream: TcpStream, routes: Router) -> Self {
        // A hint must not wait for the next.
        let _ = stream.set_nodelay(true);
        let now = |is_busy| Activity { is_busy, since: Instant::now() };
        let (noted, activity) = watch::channel(now(false));
        let routes = TowerToHyperService::new(routes);
        let answer = service_fn(move |request: hyper::Request<_>| {
            let goes_on = request.uri().path().ends_with(feeds::PATH);
            noted.send_replace(now(true));
            let (response, noted) = (routes.call(request), noted.clone());
            async move {
                let response = response.await;
                noted.send_replace(now(goes_on));
                response
            }
        });
        let connection = http1::Builder::new()
            .max_buf_size(MAX_REQUEST_BYTES)
            .serve_connection(TokioIo::new(stream), answer);
        // What goes wrong with a connection is its client's affair.
        Self { task: tokio::spawn(async { _ = connection.await }), activity }
    }
}

/// An answer shows that no forwarder is stuck.
async fn alive(State(services): State<Arc<Services>>) -> impl IntoResponse {
    services.are_alive().await.map(|()| "ok\n").map_err(failure)
}

async fn ready(State(services): State<Arc<Services>>) -> impl IntoResponse {
    match services.unready().await.map_err(failure)? {
        None => Ok("ready\n"),
        Some(cause) => Err((StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {cause}\n"))),
    }
}

async fn scrape(State(services): State<Arc<Services>>) -> impl IntoResponse {
    let text = services.metrics().await.map_err(failure);
    text.map(|text| ([(header::CONTENT_TYPE, OPEN_METRICS)], text))
}

async fn status(State(reader): State<Arc<StatusReader>>) -> impl IntoResponse {
    as_json(reader.status().await)
}

async fn history<P: Served>(
    State(queries): State<Arc<Queries<P>>>,
    Path(clients): Path<String>,
) -> impl IntoResponse {
    let clients: Result<_, &str> = clients.split(',').take(MAX_CLIENTS).map(str::parse).collect();
    let clients = clients.map_err(|why| (StatusCode::BAD_REQUEST, format!("{why}\n")))?;
    as_json(queries.history(clients).await.and_then(|recalled| Ok(json_line(&recalled)?)))
}

async fn prospects<P: Served>(
    State(queries): State<Arc<Queries<P>>>,
    Path(first): Path<IpAddr>,
) -> impl IntoResponse {
    as_json(queries.prospects(first).await.and_then(|page| Ok(json_line(&page)?)))
}

fn as_json(text: Result<String>) -> Result<impl IntoResponse, (StatusCode, String)> {
    text.map(|text| ([(header::CONTENT_TYPE, JSON)], text + "\n")).map_err(failure)
}

fn failure(error: anyhow::Error) -> (StatusCode, String) {
    (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}\n"))
}
