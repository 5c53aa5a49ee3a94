//! Erasing tasks' free text, on request or when their retention ends.

use std::path::Path;

use async_trait::async_trait;
use chrono::TimeDelta;
use domain::{
    Aggregate, Code, Failure, TaskId, Time, WorkerId,
    candidate::Candidate,
    erasure::{Erasure, Event, Holder, Reason},
    publication::Publication,
    pull_request::PullRequest,
    split_stream,
    task::Task,
    upkeep::EraseTask,
};
use projections::{
    Projected,
    history::{Archived, archived_before, forks_of, streams_of},
};
use serde::{Deserialize, Serialize};
use store::{Dialect, Notice};

use crate::{Actor, App, Caller, OrFail, Result, Tx, reactor::Reactor, workers};

/// Tasks in one append. On SQLite each append that erases rewrites the whole file.
const BATCH: usize = 1000;
const BACKUP_NOTES: &str = "backup:";

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    /// Absent to keep everything.
    #[serde(deserialize_with = "period")]
    pub erase_archived_after: Option<TimeDelta>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Erased {
    pub worktree_id: TaskId,
    /// Every holder has acknowledged.
    pub complete: bool,
    pub holders: Vec<HolderView>,
    /// Where the text may still be.
    pub copies: Vec<Copy>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HolderView {
    pub holder: Holder,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker_id: Option<WorkerId>,
    /// Why it has not acknowledged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Copy {
    pub kind: &'static str,
    pub location: String,
}

/// Erases the tasks together or not at all, and asks each holder once. A server goes on asking those that are away.
pub async fn erase(caller: &Caller, ids: &[TaskId]) -> Result<Vec<Erased>> {
    caller.require_owner()?;
    let ids = &std::collections::BTreeSet::from_iter(ids.iter().copied());
    let decide = |tx: Tx| async move {
        for &id in ids {
            if is_publishing(caller, &tx, id).await? {
                let message = format!("a git action, a merge or a proposal of task {id} has not ended");
                return Err(Failure::new(Code::OperationRunning, message)
                    .hint("A running server ends it. Try again then."));
            }
            request(&tx, id, Reason::Requested, |_| true).await?;
        }
        Ok(())
    };
    caller.transact(decide).await?;

    let mut reports = vec![];
    for &id in ids {
        let erasure: Erasure = caller.get(id).await?;
        let mut holders = vec![];
        for (holder, worker_id) in
            [(Holder::Store, None)].into_iter().chain(erasure.worker.map(|id| (Holder::Worker, Some(id))))
        {
            let waiting = ask(caller, id, &erasure, holder).await.err().map(|failure| failure.message);
            holders.push(HolderView { holder, worker_id, waiting });
        }
        let complete = holders.iter().all(|holder| holder.waiting.is_none());
        reports.push(Erased { worktree_id: id, complete, holders, copies: copies(caller, id).await? });
    }
    Ok(reports)
}

/// An erasure drops the intent, so the outcome of what is under way would never reach the log.
async fn is_publishing(actor: &Actor, tx: &Tx, id: TaskId) -> Result<bool> {
    /// A stream that is damaged must not keep its text for that.
    async fn is<A: Projected<Id = TaskId>>(tx: &Tx, id: TaskId, busy: fn(&A) -> bool) -> bool {
        tx.load::<A>(id).await.is_ok_and(|stream| stream.state.as_ref().is_some_and(busy))
    }
    let busy = is(tx, id, Publication::unfinished).await
        || is(tx, id, Candidate::unfinished).await
        || is(tx, id, |pull: &PullRequest| pull.merging.is_some()).await;
    Ok(busy && !super::is_held(&actor.app, actor.org, id.as_str()).await?)
}

async fn request(tx: &Tx, id: TaskId, reason: Reason, due: impl Fn(&Task) -> bool) -> Result<()> {
    let mut stream = tx.load::<Task>(id).await?;
    let task = stream.get()?;
    if due(task) {
        let worker = task.started.then_some(task.worker);
        stream.emit(task.erase()?);
        let streams = streams_of(id).into_iter().filter(|stream| *stream != Erasure::stream(id));
        let streams = streams.map(|stream| stream.parse()).collect::<Result<_>>()?;
        tx.append::<Erasure>(id, [Event::TextErased { streams, worker, reason }]);
    }
    Ok(())
}

/// Has one holder do its part, and records that it did.
async fn ask(actor: &Actor, id: TaskId, erasure: &Erasure, holder: Holder) -> Result<()> {
    if !erasure.waiting.contains(&holder) {
        return Ok(());
    }
    match holder {
        Holder::Store => actor.app.store.scrub().await.or_fail()?,
        Holder::Worker => {
            let Task { repo, branch, worker, .. } = actor.get(id).await?;
            actor.ask(worker, EraseTask { task: id, repo, branch }).await?;
        }
    }
    actor.decide(id, |now: &Erasure| Ok(now.acknowledge(erasure.round, holder))).await.map(drop)
}

async fn copies(actor: &Actor, id: TaskId) -> Result<Vec<Copy>> {
    let (store, task) = (&actor.app.store, actor.get::<Task>(id).await?);
    let mut copies = vec![];
    let mut leave = |kind, location: String| copies.push(Copy { kind, location });

    let mut unseen = forks_of(store, actor.org, id).await.or_fail()?;
    while let Some(fork) = unseen.pop() {
        if !actor.find::<Task>(fork).await.is_ok_and(|task| task.is_some_and(|task| task.erased)) {
            leave("fork", fork.to_string());
        }
        unseen.extend(forks_of(store, actor.org, fork).await.or_fail()?);
    }
    if let Some(fork) = &task.fork
        && !actor.get::<Task>(fork.origin.task).await?.erased
    {
        leave("original", fork.origin.task.to_string());
    }
    for (_, note) in store.notes(BACKUP_NOTES).await.or_fail()? {
        if let Ok((at, file)) = serde_json::from_str::<(Time, String)>(&note)
            && at >= task.created_at
        {
            leave("backup", file);
        }
    }
    if task.base.is_some() {
        leave("checkout", format!("the files and commits of the branch {} on {}", task.branch, task.worker));
    }
    if store.dialect() == Dialect::Postgres {
        leave("database", "PostgreSQL's unused space, WAL, replicas and dumps".into());
    }
    leave(
        "elsewhere",
        "any export, KurrentDB copy with text, pushed branch, pull request or Linear issue".into(),
    );
    Ok(copies)
}

/// Remembers a backup, so that later erasures can name it.
pub async fn note_backup(app: &App, file: &Path) -> Result<()> {
    let file = file.display().to_string();
    let (key, note) = (domain::Digest::of(&file), serde_json::json!((crate::now(), file)));
    app.store.put_note(&format!("{BACKUP_NOTES}{key}"), &note.to_string(), None).await.or_fail()
}

/// Asks holders until they acknowledge. Its subjects are `store` and the workers that are online.
pub(crate) struct Erasures;

#[async_trait]
impl Reactor for Erasures {
    fn name(&self) -> &'static str {
        "erasures"
    }

    fn subject(&self, notice: &Notice) -> Option<String> {
        let erases = notice.kind == store::TEXT_ERASED && split_stream(&notice.stream).0 == Erasure::CATEGORY;
        erases.then(|| Holder::Store.to_string())
    }

    async fn pending(&self, actor: &Actor) -> Result<Vec<String>> {
        let mut holders = vec![];
        // One step of the index for each holder, however many erasures wait for one that never returns.
        let mut after = String::new();
        let sql = "SELECT waits_for FROM erasures WHERE org = ? AND waits_for > ? ORDER BY waits_for LIMIT 1";
        while let Some(row) = actor
            .app
            .store
            .query(sql, vec![actor.org.as_str().into(), (&after).into()])
            .await
            .or_fail()?
            .pop()
        {
            after = row[0].as_text().unwrap_or_default().into();
            let there = match after.parse() {
                Ok(worker) => {
                    workers::presence(actor, worker).await?.is_online() && !actor.is_revoked(worker).await?
                }
                Err(_) => true,
            };
            holders.extend(there.then(|| after.clone()));
        }
        Ok(holders)
    }

    async fn react(&self, actor: &Actor, holder: &str) -> Result<()> {
        let (mut after, mut outcome) = (String::new(), Ok(()));
        loop {
            let params = vec![holder.into(), (&after).into(), BATCH.into()];
            let waiting =
                actor.select::<Erasure>("AND waits_for = ? AND key > ? ORDER BY key LIMIT ?", params).await?;
            let Some((last, _)) = waiting.last() else { return outcome };
            after = last.to_string();
            for (id, erasure) in waiting {
                match ask(actor, id, &erasure, erasure.waiting[0]).await {
                    // A sweep comes back to it when the worker does.
                    Err(failure) if failure.code == Code::WorkerOffline => return Ok(()),
                    // One task that cannot be erased must not hold up the others.
                    asked => outcome = outcome.and(asked),
                }
            }
        }
    }
}

