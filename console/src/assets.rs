//! The style sheet, script and icon, which are part of the binary.

use std::sync::LazyLock;

use axum::{
    http::header,
    response::{IntoResponse, Response},
};
use commands::Result;
use domain::{Digest, Failure};

use crate::visit::Asked;

const ASSETS: [(&str, &str, &str); 3] = [
    (
        "console.css",
        "text/css",
        concat!(include_str!("../assets/base.css"), include_str!("../assets/pages.css")),
    ),
    ("console.js", "text/javascript", include_str!("../assets/console.js")),
    ("icon.svg", "image/svg+xml", include_str!("../assets/icon.svg")),
];

/// It changes with the content, so browsers can keep an asset for good.
pub fn url(name: &str) -> String {
    static VERSION: LazyLock<Digest> = LazyLock::new(|| Digest::of_json(&ASSETS));
    format!("/assets/{name}?{}", &VERSION.as_str()[..12])
}

pub async fn serve(asked: Asked) -> Result<Response> {
    let (_, kind, content) = ASSETS
        .iter()
        .find(|asset| asset.0 == asked.get("name"))
        .ok_or_else(|| Failure::not_found("that file"))?;
    let headers =
        [(header::CONTENT_TYPE, *kind), (header::CACHE_CONTROL, "public, max-age=31536000, immutable")];
    Ok((headers, *content).into_response())
}
