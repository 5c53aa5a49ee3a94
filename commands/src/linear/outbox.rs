//! What a task owes its issue: a link, its team's comments, and word of how it went.

use async_trait::async_trait;
use domain::{
    Code, TaskId,
    discussion::Discussion,
    linear::{
        source::{Event, Progress, Source},
        write::Change,
    },
    pull_request::{self, PullRequest},
    split_stream,
    task::{Approval, Status, Task},
};
use integrations::linear::{Linear, is_passing};
use projections::linear::{Milestones, is_milestone};
use store::Notice;
use uuid::Uuid;

use super::{connected, is_connected};
use crate::{Actor, OrFail, Result, discussion, reactor::Reactor};

pub(crate) struct Outbox;

#[async_trait]
impl Reactor for Outbox {
    fn name(&self) -> &'static str {
        "linear-task"
    }

    fn subject(&self, notice: &Notice) -> Option<String> {
        let matters = is_milestone(&notice.kind) || matches!(&*notice.kind, "IssueLinked" | "CommentPosted");
        matters.then(|| split_stream(&notice.stream).1.into())
    }

    async fn pending(&self, actor: &Actor) -> Result<Vec<String>> {
        if !is_connected(actor).await {
            return Ok(vec![]);
        }
        let links = actor.select::<Source>("AND unfinished = 1", vec![]).await?;
        let comments = actor.select::<Discussion>("AND unfinished = 1", vec![]).await?;
        let reports = actor.app.store.select::<Milestones>(actor.org.as_str(), "AND unreported = 1", vec![]);
        let tasks = links.iter().map(|(id, _)| id).chain(comments.iter().map(|(id, _)| id));
        Ok(reports
            .await
            .or_fail()?
            .into_iter()
            .map(|row| row.task)
            .chain(tasks.map(TaskId::to_string))
            .collect())
    }

    async fn has_work(&self, actor: &Actor, subject: &str) -> Result<bool> {
        Ok(is_connected(actor).await && actor.find::<Source>(subject.parse()?).await?.is_some())
    }

    async fn react(&self, actor: &Actor, subject: &str) -> Result<()> {
        let id: TaskId = subject.parse()?;
        let Some(source) = actor.find::<Source>(id).await? else { return Ok(()) };
        let (linear, url) = (connected(actor).await?, task_url(&actor.app.address().await?, id));
        if let Some(milestones) = actor.view::<Milestones>(subject).await?.filter(|row| row.unreported) {
            report(actor, id, milestones.latest, &url).await?;
        }
        if source.link_is_due {
            let title = format!("rivetd task: {}", actor.get::<Task>(id).await?.title);
            let failure = verdict(linear.attach(source.issue, &title, &url).await)?;
            actor.decide(id, |source: &Source| Ok(source.settle_link(failure))).await?;
        }
        for comment in actor.find::<Discussion>(id).await?.unwrap_or_default().unsent {
            let failure = deliver(actor, &linear, id, source.issue, comment, &url).await?;
            actor.decide(id, |discussion: &Discussion| Ok(discussion.settle(comment, failure))).await?;
        }
        Ok(())
    }
}

pub(super) fn task_url(address: &str, task: TaskId) -> String {
    format!("{address}/tasks/{task}")
}

async fn deliver(
    actor: &Actor,
    linear: &Linear,
    task: TaskId,
    issue: Uuid,
    comment: Uuid,
    url: &str,
) -> Result<Option<Code>> {
    let Some(written) = discussion::find(actor, task, comment).await? else {
        return Ok(Some(Code::NotFound));
    };
    let body = match written.user_id {
        Some(_) => format!("{} wrote in [rivetd]({url}):\n\n{}", written.author, written.text),
        None => written.text,
    };
    verdict(linear.write(comment, &Change::CreateComment { issue: issue.to_string(), body }).await)
}

/// The code of a final failure. One that may pass is an error, so that it is tried again.
fn verdict<T>(outcome: Result<T>) -> Result<Option<Code>> {
    match outcome {
        Ok(_) => Ok(None),
        Err(failure) if is_passing(&failure) => Err(failure),
        Err(failure) => {
            tracing::warn!(%failure, "giving up on a write to Linear");
            Ok(Some(failure.code))
        }
    }
}

/// Says nothing that the agent wrote: the issue's readers may have no access to the repository.
async fn report(actor: &Actor, id: TaskId, through: u64, url: &str) -> Result<()> {
    let decide = |tx: crate::Tx| async move {
        let mut source = tx.load::<Source>(id).await?;
        let before = source.get()?.reported;
        let (task, pull) = (actor.get::<Task>(id).await?, actor.find::<PullRequest>(id).await?);
        let progress = Progress {
            stops: task.stops,
            pull_request: pull.as_ref().map(|pull| pull.number),
            merged: pull.as_ref().is_some_and(|pull| pull.state == pull_request::State::Merged),
        };
        if progress.stops > before.stops {
            discussion::announce(&tx, id, format!("[The task]({url}) {}.", outcome(&task)));
        }
        if let Some(PullRequest { number, url: link, .. }) = pull {
            let is_new = progress.pull_request != before.pull_request;
            let link = if link.starts_with("http") { &link } else { url };
            if is_new {
                discussion::announce(
                    &tx,
                    id,
                    format!("[The task]({url}) opened pull request #{number}: {link}"),
                );
            }
            if progress.merged && (is_new || !before.merged) {
                discussion::announce(&tx, id, format!("Pull request #{number} was merged: {link}"));
            }
        }
        source.emit([Event::ProgressReported { through, progress }]);
        Ok(())
    };
    actor.transact(decide).await
}

fn outcome(task: &Task) -> &'static str {
    match task.stopped_as {
        _ if task.approval == Approval::Refused => "was rejected",
        Some(Status::Done) => "is done",
        Some(Status::Limit) => "reached a limit before it was finished",
        Some(Status::Cancelled) => "was cancelled",
        _ => "failed",
    }
}
