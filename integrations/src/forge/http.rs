//! Requests to a forge's API: errors, pages, conditional reads and rate limits.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use bytes::Bytes;
use domain::{Code, Failure, repo::Forge};
use parking_lot::Mutex;
use reqwest::{
    Method, StatusCode,
    header::{self, HeaderMap, HeaderValue},
};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use crate::{Secret, http::Service};

const PAGE: usize = 100;
const MAX_PAGES: usize = 100;
const REREADS: usize = 3;
const MAX_CACHED_BYTES: usize = 16 << 20;

pub struct Api {
    kind: Forge,
    service: Service,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    scarce_until: Option<Instant>,
    /// GitHub does not count a request that it answers with "not modified".
    cached: HashMap<Url, (HeaderValue, Bytes)>,
    cached_bytes: usize,
}

pub struct Endpoint<'a> {
    api: &'a Api,
    url: Url,
    token: Secret,
}

/// An answer other than an outage or a rate limit.
pub struct Reply {
    pub status: StatusCode,
    kind: Forge,
    body: Bytes,
    token: Secret,
}

impl Api {
    pub fn new(kind: Forge, web: &Url) -> Result<Self, String> {
        let host = web.host_str().unwrap_or_default();
        let root = match kind {
            Forge::Github if host == "github.com" || host.ends_with(".ghe.com") => {
                Url::parse(&format!("https://api.{host}/"))
            }
            Forge::Github => web.join("api/v3/"),
            _ => web.join("api/v1/"),
        };
        let root = root.map_err(|error| format!("url: {error}"))?;
        Ok(Self { kind, service: Service::new(kind, root), memory: Mutex::default() })
    }

    pub fn at(&self, path: &[&str], token: Secret) -> Endpoint<'_> {
        let mut url = self.service.root.clone();
        url.path_segments_mut().expect("an HTTP address has a path").pop_if_empty().extend(path);
        Endpoint { api: self, url, token }
    }

    /// Beside the REST API on Enterprise Server, and at the root of github.com's.
    pub fn graphql(&self, token: Secret) -> Endpoint<'_> {
        Endpoint { api: self, url: self.service.root.join("../graphql").expect("a plain path"), token }
    }

    pub fn has_requests_to_spare(&self) -> bool {
        self.service.rest_of_pause().is_none()
            && self.memory.lock().scarce_until.is_none_or(|until| until <= Instant::now())
    }

    /// Sends nothing more for that long.
    pub fn pause(&self, wait: Duration) -> Failure {
        self.service.pause(wait)
    }

    /// Notes what the headers say of the rate limit, and how long to wait if this request was over it.
    fn read_limits(&self, status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Option<Duration> {
        let number = |name: &str| headers.get(name)?.to_str().ok()?.parse::<i64>().ok();
        let seconds = |seconds: i64| Duration::from_secs(seconds.clamp(1, 3600).unsigned_abs());
        let reset = number("x-ratelimit-reset").map(|at| seconds(at - chrono::Utc::now().timestamp()));
        let remaining = number("x-ratelimit-remaining");
        if let (Some(remaining), Some(limit), Some(reset)) = (remaining, number("x-ratelimit-limit"), reset) {
            self.memory.lock().scarce_until = (remaining < limit / 4).then(|| Instant::now() + reset);
        }
        let told = number("retry-after").map(seconds).or(reset.filter(|_| remaining == Some(0)));
        let limited = status == StatusCode::TOO_MANY_REQUESTS
            || status == StatusCode::FORBIDDEN
                && (told.is_some() || String::from_utf8_lossy(body).contains("rate limit"));
        limited.then(|| told.unwrap_or(Duration::from_secs(60)))
    }
}

impl Memory {
    fn cache(&mut self, url: Url, tag: HeaderValue, body: Bytes) {
        if self.cached_bytes > MAX_CACHED_BYTES {
            (self.cached, self.cached_bytes) = Default::default();
        }
        self.cached_bytes += body.len();
        self.cached_bytes -= self.cached.insert(url, (tag, body)).map_or(0, |(_, old)| old.len());
    }
}

