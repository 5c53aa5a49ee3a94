//! Sending a GraphQL document, and making sense of the ways in which that fails.

use std::time::{Duration, Instant};

use domain::{Code, Failure};
use reqwest::{
    RequestBuilder, StatusCode,
    header::{AUTHORIZATION, HeaderMap, HeaderValue},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Linear;
use crate::Secret;

/// A write and the read that follows a lost reply must both fit in the minute that MCP clients wait.
const TIMEOUT: Duration = Duration::from_secs(20);
/// Linear refills its allowance steadily, so there is no need to wait for the reset, which can be an hour away.
const LONGEST_PAUSE: i64 = 60;
const MAX_REASON: usize = 1000;

pub(super) enum Login {
    Key(Secret),
    App(App),
}

pub(super) struct App {
    id: String,
    secret: Secret,
    /// Locked while a new one is fetched, so that calls which come together share it.
    token: tokio::sync::Mutex<Option<(Secret, Instant)>>,
}

impl Login {
    pub fn key(key: Secret) -> Result<Self, String> {
        if !key.expose().bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err("api_key holds a space or a character that no key has".into());
        }
        Ok(Self::Key(key))
    }

    pub fn app(id: &str, secret: Secret) -> Self {
        Self::App(App { id: id.trim().into(), secret, token: Default::default() })
    }
}

impl Linear {
    /// Runs a document made of these parts, and reads what is at `pointer` in its data.
    pub(super) async fn ask<T: DeserializeOwned>(
        &self,
        document: &[&str],
        variables: Value,
        pointer: &str,
    ) -> Result<T, Failure> {
        let body = json!({ "query": document.concat(), "variables": variables });
        let mut answer = match &self.login {
            Login::Key(key) => self.post(&body, "", key).await,
            Login::App(app) => {
                let token = self.token(app, None).await?;
                match self.post(&body, "Bearer ", &token).await {
                    // A token cannot be refreshed, and may be revoked before its time.
                    Err(failure) if failure.code == Code::LinearNotConnected => {
                        self.post(&body, "Bearer ", &self.token(app, Some(&token)).await?).await
                    }
                    answer => answer,
                }
            }
        }?;
        let found = answer.get_mut("data").and_then(|data| data.pointer_mut(pointer)).map(Value::take);
        serde_json::from_value(found.unwrap_or_default())
            .map_err(|error| self.service.unavailable(format_args!("its answer cannot be read: {error}")))
    }

    async fn post(&self, body: &Value, scheme: &str, secret: &Secret) -> Result<Value, Failure> {
        let mut authorization = HeaderValue::try_from([scheme, secret.expose()].concat())
            .map_err(|_| self.service.unavailable("it issued a token that cannot be sent"))?;
        authorization.set_sensitive(true);
        let request = self.service.client()?.post(self.url().clone()).header(AUTHORIZATION, authorization);
        self.send(request.json(body), secret).await
    }

    async fn token(&self, app: &App, refused: Option<&Secret>) -> Result<Secret, Failure> {
        let mut current = app.token.lock().await;
        if let Some((token, until)) = &*current
            && *until > Instant::now()
            && Some(token) != refused
        {
            return Ok(token.clone());
        }
        let scope = if self.intake.assignee.is_some() { "read,write,app:assignable" } else { "read,write" };
        let form = [
            ("grant_type", "client_credentials"),
            ("client_id", &app.id),
            ("client_secret", app.secret.expose()),
            ("scope", scope),
        ];
        let url = self.url().join("oauth/token").expect("a plain path");
        let granted = self.send(self.service.client()?.post(url).form(&form), &app.secret).await?;
        let token = granted["access_token"].as_str().map(Secret::new);
        let token = token.ok_or_else(|| self.service.unavailable("it issued no token"))?;
        let lifetime = Duration::from_secs(granted["expires_in"].as_u64().unwrap_or(3600).min(30 * 86_400));
        *current = Some((token.clone(), Instant::now() + lifetime.mul_f32(0.9)));
        Ok(token)
    }

