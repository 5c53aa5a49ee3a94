//! Accepting connections, up to a limit. `axum::serve` has none, and would wait for ever on a slow client.

use std::{pin::pin, sync::Arc};

use axum::{Router, extract::Request, serve::Listener};
use futures::TryFutureExt;
use hyper::{
    body::Incoming,
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{net::TcpListener, sync::Semaphore};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::pace::{Late, PATIENCE};

const MAX_HEADERS: usize = 64 << 10;
const MAX_DESCRIPTORS: u64 = 32_768;

/// Serves until `stopping`, and then until the calls in flight have their replies.
pub async fn serve_all(mut listener: TcpListener, router: Router, stopping: CancellationToken) {
    // `with_state` makes the routes ready once, instead of for each request.
    let routes = TowerToHyperService::new(router.with_state(()));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(MAX_HEADERS);
    let (connections, places) = (TaskTracker::new(), Arc::new(Semaphore::new(most_connections())));
    let mut accept = async || (places.clone().acquire_owned().await, Listener::accept(&mut listener).await.0);
    while let Some((place, stream)) = stopping.run_until_cancelled(accept()).await {
        _ = stream.set_nodelay(true);
        let (routes, late) = (routes.clone(), Late::default());
        let service = service_fn(move |request: Request<Incoming>| {
            let late = late.clone();
            routes.call(request.map(|body| late.pace(body))).map_ok(move |response| late.explain(response))
        });
        let (connection, stopping) =
            (http.serve_connection(TokioIo::new(stream), service), stopping.child_token());
        connections.spawn(async move {
            let (mut connection, _place) = (pin!(connection), place);
            if stopping.run_until_cancelled(connection.as_mut()).await.is_none() {
                connection.as_mut().graceful_shutdown();
                _ = connection.await;
            }
        });
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}

/// Half of the descriptors, so that clients cannot take those that the store, git and agents need.
fn most_connections() -> usize {
    // Each waiting client holds one, and the usual soft limit is 1,024.
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(MAX_DESCRIPTORS);
    _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    (getrlimit(Resource::Nofile).current.unwrap_or(wanted) / 2) as usize
}
