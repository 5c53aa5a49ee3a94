//! Looking at tasks.

use domain::{
    Aggregate, ChatId, Name, RepoId, TaskId, Time, UserId, WorkerId,
    linear::source::Source,
    pull_request::PullRequest,
    task::{PromptId, Status, Task, Usage},
};
use projections::{Projected, tasks::Filter, transcript::Said};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    Actor, Caller, OrFail, Result,
    fit::{BUDGET, Room},
    input,
    linear::SourceView,
    pull_requests, workers,
};

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TaskSummary {
    pub worktree_id: TaskId,
    pub repo_id: RepoId,
    pub title: String,
    pub branch: String,
    pub status: Status,
    pub archived: bool,
    /// Present when its text has been erased.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub erased: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forked_from: Option<crate::history::ForkedFrom>,
    pub created_at: Time,
    pub updated_at: Time,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TaskView {
    #[serde(flatten)]
    pub summary: TaskSummary,
    /// Absent only while the repository's default branch is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base_branch: Option<String>,
    pub created_by: UserId,
    pub worker_id: WorkerId,
    /// Given while the task is active. Nothing moves while it is false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker_online: Option<bool>,
    pub chats: Vec<ChatView>,
    pub usage: UsageView,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<pull_requests::PullRequestView>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<SourceView>,
    /// Why the last turn failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ChatView {
    pub chat_id: ChatId,
    pub title: String,
    pub provider: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    pub status: Status,
    /// Requests for permission, which only a person can answer.
    pub pending_prompts: Vec<PromptView>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct PromptView {
    pub id: PromptId,
    pub text: String,
}

/// Of all finished turns.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UsageView {
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// Only what agents reported.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost_usd: Option<f64>,
}

#[derive(Clone, Debug, Default)]
pub struct TaskQuery {
    pub repo: Option<RepoId>,
    pub status: Option<Status>,
    pub include_archived: bool,
    pub limit: Option<u64>,
    pub cursor: Option<TaskId>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TaskList {
    pub tasks: Vec<TaskSummary>,
    /// Present when there are older tasks: pass it as `cursor`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_cursor: Option<TaskId>,
}

pub async fn get_task(caller: &Caller, id: TaskId) -> Result<TaskView> {
    let tables = [Task::TABLE, Source::TABLE, PullRequest::TABLE];
    let [task, source, pull] = caller.together(tables.map(|table| (table, id.as_str()))).await?;
    let task = task.get(id)?;
    caller.require_sight(id, &task).await?;
    let mut view = TaskView::new(caller, id, &task, source.find()?).await?;
    view.pull_request = pull.find::<PullRequest>()?.as_ref().map(Into::into);
    if task.unfinished() {
        view.worker_online = Some(workers::presence(caller, task.worker).await?.is_online());
    }
    Ok(view)
}

pub async fn list_tasks(caller: &Caller, query: TaskQuery) -> Result<TaskList> {
    let limit = input::limit(query.limit, 25, 100)?;
    let repos = caller.visible_repos(query.repo).await?;
    let filter = Filter {
        repos,
        status: query.status,
        include_archived: query.include_archived,
        before: query.cursor,
    };
    let found =
        projections::tasks::list(&caller.app.store, caller.org, &filter, limit + 1).await.or_fail()?;
    let mut tasks: Vec<_> = found.iter().take(limit).map(|(id, task)| TaskSummary::new(*id, task)).collect();
    let more = Room(BUDGET).keep(&mut tasks) || found.len() > limit;
    Ok(TaskList { next_cursor: tasks.last().filter(|_| more).map(|task| task.worktree_id), tasks })
}

impl TaskSummary {
    pub fn new(id: TaskId, task: &Task) -> Self {
        Self {
            worktree_id: id,
            repo_id: task.repo,
            title: task.title.clone(),
            branch: task.branch.clone(),
            status: task.status(),
            archived: task.archived,
            erased: task.erased.then_some(true),
            forked_from: task.fork.as_deref().map(Into::into),
            created_at: task.created_at,
            updated_at: task.updated_at,
        }
    }
}

impl TaskView {
    pub async fn new(actor: &Actor, id: TaskId, task: &Task, source: Option<Source>) -> Result<Self> {
        let mut chats = Vec::with_capacity(task.chats.len());
        for chat in &task.chats {
            let mut pending_prompts = vec![];
            for prompt in chat.open_prompts() {
                let text = super::words(actor, id, Said::Prompt(chat.id, prompt)).await?;
                pending_prompts.push(PromptView { id: prompt, text });
            }
            chats.push(ChatView {
                chat_id: chat.id,
                title: chat.title.clone(),
                provider: chat.provider,
                model: chat.model.clone(),
                status: task.status_of(chat),
                pending_prompts,
            });
        }
        let base_branch = match &task.base_branch {
            None => actor.get::<domain::repo::Repo>(task.repo).await?.settings.default_branch,
            known => known.clone(),
        };
        let (summary, source) = (TaskSummary::new(id, task), source.map(Into::into));
        let error =
            task.last().filter(|_| summary.status == Status::Failed).and_then(|chat| chat.reason.clone());
        let (created_by, worker_id, usage) = (task.creator, task.worker, task.usage.into());
        Ok(Self {
            summary,
            base_branch,
            created_by,
            worker_id,
            worker_online: None,
            pull_request: None,
            chats,
            usage,
            source,
            error,
        })
    }

    /// Shortens prompts and names, which a person must see whole but a model need not, so that the result fits.
    pub fn fit(mut self) -> Self {
        fn shorten(texts: Vec<&mut String>) {
            let each = BUDGET / 4 / texts.len().max(1);
            for text in texts {
                if Room(each).cut(text) {
                    text.push('…');
                }
            }
        }

        let prompts = self.chats.iter_mut().flat_map(|chat| &mut chat.pending_prompts);
        shorten(prompts.map(|prompt| &mut prompt.text).collect());
        shorten(
            self.chats.iter_mut().flat_map(|chat| chat.model.iter_mut().chain([&mut chat.title])).collect(),
        );
        self
    }
}

impl From<Usage> for UsageView {
    fn from(Usage { input_tokens, output_tokens, cost_micros, .. }: Usage) -> Self {
        Self { input_tokens, output_tokens, cost_usd: cost_micros.map(|micros| micros as f64 / 1e6) }
    }
}