    /// An answer with any error fails as a whole: a list with holes in it would pass for a complete one.
    async fn send(&self, request: RequestBuilder, secret: &Secret) -> Result<Value, Failure> {
        let lost = |error| self.service.lost(error);
        let response = request.timeout(TIMEOUT).send().await.map_err(lost)?;
        let (status, wait) = (response.status(), pause_for(response.headers()));
        let body: Value = serde_json::from_slice(&response.bytes().await.map_err(lost)?).unwrap_or_default();
        let errors = body["errors"].as_array().map_or(&[][..], Vec::as_slice);
        if status.is_success() && errors.is_empty() {
            return Ok(body);
        }
        let mut reason = secret.redact(&reason(status, &body, errors));
        reason.truncate(reason.floor_char_boundary(MAX_REASON));
        Err(match classify(status, &body, errors) {
            Code::UpstreamRateLimited => self.service.pause(wait),
            Code::Unavailable => self.service.unavailable(reason).hint("Try again shortly."),
            Code::LinearNotConnected => {
                Failure::new(Code::LinearNotConnected, format!("Linear did not let us in: {reason}"))
                    .hint("An operator can check the url and the credentials with `rivetd linear status`.")
            }
            code => Failure::new(code, format!("Linear answered: {reason}")),
        })
    }
}

fn classify(status: StatusCode, body: &Value, errors: &[Value]) -> Code {
    let said = |pointer: &str, words: &[&str]| {
        let mut texts = errors.iter().filter_map(|error| error.pointer(pointer)?.as_str());
        texts.any(|text| words.iter().any(|word| text.to_lowercase().starts_with(word)))
    };
    let is = |words: &[&str]| said("/extensions/code", words) || said("/extensions/type", words);
    match status.as_u16() {
        status if status == 429 || is(&["ratelimited"]) => Code::UpstreamRateLimited,
        status if status == 401 || is(&["authentication"]) => Code::LinearNotConnected,
        _ if said("/message", &["entity not found"]) => Code::NotFound,
        _ if is(&["invalid input", "invalid_input", "input_error", "user error"]) => Code::InvalidArgument,
        _ if is(&["forbidden", "feature", "usage limit", "graphql"]) => Code::LinearRefused,
        408 | 500.. => Code::Unavailable,
        _ if status.is_success() || is(&["internal", "lock timeout", "network"]) => Code::Unavailable,
        // Not GraphQL's way of refusing: OAuth's, or that of whatever else is at the address.
        _ if body.get("errors").is_none() && status != StatusCode::PAYLOAD_TOO_LARGE => {
            Code::LinearNotConnected
        }
        _ => Code::LinearRefused,
    }
}

fn reason(status: StatusCode, body: &Value, errors: &[Value]) -> String {
    let places = ["/message", "/extensions/userPresentableMessage", "/error", "/error_description"];
    let texts =
        errors.iter().chain([body]).flat_map(|error| places.map(|place| error.pointer(place)?.as_str()));
    let mut texts: Vec<_> = texts.flatten().collect();
    texts.dedup();
    let partial = if body["data"].is_object() { " (it gave only a part of the answer)" } else { "" };
    if texts.is_empty() { status.to_string() } else { texts.join(": ") + partial }
}

fn pause_for(headers: &HeaderMap) -> Duration {
    let number = |name: &str| headers.get(name)?.to_str().ok()?.parse::<i64>().ok();
    let resets = ["requests", "endpoint-requests", "complexity"].into_iter().filter_map(|allowance| {
        number(&format!("x-ratelimit-{allowance}-remaining")).filter(|&left| left <= 0)?;
        let at = number(&format!("x-ratelimit-{allowance}-reset"))?;
        Some((at.saturating_sub(chrono::Utc::now().timestamp_millis()) / 1000 + 1).min(LONGEST_PAUSE))
    });
    let seconds = number("retry-after").or_else(|| resets.max()).unwrap_or(LONGEST_PAUSE);
    Duration::from_secs(seconds.clamp(1, 3600).unsigned_abs())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_is_retry_after_then_the_reset_in_milliseconds_then_a_minute() {
        let pause = |pairs: &[(&str, i64)]| {
            pause_for(&pairs.iter().map(|(name, value)| (name.parse().unwrap(), (*value).into())).collect())
                .as_secs()
        };
        let now = chrono::Utc::now().timestamp_millis();
        let spent =
            |ahead| [("x-ratelimit-requests-remaining", 0), ("x-ratelimit-requests-reset", now + ahead)];
        assert_eq!(pause(&[("retry-after", 7)]), 7);
        assert!((1..=31).contains(&pause(&spent(30_000))));
        assert_eq!([pause(&spent(3_600_000)), pause(&spent(30_000)[1..])], [60, 60]);
    }
}
