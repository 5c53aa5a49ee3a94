//! Answers the plainest kind of tool call without rmcp, which starts a service and three tasks for each request and
//! copies each result through a tree.
//!
//! It refuses nothing: whatever is unusual in any way goes to rmcp, which alone knows the protocol's errors.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use axum::{
    body::{Body, HttpBody},
    extract::Request,
    http::{HeaderMap, header},
    response::{IntoResponse, Response},
};
use commands::Caller;
use rmcp::model::{JsonObject, RequestId};
use serde::{Deserialize, de::IgnoredAny};

use crate::{Declared, Effect, endpoint::MAX_BODY, registry};

/// Those in which a call and its result have the form below. A later one adds headers and fields.
const REVISIONS: [&str; 3] = ["2025-03-26", "2025-06-18", "2025-11-25"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Message<'a> {
    jsonrpc: &'a str,
    id: RequestId,
    method: &'a str,
    params: Params<'a>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Params<'a> {
    name: &'a str,
    #[serde(default)]
    arguments: JsonObject,
    #[serde(default, rename = "_meta")]
    meta: BTreeMap<Cow<'a, str>, IgnoredAny>,
}

pub enum Outcome {
    Answered(Response),
    Unusual(Request),
}

pub async fn serve(caller: &Arc<Caller>, request: Request) -> Outcome {
    let small = request.body().size_hint().exact().is_some_and(|bytes| bytes <= MAX_BODY as u64);
    if !small || !plain_headers(request.headers()) {
        return Outcome::Unusual(request);
    }
    let (parts, body) = request.into_parts();
    // A body that broke off is no message, as rmcp will say.
    let body = axum::body::to_bytes(body, MAX_BODY).await.unwrap_or_default();
    let Some((id, tool, arguments)) = plain_call(&body) else {
        return Outcome::Unusual(Request::from_parts(parts, Body::from(body)));
    };
    drop((parts, body));
    let caller = caller.clone();
    let answer = async move { reply(&id, tool.call(&caller, arguments).await) };
    // A read ends when its client hangs up. A change is seen through.
    Outcome::Answered(match tool.effect {
        Effect::Read => answer.await,
        _ => tokio::spawn(answer)
            .await
            .unwrap_or_else(|_| axum::http::StatusCode::INTERNAL_SERVER_ERROR.into_response()),
    })
}

fn plain_headers(headers: &HeaderMap) -> bool {
    let plain = |(name, value): (&header::HeaderName, &header::HeaderValue)| match name.as_str() {
        "mcp-protocol-version" => {
            REVISIONS.iter().any(|known| value == known) && headers.get_all(name).iter().count() == 1
        }
        name => !name.starts_with("mcp-") && name != "last-event-id",
    };
    headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind == "application/json")
        && headers.iter().all(plain)
}

fn plain_call(body: &[u8]) -> Option<(RequestId, &'static Declared, JsonObject)> {
    // Serde would also read a struct from a list.
    let Message { jsonrpc, id, method, params } =
        serde_json::from_slice(body).ok().filter(|_| body[0] == b'{')?;
    let negotiates = params.meta.keys().any(|key| key.starts_with("io.modelcontextprotocol/"));
    let tool = registry()
        .get(params.name)
        .filter(|_| (jsonrpc, method, negotiates) == ("2.0", "tools/call", false))?;
    Some((id, tool, params.arguments))
}

/// The same JSON as [`crate::handler`] has rmcp write.
fn reply(id: &RequestId, outcome: Result<String, String>) -> Response {
    let (Ok(text) | Err(text)) = &outcome;
    let mut body = Vec::with_capacity(text.len() * 9 / 4 + 160);
    body.extend(br#"{"jsonrpc":"2.0","id":"#);
    serde_json::to_writer(&mut body, id).expect("an id is plain data");
    body.extend(br#","result":{"content":[{"type":"text","text":"#);
    serde_json::to_writer(&mut body, text).expect("text is plain data");
    let end: &[&str] = match &outcome {
        Ok(object) => &[r#"}],"structuredContent":"#, object, r#","isError":false}}"#],
        Err(_) => &[r#"}],"isError":true}}"#],
    };
    end.iter().for_each(|part| body.extend(part.as_bytes()));
    ([(header::CONTENT_TYPE, header::HeaderValue::from_static("application/json"))], body).into_response()
}
