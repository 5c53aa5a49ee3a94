//! A stand-in for Linear on loopback. It runs whatever GraphQL it is sent over a [`World`], and fails on request.
//!
//! With `LINEAR_SCHEMA` set, it also checks each document and its variables against Linear's own schema.

mod filter;
mod graphql;
mod schema;
mod world;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Form, Json, Router,
    body::Body,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::post,
};
use hmac::{Hmac, KeyInit, Mac};
use parking_lot::{Mutex, MutexGuard};
pub use schema::violation;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;
pub use world::World;

pub const API_KEY: &str = "lin_api_stand_in_key";
pub const CLIENT_ID: &str = "stand-in-client";
pub const CLIENT_SECRET: &str = "stand-in-client-secret";
pub const WEBHOOK_SECRET: &str = "lin_wh_stand_in_secret";

/// When dropped, it checks that no request broke the schema.
pub struct Linear {
    /// Of the GraphQL endpoint.
    pub url: String,
    state: Arc<Mutex<Service>>,
    _serving: AbortOnDropHandle<std::io::Result<()>>,
}

#[derive(Default)]
pub struct Service {
    pub world: World,
    /// The name of each operation that came, or `token`.
    pub requests: Vec<String>,
    /// Each is spent on the next operation of that name.
    pub faults: Vec<(&'static str, Fault)>,
    /// Every request is answered with 503.
    pub down: bool,
    /// The OAuth tokens that are valid.
    pub tokens: Vec<String>,
    /// The time that it has spent on working out answers.
    pub busy: Duration,
    violations: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// HTTP 400 with `RATELIMITED`, for a second.
    RateLimited,
    /// HTTP 429, for a second.
    TooManyRequests,
    /// HTTP 502 with a page of HTML.
    BadGateway,
    Forbidden,
    /// HTTP 200 with data and an error.
    Partial,
    /// It takes effect, and the connection breaks.
    LostReply,
    /// It takes effect, and no answer ever comes.
    Silence,
}

impl Linear {
    pub async fn start() -> Self {
        schema::load();
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/graphql", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new(Service::default()));
        let routes = Router::new().route("/graphql", post(graphql)).route("/oauth/token", post(token));
        let serving = axum::serve(listener, routes.with_state(state.clone())).into_future();
        Self { url, state, _serving: AbortOnDropHandle::new(tokio::spawn(serving)) }
    }

    /// A `[[linear]]` entry with an API key and a webhook secret.
    pub fn config(&self) -> String {
        format!(
            "[[linear]]\nurl = '{}'\napi_key = '{API_KEY}'\nwebhook_secret = '{WEBHOOK_SECRET}'\n",
            self.url
        )
    }

    pub fn lock(&self) -> MutexGuard<'_, Service> {
        self.state.lock()
    }

    pub fn fail(&self, operation: &'static str, fault: Fault) {
        self.lock().faults.push((operation, fault));
    }

    /// The operations since this was last asked.
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.lock().requests)
    }

    /// The bodies of the webhook deliveries that changes have caused since this was last asked.
    pub fn take_deliveries(&self) -> Vec<Value> {
        std::mem::take(&mut self.lock().world.deliveries)
    }
}

impl Drop for Linear {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.lock().violations, Vec::<String>::new(), "Linear's schema does not allow these");
        }
    }
}

/// The body of a delivery that was sent `seconds_ago`, and its signature.
pub fn sign(delivery: &Value, secret: &str, seconds_ago: i64) -> (String, String) {
    let mut delivery = delivery.clone();
    delivery["webhookTimestamp"] = json!(chrono::Utc::now().timestamp_millis() - seconds_ago * 1000);
    let body = delivery.to_string();
    let mac = Hmac::<sha2::Sha256>::new_from_slice(secret.as_bytes()).unwrap().chain_update(&body);
    (body, hex::encode(mac.finalize().into_bytes()))
}

