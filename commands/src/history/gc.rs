//! Freeing archived tasks' checkouts, and making them again.

use std::{collections::HashMap, time::Duration};

use domain::{
    Code, TaskId,
    task::{Event, Task},
    upkeep::{FreeCheckout, Freed, MakeCheckout},
};
use serde::Serialize;

use super::turns::kept_checkout;
use crate::{Actor, Caller, Result};

const BATCH: usize = 256;

#[derive(Clone, Copy, Debug, Default)]
pub struct Gc {
    /// Only tasks that have not changed for this long.
    pub older_than: Duration,
    /// Free those too that hold something which a checkpoint cannot.
    pub force: bool,
    /// Only say which would be tried.
    pub dry_run: bool,
}

#[derive(Debug, Default, Serialize)]
pub struct Collected {
    pub freed: Vec<TaskId>,
    pub kept: Vec<Kept>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Kept {
    pub worktree_id: TaskId,
    pub reason: String,
}

/// `progress` gets the number of checkouts tried.
pub async fn gc(caller: &Caller, options: Gc, progress: impl Fn(u64)) -> Result<Collected> {
    caller.require_owner()?;
    let (mut collected, mut after, now) = (Collected::default(), String::new(), crate::now());
    // Each call to a worker that is away takes seconds to fail.
    let mut offline = HashMap::new();
    loop {
        let rest = "AND archived = 1 AND key > ? ORDER BY key LIMIT ?";
        let tasks = caller.select::<Task>(rest, vec![(&after).into(), BATCH.into()]).await?;
        let Some((last, _)) = tasks.last() else { return Ok(collected) };
        after = last.to_string();
        for (id, task) in tasks {
            let age = (now - task.updated_at).to_std().unwrap_or_default();
            if task.freed || task.base.is_none() || age < options.older_than {
                continue;
            }
            let kept = match offline.get(&task.worker).cloned() {
                _ if options.dry_run => None,
                known @ Some(_) => known,
                None => free(caller, id, &task, options.force).await.unwrap_or_else(|failure| {
                    offline.extend(
                        (failure.code == Code::WorkerOffline).then(|| (task.worker, failure.to_string())),
                    );
                    Some(failure.message)
                }),
            };
            match kept {
                Some(reason) => collected.kept.push(Kept { worktree_id: id, reason }),
                None => collected.freed.push(id),
            }
            progress((collected.freed.len() + collected.kept.len()) as u64);
        }
    }
}

/// Says why, if the checkout was kept.
async fn free(actor: &Actor, id: TaskId, task: &Task, force: bool) -> Result<Option<String>> {
    let checkpoint =
        match actor.ask(task.worker, FreeCheckout { checkout: kept_checkout(id, task)?, force }).await? {
            Freed::Gone { checkpoint } => checkpoint,
            Freed::Kept { reason } => return Ok(Some(reason)),
        };
    let event =
        |task: &Task| Ok((task.archived && !task.freed).then_some(Event::CheckoutFreed { checkpoint }));
    let task = actor.decide(id, event).await?;
    if task.archived {
        return Ok(None);
    }
    bring_back(actor, id, &task).await?;
    Ok(Some("it was restored meanwhile".into()))
}

/// Has the worker make the checkout, unless it is there.
pub(crate) async fn bring_back(actor: &Actor, id: TaskId, task: &Task) -> Result<()> {
    let origin = task.fork.as_ref().map(|fork| fork.origin);
    actor.ask(task.worker, MakeCheckout { checkout: kept_checkout(id, task)?, origin }).await
}
