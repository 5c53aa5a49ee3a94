//! A task's finished turns, and its files as each left them.

use domain::{
    ChatId, Code, Failure, Name, Sha, TaskId, Time,
    checkout::{Changes, Checkout, Extent},
    task::{Outcome, Refusal, Task},
    upkeep::DiffCheckpoint,
};
use projections::stats::Turn;
use schemars::JsonSchema;
use serde::Serialize;

use crate::{Caller, OrFail, Result, input, tasks::UsageView};

const BATCH: usize = 256;

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TurnView {
    /// Counts from 1, across the task's conversations.
    pub turn: u32,
    pub chat_id: ChatId,
    pub provider: Name,
    pub outcome: Outcome,
    pub usage: UsageView,
    pub started_at: Time,
    pub ended_at: Time,
    /// Of the event that ended it.
    pub position: u64,
    /// A commit with the files as it left them. Without one, the turn cannot be forked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<Sha>,
}

#[derive(Clone, Debug, Default)]
pub struct TurnDiff {
    /// The default is the last that has a checkpoint.
    pub turn: Option<u32>,
    /// What this turn changed, in place of all the work up to its end.
    pub alone: bool,
    pub paths: Vec<String>,
    pub extent: Extent,
}

/// The last `limit` turns that had ended by a position, oldest first.
pub async fn turns(caller: &Caller, id: TaskId, through: Option<u64>, limit: usize) -> Result<Vec<TurnView>> {
    caller.task(id).await?;
    let ended = |turn: &Turn| through.is_none_or(|position| turn.position <= position);
    let found = last_turns(caller, id, u32::MAX, limit, ended).await?;
    let view = |turn: Turn| TurnView {
        turn: turn.number,
        chat_id: turn.chat,
        provider: turn.agent,
        outcome: turn.outcome,
        usage: turn.usage.into(),
        started_at: turn.started_at,
        ended_at: turn.ended_at,
        position: turn.position,
        checkpoint: turn.checkpoint,
    };
    Ok(found.into_iter().rev().map(view).collect())
}

/// It works for archived and erased tasks too, and after their checkouts have been freed.
pub async fn turn_diff(caller: &Caller, id: TaskId, asked: TurnDiff) -> Result<Changes> {
    let task = caller.task(id).await?;
    input::paths("paths", &asked.paths)?;
    let (turn, checkpoint) = checkpointed(caller, id, asked.turn).await?;
    let earlier =
        last_turns(caller, id, turn.number - 1, asked.alone.into(), |turn| turn.checkpoint.is_some());
    let forked = task.fork.as_ref().map(|fork| fork.origin.checkpoint).filter(|_| asked.alone);
    let request = DiffCheckpoint {
        checkout: kept_checkout(id, &task)?,
        checkpoint,
        since: earlier.await?.pop().and_then(|turn| turn.checkpoint).or(forked),
        paths: asked.paths,
        extent: asked.extent,
    };
    caller.ask(task.worker, request).await
}

/// The turn with this number, or else the last that has a checkpoint.
pub(super) async fn checkpointed(caller: &Caller, id: TaskId, number: Option<u32>) -> Result<(Turn, Sha)> {
    let wanted = |turn: &Turn| number.is_some() || turn.checkpoint.is_some();
    let found = last_turns(caller, id, number.unwrap_or(u32::MAX), 1, wanted).await?.pop();
    let failure = match (found, number) {
        (Some(turn), _) if number.is_none_or(|number| number == turn.number) => match turn.checkpoint {
            Some(checkpoint) => return Ok((turn, checkpoint)),
            None => Failure::invalid(format!("turn {} ended without a checkpoint", turn.number)),
        },
        (_, Some(number)) => Failure::invalid(format!("the task has no finished turn {number}")),
        (_, None) => Failure::new(Code::CheckoutNotReady, "no turn of this task has ended with a checkpoint"),
    };
    Err(failure.hint("The task's history lists its turns, which count from 1."))
}

/// Like `checkout_of`, for what may be done to a task that has been put away.
pub(super) fn kept_checkout(id: TaskId, task: &Task) -> Result<Checkout> {
    let (branch, base_branch) = (task.branch.clone(), task.base_branch.clone().unwrap_or_default());
    Ok(Checkout {
        task: id,
        repo: task.repo,
        branch,
        base_branch,
        base: task.base.ok_or(Refusal::NoCheckout)?,
    })
}

/// Newest first.
async fn last_turns(
    caller: &Caller,
    id: TaskId,
    mut last: u32,
    limit: usize,
    wanted: impl Fn(&Turn) -> bool,
) -> Result<Vec<Turn>> {
    let mut found = vec![];
    while last > 0 && found.len() < limit {
        let batch =
            projections::stats::turns(&caller.app.store, caller.org, id, last, BATCH).await.or_fail()?;
        last = batch.first().map_or(0, |turn| turn.number - 1);
        found.extend(batch.into_iter().rev().filter(&wanted));
    }
    found.truncate(limit);
    Ok(found)
}