/// Erases the tasks that have been archived for longer than the retention period.
pub(crate) struct Expiry;

#[async_trait]
impl Reactor for Expiry {
    fn name(&self) -> &'static str {
        "retention"
    }

    fn subject(&self, _: &Notice) -> Option<String> {
        None
    }

    async fn pending(&self, actor: &Actor) -> Result<Vec<String>> {
        let Some(period) = actor.app.settings.retention.erase_archived_after else { return Ok(vec![]) };
        // The first waits a little for others, so that the store is rewritten at most once an hour.
        let overdue = crate::now() - period - (period / 24).min(TimeDelta::hours(1));
        let first = archived_before(&actor.app.store, actor.org, overdue, 1).await.or_fail()?;
        Ok(first.iter().map(|_| "due".into()).collect())
    }

    async fn react(&self, actor: &Actor, _: &str) -> Result<()> {
        let Some(period) = actor.app.settings.retention.erase_archived_after else { return Ok(()) };
        let end = crate::now() - period;
        let due = &archived_before(&actor.app.store, actor.org, end, BATCH).await.or_fail()?;
        let decide = |tx: Tx| async move {
            for &Archived { task, .. } in due {
                // It may have been restored since, and even archived again.
                let expired = |task: &Task| !task.erased && task.archived_at.is_some_and(|at| at < end);
                if actor.find::<Task>(task).await.is_ok() && !is_publishing(actor, &tx, task).await? {
                    request(&tx, task, Reason::Retention, expired).await?;
                }
            }
            Ok(())
        };
        actor.transact(decide).await
    }
}

fn period<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<TimeDelta>, D::Error> {
    let period = super::period(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)?;
    let period = TimeDelta::from_std(period).ok().filter(|period| !period.is_zero());
    period.map(Some).ok_or_else(|| serde::de::Error::custom("expected a period that is longer than none"))
}
