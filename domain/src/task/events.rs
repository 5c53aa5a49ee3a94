//! The stored format of a task's stream.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ChatId, MessageId, Name, RepoId, RunId, Sha, TaskId, UserId, WorkerId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Event {
    TaskCreated {
        repo: RepoId,
        creator: UserId,
        worker: WorkerId,
        /// The creator asked for this very worker, so the task never moves.
        pinned: bool,
        /// A label that its worker must have.
        label: Option<Name>,
        needs_approval: bool,
        #[serde(default)]
        text: TaskText,
    },
    TaskApproved {},
    TaskRejected {},
    /// Only before any run was claimed.
    TaskMoved {
        worker: WorkerId,
    },
    ChatCreated {
        chat: ChatId,
        provider: Name,
        #[serde(default)]
        text: ChatText,
    },
    /// Its words are in the transcript's `MessageSent`.
    MessageQueued {
        chat: ChatId,
        message: MessageId,
    },
    RunClaimed {
        chat: ChatId,
        run: RunId,
    },
    CheckoutPrepared {
        base: Sha,
        #[serde(default)]
        text: CheckoutText,
    },
    AgentStarted {
        chat: ChatId,
    },
    PromptOpened {
        chat: ChatId,
        prompt: PromptId,
    },
    PromptAnswered {
        chat: ChatId,
        prompt: PromptId,
        allow: bool,
        always: bool,
    },
    /// The agent got the answer, or no longer asks.
    PromptClosed {
        chat: ChatId,
        prompt: PromptId,
    },
    CancelRequested {
        chat: ChatId,
    },
    /// Cancelled before a worker took it up.
    QueuedRunCancelled {
        chat: ChatId,
    },
    RunEnded {
        chat: ChatId,
        run: RunId,
        provider: Name,
        outcome: Outcome,
        /// The last message that the agent took in.
        consumed: Option<MessageId>,
        usage: Usage,
        /// A commit that holds the whole checkout as the turn left it.
        checkpoint: Option<Sha>,
        #[serde(default)]
        text: Ending,
    },
    /// A person gave up on a run whose worker is gone.
    RunAbandoned {
        chat: ChatId,
        run: RunId,
    },
    TaskArchived {},
    TaskRestored {},
    /// The task starts from another's turn: with its files, and with copies of its conversation's entries.
    TaskForked {
        from: TaskId,
        turn: u32,
        checkpoint: Sha,
        /// The conversation that goes on from that turn, and how the turn ended.
        chat: ChatId,
        outcome: Outcome,
        /// How many entries were copied.
        entries: u64,
    },
    /// The worker removed the archived task's checkout, after taking this checkpoint.
    CheckoutFreed {
        checkpoint: Option<Sha>,
    },
    /// It stays archived for good. The `TextErased` of the same append takes its text.
    TaskErased {},
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TaskText {
    pub title: String,
    pub branch: String,
    /// Absent when the task starts from the default branch.
    pub base_branch: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChatText {
    pub title: String,
    pub model: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CheckoutText {
    pub base_branch: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ending {
    /// Why a turn did not end as `done`.
    pub reason: Option<String>,
    /// The model that the agent says it used.
    pub model: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Done,
    /// A budget stopped the turn where it stood.
    Limit,
    Failed,
    Cancelled,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// Millionths of a US dollar. Absent, not zero, when the agent does not report it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost_micros: Option<u64>,
    #[serde(default)]
    pub tool_calls: u64,
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.input_tokens = self.input_tokens.saturating_add(more.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(more.output_tokens);
        self.tool_calls = self.tool_calls.saturating_add(more.tool_calls);
        self.cost_micros =
            [self.cost_micros, more.cost_micros].into_iter().flatten().reduce(u64::saturating_add);
    }
}

crate::values::word! {
    /// Names a permission prompt and the incarnation of the session that raised it, so that a late answer
    /// cannot approve another command.
    PromptId, 64, "^[0-9a-z._-]+$", "a prompt id", |word| crate::values::made_of(word, "._-")
}
