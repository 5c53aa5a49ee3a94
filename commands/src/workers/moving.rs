//! Moves tasks that have not started away from a worker that is gone, draining or full. A task that has started
//! stays with its checkout; if its worker is revoked, and so can never report again, its runs are ended.

use std::time::Duration;

use async_trait::async_trait;
use domain::{TaskId, WorkerId, linear::source::Source, task::Task, worker::Worker};
use store::Notice;

use super::{Presence, presence};
use crate::{Actor, OrFail, Result, history, reactor::Reactor, tasks};

/// Of one worker's queue at a time.
const BATCH: usize = 1000;
/// Workers are weighed against each other, so an organisation has one subject.
const SUBJECT: &str = "queues";

pub(crate) struct Moving;

enum Step {
    Move { task: TaskId, from: WorkerId, to: WorkerId, messages: usize },
    Abandon(TaskId),
}

#[async_trait]
impl Reactor for Moving {
    fn name(&self) -> &'static str {
        "moving"
    }

    fn subject(&self, notice: &Notice) -> Option<String> {
        matches!(notice.kind.as_str(), "WorkerDrained" | "WorkerRevoked").then(|| SUBJECT.into())
    }

    async fn pending(&self, actor: &Actor) -> Result<Vec<String>> {
        Ok(plan(actor).await?.first().map(|_| SUBJECT.into()).into_iter().collect())
    }

    async fn react(&self, actor: &Actor, _: &str) -> Result<()> {
        for step in plan(actor).await? {
            let (Step::Move { task, .. } | Step::Abandon(task)) = step;
            if history::is_held(&actor.app, actor.org, task.as_str()).await? {
                continue;
            }
            match step {
                Step::Move { task, from, to, messages } => {
                    let as_planned = |task: &Task| task.worker == from && messages_of(task) == messages;
                    actor
                        .decide(task, |task: &Task| Ok(task.move_to(to).filter(|_| as_planned(task))))
                        .await?
                }
                Step::Abandon(task) => tasks::change(actor, task, Task::abandon).await?,
            };
        }
        Ok(())
    }

    fn sweep_every(&self) -> Duration {
        Duration::from_secs(2)
    }
}

struct Place {
    id: WorkerId,
    worker: Worker,
    presence: Presence,
    tasks: usize,
}

async fn plan(actor: &Actor) -> Result<Vec<Step>> {
    let workers = actor.all::<Worker>().await?;
    if workers.len() == 1 && !workers[0].1.revoked {
        return Ok(vec![]);
    }
    let places = workers.into_iter().map(|(id, worker)| async move {
        let tasks = projections::tasks::load(&actor.app.store, actor.org, id, BATCH).await.or_fail()?;
        Result::<_>::Ok(Place { id, worker, presence: presence(actor, id).await?, tasks })
    });
    let (mut places, mut steps) = (futures::future::try_join_all(places).await?, vec![]);

    for index in 0..places.len() {
        let from = &places[index];
        let (id, revoked, open, owned) =
            (from.id, from.worker.revoked, from.is_open(), from.worker.owner.is_some());
        let overfull = from.presence.heartbeat.runs > from.presence.heartbeat.max_runs;
        let takes = |place: &Place| place.id != id && place.is_open() && (!open || place.has_room());
        if (from.tasks == 0 && !revoked) || (open && !overfull) || !(revoked || places.iter().any(takes)) {
            continue;
        }
        let status = if revoked { "<> 'awaiting_approval'" } else { "= 'queued'" };
        let rest = format!("AND busy_worker = ? AND status {status} ORDER BY key LIMIT {BATCH}");
        for (task, state) in actor.select::<Task>(&rest, vec![id.as_str().into()]).await? {
            if state.started || state.pinned {
                steps.extend(revoked.then_some(Step::Abandon(task)));
                continue;
            }
            let private = owned || only_the_creator_spoke(actor, task, &state).await?;
            let fit = places.iter_mut().filter(|place| takes(place) && place.fits(&state, private));
            if let Some(to) = fit.min_by_key(|place| place.presence.load(place.tasks)) {
                to.tasks += 1;
                steps.push(Step::Move { task, from: id, to: to.id, messages: messages_of(&state) });
            }
        }
    }
    Ok(steps)
}

/// On a shared worker, anyone may have added a message, or approved an issue's text.
async fn only_the_creator_spoke(actor: &Actor, id: TaskId, task: &Task) -> Result<bool> {
    Ok(messages_of(task) == 1
        && task.last_ended.is_none()
        && !actor.find::<Source>(id).await?.is_some_and(|source| source.from_linear))
}

fn messages_of(task: &Task) -> usize {
    task.chats.iter().map(|chat| chat.inbox.len()).sum()
}

impl Place {
    fn is_open(&self) -> bool {
        self.presence.is_online() && !self.worker.draining && !self.worker.revoked
    }

    fn has_room(&self) -> bool {
        // A task that waits for a person in one conversation may run in another, which only the worker counts.
        let heartbeat = &self.presence.heartbeat;
        self.tasks.max(heartbeat.runs as usize) < heartbeat.max_runs as usize
    }

    /// Only a `private` task, which holds nobody else's words, may go to its creator's own machine.
    fn fits(&self, task: &Task, private: bool) -> bool {
        self.worker.usable_by(task.creator)
            && (self.worker.owner.is_none() || private)
            && task.label.is_none_or(|label| self.worker.labels.contains(&label))
            && task.chats.iter().all(|chat| self.presence.heartbeat.providers.contains(&chat.provider))
    }
}
