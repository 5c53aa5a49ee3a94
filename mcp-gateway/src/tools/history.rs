//! Tools that look into the past, and the one that starts again from it.

use chrono::Utc;
use commands::history::{self, Dimension, Moment, NewFork, Page, SearchQuery, StatsQuery};
use domain::{Failure, Name, RepoId, TaskId};
use serde_json::Value;

use super::prelude::*;

pub fn register(registry: &mut Registry) {
    registry.add::<TaskHistory>();
    registry.add::<Search>();
    registry.add::<Stats>();
    registry.add::<ForkTask>();
}

/// Who did what to a task, oldest first: each event with its member, token, tool and cause, reads and refusals
/// included, and the task's finished turns. With `asOf`, also what the task looked like at that moment.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct TaskHistory {
    /// The task.
    worktree_id: TaskId,
    /// An event's `position`, or a time such as `2027-01-31T14:05:00Z`. The result then has the status, transcript,
    /// draft and pull request as they were, and no later event.
    #[schemars(with = "Option<String>")]
    as_of: Option<Value>,
    /// With `asOf`: read the transcript on from this entry. The default is to show its end.
    after_seq: Option<u64>,
    /// How many events, from 1 to 500. The default is 50.
    limit: Option<u64>,
    /// The `nextCursor` of the page before.
    cursor: Option<u64>,
}

impl Tool for TaskHistory {
    const NAME: &'static str = "rivets_task_history";
    const SCOPE: Option<Scope> = Some(Scope::HistoryRead);
    const EFFECT: Effect = Effect::Read;
    type Reply = history::TaskHistory;

    async fn call(self, caller: &Caller) -> Result<Self::Reply> {
        // A position may come as a number too.
        let text = self.as_of.map(|value| value.as_str().map_or_else(|| value.to_string(), Into::into));
        let moment = text.map(|text| Moment::parse(&text, &Utc).map_err(naming("asOf"))).transpose()?;
        let page = Page { newest_first: false, cursor: self.cursor, limit: self.limit };
        history::task_history(caller, self.worktree_id, moment, self.after_seq, page).await
    }
}

/// Finds the prompts and transcript entries that have all the words of a query, newest first.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Search {
    /// Any text. Whole words match, whatever their case, accents and order. There are no operators.
    query: String,
    /// Only in this repository's tasks.
    repo_id: Option<RepoId>,
    /// Only in this task.
    worktree_id: Option<TaskId>,
    /// From 1 to 100. The default is 20.
    limit: Option<u64>,
    /// The `nextCursor` of the page before.
    cursor: Option<u64>,
}

impl Tool for Search {
    const NAME: &'static str = "rivets_search";
    const SCOPE: Option<Scope> = Some(Scope::HistoryRead);
    const EFFECT: Effect = Effect::Read;
    type Reply = history::Hits;

    async fn call(self, caller: &Caller) -> Result<Self::Reply> {
        let Self { query: text, repo_id: repo, worktree_id: task, limit, cursor } = self;
        history::search(caller, SearchQuery { text, repo, task, limit, cursor }).await
    }
}

/// Counts tasks, turns, outcomes, tokens, cost, tool calls and merges in the repositories that you may use.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Stats {
    /// What to break the total down by.
    group_by: Option<Vec<Dimension>>,
    /// Only this repository.
    repo_id: Option<RepoId>,
    /// The first day, in UTC, such as `2027-01-31`, or how long ago, such as `30d`. The default is all time.
    since: Option<String>,
    /// The last day, in the same way.
    until: Option<String>,
}

impl Tool for Stats {
    const NAME: &'static str = "rivets_stats";
    const SCOPE: Option<Scope> = Some(Scope::HistoryRead);
    const EFFECT: Effect = Effect::Read;
    type Reply = history::Stats;

    async fn call(self, caller: &Caller) -> Result<Self::Reply> {
        let day = |name, text: Option<String>| {
            text.map(|text| history::day(&text).map_err(naming(name))).transpose()
        };
        let (since, until) = (day("since", self.since)?, day("until", self.until)?);
        let query = StatsQuery {
            by: self.group_by.unwrap_or_default(),
            repo: self.repo_id,
            member: None,
            since,
            until,
        };
        Ok(history::stats(caller, &query).await?.fit())
    }
}

/// Starts a new task from a finished turn of another: with its files as that turn left them, and its conversation
/// up to there. The original does not change.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ForkTask {
    /// The original.
    worktree_id: TaskId,
    /// Make up a new one, such as a UUID, for each fork. Reuse it only to retry: you then get the same fork.
    client_request_id: Option<String>,
    /// Turns count from 1, as `rivets_task_history` lists them. The default is the last.
    turn: Option<u32>,
    /// What the agent is to do next. Without it, no agent starts until you send a message.
    prompt: Option<String>,
    /// Another agent, from `rivets_list_workers`. The default is the one that ran the turn.
    provider: Option<Name>,
}

impl Tool for ForkTask {
    const NAME: &'static str = "rivets_fork_task";
    const SCOPE: Option<Scope> = Some(Scope::TasksFork);
    const EFFECT: Effect = Effect::Write;
    type Reply = commands::tasks::Created;

    async fn call(self, caller: &Caller) -> Result<Self::Reply> {
        let Self { worktree_id: task, client_request_id, turn, prompt, provider } = self;
        let new = NewFork { task, turn, prompt, provider, model: None };
        history::fork_task(caller, client_request_id.as_deref(), &new).await
    }
}

fn naming(argument: &'static str) -> impl Fn(Failure) -> Failure {
    move |failure| Failure::invalid(format!("{argument}: {failure}"))
}