async fn token(State(state): State<Arc<Mutex<Service>>>, Form(form): Form<Value>) -> Response {
    let mut service = state.lock();
    service.requests.push("token".into());
    let given = ["grant_type", "client_id", "client_secret"].map(|field| form[field].as_str());
    if given != ["client_credentials", CLIENT_ID, CLIENT_SECRET].map(Some) || form["scope"].is_null() {
        let refusal = json!({ "error": "invalid_client", "error_description": format!("not valid: {form}") });
        return (StatusCode::BAD_REQUEST, Json(refusal)).into_response();
    }
    let token = format!("lin_oauth_{}", crate::unique());
    service.tokens.push(token.clone());
    Json(json!({ "access_token": token, "token_type": "Bearer", "expires_in": 2_591_999 })).into_response()
}

async fn graphql(
    State(state): State<Arc<Mutex<Service>>>,
    headers: HeaderMap,
    Json(body): Json<Value>,
) -> Response {
    let authorization =
        headers.get("authorization").and_then(|value| value.to_str().ok()).unwrap_or_default();
    let response = {
        let (mut service, started) = (state.lock(), Instant::now());
        let response = service.answer(authorization, body["query"].as_str().unwrap(), &body["variables"]);
        service.busy += started.elapsed();
        response
    };
    match response {
        Some(response) => response,
        None => std::future::pending().await,
    }
}

impl Service {
    fn answer(&mut self, authorization: &str, query: &str, variables: &Value) -> Option<Response> {
        let request = graphql::Request::new(query, variables);
        self.requests.push(request.name());
        self.violations.extend(violation(query, variables));
        let fault = self.faults.iter().position(|(name, _)| *name == request.name());
        let fault = fault.map(|index| self.faults.remove(index).1);
        let refuse = |status, error: Value| (status, Json(json!({ "errors": [error] }))).into_response();

        let token = authorization
            .strip_prefix("Bearer ")
            .filter(|given| self.tokens.iter().any(|each| each == given));
        let actor = if token.is_some() { World::APP } else { World::KEY_OWNER };
        Some(match fault {
            _ if self.down => StatusCode::SERVICE_UNAVAILABLE.into_response(),
            _ if token.is_none() && authorization != API_KEY => {
                let message = format!("Authentication required, not {authorization}");
                refuse(
                    StatusCode::BAD_REQUEST,
                    error(&message, "AUTHENTICATION_ERROR", "authentication error"),
                )
            }
            Some(Fault::RateLimited) => {
                let reset = (chrono::Utc::now().timestamp_millis() + 900).to_string();
                let headers =
                    [("x-ratelimit-requests-remaining", "0"), ("x-ratelimit-requests-reset", &reset)];
                let error = error("Rate limit exceeded", "RATELIMITED", "ratelimited");
                (headers, refuse(StatusCode::BAD_REQUEST, error)).into_response()
            }
            Some(Fault::TooManyRequests) => {
                (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")]).into_response()
            }
            Some(Fault::BadGateway) => (StatusCode::BAD_GATEWAY, "<html>Bad gateway</html>").into_response(),
            Some(Fault::Forbidden) => {
                refuse(StatusCode::BAD_REQUEST, error("Invalid scope", "FORBIDDEN", "forbidden"))
            }
            _ => match (request.run(&mut self.world, actor), fault) {
                (_, Some(Fault::Silence)) => return None,
                (_, Some(Fault::LostReply)) => {
                    let broken = futures::stream::iter([Err::<&str, _>(std::io::Error::other("lost"))]);
                    Body::from_stream(broken).into_response()
                }
                (Ok(data), Some(Fault::Partial)) => {
                    let error = error("Could not load a field", "INTERNAL_SERVER_ERROR", "internal error");
                    Json(json!({ "data": data, "errors": [error] })).into_response()
                }
                (Ok(data), _) => Json(json!({ "data": data })).into_response(),
                (Err(message), _) => {
                    Json(json!({ "data": null, "errors": [error(&message, "INPUT_ERROR", "invalid input")] }))
                        .into_response()
                }
            },
        })
    }
}

fn error(message: &str, code: &str, kind: &str) -> Value {
    json!({ "message": message, "extensions": { "code": code, "type": kind } })
}
