//! What goes into an agent and what comes out, in memory and as JSON lines.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::lines::{self, Line, MAX_LINE};

/// Raised whenever an event of RPC mode changes its name or fields.
pub const PROTOCOL: u32 = 25;

/// What a front end asks of an agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Request {
    /// Starts a turn, or steers the running one. A session takes each `id` once.
    UserMessage {
        text: String,
        #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "text_or_number")]
        id: Option<String>,
    },
    /// Answers a prompt. With `always`, its exact command is allowed from then on.
    Permission {
        id: PromptRef,
        allow: bool,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        always: bool,
    },
    /// Allows these exact commands for the life of the process. Deny rules still hold.
    Allow {
        commands: Vec<String>,
    },
    /// Ends the running turn, and drops the messages that wait behind it.
    Cancel,
    Shutdown,
    /// The same as dropping the agent's input, for a host that may yet want to cancel. It has no line.
    #[serde(skip)]
    Finish,
    /// Sockets only: continues the stream after this `seq`.
    Resume {
        after: u64,
    },
}

impl Request {
    /// Reads a client's line: a request, or what is wrong with it. `None` for a blank one.
    pub(crate) fn from_line(line: Line) -> Option<Result<Self, String>> {
        match line {
            Line::Text(text) if text.trim().is_empty() => None,
            Line::Text(text) => Some(lines::parse(&text).map_err(|error| format!("not a request: {error}"))),
            Line::TooLong => Some(Err(format!("a request may be {} MiB long at most", MAX_LINE >> 20))),
        }
    }
}

impl From<String> for Request {
    fn from(text: String) -> Self {
        Self::UserMessage { text, id: None }
    }
}

impl From<&str> for Request {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

/// Names a prompt by its `id`, or by its `key`, which no later process of the session reuses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "`id` must be the number or the key of a prompt")]
pub enum PromptRef {
    Id(u64),
    Key(String),
}

impl std::fmt::Display for PromptRef {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Id(id) => id.fmt(f),
            Self::Key(key) => key.fmt(f),
        }
    }
}

/// What an agent says. Journals store these, so a variant that has been released never changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum AgentEvent {
    Ready {
        #[serde(default)]
        protocol: u32,
    },
    Info {
        text: String,
    },
    TextDelta {
        text: String,
    },
    ContextUsage {
        text: String,
    },
    ToolCall {
        #[serde(default, deserialize_with = "any_as_text")]
        id: String,
        #[serde(default)]
        name: String,
        #[serde(default)]
        input: Value,
    },
    ToolResult {
        #[serde(default, deserialize_with = "any_as_text")]
        id: String,
        #[serde(default)]
        ok: bool,
        #[serde(default)]
        text: String,
    },
    AskUser(Prompt),
    Error {
        text: String,
    },
    TurnOutcome(TurnOutcome),
    TurnEnded,

    /// A message is on record, and a turn will consume it.
    MessageAccepted {
        id: String,
        text: String,
    },
    TurnStarted,
    /// A prompt was answered or, without `allowed`, withdrawn.
    PromptClosed {
        id: u64,
        key: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        allowed: Option<bool>,
    },
    /// What `provider` needs to continue this conversation in another process: see [`Options::resume`].
    ///
    /// [`Options::resume`]: crate::Options::resume
    Resumable {
        provider: String,
        state: Value,
    },
    /// An event that this release does not know.
    #[serde(other)]
    Unknown,
}

/// A question that only a person may answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prompt {
    /// Counts from 1 for the life of the process.
    pub id: u64,
    pub text: String,
    /// The id together with the process that raised it, so that a late answer cannot approve something else.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub key: String,
    /// What [`Request::Allow`] takes to allow exactly this from now on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
}

impl Prompt {
    pub fn is(&self, named: &PromptRef) -> bool {
        match named {
            PromptRef::Id(id) => self.id == *id,
            PromptRef::Key(key) => self.key == *key || self.id.to_string() == *key,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TurnOutcome {
    pub outcome: Outcome,
    /// Why, unless the outcome is `done`.
    #[serde(default, deserialize_with = "any_as_text")]
    pub message: String,
    #[serde(flatten)]
    pub usage: Usage,
    /// The last message that this turn consumed or dropped. Any later one starts the next turn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_message: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Done,
    /// A budget stopped the turn where it stood.
    Limit,
    Cancelled,
    /// Also stands for an outcome that this release does not know, which must not pass for `done`.
    #[serde(other)]
    Error,
}

/// What one turn used.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub input_tokens: u64,
    pub output_tokens: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost_usd: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// Counted from the events, so a provider need not report it.
    #[serde(skip_serializing_if = "is_zero")]
    pub tool_calls: u64,
}

impl Usage {
    pub fn add(&mut self, more: Usage) {
        self.input_tokens = self.input_tokens.saturating_add(more.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(more.output_tokens);
        self.tool_calls = self.tool_calls.saturating_add(more.tool_calls);
        self.cost_usd = self.cost_usd.into_iter().chain(more.cost_usd).reduce(|a, b| a + b);
        self.model = more.model.or(self.model.take());
    }
}

pub(crate) fn new_message_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

/// A value as one line, newline included.
pub(crate) fn line(value: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(value).expect("lines hold only strings, numbers and string-keyed maps");
    line.push(b'\n');
    line
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

fn any_as_text<'de, D: serde::Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    Ok(text_or_number(from)?.unwrap_or_default())
}

fn text_or_number<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    match Value::deserialize(from)? {
        Value::Null => Ok(None),
        Value::String(text) => Ok(Some(text)),
        Value::Number(number) => Ok(Some(number.to_string())),
        _ => Err(serde::de::Error::custom("`id` must be a string or a number")),
    }
}
