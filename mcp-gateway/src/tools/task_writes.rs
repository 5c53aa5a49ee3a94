//! Tools that start, steer and stop tasks.

use commands::{
    tasks::{self, NewChat, NewTask},
    workers::Routing,
};
use domain::{ChatId, Name, RepoId, TaskId};

use super::prelude::*;

pub fn register(registry: &mut Registry) {
    registry.add::<CreateTask>();
    registry.add::<CreateChat>();
    registry.add::<SendMessage>();
    registry.add::<CancelTask>();
    registry.add::<ArchiveTask>();
    registry.add::<RestoreTask>();
}

/// Sets a coding agent to work on a repository, in a new worktree on a new branch. It returns at once: follow
/// the work with `rivets_get_task_output`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct CreateTask {
    /// From `rivets_list_repos`.
    repo_id: RepoId,
    /// All that the agent is told, so include the context it needs. Its first line becomes the title.
    prompt: String,
    /// Make up a new one, such as a UUID, for each task. Reuse it only to retry: you then get the same task.
    client_request_id: String,
    /// The agent, from `rivets_list_workers`. The default is yours, or else the worker's.
    provider: Option<Name>,
    /// The branch to start from. The default is the repository's default branch.
    base_branch: Option<String>,
    /// Where to run it. The default is the least busy worker that has the agent.
    routing: Option<Routing>,
    /// Links the task to an issue, and needs the scope linear:read. The agent is told only its name and title.
    linear_issue: Option<LinearIssue>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct LinearIssue {
    /// Such as `ENG-123`, or the issue's UUID.
    id: String,
}

impl Tool for CreateTask {
    const NAME: &'static str = "rivets_create_task";
    const SCOPE: Option<Scope> = Some(Scope::TasksWrite);
    const EFFECT: Effect = Effect::IdempotentWrite;
    type Reply = tasks::Created;

    async fn call(self, caller: &Caller) -> Result<Self::Reply> {
        let Self { repo_id: repo, prompt, client_request_id, provider, base_branch, routing, linear_issue } =
            self;
        let (routing, linear_issue) = (routing.unwrap_or_default(), linear_issue.map(|issue| issue.id));
        let new = NewTask { repo, prompt, provider, model: None, base_branch, routing, linear_issue };
        tasks::create_task(caller, Some(&client_request_id), &new).await
    }
}

/// Sets a second agent to work in a task's worktree. It sees the files, but not the other conversations.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct CreateChat {
    /// The task.
    worktree_id: TaskId,
    /// All that the agent is told.
    prompt: String,
    /// Make up a new one for each conversation. Reuse it only to retry: you then get the same conversation.
    client_request_id: String,
    /// The default is the prompt's first line.
    title: Option<String>,
    /// The agent. The default is the one that the task started with.
    provider: Option<Name>,
}

impl Tool for CreateChat {
    const NAME: &'static str = "rivets_create_chat";
    const SCOPE: Option<Scope> = Some(Scope::TasksWrite);
    const EFFECT: Effect = Effect::IdempotentWrite;
    type Reply = tasks::Created;

    async fn call(self, caller: &Caller) -> Result<Self::Reply> {
        let Self { worktree_id: task, prompt, client_request_id, title, provider } = self;
        tasks::create_chat(
            caller,
            Some(&client_request_id),
            &NewChat { task, prompt, title, provider, model: None },
        )
        .await
    }
}

/// Says something to a conversation's agent. One at work takes it in as soon as it can; one that has stopped
/// starts a new turn, remembering the earlier ones.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct SendMessage {
    /// The conversation.
    chat_id: ChatId,
    /// The message.
    text: String,
    /// With one, a retry does not send the message twice.
    client_request_id: Option<String>,
}

impl Tool for SendMessage {
    const NAME: &'static str = "rivets_send_message";
    const SCOPE: Option<Scope> = Some(Scope::TasksWrite);
    const EFFECT: Effect = Effect::Write;
    type Reply = tasks::Created;

    async fn call(self, caller: &Caller) -> Result<Self::Reply> {
        tasks::send_message(caller, self.client_request_id.as_deref(), self.chat_id, &self.text).await
    }
}

/// Interrupts a conversation's agent and drops the messages that wait for it. Its edits so far stay in the
/// worktree. The status turns `cancelled` once its processes have ended.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct CancelTask {
    /// The conversation to stop.
    chat_id: ChatId,
}

impl Tool for CancelTask {
    const NAME: &'static str = "rivets_cancel_task";
    const SCOPE: Option<Scope> = Some(Scope::TasksWrite);
    const EFFECT: Effect = Effect::IdempotentWrite;
    const ALWAYS_ADMITTED: bool = true;
    type Reply = tasks::ChatState;

    async fn call(self, caller: &Caller) -> Result<Self::Reply> {
        tasks::cancel(caller, self.chat_id).await
    }
}

/// Takes a task that has stopped out of the list. Its transcript and all its files are kept.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ArchiveTask {
    /// The task.
    worktree_id: TaskId,
}

impl Tool for ArchiveTask {
    const NAME: &'static str = "rivets_archive_task";
    const SCOPE: Option<Scope> = Some(Scope::TasksWrite);
    const EFFECT: Effect = Effect::IdempotentWrite;
    type Reply = tasks::TaskSummary;

    async fn call(self, caller: &Caller) -> Result<Self::Reply> {
        tasks::archive(caller, self.worktree_id).await
    }
}

/// Brings an archived task back as it was, uncommitted files included, so that work on it can go on.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct RestoreTask {
    /// The task.
    worktree_id: TaskId,
}

impl Tool for RestoreTask {
    const NAME: &'static str = "rivets_restore_task";
    const SCOPE: Option<Scope> = Some(Scope::TasksWrite);
    const EFFECT: Effect = Effect::IdempotentWrite;
    type Reply = tasks::TaskSummary;

    async fn call(self, caller: &Caller) -> Result<Self::Reply> {
        tasks::restore(caller, self.worktree_id).await
    }
}
