//! The routes of the server.

use std::net::SocketAddr;

use axum::Router;
use commands::App;
use mcp_gateway::Hosts;
use tokio::net::TcpListener;

use crate::config;

pub fn hosts(config: &config::Server, bound: SocketAddr) -> Hosts {
    let public = config.public_url.as_ref().and_then(url::Url::host_str);
    let names = config.allowed_hosts.iter().map(|name| name.trim()).chain(public).map(Into::into).collect();
    Hosts { names, any_address: !bound.ip().is_loopback() }
}

/// Serves until the app is stopping and the calls in flight have their replies.
pub async fn serve(listener: TcpListener, app: App, probes: Router, hosts: Hosts) {
    // Probes come under any name.
    let router = mcp_gateway::router(app.clone(), hosts.clone())
        .merge(hosts.guard(console::router(app.clone())))
        .merge(probes)
        .merge(mcp_gateway::forge_webhooks(app.clone()));
    // Signed, and often forwarded under a tunnel's name.
    let router = router.merge(mcp_gateway::linear_webhook(app.clone()));
    super::connection::serve_all(listener, router, app.stopping.clone()).await;
}
