//! A stand-in for a language model, on loopback, that real agents cannot tell from their vendor's.
//!
//! It keeps no conversation: the [`script`] rides in the prompt, and each request is answered with the step
//! after the last one that the request mentions. So one model serves any number of agents at once.
//!
//! ```
//! use rivetd_testkit::model::{Model, Step, script};
//!
//! let model = Model::start();
//! let prompt = script([Step::write("a.txt", "hello\n"), Step::run("ls"), Step::say("Done.")]);
//! // Point an agent at `model.url()` and send it `prompt`.
//! ```

mod dialects;
mod steps;

pub use steps::{Step, script};

use std::collections::VecDeque;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use dialects::Dialect;
use steps::Move;

/// The input tokens that every reply reports.
pub const INPUT_TOKENS: u64 = 100;
/// The output tokens that every reply reports.
pub const OUTPUT_TOKENS: u64 = 10;
const FAILURE: &str = "scripted failure";

/// A running scripted model. It has a thread of its own, which ends when this is dropped.
pub struct Model {
    address: SocketAddr,
    shared: Arc<Shared>,
    _stop: oneshot::Sender<()>,
}

/// One request that the model received.
#[derive(Clone, Debug)]
pub struct Request {
    pub path: String,
    pub headers: HeaderMap,
    pub body: Value,
}

#[derive(Default)]
struct Shared {
    requests: Mutex<Vec<Request>>,
    failures: Mutex<VecDeque<(u16, &'static str)>>,
    /// Played for a prompt that carries no script.
    unscripted: Vec<Step>,
    records: bool,
}

impl Model {
    /// Starts on a free port. A prompt without a script is answered with "ok".
    pub fn start() -> Self {
        Self::spawn(0, Shared { records: true, ..Shared::default() }).expect("a free loopback port")
    }

    /// Starts for a long run, recording nothing, and plays `unscripted` for prompts that carry no script.
    pub fn serve(port: u16, unscripted: Vec<Step>) -> std::io::Result<Self> {
        Self::spawn(port, Shared { unscripted, ..Shared::default() })
    }

    /// `http://127.0.0.1:PORT`. OpenAI clients want `/v1` after it.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Every request for a completion so far, oldest first.
    pub fn requests(&self) -> Vec<Request> {
        self.shared.requests.lock().clone()
    }

    /// Whether any request held this text: what an agent tells its model has left the machine.
    pub fn saw(&self, text: &str) -> bool {
        self.shared.requests.lock().iter().any(|request| request.mentions(text))
    }

    /// Answers the next requests with these HTTP statuses, whatever their scripts say.
    pub fn fail_next(&self, statuses: impl IntoIterator<Item = u16>) {
        self.shared.failures.lock().extend(statuses.into_iter().map(|status| (status, FAILURE)));
    }

    /// The same for one request, in a real server's words.
    pub fn refuse_next(&self, status: u16, message: &'static str) {
        self.shared.failures.lock().push_back((status, message));
    }

    fn spawn(port: u16, shared: Shared) -> std::io::Result<Self> {
        let listener = TcpListener::bind(("127.0.0.1", port))?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let shared = Arc::new(shared);
        let app =
            Router::new().fallback(answer).layer(DefaultBodyLimit::disable()).with_state(shared.clone());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (stop, stopped) = oneshot::channel();
        std::thread::spawn(move || {
            runtime.block_on(async {
                let listener = tokio::net::TcpListener::from_std(listener).expect("a registered listener");
                tokio::spawn(axum::serve(listener, app).into_future());
                let _ = stopped.await;
            })
        });
        Ok(Self { address, shared, _stop: stop })
    }
}

impl Request {
    /// Whether a string anywhere in the body holds this text.
    pub fn mentions(&self, text: &str) -> bool {
        strings(&self.body).iter().any(|string| string.contains(text))
    }

    /// The names of the tools on offer.
    pub fn tools(&self) -> Vec<&str> {
        let mut names = Vec::new();
        // For its newer models, Codex lists them in an item of the input.
        let holders = self.body["input"].as_array().into_iter().flatten().chain([&self.body]);
        for tool in holders.filter_map(|holder| holder["tools"].as_array()).flatten() {
            match tool["functionDeclarations"].as_array() {
                Some(group) => names.extend(group.iter().filter_map(|tool| tool["name"].as_str())),
                None => names.extend(
                    [&tool["name"], &tool["function"]["name"], &tool["type"]]
                        .into_iter()
                        .find_map(Value::as_str),
                ),
            }
        }
        names
    }
}

fn strings(value: &Value) -> Vec<&str> {
    match value {
        Value::String(string) => vec![string],
        Value::Array(items) => items.iter().flat_map(strings).collect(),
        Value::Object(fields) => fields.values().flat_map(strings).collect(),
        _ => Vec::new(),
    }
}

async fn answer(State(shared): State<Arc<Shared>>, uri: Uri, headers: HeaderMap, body: Bytes) -> Response {
    let path = uri.path();
    if path.ends_with("/count_tokens") || path.ends_with(":countTokens") {
        return Json(json!({"input_tokens": INPUT_TOKENS, "totalTokens": INPUT_TOKENS})).into_response();
    }
    let (Some(dialect), Ok(body)) = (Dialect::of(path), serde_json::from_slice(&body)) else {
        return failure(404, FAILURE);
    };
    let request = Request { path: path.to_owned(), headers, body };
    let (next, message) = match shared.failures.lock().pop_front() {
        Some((status, message)) => (Move::Fail(status), message),
        None => (steps::next_move(&request, &shared.unscripted), FAILURE),
    };
    let response = match next {
        Move::Fail(status) => failure(status, message),
        Move::Hang => events(Body::from_stream(
            stream::iter([Ok::<_, std::io::Error>(dialect.unfinished(&request))]).chain(stream::pending()),
        )),
        Move::Disconnect => events(dialect.unfinished(&request).into()),
        Move::Reply(reply) => match dialect.whole(&request, &reply) {
            Some(whole) => Json(whole).into_response(),
            None => events(dialect.stream(&request, &reply).concat().into()),
        },
    };
    if shared.records {
        shared.requests.lock().push(request);
    }
    response
}

fn events(body: Body) -> Response {
    ([("content-type", "text/event-stream")], body).into_response()
}

/// An error in a shape that every vendor's client reads.
fn failure(status: u16, message: &str) -> Response {
    let error = json!({"type": "invalid_request_error", "code": status, "message": message});
    let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    (status, [("retry-after", "0")], Json(json!({"type": "error", "error": error}))).into_response()
}
