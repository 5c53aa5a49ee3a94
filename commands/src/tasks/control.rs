//! Steering, stopping and putting away a task that exists.

use domain::{
    ChatId, TaskId,
    task::{Answer, Event, Outcome, PromptId, Refusal, Status, Task},
    transcript::{self, Kind, Transcript},
};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Created, TaskSummary, create::once};
use crate::{Actor, Caller, Result, Stream, Tx, input, mint, workers};

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ChatState {
    pub worktree_id: TaskId,
    pub chat_id: ChatId,
    /// Of the conversation.
    pub status: Status,
}

pub async fn send_message(
    caller: &Caller,
    request_id: Option<&str>,
    chat: ChatId,
    text: &str,
) -> Result<Created> {
    input::text("text", text)?;
    once(caller, "send_message", request_id, &(chat, text), |tx| async move {
        let (id, message) = (caller.task_of(chat).await?.0, mint());
        let mut task = tx.load::<Task>(id).await?;
        workers::may_run(caller, task.get()?, None).await?;
        task.emit(task.get()?.send(chat, message)?);
        tx.append::<Transcript>(id, transcript::Event::message(chat, message, text));
        Ok((task, chat))
    })
    .await
}

/// A request: the status turns `cancelled` once the worker has seen the agent's processes end.
pub async fn cancel(caller: &Caller, chat: ChatId) -> Result<ChatState> {
    let (id, _) = caller.task_of(chat).await?;
    let task = change(caller, id, |task| task.cancel(chat)).await?;
    Ok(ChatState { worktree_id: id, chat_id: chat, status: task.chat_status(chat) })
}

pub async fn answer(caller: &Caller, chat: ChatId, prompt: PromptId, answer: Answer) -> Result<ChatState> {
    caller.require_person()?;
    let (id, current) = caller.task_of(chat).await?;
    if answer.allow {
        workers::may_run(caller, &current, None).await?;
    }
    let task = change(caller, id, |task| task.answer(chat, prompt, answer)).await?;
    Ok(ChatState { worktree_id: id, chat_id: chat, status: task.chat_status(chat) })
}

pub async fn approve(caller: &Caller, id: TaskId, approved: bool) -> Result<TaskSummary> {
    caller.require_person()?;
    let current = caller.task(id).await?;
    if approved {
        // Once it is queued, it moves away from a worker that has been revoked.
        match caller.is_revoked(current.worker).await? && !current.pinned {
            true => caller.repo(current.repo).await.map(drop)?,
            false => workers::may_use_worker(caller, &current).await?,
        }
    }
    Ok(TaskSummary::new(id, &change(caller, id, |task| task.approve(approved)).await?))
}

pub async fn abandon(caller: &Caller, id: TaskId) -> Result<TaskSummary> {
    caller.require_person()?;
    summarised(caller, id, Task::abandon).await
}

pub async fn archive(caller: &Caller, id: TaskId) -> Result<TaskSummary> {
    summarised(caller, id, Task::archive).await
}

pub async fn restore(caller: &Caller, id: TaskId) -> Result<TaskSummary> {
    let task = caller.task(id).await?;
    if !task.restore()?.is_empty() && task.base.is_some() {
        // Also when it is not known to be freed: a `gc` may have been cut off before it could record that.
        let made = crate::history::bring_back(caller, id, &task).await;
        if task.freed {
            made?;
        }
    }
    summarised(caller, id, Task::restore).await
}

type Decision = Result<Vec<Event>, Refusal>;

async fn summarised(caller: &Caller, id: TaskId, decide: impl Fn(&Task) -> Decision) -> Result<TaskSummary> {
    caller.task(id).await?;
    Ok(TaskSummary::new(id, &change(caller, id, decide).await?))
}

pub(crate) async fn change(actor: &Actor, id: TaskId, decide: impl Fn(&Task) -> Decision) -> Result<Task> {
    let decide = &decide;
    actor
        .transact(|tx| async move {
            let mut task = tx.load::<Task>(id).await?;
            let events = decide(task.get()?)?;
            narrate(&tx, &mut task, events);
            task.into_state()
        })
        .await
}

/// Emits events, with the transcript entries that tell of them.
fn narrate(tx: &Tx, task: &mut Stream<Task>, events: Vec<Event>) {
    let entries: Vec<_> = events.iter().flat_map(entries_for).collect();
    if !entries.is_empty() {
        tx.append::<Transcript>(task.id, entries);
    }
    task.emit(events);
}

/// What the transcript says about an event of the task.
pub(crate) fn entries_for(event: &Event) -> Vec<transcript::Event> {
    let (chat, kind, text) = match event {
        Event::RunEnded { chat, outcome, text, .. } => match &text.reason {
            Some(reason) => (chat, Kind::Outcome, format!("{outcome}: {reason}")),
            None => (chat, Kind::Outcome, outcome.to_string()),
        },
        Event::QueuedRunCancelled { chat } => (chat, Kind::Outcome, Outcome::Cancelled.to_string()),
        Event::RunAbandoned { chat, .. } => {
            (chat, Kind::Outcome, format!("{}: {}", Outcome::Failed, Task::ABANDONED))
        }
        Event::PromptAnswered { chat, prompt, allow, always } => {
            let verdict = if *allow { "allowed" } else { "denied" };
            let span = if *always { ", for the rest of this task" } else { "" };
            (chat, Kind::Info, format!("Prompt {prompt} was {verdict}{span}."))
        }
        _ => return vec![],
    };
    transcript::Event::output(*chat, kind, None, &text).collect()
}
