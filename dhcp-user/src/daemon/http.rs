//! `/healthz`, `/readyz` and `/metrics`. All three only read.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use tokio::net::TcpListener;

use super::{Daemon, metrics};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(super) async fn listen(address: SocketAddr) -> Result<TcpListener> {
    let bound = TcpListener::bind(address).await;
    bound.map_err(|error| {
        anyhow!("cannot listen on {address}: {error}. Free the port, or choose another --listen")
    })
}

pub(super) async fn serve(listener: TcpListener, daemon: Arc<Daemon>) -> Result<()> {
    // One thread runs everything, so an answer shows that the forwarder is not stuck.
    let routes = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(scrape));
    Ok(axum::serve(listener, routes.with_state(daemon)).await?)
}

async fn ready(State(daemon): State<Arc<Daemon>>) -> impl IntoResponse {
    match daemon.state().unready() {
        None => (StatusCode::OK, "ready\n".to_owned()),
        Some(cause) => (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {cause}\n")),
    }
}

async fn scrape(State(daemon): State<Arc<Daemon>>) -> impl IntoResponse {
    let text = metrics::render(&daemon)
        .map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}\n")));
    text.map(|text| ([(header::CONTENT_TYPE, OPEN_METRICS)], text))
}
