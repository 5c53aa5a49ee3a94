//! JSON-RPC with a provider's program, which also asks questions of its own.

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::process::Process;
use crate::{Error, Result};

pub struct Peer {
    process: Process,
    last_id: u64,
    answers: FuturesUnordered<BoxFuture<'static, Value>>,
}

pub enum Incoming {
    Reply { id: u64, result: Result<Value, String> },
    Request { id: Value, method: String, params: Value },
    Notification { method: String, params: Value },
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Line {
    id: Option<Value>,
    method: Option<String>,
    params: Value,
    result: Value,
    error: Option<Value>,
}

impl Peer {
    pub fn new(process: Process) -> Self {
        Self { process, last_id: 0, answers: FuturesUnordered::new() }
    }

    /// Returns the id that the reply will have.
    pub fn request(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        self.process.send(&json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}));
        self.last_id
    }

    pub fn notify(&self, method: &str, params: Value) {
        self.process.send(&json!({"jsonrpc": "2.0", "method": method, "params": params}));
    }

    /// Answers a request once `result` is known. Meanwhile [`next`](Self::next) goes on reading.
    pub fn answer(&self, id: Value, result: impl Future<Output = Value> + Send + 'static) {
        self.answers
            .push(result.map(move |result| json!({"jsonrpc": "2.0", "id": id, "result": result})).boxed());
    }

    pub fn refuse(&self, id: Value) {
        let error = json!({"code": -32601, "message": "this client does not offer that"});
        self.process.send(&json!({"jsonrpc": "2.0", "id": id, "error": error}));
    }

    /// Cancel-safe. The program's exit is an error.
    pub async fn next(&mut self) -> Result<Incoming> {
        loop {
            let Line { id, method, params, result, error } = tokio::select! {
                biased;
                Some(answer) = self.answers.next() => {
                    self.process.send(&answer);
                    continue;
                }
                line = self.process.next() => line?,
            };
            match (method, id) {
                (Some(method), Some(id)) => return Ok(Incoming::Request { id, method, params }),
                (Some(method), None) => return Ok(Incoming::Notification { method, params }),
                (None, id) => {
                    let Some(id) = id.and_then(|id| id.as_u64()) else { continue };
                    return Ok(Incoming::Reply {
                        id,
                        result: error.map_or(Ok(result), |error| Err(explain(&error))),
                    });
                }
            }
        }
    }

    /// A request outside any turn, during which all else is passed over. The inner error is the program's refusal.
    pub async fn try_call(&mut self, method: &str, params: Value) -> Result<Result<Value, String>> {
        let awaited = self.request(method, params);
        loop {
            match self.next().await? {
                Incoming::Reply { id, result } if id == awaited => return Ok(result),
                Incoming::Request { id, .. } => self.refuse(id),
                _ => {}
            }
        }
    }

    pub async fn call(&mut self, method: &str, params: Value) -> Result<Value> {
        self.try_call(method, params).await?.map_err(Error::new)
    }
}

/// The words of an error object. Agents often put a model's whole JSON answer in the message.
pub fn explain(error: &Value) -> String {
    let message = error["message"].as_str().map_or_else(|| error.to_string(), String::from);
    match (serde_json::from_str::<Value>(&message), error["data"]["details"].as_str()) {
        (Ok(inner), _) if inner["error"].is_object() => explain(&inner["error"]),
        (_, Some(details)) => format!("{message}: {details}"),
        _ => message,
    }
}

/// A string field, or nothing.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// An array's items, or none.
pub fn items(value: &Value) -> std::slice::Iter<'_, Value> {
    value.as_array().map(Vec::as_slice).unwrap_or_default().iter()
}
