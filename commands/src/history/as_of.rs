//! A task as it was.

use domain::{
    Aggregate, ChatId, Failure, Name, Sha, TaskId, Time,
    draft::Draft,
    pull_request::{Check, PullRequest, Review, State},
    task::{Status, Task},
    transcript::Transcript,
};
use projections::past::{Past, position_at};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};

use super::{Filter, Moment, Page, Timeline, TurnView};
use crate::{
    Caller, OrFail, Result,
    fit::{BUDGET, Room, json_len},
    tasks::{Entry, TaskSummary, UsageView},
};

const ENTRIES: u64 = 50;
const TURNS: usize = 20;

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AsOf {
    pub position: u64,
    /// When the task had last changed.
    pub at: Time,
    #[serde(flatten)]
    pub task: TaskSummary,
    pub chats: Vec<ChatThen>,
    pub usage: UsageView,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub draft: Option<DraftThen>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<PullRequestThen>,
    /// The end of the transcript, or what follows `afterSeq`.
    pub entries: Vec<Entry>,
    /// How many entries the transcript had.
    pub last_seq: u64,
    /// A description or a list was shortened to fit.
    pub truncated: bool,
    /// The states of the task's other streams, in no stable form. For people only.
    #[serde(skip_serializing_if = "Map::is_empty")]
    #[schemars(skip)]
    pub others: Map<String, Value>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ChatThen {
    pub chat_id: ChatId,
    pub provider: Name,
    pub status: Status,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DraftThen {
    pub revision: u64,
    pub title: String,
    pub body: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base_branch: Option<String>,
    pub is_draft: bool,
    pub commit_message: String,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PullRequestThen {
    pub number: u64,
    pub url: String,
    pub state: State,
    pub head_sha: Sha,
    pub title: String,
    pub body: String,
    pub is_draft: bool,
    pub checks: Vec<Check>,
    pub reviews: Vec<Review>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TaskHistory {
    pub worktree_id: TaskId,
    #[serde(flatten)]
    pub timeline: Timeline,
    /// The last 20 that have ended.
    pub turns: Vec<TurnView>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub as_of: Option<AsOf>,
}

/// Access is judged as it is now, and text that has been erased since is missing.
pub async fn as_of(caller: &Caller, id: TaskId, moment: Moment, after_seq: Option<u64>) -> Result<AsOf> {
    let created_at = caller.task(id).await?.created_at;
    let (store, head) = (&caller.app.store, super::head(caller).await?);
    let position = head.min(match moment {
        Moment::Position(position) => position,
        Moment::Time(time) => position_at(store, caller.org, id, time).await.or_fail()?,
    });
    let past = Past::read(store, caller.org, id, position).await.or_fail()?;
    let Some((task, at)) = past.state::<Task>()?.zip(past.at) else {
        let failure = Failure::invalid(format!("task {id} did not exist yet at that moment"));
        return Err(failure.hint(format!("It was created at {created_at:?}.")));
    };
    let after = after_seq.unwrap_or(past.last_seq.saturating_sub(ENTRIES));
    let mut others = if caller.token.is_none() { past.states() } else { Map::new() };
    others.retain(|category, _| {
        ![Task::CATEGORY, Draft::CATEGORY, PullRequest::CATEGORY].contains(&&**category)
    });
    let chat = |chat: &domain::task::Chat| ChatThen {
        chat_id: chat.id,
        provider: chat.provider,
        status: task.status_of(chat),
    };
    Ok(AsOf {
        position,
        at,
        task: TaskSummary::new(id, &task),
        chats: task.chats.iter().map(chat).collect(),
        usage: task.usage.into(),
        draft: past.state::<Draft>()?.map(Into::into),
        pull_request: past.state::<PullRequest>()?.map(Into::into),
        entries: entries_until(caller, id, after, past.last_seq, ENTRIES).await?,
        last_seq: past.last_seq,
        truncated: false,
        others,
    })
}

/// Up to `limit` entries after one `seq`, and none beyond another.
pub async fn entries_until(
    caller: &Caller,
    id: TaskId,
    after: u64,
    last: u64,
    limit: u64,
) -> Result<Vec<Entry>> {
    caller.task(id).await?;
    let (stream, limit) = (Transcript::stream(id), last.saturating_sub(after).min(limit) as usize);
    let events = caller.app.store.read_stream(caller.org.as_str(), &stream, after.min(last), limit).await;
    events.or_fail()?.iter().map(Entry::new).collect()
}

/// All that a model may want of a task's history, within the size of one result.
pub async fn task_history(
    caller: &Caller,
    id: TaskId,
    moment: Option<Moment>,
    after_seq: Option<u64>,
    page: Page,
) -> Result<TaskHistory> {
    let as_of = match moment {
        Some(moment) => Some(as_of(caller, id, moment, after_seq).await?.fit(after_seq.is_some())),
        None => None,
    };
    let through = as_of.as_ref().map(|then| then.position);
    let turns = super::turns(caller, id, through, TURNS).await?;
    let mut timeline =
        super::timeline(caller, &Filter { task: Some(id), through, ..Filter::default() }, page).await?;
    if Room(BUDGET.saturating_sub(json_len(&(&as_of, &turns)))).keep(&mut timeline.events) {
        timeline.next_cursor = timeline.events.last().map(|event| event.position).or(page.cursor);
    }
    Ok(TaskHistory { worktree_id: id, timeline, turns, as_of })
}

impl AsOf {
    /// Leaves room for a few events. `forwards` keeps the first entries, where it would keep the last.
    fn fit(mut self, forwards: bool) -> Self {
        let mut texts = vec![];
        if let Some(draft) = &mut self.draft {
            texts.extend([&mut draft.body, &mut draft.commit_message]);
        }
        if let Some(pull) = &mut self.pull_request {
            texts.push(&mut pull.body);
            self.truncated |= Room(3000).keep(&mut pull.checks) | Room(3000).keep(&mut pull.reviews);
        }
        texts.into_iter().for_each(|text| self.truncated |= Room(4000).cut(text));

        let mut entries = std::mem::take(&mut self.entries);
        let left = (BUDGET * 3 / 4).saturating_sub(json_len(&self));
        for entry in &mut entries {
            self.truncated |= Room(left.saturating_sub(300)).cut(&mut entry.text);
        }
        let turn_round = |entries: &mut Vec<Entry>| {
            if !forwards {
                entries.reverse()
            }
        };
        turn_round(&mut entries);
        Room(left).keep(&mut entries);
        turn_round(&mut entries);
        Self { entries, ..self }
    }
}

impl From<Draft> for DraftThen {
    fn from(Draft { revision, is_draft, text }: Draft) -> Self {
        let domain::draft::DraftText { title, body, base_branch, commit_message } = text;
        Self { revision, title, body, base_branch, is_draft, commit_message }
    }
}

impl From<PullRequest> for PullRequestThen {
    fn from(pull: PullRequest) -> Self {
        let PullRequest { number, url, state, head, is_draft, description, checks, reviews, .. } = pull;
        let (title, body, checks) = (description.title, description.body, checks.into_values().collect());
        Self { number, url, state, head_sha: head, title, body, is_draft, checks, reviews }
    }
}
