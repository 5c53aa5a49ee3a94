//! Asking a model, with retries, in either vendor's dialect.

mod anthropic;
mod endpoint;
mod failure;
mod openai;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::StreamExt;
use reqwest::{Response, StatusCode};
use serde_json::Value;
use sse_stream::SseStream;

pub use endpoint::{Endpoint, is_builtin_model};
pub use failure::Failure;

use super::clip::clip;
use super::history::{Call, Message};
use super::tools::Tool;
use crate::providers::jsonrpc::text;
use crate::{Context, Error, Result, Usage};

const RETRIES: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A local server can spend minutes on a long prompt before its first byte.
const QUIET_LIMIT: Duration = Duration::from_secs(600);
const MAX_REPLY_BYTES: usize = 64 << 20;

pub struct Model {
    endpoint: Endpoint,
    client: reqwest::Client,
    context: Context,
    without_reasoning: AtomicBool,
}

pub struct Query<'a> {
    pub system: &'a str,
    pub messages: &'a [Message],
    pub tools: &'a [Tool],
    pub window: u64,
}

pub struct Reply {
    pub text: String,
    pub calls: Vec<Call>,
    pub thinking: Vec<Value>,
    pub reasoning: Option<String>,
    pub stop: Stop,
    /// The size of the conversation with this reply in it.
    pub tokens: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    Finished,
    Length,
    Refused,
}

/// One vendor's wire format.
trait Dialect: Sync {
    fn body(&self, model: &str, query: &Query) -> Value;
    /// Adds one streamed event to the reply so far.
    fn read(&self, event: &Value, draft: &mut Draft);
}

/// A reply as it arrives.
#[derive(Default)]
struct Draft {
    text: String,
    calls: Vec<DraftCall>,
    thinking: Vec<Value>,
    reasoning: Option<String>,
    stop: Option<Stop>,
    input_tokens: u64,
    output_tokens: u64,
}

#[derive(Default)]
struct DraftCall {
    index: Option<u64>,
    id: String,
    name: String,
    arguments: String,
    extra: Option<Value>,
}

impl Model {
    pub fn new(endpoint: Endpoint, context: Context) -> Result<Self> {
        let mut client = reqwest::Client::builder()
            .default_headers(endpoint.headers.clone())
            .user_agent(concat!("rivetd/", env!("CARGO_PKG_VERSION")))
            // A redirect would take the key and the code to a host that nobody chose.
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(Duration::from_secs(20))
            .read_timeout(QUIET_LIMIT);
        if endpoint.url.scheme() == "http" {
            // Loading the system's certificates would be most of the cost of a short turn.
            client = client.tls_certs_only([]);
        }
        Ok(Self {
            client: client.build().map_err(Error::new)?,
            endpoint,
            context,
            without_reasoning: false.into(),
        })
    }

    /// With `aloud`, the text is passed on as it comes.
    pub async fn ask(&self, query: &Query<'_>, aloud: bool) -> Result<Reply, Failure> {
        let mut body = self.endpoint.dialect.body(&self.endpoint.name, query);
        let mut retries = 0;
        loop {
            if self.without_reasoning.load(Ordering::Relaxed) {
                body["reasoning_effort"] = "none".into();
            }
            let mut draft = Draft::default();
            let result = self.stream(&body, &mut draft, aloud).await;
            self.context.add_usage(Usage {
                input_tokens: draft.input_tokens,
                output_tokens: draft.output_tokens,
                model: self.context.options().model.clone(),
                ..Usage::default()
            });
            let failure = match result {
                Ok(stop) => return Ok(draft.finish(stop)),
                Err(failure) if aloud && !draft.text.is_empty() => {
                    return Err(Failure { after_text: true, ..failure });
                }
                Err(failure) => failure,
            };
            if failure.wants_no_reasoning() && !self.without_reasoning.swap(true, Ordering::Relaxed) {
                self.context.info("this model takes tools only with its reasoning off, so that is off").await;
                continue;
            }
            if !failure.transient || failure.is_overflow() || retries == RETRIES {
                return Err(failure);
            }
            let pause = failure.retry_after.unwrap_or(FIRST_PAUSE * 2u32.pow(retries)).min(LONGEST_PAUSE);
            retries += 1;
            self.context
                .info(format!("{}; retry {retries} of {RETRIES} in {pause:?}", failure.message))
                .await;
            tokio::time::sleep(pause).await;
        }
    }

