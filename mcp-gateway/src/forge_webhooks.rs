//! Where forges report changes. A signature takes the place of a token.

use axum::{
    Router,
    body::Bytes,
    extract::{DefaultBodyLimit, Path, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::post,
};
use commands::{App, pull_requests};

use crate::endpoint::refused_delivery;

/// A delivery about a pull request or a check is far smaller.
const MAX_BODY: usize = 5 << 20;

/// It needs no [`crate::Hosts::guard`]: a forge may know the server by any name.
pub fn forge_webhooks(app: App) -> Router {
    Router::new()
        .route("/webhooks/forge/{org}", post(receive))
        .layer(DefaultBodyLimit::max(MAX_BODY))
        .with_state(app)
}

async fn receive(
    State(app): State<App>,
    Path(org): Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let signature = headers.get("x-hub-signature-256").and_then(|value| value.to_str().ok());
    match pull_requests::deliver(&app, &org, signature.unwrap_or_default(), &body).await {
        Ok(()) => StatusCode::ACCEPTED.into_response(),
        Err(failure) => refused_delivery(failure),
    }
}
