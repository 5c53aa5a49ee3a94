//! The routes of the server.

use std::net::SocketAddr;

use axum::{Router, extract::State, http::StatusCode, routing::get, serve::ListenerExt};
use commands::App;
use mcp_gateway::Hosts;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;

use crate::config;

pub fn hosts(config: &config::Server, bound: SocketAddr) -> Hosts {
    let public = config.public_url.as_ref().and_then(url::Url::host_str);
    let names = config.allowed_hosts.iter().map(|name| name.trim()).chain(public).map(Into::into).collect();
    Hosts { names, any_address: !bound.ip().is_loopback() }
}

/// Serves until the app is stopping and the calls in flight have their replies.
pub async fn serve(listener: TcpListener, app: App, hosts: Hosts) {
    // Each waiting client holds a descriptor, and the usual soft limit is 1,024.
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit { current: Some(maximum.unwrap_or(u64::MAX).min(65_536)), maximum },
    );

    // Probes come under any name, and tell nothing.
    let probes =
        Router::new().route("/healthz", get("ok\n")).route("/readyz", get(ready)).with_state(app.clone());
    let router = hosts
        .guard(mcp_gateway::router(app.clone()))
        .merge(probes)
        .merge(mcp_gateway::forge_webhooks(app.clone()));
    // Signed, and often forwarded under a tunnel's name.
    let router = router.merge(mcp_gateway::linear_webhook(app.clone()));
    let listener = listener.tap_io(|stream| _ = stream.set_nodelay(true));
    let stopping = app.stopping.clone().cancelled_owned();
    if let Err(error) = axum::serve(listener, router).with_graceful_shutdown(stopping).await {
        tracing::error!(%error, "the listener failed");
    }
}

async fn ready(State(app): State<App>) -> (StatusCode, &'static str) {
    match app.store.heads().await {
        Ok(_) if !app.stopping.is_cancelled() => (StatusCode::OK, "ready\n"),
        Ok(_) => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n"),
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "the database cannot be reached\n"),
    }
}