    async fn stream(&self, body: &Value, draft: &mut Draft, aloud: bool) -> Result<Stop, Failure> {
        let response = self.client.post(self.endpoint.url.clone()).json(body).send().await;
        let response = response.map_err(|error| self.broken(&error.without_url()))?;
        if !response.status().is_success() {
            return Err(self.refusal(response).await);
        }
        let mut received = 0;
        let bytes = response.bytes_stream().take_while(move |chunk| {
            received += chunk.as_ref().map_or(0, |chunk| chunk.len());
            std::future::ready(received <= MAX_REPLY_BYTES)
        });
        let mut events = std::pin::pin!(SseStream::from_bytes_stream(bytes));
        while let Some(event) = events.next().await {
            self.context.heard();
            let data = event.map_err(|error| self.broken(&error))?.data.unwrap_or_default();
            if data == "[DONE]" {
                break;
            }
            let Ok(event) = serde_json::from_str::<Value>(&data) else { continue };
            if !event["error"].is_null() {
                return Err(Failure::transient(format!("the model failed: {}", self.reason(&data))));
            }
            let shown = draft.text.len();
            self.endpoint.dialect.read(&event, draft);
            if aloud && draft.text.len() > shown {
                self.context.text(&draft.text[shown..]).await;
            }
        }
        draft.stop.ok_or_else(|| Failure::transient("the model's reply broke off".into()))
    }

    async fn refusal(&self, mut response: Response) -> Failure {
        let status = response.status();
        let retry_after =
            response.headers().get("retry-after").and_then(|value| value.to_str().ok()?.parse().ok());
        let mut body = Vec::new();
        while body.len() < 16 << 10
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend(chunk);
        }
        Failure {
            message: format!("the model answered {status}: {}", self.reason(&String::from_utf8_lossy(&body))),
            transient: status.is_server_error()
                || matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT),
            retry_after: retry_after.map(Duration::from_secs),
            after_text: false,
        }
    }

    /// A server's explanation, without the key that some of them quote.
    fn reason(&self, body: &str) -> String {
        let parsed: Value = serde_json::from_str(body).unwrap_or_default();
        let said = [&parsed["error"]["message"], &parsed["error"], &parsed["message"]];
        clip(&self.endpoint.redact(said.into_iter().find_map(Value::as_str).unwrap_or(body).trim()), 1000)
    }

    fn broken(&self, error: &(dyn std::error::Error + 'static)) -> Failure {
        let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
        let origin = self.endpoint.url.origin().ascii_serialization();
        Failure::transient(format!("no answer from the model at {origin}: {cause}"))
    }
}

impl Draft {
    fn finish(self, stop: Stop) -> Reply {
        let calls = self.calls.into_iter().map(DraftCall::finish).collect();
        let tokens = self.input_tokens.saturating_add(self.output_tokens);
        Reply { text: self.text, calls, thinking: self.thinking, reasoning: self.reasoning, stop, tokens }
    }
}

impl DraftCall {
    fn finish(self) -> Call {
        let arguments = if self.arguments.trim().is_empty() { "{}" } else { &self.arguments };
        let input = serde_json::from_str(arguments).map_or_else(|_| arguments.into(), Value::Object);
        let id = if self.id.is_empty() { format!("call_{}", uuid::Uuid::new_v4().simple()) } else { self.id };
        Call { id, name: self.name, input, extra: self.extra }
    }
}

/// A call's input as servers want it back: an object, even if the model wrote none.
fn as_object(input: &Value) -> Value {
    Value::Object(input.as_object().cloned().unwrap_or_default())
}

