//! Connections, and how long a client may take over its request. `axum::serve` would wait for ever.

use std::{pin::pin, time::Duration};

use axum::{
    Router,
    body::{Body, HttpBody},
    extract::Request,
    http::{StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    serve::Listener,
};
use futures::StreamExt;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    net::TcpListener,
    time::{Instant, timeout_at},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// For a request's headers, counted from the last reply on its connection, and again for its body.
const PATIENCE: Duration = Duration::from_secs(15);
/// Each so many bytes of a body earn one more second, so a large one can cross a slow link.
const BYTES_PER_SECOND: f64 = 8192.0;
const MAX_HEADERS: usize = 64 << 10;

/// Serves until `stopping`, and then until the calls in flight have their replies.
pub async fn serve_all(mut listener: TcpListener, router: Router, stopping: CancellationToken) {
    // `with_state` makes the routes ready once, instead of for each request.
    let router: Router = router.layer(middleware::from_fn(pace_body)).with_state(());
    let service = TowerToHyperService::new(router);
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(MAX_HEADERS);
    let connections = TaskTracker::new();
    while let Some((stream, _)) = stopping.run_until_cancelled(Listener::accept(&mut listener)).await {
        _ = stream.set_nodelay(true);
        let (connection, stopping) =
            (http.serve_connection(TokioIo::new(stream), service.clone()), stopping.child_token());
        connections.spawn(async move {
            let mut connection = pin!(connection);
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

async fn pace_body(request: Request, next: Next) -> Response {
    if request.body().is_end_stream() {
        return next.run(request).await;
    }
    let late = CancellationToken::new();
    let request = request.map(|body| paced(body, late.clone()));
    late.run_until_cancelled(next.run(request)).await.unwrap_or_else(|| {
        let why = "the request's body arrived too slowly\n";
        (StatusCode::REQUEST_TIMEOUT, [(header::CONNECTION, "close")], why).into_response()
    })
}

/// The time starts when the body is first asked for, so a slow database is not held against the client.
fn paced(body: Body, late: CancellationToken) -> Body {
    let start = (body.into_data_stream(), None, late);
    Body::from_stream(
        futures::stream::unfold(start, |(mut chunks, deadline, late)| async move {
            let deadline: Instant = Option::unwrap_or_else(deadline, || Instant::now() + PATIENCE);
            let Ok(chunk) = timeout_at(deadline, chunks.next()).await else {
                late.cancel();
                return std::future::pending().await;
            };
            let chunk = chunk?;
            let earned = chunk.as_ref().map_or(0, |bytes| bytes.len()) as f64 / BYTES_PER_SECOND;
            Some((chunk, (chunks, Some(deadline + Duration::from_secs_f64(earned)), late)))
        })
        .fuse(),
    )
}
