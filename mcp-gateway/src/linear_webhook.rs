//! Where Linear delivers changes to issues and comments. The signature stands in for a token.

use axum::{
    Json, Router,
    body::Bytes,
    extract::{Path, State},
    http::HeaderMap,
    response::{IntoResponse, Response},
    routing::post,
};
use commands::{App, linear};

use crate::endpoint::refused_delivery;

/// A body over axum's limit of 2 MB is refused unread.
pub fn router(app: App) -> Router {
    Router::new().route(&format!("{}{{org}}", linear::WEBHOOK_PATH), post(receive)).with_state(app)
}

async fn receive(
    State(app): State<App>,
    Path(org): Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let signature = headers.get("linear-signature").and_then(|value| value.to_str().ok()).unwrap_or_default();
    linear::receive(&app, &org, signature, &body).await.map(Json).map_err(refused_delivery).into_response()
}
