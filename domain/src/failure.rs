//! Why something was not done, in the form that reaches a caller.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Its message and hint are shown to the caller, so they hold no secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub code: Code,
    pub message: String,
    /// What the caller can do about it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Code {
    /// An argument is missing, unknown, of the wrong type or past a limit. The message names it.
    InvalidArgument,
    /// No such thing, or it belongs to another organisation or to a repository that you may not use.
    NotFound,
    /// The token lacks the scope that the call needs.
    InsufficientScope,
    /// The token is missing, unknown, revoked or expired. It comes as HTTP 401.
    Unauthenticated,
    /// The member is suspended or removed (HTTP 403), or the action is for owners.
    Forbidden,
    /// The token made too many calls. It comes as HTTP 429.
    RateLimited,
    /// You created too many tasks in the last hour.
    CreateRateLimited,
    /// The result would exceed 60 KB.
    ResultTooLarge,
    /// The worker that is needed cannot be reached.
    WorkerOffline,
    /// No worker that you can use has that agent ready.
    ProviderUnavailable,
    /// The task is archived.
    WorktreeArchived,
    /// A member has to approve the task first.
    AwaitingApproval,
    /// An agent is at work in the task.
    TaskRunning,
    /// The task has no checkout yet.
    CheckoutNotReady,
    /// git failed. The message gives its reason.
    GitFailed,
    /// The file is not text.
    BinaryFile,
    /// Someone else changed it first. The message gives the current revision.
    RevisionConflict,
    /// The checkout has moved on since the preparation.
    StalePreparation,
    /// That `operationId`, or a Linear tool's `clientRequestId`, was used with other inputs.
    OperationMismatch,
    /// Another git operation or a merge of the task has not finished, or a sync waits to be continued.
    OperationRunning,
    /// The remote branch has commits that the task lacks. Run `sync-upstream`.
    PushRejected,
    /// The pull request is closed or already merged.
    PullRequestClosed,
    /// The forge turned the request down. The message gives its reason.
    ForgeRefused,
    /// The pull request's head is not the one that you reviewed.
    HeadChanged,
    /// Some of the task's work is not in the pull request, or that is still a draft.
    NotPublished,
    /// A check has not finished.
    ChecksPending,
    /// A check failed.
    ChecksFailing,
    /// There are no checks, or a required one has not reported.
    ChecksMissing,
    /// The branch conflicts with its base.
    MergeConflict,
    /// The organisation has no working credentials for the repository's forge.
    ForgeNotConnected,
    /// The organisation has no working connection to Linear.
    LinearNotConnected,
    /// Linear turned the request down. The message gives its reason.
    LinearRefused,
    /// The forge or Linear asks us to slow down.
    UpstreamRateLimited,
    /// The database or a service is down or overloaded. Try again.
    Unavailable,
    /// A fault in rivetd, or stored data that it cannot read. The server's log has more.
    Internal,
}

impl Failure {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), hint: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Code::InvalidArgument, message)
    }

    pub fn not_found(what: impl std::fmt::Display) -> Self {
        Self::new(Code::NotFound, format!("{what} was not found"))
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }
}

/// A decider's refusal. Implementations match exhaustively, so a new refusal cannot go without a code.
pub trait Refuses: std::error::Error {
    fn code(&self) -> Code;

    fn hint(&self) -> Option<&'static str> {
        None
    }
}

impl<R: Refuses> From<R> for Failure {
    fn from(refusal: R) -> Self {
        Self { code: refusal.code(), message: refusal.to_string(), hint: refusal.hint().map(Into::into) }
    }
}