/// The text and calls that each dialect makes of these events.
#[cfg(any(test, feature = "fuzzing"))]
pub fn read_in_each_dialect(events: &[Value]) -> [(String, Vec<Call>); 2] {
    [&anthropic::Anthropic as &dyn Dialect, &openai::OpenAi].map(|dialect| {
        let mut draft = Draft::default();
        events.iter().for_each(|event| dialect.read(event, &mut draft));
        let Reply { text, calls, .. } = draft.finish(Stop::Finished);
        (text, calls)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(dialect: &dyn Dialect, events: Value) -> Reply {
        let mut draft = Draft::default();
        events.as_array().unwrap().iter().for_each(|event| dialect.read(event, &mut draft));
        let stop = draft.stop.unwrap();
        draft.finish(stop)
    }

    #[test]
    fn parallel_calls_are_kept_apart_however_a_server_numbers_them() {
        let part = |index: Value, id: &str, name: &str, arguments: &str| {
            let call = json!({"index": index, "id": id, "function": {"name": name, "arguments": arguments}});
            json!({"choices": [{"delta": {"tool_calls": [call]}}]})
        };
        let end = json!({"choices": [{"finish_reason": "tool_calls"}]});
        let interleaved = json!([
            part(json!(0), "a", "Read", "{\"n\""),
            part(json!(1), "b", "Glob", "{oops"),
            part(json!(0), "", "", ":1}"),
            end
        ]);
        let same = |index: Value| {
            json!([part(index.clone(), "a", "Read", "{\"n\":1}"), part(index, "b", "Glob", "{oops"), end])
        };
        for events in [interleaved, same(json!(0)), same(Value::Null)] {
            let calls = json!(read(&openai::OpenAi, events).calls);
            let expected = json!([{"id": "a", "name": "Read", "input": {"n": 1}}, {"id": "b", "name": "Glob", "input": "{oops"}]);
            assert_eq!(calls, expected);
        }
    }

    #[test]
    fn reasoning_goes_back_to_a_chat_server_only_if_it_sent_some() {
        let sent_back = |deltas: Value| {
            let events =
                deltas.as_array().unwrap().iter().map(|delta| json!({"choices": [{"delta": delta}]}));
            let events = events.chain([json!({"choices": [{"finish_reason": "stop"}]})]).collect();
            let Reply { text, calls, thinking, reasoning, .. } = read(&openai::OpenAi, events);
            let messages = [Message::Assistant { text, calls, thinking, reasoning }];
            let query = Query { system: "s", messages: &messages, tools: &[], window: 8 };
            openai::OpenAi.body("m", &query)["messages"][1].take()
        };
        assert_eq!(sent_back(json!([{"content": "Hi"}])), json!({"role": "assistant", "content": "Hi"}));
        let call = json!({"id": "a", "function": {"name": "Read"}, "extra_content": {"google": "signed"}});
        let rest = json!({"function": {"arguments": "{}"}});
        let message = sent_back(
            json!([{"reasoning_content": "h"}, {"reasoning_content": "m"}, {"tool_calls": [call, rest]}]),
        );
        assert_eq!(
            [&message["reasoning_content"], &message["tool_calls"][0]["extra_content"]["google"]],
            ["hm", "signed"]
        );
    }

    #[test]
    fn cached_tokens_count_and_signed_thinking_goes_back() {
        let usage =
            json!({"input_tokens": 5, "cache_read_input_tokens": 90, "cache_creation_input_tokens": 5});
        let events = json!([
            {"type": "message_start", "message": {"usage": usage}},
            {"type": "content_block_start", "content_block": {"type": "thinking", "thinking": ""}},
            {"type": "content_block_delta", "delta": {"type": "thinking_delta", "thinking": "hm"}},
            {"type": "content_block_delta", "delta": {"type": "signature_delta", "signature": "s"}},
            {"type": "content_block_delta", "delta": {"type": "text_delta", "text": "Half"}},
            {"type": "message_delta", "delta": {"stop_reason": "max_tokens"}, "usage": {"output_tokens": 7}},
        ]);
        let Reply { text, calls, thinking, reasoning, stop, tokens } = read(&anthropic::Anthropic, events);
        assert_eq!((stop, tokens), (Stop::Length, 107));

        let messages =
            [Message::Assistant { text, calls, thinking, reasoning }, Message::user("go on".into())];
        let body = anthropic::Anthropic
            .body("m", &Query { system: "s", messages: &messages, tools: &[], window: 8 });
        assert_eq!(
            body["messages"][0]["content"],
            json!([{"type": "thinking", "thinking": "hm", "signature": "s"}, {"type": "text", "text": "Half"}])
        );
    }
}