impl Endpoint<'_> {
    pub fn query(mut self, pairs: &[(&str, &str)]) -> Self {
        self.url.query_pairs_mut().extend_pairs(pairs);
        self
    }

    pub async fn get(&self) -> Result<Reply, Failure> {
        self.request(Method::GET, None).await
    }

    pub async fn send(&self, method: Method, body: Value) -> Result<Reply, Failure> {
        self.request(method, Some(body)).await
    }

    /// The items of every page. A list that is too long fails, since a part of it could hide a failed check.
    pub async fn all<T>(&self, items: impl Fn(Reply) -> Result<Vec<T>, Failure>) -> Result<Vec<T>, Failure> {
        // Gitea cuts pages to a size that its operator chooses, so only an empty one is surely the last.
        let (size, full) = if self.api.kind == Forge::Github { ("per_page", PAGE) } else { ("limit", 1) };
        let page = |number: usize| async move {
            let page = Endpoint { api: self.api, url: self.url.clone(), token: self.token.clone() };
            page.query(&[(size, &PAGE.to_string()), ("page", &number.to_string())]).get().await
        };
        for _ in 0..REREADS {
            let first = page(1).await?;
            let start = first.body.clone();
            let (mut all, mut number) = (items(first)?, 1);
            let mut last = all.len();
            let on_first_page = last;
            while last >= full {
                if number == MAX_PAGES {
                    let message = format!("{} has more than {MAX_PAGES} pages", self.url.path());
                    return Err(Failure::new(Code::ForgeRefused, message));
                }
                number += 1;
                let found = items(page(number).await?)?;
                last = found.len();
                all.extend(found);
            }
            // A check that reports moves to the first page, and is missed if that has been read already.
            if all.len() == on_first_page || page(1).await?.body == start {
                return Ok(all);
            }
        }
        Err(Failure::new(Code::Unavailable, format!("{} keeps changing", self.url.path())))
    }

    async fn request(&self, method: Method, body: Option<Value>) -> Result<Reply, Failure> {
        let api = self.api;
        let cached = api.memory.lock().cached.get(&self.url).filter(|_| body.is_none()).cloned();
        let mut request =
            api.service.client()?.request(method, self.url.clone()).bearer_auth(self.token.expose());
        if api.kind == Forge::Github {
            request = request.header(header::ACCEPT, "application/vnd.github+json");
            request = request.header("X-GitHub-Api-Version", "2022-11-28");
        }
        if let Some((tag, _)) = &cached {
            request = request.header(header::IF_NONE_MATCH, tag);
        }
        if let Some(body) = &body {
            request = request.json(body);
        }
        let lost = |error| api.service.lost(error);
        let response = request.send().await.map_err(lost)?;
        let (mut status, headers) = (response.status(), response.headers().clone());
        let mut received = response.bytes().await.map_err(lost)?;
        if let Some(wait) = api.read_limits(status, &headers, &received) {
            return Err(api.pause(wait));
        }
        match (cached, headers.get(header::ETAG)) {
            _ if status.is_server_error() => return Err(api.service.unavailable(status)),
            (Some((_, cached)), _) if status == StatusCode::NOT_MODIFIED => {
                (status, received) = (StatusCode::OK, cached);
            }
            (_, Some(tag)) if status == StatusCode::OK && body.is_none() => {
                api.memory.lock().cache(self.url.clone(), tag.clone(), received.clone());
            }
            _ => {}
        }
        Ok(Reply { status, kind: api.kind, body: received, token: self.token.clone() })
    }
}

impl Reply {
    pub fn json<T: DeserializeOwned>(self) -> Result<T, Failure> {
        if !self.status.is_success() {
            return Err(self.refusal());
        }
        serde_json::from_slice(&self.body).map_err(|error| {
            let reason = self.token.redact(&error.to_string());
            Failure::new(Code::Unavailable, format!("the answer of {} cannot be read: {reason}", self.kind))
        })
    }

    /// `None` if there is no such thing.
    pub fn found<T: DeserializeOwned>(self) -> Result<Option<T>, Failure> {
        if self.status == StatusCode::NOT_FOUND { Ok(None) } else { self.json().map(Some) }
    }

    pub fn refusal(&self) -> Failure {
        let message = format!("{} answered {}: {}", self.kind, self.status.as_u16(), self.reason());
        match self.status.as_u16() {
            300..=308 | 401 | 403 | 404 => Failure::new(Code::ForgeNotConnected, message).hint(
                "Check the forge's url, and that its credentials are valid and may write to this repository.",
            ),
            _ => Failure::new(Code::ForgeRefused, message),
        }
    }

    pub fn reason(&self) -> String {
        let body: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        let details = body["errors"].as_array().into_iter().flatten().map(|error| match &error["message"] {
            Value::String(message) => message.clone(),
            _ => error.to_string(),
        });
        let messages = [&body["message"], &body["details"]["message"]].map(Value::as_str);
        let all = Vec::from_iter(messages.into_iter().flatten().map(String::from).chain(details));
        let reason = self.token.redact(&all.join(": "));
        match &reason[..reason.floor_char_boundary(1000)] {
            "" => self.status.canonical_reason().unwrap_or_default().into(),
            reason => reason.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_github_has_its_api_in_its_own_place() {
        for (web, rest, graphql) in [
            ("https://github.com/", "https://api.github.com/a/b%2Fc%23", "https://api.github.com/graphql"),
            ("https://x.ghe.com/", "https://api.x.ghe.com/a/b%2Fc%23", "https://api.x.ghe.com/graphql"),
            (
                "https://example.com/",
                "https://example.com/api/v3/a/b%2Fc%23",
                "https://example.com/api/graphql",
            ),
        ] {
            let api = Api::new(Forge::Github, &web.parse().unwrap()).unwrap();
            assert_eq!(api.at(&["a", "b/c#"], Secret::new("t")).url.as_str(), rest);
            assert_eq!(api.graphql(Secret::new("t")).url.as_str(), graphql);
        }
    }

    #[test]
    fn the_wait_is_retry_after_then_the_reset_then_a_minute() {
        let api = Api::new(Forge::Github, &"https://example.com/".parse().unwrap()).unwrap();
        let reset = (chrono::Utc::now().timestamp() + 1000).to_string();
        let wait = |status, pairs: &[(&str, &str)], body: &str| {
            let headers = pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            let status = StatusCode::from_u16(status).unwrap();
            api.read_limits(status, &headers.collect(), body.as_bytes()).map(|wait| wait.as_secs())
        };
        let spent = [("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", &*reset), ("retry-after", "7")];
        assert_eq!(wait(403, &spent, ""), Some(7));
        assert!(matches!(wait(403, &spent[..2], ""), Some(900..=1000)));
        assert_eq!(wait(403, &[], "You have exceeded a secondary rate limit"), Some(60));
        assert_eq!(wait(429, &[], ""), Some(60));
        assert_eq!(wait(403, &spent[1..2], "Resource not accessible"), None);

        assert!(api.has_requests_to_spare());
        wait(200, &[("x-ratelimit-remaining", "9"), ("x-ratelimit-limit", "5000"), spent[1]], "");
        assert!(!api.has_requests_to_spare());
    }
}
