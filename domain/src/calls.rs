//! The trace of a token's calls that changed nothing: reads, refusals and replays.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Aggregate, ChatId, Code, Name, RepoId, TaskId, Time, TokenId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Event {
    CallsTraced { calls: Vec<Counted> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Counted {
    #[serde(flatten)]
    pub call: Call,
    pub count: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Call {
    /// Absent when the request was refused before it was read, or named no tool that exists.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<TaskId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chat: Option<ChatId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repo: Option<RepoId>,
    /// Absent when the call succeeded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<Code>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Calls {}

impl Aggregate for Calls {
    const CATEGORY: &'static str = "calls";
    type Id = TokenId;
    type Event = Event;

    fn start(_: &Event, _: Time) -> Option<Self> {
        Some(Self {})
    }

    fn apply(&mut self, _: &Event, _: Time) {}
}
