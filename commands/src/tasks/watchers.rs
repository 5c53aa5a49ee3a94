//! Waking a conversation when a task stops.

use async_trait::async_trait;
use domain::{
    ChatId, Code, Failure, MessageId, TaskId, TokenId, Via, split_stream,
    task::{Status, Task},
    token::{Scope, Token},
    transcript::{self, Transcript},
    watchers::{Event, Watchers},
};
use projections::linear::STOPS;
use schemars::JsonSchema;
use serde::Serialize;
use store::Notice;

use crate::{Actor, Caller, Result, Tx, mint, reactor::Reactor, workers};

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WatchState {
    pub worktree_id: TaskId,
    pub chat_id: ChatId,
    /// Of the watched task.
    pub status: Status,
    /// The message is still to come. After `rivets_watch_task`, false means that it has been sent.
    pub watching: bool,
}

pub async fn watch(caller: &Caller, id: TaskId, chat: ChatId) -> Result<WatchState> {
    caller.require_scope(Scope::TasksWatch)?;
    let token =
        caller.metadata.token.ok_or_else(|| Failure::invalid("only a service token can watch a task"))?;
    caller.task(id).await?;
    workers::may_run(caller, &caller.task_of(chat).await?.1, None).await?;
    let decide = |tx: Tx| async move {
        let (mut watchers, task) = (tx.load::<Watchers>(id).await?, tx.load::<Task>(id).await?.into_state()?);
        watchers.emit(watchers.state.clone().unwrap_or_default().watch(&task, chat, token)?);
        Ok(())
    };
    caller.transact(decide).await?;
    // If the task has stopped already. Should this fail, the reactor does it.
    let _ = wake(caller, id, chat).await;
    state(caller, id, chat).await
}

pub async fn unwatch(caller: &Caller, id: TaskId, chat: ChatId) -> Result<WatchState> {
    caller.require_scope(Scope::TasksWatch)?;
    caller.task(id).await?;
    caller.task_of(chat).await?;
    if caller.find::<Watchers>(id).await?.is_some() {
        caller.decide(id, |watchers: &Watchers| Ok(watchers.unwatch(chat))).await?;
    }
    state(caller, id, chat).await
}

async fn state(caller: &Caller, id: TaskId, chat: ChatId) -> Result<WatchState> {
    let watching =
        caller.find::<Watchers>(id).await?.is_some_and(|watchers| watchers.waiting.contains_key(&chat));
    Ok(WatchState { worktree_id: id, chat_id: chat, status: caller.task(id).await?.status(), watching })
}

/// Sends the message and spends the watch in one append, if its stop has come.
async fn wake(actor: &Actor, id: TaskId, chat: ChatId) -> Result<()> {
    let decide = |tx: Tx| async move {
        let (mut watchers, task) = (tx.load::<Watchers>(id).await?, actor.get::<Task>(id).await?);
        let due = watchers.state.iter().flat_map(|all| all.due(&task)).find(|(each, _)| *each == chat);
        let Some((_, watcher)) = due else { return Ok(()) };
        watchers.emit([match send(actor, &tx, watcher.token, (id, &task), chat).await {
            Ok(message) => Event::WatcherWoken { chat, message, stop: task.stops },
            // A full inbox empties, and an outage ends.
            Err(failure)
                if matches!(failure.code, Code::TaskRunning | Code::Unavailable | Code::Internal) =>
            {
                return Err(failure);
            }
            Err(failure) => Event::WatcherDropped { chat, code: failure.code },
        }]);
        Ok(())
    };
    actor.transact(decide).await
}

async fn send(
    actor: &Actor,
    tx: &Tx,
    token: TokenId,
    (id, task): (TaskId, &Task),
    chat: ChatId,
) -> Result<MessageId> {
    let token: Token = actor.get(token).await?;
    token.admit(tx.now())?;
    let caller = &actor.app.person(actor.org, token.user, Via::Server).await?;
    caller.task(id).await?;
    let home = caller.task_of(chat).await?.0;
    let (mut woken, message) = (tx.load::<Task>(home).await?, mint());
    workers::may_run(caller, woken.get()?, None).await?;
    woken.emit(woken.get()?.send(chat, message)?);
    // No words of the watched task's: nobody may have approved them, and erasing it would not reach them here.
    let text = format!(
        "The watched task {id} has finished with the status {}.",
        task.stopped_as.unwrap_or(task.status())
    );
    tx.append::<Transcript>(home, transcript::Event::message(chat, message, &text));
    Ok(message)
}

async fn due(actor: &Actor, id: TaskId) -> Result<Vec<ChatId>> {
    let Some(watchers) = actor.find::<Watchers>(id).await? else { return Ok(vec![]) };
    Ok(watchers.due(&actor.get(id).await?).map(|(chat, _)| chat).collect())
}

pub(crate) struct Waker;

#[async_trait]
impl Reactor for Waker {
    fn name(&self) -> &'static str {
        "waker"
    }

    fn subject(&self, notice: &Notice) -> Option<String> {
        STOPS.contains(&&*notice.kind).then(|| split_stream(&notice.stream).1.into())
    }

    async fn pending(&self, actor: &Actor) -> Result<Vec<String>> {
        let watched = actor.select::<Watchers>("AND unfinished = 1", vec![]).await?;
        Ok(watched.iter().map(|(id, _)| id.to_string()).collect())
    }

    async fn has_work(&self, actor: &Actor, subject: &str) -> Result<bool> {
        Ok(!due(actor, subject.parse()?).await?.is_empty())
    }

    async fn react(&self, actor: &Actor, subject: &str) -> Result<()> {
        let (id, mut outcome) = (subject.parse()?, Ok(()));
        for chat in due(actor, id).await? {
            outcome = outcome.and(wake(actor, id, chat).await);
        }
        outcome
    }
}
