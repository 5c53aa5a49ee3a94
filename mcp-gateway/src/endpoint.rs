//! What happens to an HTTP request before rmcp sees it: its host, the token and its rate limit.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Json,
    body::Body,
    extract::{Request, State},
    http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use commands::{App, Denied};
use domain::{Code, Failure, TokenId, calls::Call};
use rmcp::transport::streamable_http_server::{
    StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
};

use crate::{
    Hosts,
    handler::Handler,
    meters,
    rate::CallLimiter,
    shared_rate::SharedLimiter,
    shortcut::{self, Outcome},
};

/// Room for the longest prompt, even from a client that escapes every character beyond ASCII.
pub(crate) const MAX_BODY: usize = 2 * 1024 * 1024;

/// Finds the call in the server's log, and its events in the event log.
const CORRELATION: HeaderName = HeaderName::from_static("x-correlation-id");

pub struct Endpoint {
    app: App,
    hosts: Hosts,
    limiter: CallLimiter,
    /// Where there can be other gateways.
    shared: Option<SharedLimiter>,
    protocol: StreamableHttpService<Handler, NeverSessionManager>,
}

impl Endpoint {
    pub fn new(app: App, hosts: Hosts) -> Arc<Self> {
        let config = StreamableHttpServerConfig::default()
            .with_legacy_session_mode(false)
            .with_json_response(true)
            .with_max_request_body_bytes(MAX_BODY)
            // `Hosts` checks these, for the console as well.
            .disable_allowed_hosts();
        let protocol = StreamableHttpService::new(|| Ok(Handler), Arc::default(), config);
        Arc::new(Self {
            limiter: CallLimiter::new(app.settings.limits.calls_per_minute.get()),
            shared: app.may_have_peers().then(SharedLimiter::default),
            app,
            hosts,
            protocol,
        })
    }

    async fn admit(&self, token: TokenId, arrived: Instant) -> Result<(), Duration> {
        self.limiter.admit(token, arrived)?;
        let Some(shared) = &self.shared else { return Ok(()) };
        shared.admit(&self.app, token).await.inspect_err(|_| self.limiter.refund(token, arrived))
    }
}

pub async fn serve(State(endpoint): State<Arc<Endpoint>>, request: Request) -> Response {
    if let Some(refusal) = endpoint.hosts.refusal(&request) {
        return refusal;
    }
    let Some(secret) = bearer(request.headers()) else {
        let failure = Failure::new(Code::Unauthenticated, "the request has no token");
        return denial(&failure.hint("Send the header `Authorization: Bearer rvp_...`."));
    };
    let caller = match endpoint.app.authenticate(secret).await {
        Ok(caller) => Arc::new(caller),
        Err(Denied { failure, actor }) => {
            actor.inspect(|actor| actor.trace(Call { code: Some(failure.code), ..Call::default() }));
            return denial(&failure);
        }
    };
    let (token, arrived) = (caller.metadata.token.expect("it was authenticated by a token"), Instant::now());
    if let Err(wait) = endpoint.admit(token, arrived).await {
        caller.trace(Call { code: Some(Code::RateLimited), ..Call::default() });
        return too_many(endpoint.app.settings.limits.calls_per_minute.get(), wait);
    }

    let mut response = match shortcut::serve(&caller, request).await {
        Outcome::Answered(response) => response,
        Outcome::Unusual(mut request) => {
            meters::THROUGH_RMCP.inc();
            // rmcp wants both types named, though the reply is always JSON; curl sends `*/*`.
            request
                .headers_mut()
                .insert(header::ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
            request.extensions_mut().insert(caller.clone());
            // Boxed, or every request would carry its size.
            Box::pin(endpoint.protocol.handle(request)).await.map(Body::new)
        }
    };
    if response.status() == StatusCode::ACCEPTED {
        // A notification is no call, and some clients send one after each call.
        endpoint.limiter.refund(token, arrived);
        if let Some(shared) = &endpoint.shared {
            shared.refund(token).await;
        }
    }
    // A tool has traced its own call; this is for all the other requests.
    caller.trace(Call {
        code: response.status().is_client_error().then_some(Code::InvalidArgument),
        ..Call::default()
    });
    let mut buffer = [0; 36];
    let correlation =
        HeaderValue::from_str(caller.metadata.correlation.hyphenated().encode_lower(&mut buffer));
    response.headers_mut().insert(CORRELATION, correlation.expect("a UUID is plain text"));
    response
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, secret) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.trim().split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(secret.trim())
}

pub(crate) fn refusal(status: StatusCode, failure: &Failure) -> Response {
    meters::refused(failure.code);
    (status, Json(failure)).into_response()
}

/// For a webhook. A sender that gets 503 may deliver again, by when what was missing may be there.
pub(crate) fn refused_delivery(failure: Failure) -> Response {
    let status = match failure.code {
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::InvalidArgument => StatusCode::BAD_REQUEST,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    };
    refusal(status, &failure)
}

fn denial(failure: &Failure) -> Response {
    match failure.code {
        Code::Unauthenticated => {
            ([(header::WWW_AUTHENTICATE, "Bearer")], refusal(StatusCode::UNAUTHORIZED, failure))
                .into_response()
        }
        Code::Unavailable => {
            ([(header::RETRY_AFTER, "1")], refusal(StatusCode::SERVICE_UNAVAILABLE, failure)).into_response()
        }
        Code::Forbidden => refusal(StatusCode::FORBIDDEN, failure),
        _ => refusal(StatusCode::INTERNAL_SERVER_ERROR, failure),
    }
}

fn too_many(limit: u32, wait: Duration) -> Response {
    let seconds = wait.as_secs_f64().ceil().max(1.0) as u64;
    let failure =
        Failure::new(Code::RateLimited, format!("this token has made {limit} calls within a minute")).hint(
            format!("Try again in {seconds} seconds. `waitSeconds` on rivets_get_task_output saves polling."),
        );
    ([(header::RETRY_AFTER, seconds)], refusal(StatusCode::TOO_MANY_REQUESTS, &failure)).into_response()
}
