//! Tools that look at tasks.

use std::time::Duration;

use commands::tasks::{self, OutputQuery, Source, TaskQuery};
use domain::{ChatId, Failure, RepoId, TaskId, checkout::Changes, task::Status};

use super::prelude::*;

pub fn register(registry: &mut Registry) {
    registry.add::<ListTasks>();
    registry.add::<GetTask>();
    registry.add::<GetTaskOutput>();
    registry.add::<ListChanges>();
    registry.add::<ReadFile>();
}

/// Lists tasks, starting with the most recently created.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ListTasks {
    /// Only this repository's tasks.
    repo_id: Option<RepoId>,
    /// Only tasks with this status.
    status: Option<Status>,
    /// Archived tasks are left out unless this is true.
    include_archived: Option<bool>,
    /// How many, from 1 to 100. The default is 25.
    limit: Option<u64>,
    /// The `nextCursor` of the page before.
    cursor: Option<TaskId>,
}

impl Tool for ListTasks {
    const NAME: &'static str = "rivets_list_tasks";
    const SCOPE: Option<Scope> = Some(Scope::TasksRead);
    const EFFECT: Effect = Effect::Read;
    type Reply = tasks::TaskList;

    async fn call(self, caller: &Caller) -> Result<Self::Reply> {
        let Self { repo_id: repo, status, include_archived, limit, cursor } = self;
        let include_archived = include_archived.unwrap_or_default();
        tasks::list_tasks(caller, TaskQuery { repo, status, include_archived, limit, cursor }).await
    }
}

/// Shows where a task stands: its status, branch, conversations, prompts that wait for a person, token usage
/// and pull request. The status `limit` means that a budget cut the turn short, so the work may be unfinished.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct GetTask {
    /// The task, as returned by `rivets_create_task`.
    worktree_id: TaskId,
}

impl Tool for GetTask {
    const NAME: &'static str = "rivets_get_task";
    const SCOPE: Option<Scope> = Some(Scope::TasksRead);
    const EFFECT: Effect = Effect::Read;
    type Reply = tasks::TaskView;

    async fn call(self, caller: &Caller) -> Result<Self::Reply> {
        Ok(tasks::get_task(caller, self.worktree_id).await?.fit())
    }
}

/// Reads a task's transcript, oldest entry first, with tool output shortened. A long answer runs on over
/// several entries. To follow a task, call again with `afterSeq` and `waitSeconds` until the status is final
/// and `hasMore` is false.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct GetTaskOutput {
    /// Read all of this task's conversations. Give this or `chatId`.
    worktree_id: Option<TaskId>,
    /// Read only this conversation.
    chat_id: Option<ChatId>,
    /// Skip entries up to this one: the `lastSeq` of your last call.
    after_seq: Option<u64>,
    /// How many entries, from 1 to 500. The default is 50.
    limit: Option<u64>,
    /// With nothing new, wait up to this long (50 at most) for an entry, unless the task has stopped or needs
    /// a person. The default is 0.
    wait_seconds: Option<f64>,
}

impl Tool for GetTaskOutput {
    const NAME: &'static str = "rivets_get_task_output";
    const SCOPE: Option<Scope> = Some(Scope::TasksRead);
    const EFFECT: Effect = Effect::Read;
    const ALWAYS_ADMITTED: bool = true;
    type Reply = tasks::Output;

    async fn call(self, caller: &Caller) -> Result<Self::Reply> {
        let source = match (self.worktree_id, self.chat_id) {
            (Some(task), Some(chat)) if caller.task_of(chat).await?.0 != task => {
                return Err(Failure::not_found(format_args!("conversation {chat} of task {task}")));
            }
            (_, Some(chat)) => Source::Chat(chat),
            (Some(task), None) => Source::Task(task),
            (None, None) => return Err(Failure::invalid("give worktreeId or chatId")),
        };
        let seconds = self.wait_seconds.unwrap_or_default().min(tasks::MAX_WAIT.as_secs_f64());
        let wait =
            Duration::try_from_secs_f64(seconds).map_err(|_| Failure::invalid("waitSeconds is negative"))?;
        let after_seq = self.after_seq.unwrap_or_default();
        tasks::output(caller, OutputQuery { source, after_seq, limit: self.limit, wait }).await
    }
}

/// Lists what a task has changed since it left its base branch, whether committed or not, new files included.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ListChanges {
    /// The task.
    worktree_id: TaskId,
    /// Add each file's unified diff, up to 40 KB for all together. If `truncated`, ask again with `paths`.
    include_diff: Option<bool>,
    /// Only these files or folders, from the repository's root. They are taken literally, not as patterns.
    paths: Option<Vec<String>>,
}

impl Tool for ListChanges {
    const NAME: &'static str = "rivets_list_changes";
    const SCOPE: Option<Scope> = Some(Scope::TasksRead);
    const EFFECT: Effect = Effect::Read;
    type Reply = Changes;

    async fn call(self, caller: &Caller) -> Result<Self::Reply> {
        let (paths, include_diff) = (self.paths.unwrap_or_default(), self.include_diff.unwrap_or_default());
        tasks::list_changes(caller, self.worktree_id, paths, include_diff).await
    }
}

/// Reads a text file as it is now in a task's worktree, up to 40,000 characters at a time.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ReadFile {
    /// The task.
    worktree_id: TaskId,
    /// From the repository's root, such as `src/main.rs`.
    path: String,
    /// How many characters to skip: the `nextOffset` of your last call.
    offset: Option<u64>,
}

impl Tool for ReadFile {
    const NAME: &'static str = "rivets_read_file";
    const SCOPE: Option<Scope> = Some(Scope::TasksRead);
    const EFFECT: Effect = Effect::Read;
    type Reply = tasks::FilePage;

    async fn call(self, caller: &Caller) -> Result<Self::Reply> {
        tasks::read_file(caller, self.worktree_id, self.path, self.offset.unwrap_or_default()).await
    }
}
