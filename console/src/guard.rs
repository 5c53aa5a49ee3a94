//! What every request passes on its way to a page, and every response on its way out.

use axum::{
    extract::{RawPathParams, Request},
    http::{HeaderMap, HeaderValue, StatusCode, header},
    response::{IntoResponse, Redirect, Response},
};
use commands::{App, Result, admin::sign_in};
use cookie::{Cookie, SameSite};
use domain::{Code, Digest, Failure};

use crate::{
    Access, Route, layout,
    routes::Handler,
    visit::{Asked, Visit, address},
};

const COOKIE: &str = "rivetd_session";
/// Room for the longest prompt when every byte of it is percent-encoded.
const MAX_BODY: usize = 2 * 1024 * 1024;

const HEADERS: [(header::HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

pub async fn serve(app: App, route: &Route, params: RawPathParams, request: Request) -> Response {
    let mut response =
        admit(app, route, params, request).await.unwrap_or_else(|failure| layout::bare_failure(&failure));
    for (name, value) in HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

async fn admit(app: App, route: &Route, params: RawPathParams, request: Request) -> Result<Response> {
    let (head, body) = request.into_parts();
    let forged = || {
        Failure::new(Code::Forbidden, "this form did not come from the console")
            .hint("Reload the page and try again.")
    };
    if route.post && from_another_site(&head.headers) {
        return Err(forged());
    }
    let body = axum::body::to_bytes(body, MAX_BODY)
        .await
        .map_err(|_| Failure::invalid("the form holds more than 2 MiB"))?;
    let encoded = if route.post { &body[..] } else { head.uri.query().unwrap_or_default().as_bytes() };
    let asked = Asked::new(app, head.uri.path(), params.iter(), encoded);
    let handle = match &route.handler {
        Handler::Public(handle) => return handle(asked).await,
        Handler::Private(handle) => handle,
    };

    let secret = session_secret(&head.headers).unwrap_or_default();
    let session = match sign_in::session(&asked.app, &secret).await {
        Err(failure) if failure.code == Code::Unauthenticated && !route.post => {
            return Ok(Redirect::to(&address("/sign-in", [("next", head.uri.path())])).into_response());
        }
        session => session?,
    };
    let csrf = Digest::of_json(&("form", &secret));
    // Compared as hashes, so that the time it takes tells nothing.
    if route.post && Digest::of(asked.get("csrf")) != Digest::of(csrf.as_str()) {
        return Err(forged());
    }
    let visit = Visit::new(asked, session, secret, csrf);
    let allowed = if route.access == Access::Owner { visit.caller().require_owner() } else { Ok(()) };
    match async {
        allowed?;
        handle(visit.clone()).await
    }
    .await
    {
        Err(failure) => layout::failure(&visit, &failure).await,
        page => page,
    }
}

/// This also covers the sign-in forms, which have no session to bind a token to.
fn from_another_site(headers: &HeaderMap) -> bool {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    match (text("sec-fetch-site"), text("origin")) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin.split_once("://").map(|(_, host)| host) != text("host"),
        (None, None) => false,
    }
}

fn session_secret(headers: &HeaderMap) -> Option<String> {
    let lines = headers.get_all(header::COOKIE).into_iter().filter_map(|line| line.to_str().ok());
    lines
        .flat_map(Cookie::split_parse)
        .flatten()
        .find(|cookie| cookie.name() == COOKIE)
        .map(|cookie| cookie.value().into())
}

/// Sends the browser on with this session, or without any.
pub async fn with_session(app: &App, secret: Option<String>, to: &str) -> Result<Response> {
    let life = secret.as_ref().map_or(0, |_| sign_in::SESSION_LIFE.as_secs());
    let cookie = Cookie::build((COOKIE, secret.unwrap_or_default()))
        .path("/")
        .http_only(true)
        .same_site(SameSite::Lax)
        .secure(app.address().await?.starts_with("https:"))
        .max_age(cookie::time::Duration::seconds(life as i64));
    Ok(([(header::SET_COOKIE, cookie.to_string())], Redirect::to(to)).into_response())
}

pub fn status_of(failure: &Failure) -> StatusCode {
    match failure.code {
        Code::InvalidArgument => StatusCode::BAD_REQUEST,
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::Forbidden => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::RateLimited => StatusCode::TOO_MANY_REQUESTS,
        Code::Unavailable | Code::WorkerOffline => StatusCode::SERVICE_UNAVAILABLE,
        Code::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        _ => StatusCode::CONFLICT,
    }
}
