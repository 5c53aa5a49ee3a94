//! Where Linear delivers changes to issues and comments. The signature stands in for a token.

use axum::{
    Json, Router,
    body::Bytes,
    extract::{Path, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::post,
};
use commands::{App, linear};
use domain::Code;

use crate::endpoint::refusal;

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
    match linear::receive(&app, &org, signature, &body).await {
        Ok(received) => Json(received).into_response(),
        Err(failure) => {
            let status = match failure.code {
                Code::Unauthenticated => StatusCode::UNAUTHORIZED,
                Code::InvalidArgument => StatusCode::BAD_REQUEST,
                // Linear delivers it again, by when the repository or the worker may be there.
                _ => StatusCode::SERVICE_UNAVAILABLE,
            };
            refusal(status, &failure)
        }
    }
}
